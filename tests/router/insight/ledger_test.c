#include "router/insight/ledger.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/support/unit.h"

constexpr int64_t MINUTE_US = 60 * SECOND_US;

static const struct tally one_read = {.tokens.read = 1};

static void close_ledger(struct ledger *ledger)
{
    ledger_free(ledger);
    free(ledger);
}

UNIT_TEST(windows_let_go_of_old_minutes)
{
    struct ledger *ledger = calloc(1, sizeof *ledger);
    struct account *account = ledger_account(ledger, STR("m"), STR("t"));
    int64_t now_us = 0;
    for (int minute = 0; minute < 200; minute++)
        ledger_enter(ledger, account, &(struct upstream){}, &one_read, -1, now_us += MINUTE_US);

    static const struct {
        int64_t window_us, later_us;
        uint64_t read;
    } cases[] = {
        {SECOND_US, 0, 2},
        {5 * MINUTE_US, 0, 6},
        {60 * MINUTE_US, 0, 61},
        {5 * MINUTE_US, 4 * MINUTE_US, 2},
        {60 * MINUTE_US, 61 * MINUTE_US, 0},
        {LEDGER_ALL_TIME, 61 * MINUTE_US, 200},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct tally sum =
            series_sum(&account->series, cases[i].window_us, now_us + cases[i].later_us);
        CHECK(sum.tokens.read == cases[i].read, "case %zu", i);
    }
    close_ledger(ledger);
}

UNIT_TEST(accounts_past_the_limit_share_one)
{
    struct ledger *ledger = calloc(1, sizeof *ledger);
    struct account *first = ledger_account(ledger, STR("m"), STR("0")), *last = nullptr;
    for (int i = 0; i < 3 * LEDGER_ACCOUNTS_MAX; i++) {
        char tenant[16];
        snprintf(tenant, sizeof tenant, "%d", i);
        last = ledger_account(ledger, STR("m"), str_from(tenant));
    }
    assert_int_equal(ledger->account_count, LEDGER_ACCOUNTS_MAX + 1);
    assert_string_equal(last->tenant, LEDGER_OTHERS);
    assert_ptr_equal(ledger_account(ledger, STR("m"), STR("0")), first);
    close_ledger(ledger);
}

UNIT_TEST(a_new_worker_does_not_inherit_its_numbers_counts)
{
    struct ledger *ledger = calloc(1, sizeof *ledger);
    struct account *account = ledger_account(ledger, STR(""), STR(""));
    for (uint64_t identity = 1; identity <= 2; identity++)
        ledger_enter(ledger, account, &(struct upstream){.identity = identity}, &one_read, -1, 0);
    assert_int_equal(ledger->workers[0]->series.total.tokens.read, 1);
    close_ledger(ledger);
}

UNIT_TEST(first_token_quantiles_are_within_a_bucket)
{
    for (int64_t step_us = 20; step_us < SECOND_US / 4; step_us *= 7) {
        struct ledger *ledger = calloc(1, sizeof *ledger);
        struct account *account = ledger_account(ledger, STR(""), STR(""));
        assert_true(isnan(moment_first_token_seconds(ledger->moments, 0.5)));
        for (int64_t i = 1; i <= 1000; i++)
            ledger_enter(ledger, account, &(struct upstream){}, &one_read, i * step_us, 0);
        for (int percent = 50; percent < 100; percent += 45) {
            double exact = 10.0 * percent * (double)step_us / SECOND_US;
            double found = moment_first_token_seconds(ledger->moments, percent / 100.0);
            CHECK(fabs(found / exact - 1) < 0.25, "%g s for %g s", found, exact);
        }
        close_ledger(ledger);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(windows_let_go_of_old_minutes),
        cmocka_unit_test(accounts_past_the_limit_share_one),
        cmocka_unit_test(a_new_worker_does_not_inherit_its_numbers_counts),
        cmocka_unit_test(first_token_quantiles_are_within_a_bucket),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
