/* Retained and public prefixes, on the checking back end. TEST_SEEDS runs more random histories. */
#include <stdlib.h>
#include <string.h>

#include "common/random.h"
#include "tests/worker/engine/rig.h"
#include "worker/engine/retention.h"

enum { PAGES_MAX = 64, TEXTS = 16, REQUESTS = 2 };

constexpr int64_t MINUTE_US = 60 * SECOND_US;

static struct {
    uint64_t next_text;
    int32_t tokens[REQUESTS][PAGES_MAX * PAGE_TOKENS + 1];
    struct engine_mark marks[PAGES_MAX];
    bool held[TEXTS * PAGES_MAX]; /* the pages of the first texts */
} scene;

static void on_mark(void *, uint64_t key, enum engine_tier tier)
{
    scene.held[key] = tier != ENGINE_TIER_GONE;
}

static void start(uint32_t pool_pages, uint32_t host_pages, double share,
                  enum engine_eviction eviction)
{
    struct backend_limits limits = {
        .pool_pages = pool_pages,
        .host_pages = host_pages,
        .step_tokens_max = 64,
        .step_spans_max = REQUESTS,
        .context_tokens = COUNT(scene.tokens[0]) + 1,
    };
    struct engine_config config = {.eviction = eviction,
                                   .waiting_max = REQUESTS,
                                   .retention_share = share,
                                   .on_mark = on_mark};
    memset(&scene, 0, sizeof(scene));
    scene.next_text = TEXTS;
    engine_rig_start(&limits, &config);
}

/* Each text has a scope of its own, as when a client varies its salt. */
static struct engine_request *prepare(size_t index, uint64_t text, uint32_t pages)
{
    struct engine_request *request = &rig.requests[index];
    *request = (struct engine_request){
        .prompt = scene.tokens[index],
        .prompt_tokens = pages * PAGE_TOKENS + 1,
        .marks = scene.marks,
        .mark_count = text < TEXTS ? pages : 0,
        .output_tokens_max = 1,
    };
    memcpy(request->scope, &text, sizeof(text));
    for (uint32_t i = 0; i < request->mark_count; i++)
        scene.marks[i] =
            (struct engine_mark){.key = text * PAGES_MAX + i, .end_tokens = (i + 1) * PAGE_TOKENS};
    for (uint32_t i = 0; i < request->prompt_tokens; i++)
        scene.tokens[index][i] = (int32_t)random_below(&text, CHECKER_VOCAB);
    return request;
}

/* Checks each answer, and returns how many steps they took. */
static int drain(void)
{
    int steps = 0;
    for (; engine_busy(rig.engine); steps++) {
        assert_true(steps < 10000);
        struct engine_step step = engine_rig_step();
        for (size_t i = 0; i < step.output_count; i++) {
            int32_t answer;
            checker_answer(step.outputs[i].request, 1, -1, &answer);
            assert_int_equal(step.outputs[i].token, answer);
        }
    }
    return steps;
}

static int serve(uint64_t text, uint32_t pages)
{
    engine_rig_submit(prepare(0, text, pages));
    return drain();
}

static void retain(uint64_t tenant, uint64_t text, uint32_t pages, enum engine_lifetime lifetime)
{
    struct engine_request *request = prepare(0, text, pages);
    request->retention.tenant = tenant;
    request->retention.tokens[lifetime] = pages * PAGE_TOKENS;
    engine_rig_submit(request);
    drain();
}

/* New unmarked prompts, of twice the cache's size in all. */
static void flood(void)
{
    const struct backend_limits *limits = &rig.checker->backend.limits;
    for (uint32_t i = 0; i < (limits->pool_pages + limits->host_pages) / 2; i++)
        serve(scene.next_text++, 4);
}

static uint32_t held_pages(uint64_t text)
{
    uint32_t pages = 0;
    while (pages < PAGES_MAX && scene.held[text * PAGES_MAX + pages])
        pages++;
    return pages;
}

static uint64_t retained_pages(void)
{
    return engine_rig_stats().retained_tokens / PAGE_TOKENS;
}

UNIT_TEST(each_hit_renews_a_lifetime)
{
    start(40, 0, 0.5, ENGINE_EVICT_LRU);
    retain(1, 0, 6, ENGINE_LIFETIME_5M);
    retain(1, 1, 6, ENGINE_LIFETIME_1H);
    for (int i = 0; i < 3; i++) {
        rig.now_us += 4 * MINUTE_US;
        flood();
        assert_int_equal(held_pages(0), i ? 4 : 6);
        serve(0, 4); /* unmarked, and only a part */
    }
    retain(1, 1, 6, ENGINE_LIFETIME_5M); /* does not shorten it */
    rig.now_us += 59 * MINUTE_US;
    flood();
    assert_int_equal(held_pages(0), 0);
    assert_int_equal(held_pages(1), 6);
    rig.now_us += MINUTE_US;
    flood();
    assert_int_equal(held_pages(1) + retained_pages(), 0);
}

