#include "common/random.h"
#include "tests/support/unit.h"
#include "worker/serve/stop.h"

static void add_letters(struct buf *text, uint64_t *random, size_t count)
{
    while (count--)
        buf_append(text, &"abc"[random_below(random, 3)], 1);
}

UNIT_TEST(holds_only_what_could_become_a_stop)
{
    static const struct {
        const char *text;
        size_t safe;
        bool found;
    } cases[] = {
        {"", 0, false},      {"hello", 5, false},   {"hello EN", 6, false},
        {"ENDING", 0, true}, {"EEND", 1, true},     {"END", 0, true},
        {"ENd", 3, false},   {"x\n\nEND", 1, true}, {"a\nb\n", 3, false},
    };
    struct stop_set set = {.count = 2};
    buf_put(&set.strings[0], STR("END"));
    buf_put(&set.strings[1], STR("\n\n"));
    for (size_t i = 0; i < COUNT(cases); i++) {
        bool found;
        size_t safe = stop_scan(&set, str_from(cases[i].text), &found);
        CHECK(safe == cases[i].safe && found == cases[i].found, "'%s'", cases[i].text);
    }
    stop_set_free(&set);
}

UNIT_TEST(releases_the_text_before_the_first_stop_however_it_is_cut)
{
    for (uint64_t seed = 0; seed < 5000; seed++) {
        uint64_t random = seed;
        struct stop_set set = {.count = 1 + random_below(&random, 3)};
        for (size_t i = 0; i < set.count; i++)
            add_letters(&set.strings[i], &random, 1 + random_below(&random, 6));

        struct buf text = {};
        size_t released = 0;
        bool found = false;
        while (!found && text.len < 60) {
            add_letters(&text, &random, 1 + random_below(&random, 4));
            released += stop_scan(&set, str_skip(buf_str(&text), released), &found);
        }
        size_t first = SIZE_MAX;
        for (size_t i = 0; i < set.count; i++) {
            const char *match = strstr(buf_cstr(&text), buf_cstr(&set.strings[i]));
            first = match ? MIN(first, (size_t)(match - text.data)) : first;
        }
        CHECK(found ? released == first : first == SIZE_MAX, "seed %d", (int)seed);
        buf_free(&text);
        stop_set_free(&set);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(holds_only_what_could_become_a_stop),
        cmocka_unit_test(releases_the_text_before_the_first_stop_however_it_is_cut),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
