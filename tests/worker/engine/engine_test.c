/* One scenario a test, on the checking back end. */
#include <string.h>

#include "common/random.h"
#include "tests/worker/engine/rig.h"

enum { REQUESTS = RIG_REQUESTS, TOKENS_MAX = 2048, STEP_TOKENS = 64, KEYS = 4096 };

static struct {
    int32_t tokens[REQUESTS][TOKENS_MAX]; /* each prompt, then its output */
    enum engine_tier tiers[KEYS];
} scene;

static void on_mark(void *, uint64_t key, enum engine_tier tier)
{
    scene.tiers[key] = tier;
}

static void start(uint32_t pool_pages, uint32_t host_pages)
{
    struct backend_limits limits = {
        .pool_pages = pool_pages,
        .host_pages = host_pages,
        .step_tokens_max = STEP_TOKENS,
        .step_spans_max = REQUESTS,
        .context_tokens = TOKENS_MAX,
    };
    struct engine_config config = {
        .eviction = ENGINE_EVICT_LRU,
        .waiting_max = REQUESTS - 1,
        .on_mark = on_mark,
        .hash_bits_dropped = 64,
    };
    memset(&scene, 0, sizeof(scene));
    engine_rig_start(&limits, &config);
}

/* Prompts of one `text` are prefixes of each other. */
static struct engine_request *prepare(size_t index, uint64_t text, uint32_t prompt, uint32_t output)
{
    for (uint32_t i = 0; i < prompt; i++)
        scene.tokens[index][i] = (int32_t)random_below(&text, CHECKER_VOCAB);
    rig.requests[index] = (struct engine_request){
        .prompt = scene.tokens[index], .prompt_tokens = prompt, .output_tokens_max = output};
    return &rig.requests[index];
}

static void run_steps(int count)
{
    while (count--) {
        struct engine_step step = engine_rig_step();
        for (size_t i = 0; i < step.output_count; i++) {
            const struct engine_request *request = step.outputs[i].request;
            scene.tokens[request - rig.requests][request->prompt_tokens + request->output_tokens -
                                                 1] = step.outputs[i].token;
        }
    }
}

static void drain(void)
{
    for (int steps = 0; engine_busy(rig.engine); steps++) {
        assert_true(steps < 10000);
        run_steps(1);
    }
}

static struct engine_request *serve(struct engine_request *request)
{
    engine_rig_submit(request);
    drain();
    return request;
}

UNIT_TEST(a_hit_is_every_whole_page_before_the_last_token)
{
    static const struct {
        uint32_t prompt, cached;
    } cases[] = {{1, 0}, {16, 0}, {17, 16}, {155, 144}, {160, 144}, {161, 160}, {300, 160}};
    start(64, 0);
    assert_int_equal(serve(prepare(0, 1, 170, 1))->cached_tokens, 0);
    for (size_t i = 0; i < COUNT(cases); i++)
        CHECK(serve(prepare(0, 1, cases[i].prompt, 1))->cached_tokens == cases[i].cached,
              "a prompt of %u", cases[i].prompt);
    assert_int_equal(engine_rig_stats().query_tokens - engine_rig_stats().hit_tokens,
                     engine_rig_stats().computed_tokens);
}

UNIT_TEST(colliding_hashes_never_hit_across_scopes_parents_or_tokens)
{
    start(64, 0);
    serve(prepare(0, 1, 100, 1));
    prepare(0, 1, 100, 1)->scope[ENGINE_SCOPE_BYTES - 1] = 1;
    assert_int_equal(serve(&rig.requests[0])->cached_tokens, 0);
    prepare(0, 1, 100, 1);
    scene.tokens[0][2 * PAGE_TOKENS - 1] ^= 1;
    assert_int_equal(serve(&rig.requests[0])->cached_tokens, PAGE_TOKENS);
    prepare(0, 1, 100, 1);
    memcpy(scene.tokens[0], scene.tokens[0] + PAGE_TOKENS, PAGE_TOKENS * sizeof(int32_t));
    assert_int_equal(serve(&rig.requests[0])->cached_tokens, 0);
}

UNIT_TEST(the_next_turn_hits_generated_pages_and_marks_them)
{
    static const struct engine_mark marks[] = {
        {1, 5, false}, {2, 40, false}, {3, 100, false}, {4, 101, false}};
    start(64, 0);
    struct engine_request *request = prepare(0, 1, 40, 60);
    request->marks = marks;
    request->mark_count = 2;
    serve(request);
    assert_int_equal(scene.tiers[1], ENGINE_TIER_DEVICE);
    assert_int_equal(scene.tiers[2], ENGINE_TIER_DEVICE);

    request->prompt_tokens = 101;
    request->mark_count = 4;
    assert_int_equal(serve(request)->cached_tokens, 96);
    assert_int_equal(scene.tiers[3], ENGINE_TIER_DEVICE);
    prepare(1, 2, 64 * PAGE_TOKENS - 1, 1)->scope[0] = 1;
    serve(&rig.requests[1]);
    for (size_t i = 0; i < COUNT(marks); i++)
        assert_int_equal(scene.tiers[marks[i].key], ENGINE_TIER_GONE);
}