UNIT_TEST(an_expired_prefix_stays_until_its_turn_comes)
{
    start(40, 0, 0.5, ENGINE_EVICT_LRU);
    serve(0, 16);
    retain(1, 1, 16, ENGINE_LIFETIME_5M);
    rig.now_us += 6 * MINUTE_US;
    serve(2, 15);
    assert_int_equal(retained_pages(), 0);
    assert_int_equal(held_pages(0), 8);
    assert_int_equal(held_pages(1), 16);
}

UNIT_TEST(over_its_quota_a_tenant_loses_the_end_of_its_most_spent_prefix)
{
    start(60, 0, 0.25, ENGINE_EVICT_LRU);
    retain(2, 3, 6, ENGINE_LIFETIME_5M);
    retain(1, 0, 6, ENGINE_LIFETIME_1H);
    rig.now_us += MINUTE_US;
    retain(1, 1, 6, ENGINE_LIFETIME_5M);
    rig.now_us += MINUTE_US;
    retain(1, 2, 7, ENGINE_LIFETIME_5M);
    flood();
    const uint32_t want[] = {6, 2, 7, 6};
    for (size_t text = 0; text < COUNT(want); text++)
        assert_int_equal(held_pages(text), want[text]);
}

UNIT_TEST(when_tenants_fill_the_cache_the_largest_give_way)
{
    start(64, 0, 0.25, ENGINE_EVICT_LRU);
    retain(9, 0, 3, ENGINE_LIFETIME_5M);
    for (uint64_t text = 1; text <= 5; text++)
        retain(text, text, 14, ENGINE_LIFETIME_24H);
    flood();
    assert_int_equal(retained_pages(), 48);
    for (uint64_t text = 0; text <= 5; text++)
        assert_int_equal(held_pages(text), text ? 9 : 3);
}

UNIT_TEST(tenants_past_the_limit_are_served_without_retention)
{
    start(2 * RETENTION_TENANTS_MAX, 0, 0.25, ENGINE_EVICT_LRU);
    for (uint64_t tenant = 0; tenant < RETENTION_TENANTS_MAX + 3; tenant++)
        retain(tenant, TEXTS + tenant, 1, ENGINE_LIFETIME_5M);
    assert_int_equal(retained_pages(), RETENTION_TENANTS_MAX);
    rig.now_us += 5 * MINUTE_US;
    retain(UINT64_MAX, 0, 2, ENGINE_LIFETIME_5M);
    assert_int_equal(retained_pages(), 2);
}

UNIT_TEST(a_request_takes_retained_pages_rather_than_wait)
{
    start(40, 0, 1, ENGINE_EVICT_LRU);
    int steps_when_empty = serve(0, 39);
    retain(1, 1, 39, ENGINE_LIFETIME_24H);
    assert_int_equal(retained_pages(), 39);
    serve(2, 9);
    assert_int_equal(held_pages(1), 30);
    assert_int_equal(serve(3, 39), steps_when_empty);
    assert_int_equal(retained_pages(), 0);
}

UNIT_TEST(when_retained_pages_must_go_the_oldest_prefix_goes_first)
{
    for (uint32_t host_pages = 0; host_pages <= 16; host_pages += 16) {
        start(40 - host_pages, host_pages, 1, ENGINE_EVICT_LRU);
        for (uint64_t text = 0; text < 3; text++)
            retain(1, text, 12, ENGINE_LIFETIME_1H);
        serve(3, 12);
        assert_true(held_pages(0) <= 3);
        assert_int_equal(held_pages(1) + held_pages(2), 24);
        engine_rig_stop(nullptr);
    }
}

UNIT_TEST(only_the_public_pages_are_shared_or_waited_for)
{
    start(80, 0, 0.25, ENGINE_EVICT_LRU);
    /* The same words from two tenants at once. The second joins the first's last step, rather than
     * wait for it to publish what follows the public pages. */
    for (size_t i = 0; i < REQUESTS; i++) {
        struct engine_request *request = prepare(i, TEXTS, 5);
        request->scope[0] = (uint8_t)i;
        request->public_tokens = 4 * PAGE_TOKENS + 15;
        request->retention = (struct engine_retention){i, {5 * PAGE_TOKENS}};
        engine_rig_submit(request);
    }
    assert_int_equal(drain(), 2);
    assert_int_equal(rig.requests[1].cached_tokens, 4 * PAGE_TOKENS);
    assert_int_equal(retained_pages(), 4 + 1 + 1);

    static const struct {
        uint8_t scope;
        uint32_t public_pages, hit_pages;
    } cases[] = {{2, 4, 4}, {2, 4, 5}, {3, 2, 2}, {4, 0, 0}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct engine_request *request = prepare(0, TEXTS, 5);
        request->scope[0] = cases[i].scope;
        request->public_tokens = cases[i].public_pages * PAGE_TOKENS;
        engine_rig_submit(request);
        drain();
        assert_int_equal(request->cached_tokens, cases[i].hit_pages * PAGE_TOKENS);
    }
}

/* ---- Random histories ---- */

/* Tenant 0 has texts that together fit its quota, so what it retains is known exactly. Tenant 1 has
 * the other texts, and asks for far too much. */
