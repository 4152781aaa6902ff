#include "tests/support/unit.h"
#include "worker/serve/schema.h"

/* Reads JSON that is written with single quotes. */
static const struct jvalue *parse(struct jreader *reader, const char *text)
{
    char json[512];
    size_t len = strlen(text);
    CHECK(len <= sizeof json, "%s is too long", text);
    for (size_t i = 0; i < len; i++)
        json[i] = (char)(text[i] == '\'' ? '"' : text[i]);
    struct error error;
    const struct jvalue *root = jreader_parse(reader, (struct str){json, len}, &error);
    CHECK(root, "%s: %s", text, error.message);
    return root;
}

UNIT_TEST(each_keyword_tells_values_apart)
{
    /* A schema, the values that fit it, and those that do not. */
    static const char *const cases[] = {
        "[{'type': 'integer'}, [1, 2.0, -1e3], [1.5, '1', true, null]]",
        "[{'type': ['boolean', 'null']}, [true, false, null], [0, '', []]]",
        "[{'enum': ['a', 1, null, [1, {'b': 2, 'c': 3}]]}, ['a', 1.0, null, [1, {'c': 3, 'b': 2}]],"
        " ['b', true, [1], [{'b': 2, 'c': 3}, 1], [1, {'b': 2, 'd': 3}]]]",
        "[{'const': null}, [null], [false, 0]]",
        "[{'required': ['a']}, [{'a': null}, 7], [{}, {'b': 1}]]",
        "[{'properties': {'a': {'type': 'string'}}, 'additionalProperties': false},"
        " [{}, {'a': ''}, [1]], [{'a': 1}, {'b': ''}, {'a': 1, 'a': ''}]]",
        "[{'additionalProperties': {'type': 'null'}}, [{'a': null}], [{'a': 1}]]",
        "[{'items': {'type': 'null'}, 'minItems': 1, 'maxItems': 2}, [[null], [null, null], {}],"
        " [[], [1], [null, null, null]]]",
        "[{'minimum': 1, 'exclusiveMaximum': 3}, [1, 2.9, 'a'], [0.9, 3]]",
        "[{'exclusiveMinimum': 1, 'maximum': 3}, [1.1, 3], [1, 3.1]]",
        "[{'minLength': 2, 'maxLength': 2}, ['ab', '東京'], ['é', 'abc']]",
        "[{'anyOf': [{'const': 1}, {'allOf': [{'minimum': 5}, {'maximum': 6}]}]}, [1, 5], [2, 7]]",
        "[{'$defs': {'a': {'type': 'array', 'items': {'$ref': '#'}}}, '$ref': '#/$defs/a'},"
        " [[], [[], [[]]]], [1, [[1]]]]",
        "[{'$ref': '#/$defs/missing'}, [], [1]]",
        "[{'minimum': 'one'}, [], [1]]",
        "[{'anyOf': [{'$ref': '#'}, {'$ref': '#'}]}, [], [1]]",
    };
    struct jreader *reader = jreader_new();
    for (size_t i = 0; i < COUNT(cases); i++) {
        const struct jvalue *row = parse(reader, cases[i]), *schema = jvalue_first(row);
        const struct jvalue *good = jvalue_next(row, schema);
        CHECK(!schema_find_unchecked(schema), "%s", cases[i]);
        JVALUE_EACH (value, good)
            CHECK(schema_accepts(schema, value), "refused value %td of %s", value - row, cases[i]);
        JVALUE_EACH (value, jvalue_next(row, good))
            CHECK(!schema_accepts(schema, value), "took value %td of %s", value - row, cases[i]);
    }
    jreader_free(reader);
}

UNIT_TEST(an_unchecked_keyword_is_found_at_any_depth)
{
    static const struct {
        const char *schema, *want;
    } cases[] = {
        {"{'properties': {'pattern': {'default': {'oneOf': 1}, 'title': 'not'}}}", ""},
        {"{'properties': {'a': {}, 'b': {'items': {'pattern': 'x'}}}}", "pattern"},
        {"{'$defs': {'a': {'anyOf': [{'format': 'date'}, {}]}}}", "format"},
        {"{'items': [{}, {}]}", "items"},
    };
    struct jreader *reader = jreader_new();
    for (size_t i = 0; i < COUNT(cases); i++) {
        const struct jvalue *found = schema_find_unchecked(parse(reader, cases[i].schema));
        CHECK(str_is(found ? found->key : STR(""), cases[i].want), "%s", cases[i].schema);
    }
    jreader_free(reader);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_keyword_tells_values_apart),
        cmocka_unit_test(an_unchecked_keyword_is_found_at_any_depth),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