UNIT_TEST(a_flood_of_marks_pushes_out_the_oldest)
{
    static struct engine_mark marks[KEYS];
    for (size_t i = 0; i < KEYS; i++)
        marks[i] = (struct engine_mark){.key = i, .end_tokens = 20};
    start(8, 0);
    struct engine_request *request = prepare(0, 1, 20, 1);
    request->marks = marks;
    request->mark_count = KEYS;
    serve(request);
    assert_int_equal(scene.tiers[KEYS / 2], ENGINE_TIER_GONE);
    assert_int_equal(scene.tiers[KEYS - 1], ENGINE_TIER_DEVICE);
}

UNIT_TEST(a_cold_prefix_is_computed_once_for_all_who_arrive_with_it)
{
    enum { SHARED = 30 * PAGE_TOKENS, OWN = 20, ARRIVALS = REQUESTS - 1 };
    start(256, 0);
    for (size_t i = 0; i < ARRIVALS; i++) {
        prepare(i, 1, SHARED + OWN, 1);
        scene.tokens[i][SHARED] = (int32_t)(i % CHECKER_VOCAB);
        scene.tokens[i][SHARED + 1] = (int32_t)(i / CHECKER_VOCAB);
        engine_rig_submit(&rig.requests[i]);
    }
    drain();
    assert_int_equal(engine_rig_stats().computed_tokens, SHARED + ARRIVALS * OWN);
    assert_int_equal(rig.requests[0].cached_tokens, 0);
    assert_int_equal(rig.requests[ARRIVALS - 1].cached_tokens, SHARED);
}

UNIT_TEST(a_follower_carries_on_when_its_leader_is_cancelled)
{
    start(256, 0);
    engine_rig_submit(prepare(0, 1, 500, 1));
    engine_rig_submit(prepare(1, 1, 500, 1));
    run_steps(3);
    engine_cancel(rig.engine, &rig.requests[0], rig.now_us);
    drain();
    assert_int_equal(rig.requests[1].cached_tokens, 3 * STEP_TOKENS);
    assert_int_equal(engine_rig_stats().computed_tokens, 500);
}

UNIT_TEST(answers_to_one_prompt_differ_by_seed_alone)
{
    enum { PROMPT = 40, OUTPUT = 30 };
    start(64, 0);
    for (size_t i = 0; i < 3; i++) {
        prepare(i, 1, PROMPT, OUTPUT)->sampling.temperature = 1;
        rig.requests[i].seed = i % 2;
        engine_rig_submit(&rig.requests[i]);
    }
    drain();
    assert_int_equal(rig.requests[1].cached_tokens, 32);
    assert_memory_not_equal(scene.tokens[0], scene.tokens[1], sizeof(scene.tokens[0]));
    assert_memory_equal(scene.tokens[0], scene.tokens[2], sizeof(scene.tokens[0]));
}

UNIT_TEST(decodes_go_on_beside_prefills_which_go_in_order)
{
    start(256, 0);
    struct engine_request *decode = engine_rig_submit(prepare(0, 1, 10, 100));
    run_steps(1);
    struct engine_request *first = engine_rig_submit(prepare(1, 2, 10 * (STEP_TOKENS - 1), 1));
    struct engine_request *second = engine_rig_submit(prepare(2, 3, 5, 1));
    run_steps(9);
    assert_int_equal(engine_rig_stats().running, 2);
    assert_int_equal(engine_rig_stats().waiting, 1);
    run_steps(1);
    assert_int_equal(decode->output_tokens, 11);
    assert_int_equal(first->output_tokens, 1);
    assert_int_equal(second->output_tokens, 0);
}

UNIT_TEST(copies_stall_only_the_request_that_needs_them)
{
    start(64, 256);
    serve(prepare(0, 1, 321, 1));
    serve(prepare(0, 2, 64 * PAGE_TOKENS - 1, 1));
    struct engine_request *decode = engine_rig_submit(prepare(1, 3, 10, 200));
    run_steps(40);

    rig.checker->copies_a_poll_max = 0;
    struct engine_request *loading = engine_rig_submit(prepare(0, 1, 321, 1));
    struct engine_request *prefill = engine_rig_submit(prepare(2, 4, 40, 1));
    uint32_t before = decode->output_tokens;
    run_steps(40);
    assert_int_equal(decode->output_tokens, before + 40);
    assert_int_equal(prefill->output_tokens, 1);
    assert_int_equal(loading->output_tokens, 0);

    rig.checker->copies_a_poll_max = 8;
    drain();
    assert_int_equal(loading->cached_tokens, 320);
    assert_int_equal(loading->host_tokens, 320);
}

