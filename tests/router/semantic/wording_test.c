#include "router/semantic/wording.h"

#include "common/random.h"
#include "tests/support/unit.h"

static bool may_match(struct str one, struct str other, double cosine)
{
    struct wording_word words[2][WORDING_WORDS_MAX];
    struct buf signs[2] = {};
    struct wording first = {words[0], wording_read(one, words[0], &signs[0])};
    struct wording second = {words[1], wording_read(other, words[1], &signs[1])};
    bool agree = wording_agrees(first, second, cosine);
    bool equal_signs = str_equal(buf_str(&signs[0]), buf_str(&signs[1]));
    assert_int_equal(agree, wording_agrees(second, first, cosine));
    buf_free(&signs[0]);
    buf_free(&signs[1]);
    return equal_signs && agree;
}

UNIT_TEST(signs_and_sides_must_agree)
{
    static const struct {
        bool matches;
        const char *one, *other;
    } cases[] = {
        {true, "What's 15% of 240?", "what is 15 % of 240"},
        {true, "a 3-day trip, COVID-19", "a 3 day trip, covid 19"},
        {true, "Why can\u2019t I?", "why can I not"},
        {true, "say\\nothing \\u001f", "say othing"},
        {true, "In Go, how do I sort a list?", "How do I sort a list in Go?"},
        {true, "to be or to do or to be", "To be, or to do, or to be."},
        {false, "order 58213", "order 58231"},
        {false, "1.5 and 2", "1, 5 and 2"},
        {false, "take .5 mg", "take 5 mg"},
        {false, "7 * 6", "7 + 6"},
        {false, "is -3 prime", "is 3 prime"},
        {false, "a != b", "a = b"},
        {false, "\u0663 + \u0664", "\u0663 + \u0665"},
        {false, "\u00a35", "\u20ac5"},
        {false, "\U0001f600", "\U0001f621"},
        {false, "What does it cover?", "What DOESN'T it cover?"},
        {false, "lock it", "unlock it"},
        {false, "How to turn a string to an int", "How do I turn an int to a string"},
        {false, "miles in a kilometre", "kilometres in a mile"},
        {false, "Can a type O give to type A?", "Can a type A give to type O?"},
        {false, "\u5317\u4eac\u5230\u4e0a\u6d77", "\u4e0a\u6d77\u5230\u5317\u4eac"},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        CHECK(may_match(str_from(cases[i].one), str_from(cases[i].other), 0.96) == cases[i].matches,
              "%s | %s", cases[i].one, cases[i].other);
}

UNIT_TEST(an_embedder_that_cannot_read_a_script_is_not_believed)
{
    struct str asked = STR("如何重置密码？");
    assert_true(may_match(asked, STR("如何重置密码"), 1));
    assert_true(may_match(asked, STR("怎么重置密码？"), 0.98));
    assert_false(may_match(asked, STR("如何重置手机？"), 1));
    assert_false(may_match(asked, STR("如何删除我的账户？"), 0.98));
    assert_false(may_match(STR("ฉันจะยกเลิกคำสั่งซื้อ"), STR("ฉันจะยกเลิกคำสั่งย้าย"), 1));
}

UNIT_TEST(any_text_matches_itself_and_words_past_the_limit_must_be_equal)
{
    for (uint64_t seed = 1; seed < 200; seed++) {
        struct buf text = {}, other = {};
        uint64_t random = seed;
        for (size_t i = 0, count = 2 * seed; i < count; i++)
            buf_printf(&text, "%c ", 'a' + (int)random_below(&random, 1 + seed % 26));
        buf_put(&other, buf_str(&text));
        buf_put(&text, STR("left"));
        buf_put(&other, STR("right"));
        assert_true(may_match(buf_str(&text), buf_str(&text), 1));
        assert_int_equal(may_match(buf_str(&text), buf_str(&other), 0.96),
                         2 * seed < WORDING_WORDS_MAX);
        buf_free(&text);
        buf_free(&other);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(signs_and_sides_must_agree),
        cmocka_unit_test(an_embedder_that_cannot_read_a_script_is_not_believed),
        cmocka_unit_test(any_text_matches_itself_and_words_past_the_limit_must_be_equal),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
