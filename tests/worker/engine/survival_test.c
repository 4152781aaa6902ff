#include "worker/engine/survival.h"

#include "common/random.h"
#include "tests/support/unit.h"

static struct survival survival;

static float worth(uint8_t level, int64_t age_us)
{
    struct survival_traits traits = {.levels = {level}};
    return survival_worth(&survival, survival_group(&survival, &traits), age_us);
}

UNIT_TEST(without_evidence_the_oldest_is_worth_least)
{
    survival_init(&survival);
    for (int64_t age_us = 2 * MILLISECOND_US; age_us < 40000 * SECOND_US; age_us *= 2)
        CHECK(worth(0, age_us) > worth(1, 2 * age_us) && worth(0, age_us) == worth(1, age_us),
              "at %lld us", (long long)age_us);
    assert_true(worth(0, INT64_MAX) >= 0);
}

/* Level 0 returns one time in twenty, and level 1 one in two, after 50 to 100 ticks. */
UNIT_TEST(it_learns_traits_and_ages_on_any_time_scale)
{
    static struct survival_observation seen[2000];
    for (int64_t tick_us = MILLISECOND_US; tick_us <= 10 * SECOND_US; tick_us *= 100) {
        uint64_t random = 1;
        int64_t now_us = (int64_t)COUNT(seen) * tick_us;
        for (size_t i = 0; i < COUNT(seen); i++) {
            int64_t since_us = (int64_t)i * tick_us;
            int64_t wait_us = (50 + (int64_t)random_below(&random, 50)) * tick_us;
            bool back = random_unit(&random) < (i % 2 ? 0.5 : 0.05) && since_us + wait_us < now_us;
            seen[i] = (struct survival_observation){
                since_us, !back, back, back ? (float)wait_us : 0, {.levels = {i % 2}}, .weight = 1};
        }
        survival_init(&survival);
        for (int round = 0; round < 5; round++)
            survival_fit(&survival, seen, COUNT(seen), now_us);
        assert_true(worth(1, 40 * tick_us) > 4 * worth(0, 10 * tick_us));
        assert_true(worth(1, 40 * tick_us) > 4 * worth(0, 40 * tick_us));
        assert_true(worth(0, 40 * tick_us) > 4 * worth(1, 300 * tick_us));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(without_evidence_the_oldest_is_worth_least),
        cmocka_unit_test(it_learns_traits_and_ages_on_any_time_scale),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