enum { MODEST_TEXTS = 3, MODEST_PAGES = 4 };

/* No lifetime is within a minute above a multiple of it, so none ends while requests run. */
constexpr int64_t PAUSE_US = 227 * SECOND_US;

struct promise {
    int64_t lifetime_us, until_us;
};

static const int64_t lifetime_minutes[ENGINE_LIFETIMES] = {5, 30, 60, 12 * 60, 24 * 60};

static void ask_modestly(struct promise promises[][MODEST_PAGES], uint64_t *random)
{
    uint64_t text = random_below(random, MODEST_TEXTS);
    uint32_t pages = 1 + random_below(random, MODEST_PAGES);
    struct engine_request *request = prepare(0, text, pages);
    uint32_t *wanted = request->retention.tokens;
    for (uint64_t left = random_below(random, 3); left; left--)
        wanted[random_below(random, ENGINE_LIFETIMES)] =
            random_below(random, request->prompt_tokens);
    for (uint32_t page = 0; page < pages; page++) {
        struct promise *promise = &promises[text][page];
        if (promise->until_us <= rig.now_us)
            promise->lifetime_us = 0;
        for (size_t i = 0; i < ENGINE_LIFETIMES; i++)
            if (page < wanted[i] / PAGE_TOKENS)
                promise->lifetime_us = MAX(promise->lifetime_us, lifetime_minutes[i] * MINUTE_US);
        promise->until_us = rig.now_us + promise->lifetime_us;
    }
    engine_rig_submit(request);
    drain();
}

/* Returns the number of pages that were promised. Only LRU is sure to drop all the others. */
static uint32_t check_promises(struct promise promises[][MODEST_PAGES], bool is_lru, uint64_t seed)
{
    flood();
    uint32_t promised = 0, greedy = 0;
    for (uint64_t text = 0; text < MODEST_TEXTS; text++) {
        uint32_t pages = 0;
        while (pages < MODEST_PAGES && promises[text][pages].until_us > rig.now_us)
            pages++;
        CHECK(is_lru ? held_pages(text) == pages : held_pages(text) >= pages,
              "seed %ju: %u pages are held, %u promised", seed, held_pages(text), pages);
        promised += pages;
    }
    for (uint64_t text = MODEST_TEXTS; text < TEXTS; text++)
        greedy += held_pages(text);
    uint64_t others = retained_pages() - promised;
    CHECK(others <= engine_retained_tokens_max(rig.engine) / PAGE_TOKENS &&
              (is_lru ? greedy == others : greedy >= others),
          "seed %ju: the greedy tenant holds %u pages and retains %ju", seed, greedy, others);
    return promised;
}

static uint32_t run_seed(uint64_t seed)
{
    uint64_t random = seed;
    bool is_lru = seed % 2;
    uint32_t host_pages = (const uint32_t[]){0, 6, 90}[seed / 2 % 3], promised = 0;
    struct promise promises[MODEST_TEXTS][MODEST_PAGES] = {};
    start(60 + random_below(&random, 20), host_pages, 0.2,
          is_lru ? ENGINE_EVICT_LRU : ENGINE_EVICT_REUSE);
    for (int i = 0; i < 100; i++) {
        uint64_t dice = random_below(&random, 10);
        if (dice < 4)
            ask_modestly(promises, &random);
        else if (dice < 8)
            retain(1, MODEST_TEXTS + random_below(&random, TEXTS - MODEST_TEXTS),
                   1 + random_below(&random, 15), random_below(&random, ENGINE_LIFETIMES));
        else if (dice < 9)
            rig.now_us += PAUSE_US << random_below(&random, 9);
        else
            promised += check_promises(promises, is_lru, seed);
    }
    rig.now_us += MINUTE_US * 24 * 60;
    assert_int_equal(check_promises(promises, is_lru, seed) + retained_pages(), 0);
    engine_rig_stop(nullptr);
    return promised;
}

UNIT_TEST(random_histories_keep_promises_and_quotas)
{
    const char *wanted = getenv("TEST_SEEDS");
    uint64_t seeds = wanted ? strtoull(wanted, nullptr, 10) : 36, promised = 0;
    for (uint64_t seed = 0; seed < seeds; seed++)
        promised += run_seed(seed);
    assert_true(promised > 10 * seeds);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENARIO(each_hit_renews_a_lifetime),
        SCENARIO(an_expired_prefix_stays_until_its_turn_comes),
        SCENARIO(over_its_quota_a_tenant_loses_the_end_of_its_most_spent_prefix),
        SCENARIO(when_tenants_fill_the_cache_the_largest_give_way),
        SCENARIO(tenants_past_the_limit_are_served_without_retention),
        SCENARIO(a_request_takes_retained_pages_rather_than_wait),
        cmocka_unit_test(when_retained_pages_must_go_the_oldest_prefix_goes_first),
        SCENARIO(only_the_public_pages_are_shared_or_waited_for),
        cmocka_unit_test(random_histories_keep_promises_and_quotas),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
