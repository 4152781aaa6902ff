#include "router/route/cost.h"

#include <math.h>

#include "common/random.h"
#include "tests/support/unit.h"

static double h100_us(struct prefill prefill)
{
    return 19.6 * prefill.tokens + 0.00095 * prefill.pairs;
}

static void teach(struct cost *cost, double slowness, double delay_us, uint64_t *random)
{
    for (int i = 0; i < 1500; i++) {
        double cached = 30000 * random_unit(random) * (i % 2);
        struct prefill prefill = prefill_between(cached, cached + exp(11 * random_unit(random)));
        struct cost_sample sample = {prefill, .delayed = i % 3, .output_tokens = i % 5 ? 0 : 100};
        sample.elapsed_us = sample.delayed * delay_us +
                            slowness * (h100_us(prefill) + 8000 * sample.output_tokens) *
                                (0.9 + 0.2 * random_unit(random));
        cost_learn(cost, &sample);
    }
}

UNIT_TEST(it_learns_any_speed_and_follows_a_change)
{
    static const struct {
        double slowness, delay_us;
    } cases[] = {{1, 8000}, {100, 0}, {0.2, 50000}, {1, 1e6}};
    struct cost cost;
    cost_init(&cost);
    uint64_t random = 1;
    for (size_t i = 0; i < COUNT(cases); i++) {
        teach(&cost, cases[i].slowness, cases[i].delay_us, &random);
        for (int tokens = 4000; tokens < 100000; tokens *= 4) {
            struct prefill prefill = prefill_between(5000, 5000 + tokens);
            double ratio = cost_us(&cost, prefill) / (cases[i].slowness * h100_us(prefill));
            CHECK(fabs(ratio - 1) < 0.15, "case %zu, %d tokens: %.2f times the truth", i, tokens,
                  ratio);
        }
    }
}

UNIT_TEST(a_fixed_delay_is_not_work)
{
    struct cost cost;
    cost_init(&cost);
    for (int i = 0; i < 200; i++)
        cost_learn(&cost, &(struct cost_sample){prefill_between(0, 100 + 97 * i), true, 0, 1e6});
    struct prefill prefill = prefill_between(0, 8000);
    assert_in_range(cost.us[COST_DELAY], 0.98e6, 1.02e6);
    assert_in_range(cost_us(&cost, prefill), 0, 0.02e6);
    assert_in_range(cost_work(&cost, prefill), 8000, 40000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_learns_any_speed_and_follows_a_change),
        cmocka_unit_test(a_fixed_delay_is_not_work),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
