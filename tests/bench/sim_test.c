/* The real routing core in front of the real engine. Virtual time makes every figure repeatable. */
#include "bench/sim.h"

#include <math.h>

#include "bench/capacity.h"
#include "bench/rules.h"
#include "tests/support/unit.h"

static int find_name(const char *const *names, const char *name)
{
    int i = 0;
    while (strcmp(names[i], name) != 0)
        i++;
    return i;
}

static struct summary run(const char *workload_name, const char *rule, struct fleet fleet,
                          struct pace pace, int64_t duration_s)
{
    struct workload workload;
    struct results results;
    struct summary summary;
    struct error error;
    CHECK(!workload_generate(&workload, find_name(workload_names, workload_name), 7, fleet.workers,
                             &error),
          "%s", error.message);
    workload.duration_us = duration_s * SECOND_US;
    workload_fit(&workload, fleet.kv_cache_tokens);
    struct scenario scenario = {&workload, fleet, find_name(rule_names, rule), pace, 7};
    CHECK(!sim_run(&scenario, &results, &error), "%s", error.message);
    assert_int_equal(results_summarize(&results, &workload, &summary), 0);
    results_free(&results);
    workload_free(&workload);
    return summary;
}

static const struct fleet four = {
    .workers = 4, .kv_cache_tokens = 420000, .eviction = ENGINE_EVICT_LRU, .routers = 1};

UNIT_TEST(every_rule_serves_every_workload_within_its_ceiling)
{
    struct fleet small = {2, 16000, 16000, ENGINE_EVICT_LRU, 2, true};
    for (const char *const *workload = workload_names; *workload; workload++) {
        for (const char *const *rule = rule_names; *rule; rule++) {
            struct summary got = run(*workload, *rule, small, (struct pace){2, 1}, 12);
            CHECK(got.requests && !got.failures && got.hit_rate <= got.hit_ceiling &&
                      got.ttft_p50_us > 0 && got.ttft_p50_us <= got.ttft_max_us &&
                      got.imbalance >= 1,
                  "%s on %s", *rule, *workload);
        }
    }
}

UNIT_TEST(holding_halves_the_wait_in_bursts_at_any_speed)
{
    double best_us = INFINITY;
    for (int rule = 0; rule < RULE_COUNT; rule++)
        if (rule_is_shipped_default(rule))
            best_us =
                fmin(best_us,
                     run("chat", rule_names[rule], four, (struct pace){3.2, 1}, 120).ttft_mean_us);
    CHECK(best_us > 2 * SECOND_US, "the load does not strain the peers: %.0f us", best_us);
    static const double speeds[] = {1, 5, 0.05};
    for (size_t i = 0; i < COUNT(speeds); i++) {
        double ours_us =
            speeds[i] *
            run("chat", "warmpath", four, (struct pace){3.2, speeds[i]}, 120).ttft_mean_us;
        CHECK(ours_us < best_us / 2, "at speed %g: %.0f us against %.0f", speeds[i], ours_us,
              best_us);
    }
}

UNIT_TEST(a_herd_computes_its_cold_prefix_about_once)
{
    struct summary got = run("stampede", "warmpath", four, (struct pace){3, 1}, 60);
    assert_true(got.hit_rate > got.hit_ceiling - 0.01);
}

UNIT_TEST(a_run_repeats_exactly)
{
    struct summary first = run("agents", "warmpath", four, (struct pace){8, 1}, 60);
    struct summary second = run("agents", "warmpath", four, (struct pace){8, 1}, 60);
    assert_memory_equal(&first, &second, sizeof first);
}

UNIT_TEST(bursts_are_four_times_as_busy_at_the_same_mean_rate)
{
    struct workload workload = {.bursts = true};
    uint32_t passage = workload_add_passage(&workload, PASSAGE_ROOT, 1, 10, PASSAGE_USER);
    for (int i = 0; i < 1800; i++)
        workload_add_request(
            &workload, (struct workload_request){i * 2 * SECOND_US / 15 + 1000, passage, 1, false});
    struct arrivals arrivals;
    assert_int_equal(arrivals_init(&arrivals, &workload, (struct pace){2, 1}), 0);
    int counts[2 * BURST_PERIOD_S] = {};
    for (int64_t due_us; (due_us = arrivals_due_us(&arrivals)) != INT64_MAX;
         arrivals_take(&arrivals))
        counts[due_us / SECOND_US]++;
    for (size_t second = 0; second < COUNT(counts); second++)
        assert_int_equal(counts[second],
                         (second % BURST_PERIOD_S - BURST_START_S) < BURST_LENGTH_S ? 40 : 10);
    arrivals_free(&arrivals);
    workload_free(&workload);
}

static int probe_line(void *context, double load, double *margin)
{
    *margin = *(double *)context - load;
    return 0;
}

UNIT_TEST(the_capacity_search_finds_the_edge_from_either_side)
{
    static const struct {
        double edge, found;
        bool whole;
    } cases[] = {{0.3, 0.3, false}, {17.5, 17.5, false}, {17.5, 17, true},
                 {0.5, 0, true},    {-1, 0, false},      {500, 100, false}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        double edge = cases[i].edge, load;
        struct capacity_search search = {probe_line, &edge, 4, 100, 0.1, cases[i].whole};
        assert_int_equal(capacity_find(&search, &load), 0);
        CHECK(fabs(load - cases[i].found) < 1e-9, "case %zu: %g", i, load);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_rule_serves_every_workload_within_its_ceiling),
        cmocka_unit_test(holding_halves_the_wait_in_bursts_at_any_speed),
        cmocka_unit_test(a_herd_computes_its_cold_prefix_about_once),
        cmocka_unit_test(a_run_repeats_exactly),
        cmocka_unit_test(bursts_are_four_times_as_busy_at_the_same_mean_rate),
        cmocka_unit_test(the_capacity_search_finds_the_edge_from_either_side),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
