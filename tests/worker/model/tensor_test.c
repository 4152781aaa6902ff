#include "worker/model/tensor.h"

#include <math.h>

#include "tests/support/unit.h"

UNIT_TEST(every_f16_has_its_value)
{
    for (uint32_t bits = 0; bits <= UINT16_MAX; bits++) {
        int exponent = (int)(bits >> 10) & 31, fraction = (int)bits & 1023;
        double want = exponent ? ldexp(1024 + fraction, exponent - 25) : ldexp(fraction, -24);
        if (exponent == 31)
            want = fraction ? NAN : INFINITY;
        double got = f16_to_float((uint16_t)bits);
        CHECK(isnan(want) ? isnan(got) : got == (bits >> 15 ? -want : want), "%#x", bits);
    }
}

UNIT_TEST(bf16_rounds_to_nearest_even)
{
    const float values[] = {1, 0x1.01p0F, 0x1.03p0F, -0x1.011p0F, 0x1.fffffep127F, NAN};
    const uint16_t want[] = {0x3f80, 0x3f80, 0x3f82, 0xbf81, 0x7f80, 0x7fc0};
    uint16_t got[COUNT(want)];
    tensor_read_bf16(&(struct tensor){values, DTYPE_F32, 1, COUNT(want)}, 0, COUNT(want), got);
    assert_memory_equal(got, want, sizeof want);
    tensor_read_bf16(&(struct tensor){want, DTYPE_BF16, 1, COUNT(want)}, 2, 3, got);
    assert_memory_equal(got, want + 2, 3 * sizeof *want);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_f16_has_its_value),
        cmocka_unit_test(bf16_rounds_to_nearest_even),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
