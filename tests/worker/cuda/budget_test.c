#include <string.h>

#include "tests/support/unit.h"
#include "worker/cuda/budget.h"

constexpr size_t GIB = 1024 * MIB;

static uint32_t pages_of(struct budget budget)
{
    uint32_t pages;
    struct error error;
    CHECK(!budget_pool_pages(&budget, &pages, &error), "%s", error.message);
    return pages;
}

UNIT_TEST(two_workers_get_equal_pools_and_both_fit)
{
    struct budget budget = {.total_bytes = 80 * GIB,
                            .free_bytes = 63 * GIB,
                            .held_bytes = 16 * GIB,
                            .share = 0.45,
                            .page_bytes = 2 * MIB};
    uint32_t first = pages_of(budget);
    assert_int_equal(first * budget.page_bytes, 19 * GIB);
    budget.free_bytes -= first * budget.page_bytes + 17 * GIB; /* the second's model and context */
    assert_int_equal(pages_of(budget), first);
}

UNIT_TEST(the_pool_is_bounded_by_the_share_by_what_is_free_and_in_pages)
{
    struct budget budget = {.total_bytes = 80 * GIB, .free_bytes = 80 * GIB, .page_bytes = GIB};
    assert_int_equal(pages_of(budget), 71);
    budget.free_bytes = 5 * GIB;
    assert_int_equal(pages_of(budget), 4);
    budget.page_bytes = KIB;
    assert_int_equal(pages_of(budget), 1 << 20);
}

UNIT_TEST(a_model_larger_than_its_share_is_refused_with_the_numbers)
{
    const struct budget budget = {.total_bytes = 24 * GIB,
                                  .free_bytes = 7 * GIB,
                                  .held_bytes = 16 * GIB,
                                  .share = 0.5,
                                  .page_bytes = 2 * MIB};
    uint32_t pages;
    struct error error;
    assert_int_equal(budget_pool_pages(&budget, &pages, &error), -1);
    assert_non_null(strstr(error.message, "takes 16384 MiB"));
    assert_non_null(strstr(error.message, "--gpu-memory-share 0.5 allows 12288 MiB"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(two_workers_get_equal_pools_and_both_fit),
        cmocka_unit_test(the_pool_is_bounded_by_the_share_by_what_is_free_and_in_pages),
        cmocka_unit_test(a_model_larger_than_its_share_is_refused_with_the_numbers),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
