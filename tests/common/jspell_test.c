#include <utf8proc.h>

#include "common/jspell.h"
#include "common/random.h"
#include "tests/support/unit.h"

static void put_escaped(struct buf *out, int32_t code, uint64_t *random)
{
    bool upper = random_below(random, 2);
    if (code >= 0x10000) {
        put_escaped(out, 0xd800 + ((code - 0x10000) >> 10), random);
        code = 0xdc00 + (code & 0x3ff);
    }
    buf_printf(out, upper ? "\\u%04X" : "\\u%04x", (unsigned)code);
}

static void put_shortest(struct buf *out, int32_t code)
{
    static const char codes[] = "\b\t\n\f\r\"\\", letters[] = "btnfr\"\\";
    const char *at = code && code < 0x80 ? strchr(codes, code) : nullptr;
    utf8proc_uint8_t bytes[4];
    if (at)
        buf_printf(out, "\\%c", letters[at - codes]);
    else if (code < ' ')
        buf_printf(out, "\\u%04x", (unsigned)code);
    else
        buf_append(out, bytes, (size_t)utf8proc_encode_char(code, bytes));
}

UNIT_TEST(every_spelling_of_a_text_gives_the_same)
{
    static const int32_t codes[] = {'a',  'u', '/',  '\\', '"',    '\n',
                                    '\b', 0,   0x1b, 0xe9, 0x65e5, 0x1f600};
    uint64_t random = 1;
    struct buf varied = {}, shortest = {}, scratch = {};
    for (int round = 0; round < 20000; round++) {
        buf_clear(&varied);
        buf_clear(&shortest);
        /* Rare escapes too, so that one alone falls on each place of the scan's strides. */
        uint64_t rarity = 1 + random_below(&random, 100);
        for (uint64_t left = 1 + random_below(&random, 120); left; left--) {
            int32_t code = round % 2 ? codes[random_below(&random, COUNT(codes))] : '/';
            put_shortest(&shortest, code);
            if (random_below(&random, rarity))
                put_shortest(&varied, code);
            else if (code == '/' && random_below(&random, 2))
                buf_put(&varied, STR("\\/"));
            else
                put_escaped(&varied, code, &random);
        }
        CHECK(str_equal(jspell_shortest(buf_str(&varied), &scratch), buf_str(&shortest)), "%s",
              buf_cstr(&varied));
    }
    buf_free(&varied);
    buf_free(&shortest);
    buf_free(&scratch);
}

UNIT_TEST(broken_escapes_stay)
{
    static const char *const cases[] = {"\\ud83d", "\\ude00\\ud83d.", "\\u12", "\\u00zz", "\\x",
                                        "a\\"};
    struct buf scratch = {};
    for (size_t i = 0; i < COUNT(cases); i++)
        CHECK(str_is(jspell_shortest(str_from(cases[i]), &scratch), cases[i]), "%s", cases[i]);
    buf_free(&scratch);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_spelling_of_a_text_gives_the_same),
        cmocka_unit_test(broken_escapes_stay),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
