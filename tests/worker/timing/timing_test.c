#include "worker/timing/timing.h"

#include "tests/support/unit.h"

static const struct backend_limits limits = {.context_tokens = TIMING_CONTEXT_TOKENS};

UNIT_TEST(steps_last_as_on_an_h100)
{
    static const int32_t tokens[2048];
    static const struct sampling greedy = {.top_p = 1};
    static const struct {
        const char *name;
        uint32_t spans, count, cached, shared_pages;
        double speed;
        int64_t want_us;
    } cases[] = {
        {"one short decode", 1, 1, 0, 0, 1, 5901},
        {"64 decodes at 8K", 64, 1, 8191, 0, 1, 30443},
        {"the same, sharing a prefix", 64, 1, 8191, 504, 1, 7494},
        {"a cold chunk", 1, 2048, 0, 0, 1, 44140},
        {"a chunk after 6K", 1, 2048, 6144, 0, 1, 56135},
        {"a cold chunk, 10 times as fast", 1, 2048, 0, 0, 10, 4414},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct backend *backend = timing_new(&limits, cases[i].speed);
        struct backend_span spans[64];
        static uint32_t pages[COUNT(spans)][512];
        for (size_t j = 0; j < COUNT(spans); j++) {
            for (size_t page = 0; page < COUNT(pages[j]); page++)
                pages[j][page] = page < cases[i].shared_pages ? page : j * COUNT(pages[j]) + page;
            spans[j] = (struct backend_span){tokens, cases[i].count, cases[i].cached, pages[j],
                                             .sampling = &greedy};
        }
        int64_t elapsed_us;
        assert_int_equal(backend->step(backend, spans, cases[i].spans, &elapsed_us, nullptr), 0);
        CHECK(elapsed_us == cases[i].want_us, "%s: %lld us", cases[i].name, (long long)elapsed_us);
        assert_in_range(spans[0].sampled, TIMING_TOKEN_FIRST, TIMING_TOKEN_LAST);
        assert_int_equal(spans[0].sampled, spans[cases[i].spans - 1].sampled);
        assert_int_equal(backend->limits.pool_pages * PAGE_TOKENS, TIMING_POOL_TOKENS);
        backend->free(backend);
    }
}

/* A page of 2 MiB takes 43.7 us. */
UNIT_TEST(copies_run_back_to_back_at_48_gb_a_second)
{
    static const struct backend_copy copies[1000];
    struct backend *backend = timing_new(&limits, 1);
    backend->copy(backend, copies, 1000, 0, nullptr);
    assert_int_equal(backend->copies_done(backend, 0), 0);
    backend->copy(backend, copies, 1000, 10000, nullptr);
    assert_int_equal(backend->copies_done(backend, 10000), 228);
    assert_int_equal(backend->copies_done(backend, 87381), 1999);
    assert_int_equal(backend->copies_done(backend, 87382), 2000);
    backend->copy(backend, copies, 1, SECOND_US, nullptr);
    assert_int_equal(backend->copies_done(backend, SECOND_US + 43), 2000);
    assert_int_equal(backend->copies_done(backend, SECOND_US + 44), 2001);
    backend->free(backend);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(steps_last_as_on_an_h100),
        cmocka_unit_test(copies_run_back_to_back_at_48_gb_a_second),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
