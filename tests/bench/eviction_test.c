#include "bench/eviction.h"

#include "common/random.h"
#include "tests/support/unit.h"

/* Two prompts a second on one system prompt. One in ten starts a conversation of up to eight turns,
 * 20 to 60 s apart; the rest look the same, and never come back. */
static struct workload conversations_among_one_offs(void)
{
    struct workload workload = {};
    uint64_t random = 1;
    uint32_t system = workload_add_passage(&workload, PASSAGE_ROOT, 0, 200, PASSAGE_SYSTEM);
    for (int64_t i = 0; i < 3000; i++) {
        struct workload_request request = {i * SECOND_US / 2, system, .output_tokens = 20};
        uint64_t turns = random_below(&random, 10) ? 1 : 2 + random_below(&random, 7);
        for (uint64_t turn = 0; turn < turns; turn++) {
            uint32_t tokens = (turn ? 100 : 1000) + random_below(&random, 300);
            request.passage = workload_add_passage(&workload, request.passage, i, tokens, 0);
            workload_add_request(&workload, request);
            request.at_us += (20 + (int64_t)random_below(&random, 40)) * SECOND_US;
        }
    }
    workload_sort(&workload);
    assert_false(workload.failed);
    return workload;
}

static uint64_t hits(const struct workload *workload, enum engine_eviction policy,
                     uint32_t cache_tokens, uint32_t host_tokens)
{
    struct eviction_setup setup = {policy, cache_tokens, host_tokens, .speed = 1};
    struct eviction_result result;
    struct error error;
    CHECK(!eviction_replay(workload, &setup, &result, &error), "%s", error.message);
    assert_int_equal(result.requests, workload->request_count);
    assert_true(result.predicted >= result.requests * 99 / 100);
    return result.hit_tokens;
}

UNIT_TEST(live_conversations_outlast_one_offs_in_either_tier)
{
    struct workload workload = conversations_among_one_offs();
    uint64_t lru = hits(&workload, ENGINE_EVICT_LRU, 100000, 0);
    assert_true(hits(&workload, ENGINE_EVICT_REUSE, 100000, 0) > lru * 6 / 5);
    assert_true(hits(&workload, ENGINE_EVICT_REUSE, 20000, 80000) > lru * 6 / 5);
    workload_free(&workload);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(live_conversations_outlast_one_offs_in_either_tier)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
