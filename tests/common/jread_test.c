#include "common/jread.h"
#include "common/random.h"
#include "tests/support/unit.h"

static struct jreader *reader;
static struct error error;

UNIT_TEST(values_keep_their_order_and_spelling)
{
    const struct jvalue *root =
        jreader_parse(reader,
                      STR("\xef\xbb\xbf { \"z\": [1.0, -2e3, 123456789012345678901234], "
                          "\"\\u0061\": \"x\\n\\u0000\" ,"
                          "\"t\": true, \"n\": null, \"d\": 1, \"d\": 9007199254740993}\r\n"),
                      &error);
    CHECK(root, "%s", error.message);
    assert_int_equal(root->count, 6);
    assert_true(str_is(jvalue_first(root)->key, "z"));
    assert_true(str_is(jvalue_first(jvalue_get(root, "z"))->text, "1.0"));
    assert_true(str_equal(jvalue_text(jvalue_get(root, "a")), STR("x\n\0")));
    assert_true(jvalue_is(jvalue_get(root, "t"), JVALUE_TRUE));
    assert_null(jvalue_get(root, "n"));
    assert_null(jvalue_get(jvalue_get(root, "missing"), "deeper"));

    int64_t number = 0;
    assert_true(jvalue_int(jvalue_get(root, "d"), &number));
    assert_int_equal(number, INT64_C(9007199254740993));
    assert_false(jvalue_int(jvalue_get(root, "z") + 3, &number));
    assert_false(jreader_saw_broken_escape(reader));
}

UNIT_TEST(a_lone_surrogate_is_kept_as_spelt)
{
    const struct jvalue *root = jreader_parse(reader, STR("[\"a\\ud83d\", \"b\\t\"]"), &error);
    CHECK(root, "%s", error.message);
    assert_true(jreader_saw_broken_escape(reader));
    assert_true(str_is(root[1].text, "a\\ud83d"));
    assert_true(str_is(root[2].text, "b\t"));
}

/* Mostly long, and thick with what could hide or fake its end. */
static void put_random_string(struct buf *text, uint64_t *random)
{
    static const char *const pieces[] = {
        "a",       "é",  "\\\"", "\\\\", "\\\\\\\"", "\\n", ":", "},", "some plain words ",
        "\\u0022", "\\/"};
    size_t kinds = COUNT(pieces) - 2 * random_below(random, 2);
    size_t end = text->len + random_below(random, random_below(random, 3) ? 900 : 9);
    buf_put(text, STR("\""));
    while (text->len < end)
        buf_put(text, str_from(pieces[random_below(random, kinds)]));
    buf_put(text, random_below(random, 4) ? STR("\"") : STR("\" \r\n"));
}

static void put_random_object(struct buf *text, uint64_t *random, int depth)
{
    buf_put(text, STR("{"));
    for (uint64_t left = 1 + random_below(random, 6); left--;) {
        if (random_below(random, 8))
            buf_put(text, STR("\"k\""));
        else
            put_random_string(text, random);
        buf_put(text, STR(":"));
        uint64_t kind = random_below(random, 6);
        if (!kind && depth)
            put_random_object(text, random, depth - 1);
        else if (kind == 1)
            buf_put(text, STR("[-1.50, \"\", null]"));
        else
            put_random_string(text, random);
        buf_put(text, left ? STR(",") : STR("}"));
    }
}

UNIT_TEST(a_skim_finds_every_value_where_a_full_read_does)
{
    struct jreader *skimmer = jreader_new();
    struct buf text = {};
    [[maybe_unused]] size_t known_shortest = 0;
    for (uint64_t seed = 0; seed < 3000; seed++) {
        uint64_t random = seed;
        buf_clear(&text);
        buf_put(&text, seed % 5 ? STR("") : STR("\xef\xbb\xbf"));
        put_random_object(&text, &random, 2);
        const struct jvalue *read = jreader_borrow(reader, &text, &error);
        const struct jvalue *skimmed = jreader_skim(skimmer, &text, &error);
        CHECK(read && skimmed && read->span == skimmed->span, "seed %ju", seed);
        for (const struct jvalue *end = read + read->span; read < end; read++, skimmed++) {
            CHECK(read->type == skimmed->type && read->source == skimmed->source &&
                      str_equal(read->key, skimmed->key) &&
                      read->spelt.data == skimmed->spelt.data &&
                      read->spelt.len == skimmed->spelt.len &&
                      str_equal(skimmed->text,
                                read->spelt.len > JREAD_SKIM_BYTES ? read->spelt : read->text),
                  "seed %ju", seed);
            CHECK(!skimmed->is_shortest || (!str_contains(skimmed->spelt, "\\u") &&
                                            !str_contains(skimmed->spelt, "\\/")),
                  "seed %ju", seed);
            known_shortest += skimmed->is_shortest && skimmed->spelt.len > JREAD_SKIM_BYTES;
        }

        text.len = random_below(&random, text.len);
        CHECK(!jreader_skim(skimmer, &text, &error), "seed %ju, cut short", seed);
    }
#ifdef __x86_64__
    assert_true(known_shortest || !__builtin_cpu_supports("avx2"));
#endif
    buf_free(&text);
    jreader_free(skimmer);
}

UNIT_TEST(broken_documents_are_refused)
{
    static const char *const cases[] = {
        "",        "\v",    "1",        "\"a\"",      "{",          "[1,]",  "{\"a\"}",
        "[1 2]",   "[] []", "[[]",      "{}}",        "[nul]",      "[tru]", "[01]",
        "[1.]",    "[NaN]", "[\"\n\"]", "[\"\xff\"]", "{\"a\":1,}", "{1:2}", "[{\"a\":[}]}]",
        "[nullx]", "[1]]",
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        CHECK(!jreader_parse(reader, str_from(cases[i]), &error), "took %s", cases[i]);
}

static bool reads_nested(size_t depth)
{
    struct buf text = {};
    for (size_t i = 0; i < 2 * depth; i++)
        buf_put(&text, i < depth ? STR("[") : STR("]"));
    bool read = jreader_borrow(reader, &text, &error);
    buf_free(&text);
    return read;
}

UNIT_TEST(nesting_has_a_limit_that_is_named)
{
    assert_true(reads_nested(JREAD_DEPTH_MAX));
    assert_false(reads_nested(JREAD_DEPTH_MAX + 1));
    assert_false(reads_nested(2000000));
    assert_string_equal(error.message, "JSON nested more than 128 deep");
    jreader_trim(reader);
    assert_true(reads_nested(3));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_keep_their_order_and_spelling),
        cmocka_unit_test(a_lone_surrogate_is_kept_as_spelt),
        cmocka_unit_test(a_skim_finds_every_value_where_a_full_read_does),
        cmocka_unit_test(broken_documents_are_refused),
        cmocka_unit_test(nesting_has_a_limit_that_is_named),
    };
    reader = jreader_new();
    int failed = cmocka_run_group_tests(tests, nullptr, nullptr);
    jreader_free(reader);
    return failed;
}