UNIT_TEST(a_cancel_frees_pages_and_keeps_what_was_computed)
{
    start(16, 0);
    struct engine_request *running = engine_rig_submit(prepare(0, 1, 200, 50));
    struct engine_request *waiting = engine_rig_submit(prepare(1, 2, 200, 50));
    run_steps(2);
    assert_true(engine_rig_stats().kv_usage == 0.5);
    engine_cancel(rig.engine, waiting, rig.now_us);
    engine_cancel(rig.engine, running, rig.now_us);
    engine_cancel(rig.engine, running, rig.now_us);
    assert_true(engine_rig_stats().kv_usage == 0 && !engine_busy(rig.engine));
    assert_int_equal(serve(prepare(0, 1, 200, 1))->cached_tokens, 2 * STEP_TOKENS);
}

UNIT_TEST(forced_output_replaces_the_sampled_and_is_cut_to_the_pool)
{
    static const int32_t forced[] = {1, 2, 3, 3, 2, 1};
    start(1, 0);
    prepare(0, 1, 12, COUNT(forced))->forced_output = forced;
    assert_int_equal(serve(&rig.requests[0])->output_tokens, 4);
    assert_memory_equal(scene.tokens[0] + 12, forced, 4 * sizeof(*forced));
}

UNIT_TEST(refusals_name_their_cause)
{
    static const struct {
        uint32_t prompt, output;
        int32_t token;
        const char *message;
    } cases[] = {
        {0, 1, 0, "the prompt is empty"},
        {64, 1, 0, "the prompt has 64 tokens, and with its answer must fit in 64"},
        {5, 0, 0, "the answer must be allowed at least one token"},
        {5, 1, CHECKER_VOCAB, "token 4 is outside the vocabulary of 4"},
        {5, 1, -1, "token -1 is outside the vocabulary of 4"},
    };
    start(4, 0);
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct engine_request *request = prepare(0, 1, cases[i].prompt, cases[i].output);
        scene.tokens[0][4] = cases[i].token;
        assert_int_equal(engine_submit(rig.engine, request, &rig.error), ENGINE_INVALID);
        assert_string_equal(rig.error.message, cases[i].message);
    }
    for (size_t i = 0; i < REQUESTS - 1; i++)
        engine_rig_submit(prepare(i, i, 40, 1));
    struct engine_request *last = prepare(REQUESTS - 1, 1, 40, 1);
    assert_int_equal(engine_submit(rig.engine, last, &rig.error), ENGINE_FULL);
    run_steps(1);
    engine_rig_submit(last);
}

static void expect_failure(const char *message)
{
    struct engine_step step;
    while (engine_step(rig.engine, rig.now_us, &step, &rig.error) == 0)
        assert_true(engine_busy(rig.engine));
    assert_string_equal(rig.error.message, message);
}

UNIT_TEST(a_failed_step_is_reported)
{
    start(8, 0);
    rig.checker->fail_steps = true;
    engine_rig_submit(prepare(0, 1, 100, 1));
    expect_failure("the step failed");
}

UNIT_TEST(a_failed_copy_is_reported)
{
    start(8, 8);
    rig.checker->fail_copies = true;
    serve(prepare(0, 1, 100, 1));
    engine_rig_submit(prepare(0, 2, 100, 1));
    expect_failure("the copy failed");
}

UNIT_TEST(a_host_hit_does_not_wait_for_write_backs)
{
    start(128, 256);
    serve(prepare(0, 1, 4 * PAGE_TOKENS + 1, 1));
    serve(prepare(1, 2, 120 * PAGE_TOKENS, 1));
    serve(prepare(1, 3, 100 * PAGE_TOKENS, 1));
    while (rig.checker->copies_done < rig.checker->copy_count)
        run_steps(1);

    size_t first = rig.checker->copy_count;
    assert_int_equal(serve(prepare(0, 1, 4 * PAGE_TOKENS + 1, 1))->host_tokens, 4 * PAGE_TOKENS);
    for (size_t i = 0; i < 5; i++)
        assert_int_equal(rig.checker->copies[first + i].to_host, i == 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENARIO(a_hit_is_every_whole_page_before_the_last_token),
        SCENARIO(colliding_hashes_never_hit_across_scopes_parents_or_tokens),
        SCENARIO(the_next_turn_hits_generated_pages_and_marks_them),
        SCENARIO(a_flood_of_marks_pushes_out_the_oldest),
        SCENARIO(a_cold_prefix_is_computed_once_for_all_who_arrive_with_it),
        SCENARIO(a_follower_carries_on_when_its_leader_is_cancelled),
        SCENARIO(answers_to_one_prompt_differ_by_seed_alone),
        SCENARIO(decodes_go_on_beside_prefills_which_go_in_order),
        SCENARIO(copies_stall_only_the_request_that_needs_them),
        SCENARIO(a_host_hit_does_not_wait_for_write_backs),
        SCENARIO(a_cancel_frees_pages_and_keeps_what_was_computed),
        SCENARIO(forced_output_replaces_the_sampled_and_is_cut_to_the_pool),
        SCENARIO(refusals_name_their_cause),
        SCENARIO(a_failed_step_is_reported),
        SCENARIO(a_failed_copy_is_reported),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
