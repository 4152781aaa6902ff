#include "common/random.h"
#include "proto/key_outline.h"
#include "tests/support/unit.h"

/* The cases write ' for ". */
static struct key key_of(enum api api, const char *json)
{
    struct buf text = {};
    for (; *json; json++)
        buf_append(&text, *json == '\'' ? "\"" : json, 1);
    struct error error;
    struct jreader *reader = jreader_new();
    const struct jvalue *body = jreader_borrow(reader, &text, &error);
    CHECK(body, "%s: %s", buf_cstr(&text), error.message);
    struct key key = {};
    assert_int_equal(key_build(&key, api, body), 0);
    jreader_free(reader);
    buf_free(&text);
    return key;
}

static size_t shared_blocks(const struct key *a, const struct key *b)
{
    size_t count = 0;
    while (count < MIN(a->count, b->count) && a->blocks[count].hash == b->blocks[count].hash)
        count++;
    return count;
}

UNIT_TEST(a_shrunk_outline_is_whole_and_can_grow)
{
    struct key_outline outline = {};
    struct key key = {.outline = &outline};
    for (uint32_t count = 200; count <= 1200; count += 1000) {
        while (outline.count < count)
            key_outline_add_field(&outline, (struct key_field){.end = outline.count});
        key_shrink(&key);
        assert_int_equal(outline.capacity, count);
        for (uint32_t i = 0; i < count; i++)
            assert_int_equal(outline.fields[i].end, i);
    }
    key_outline_free(&outline);
}

#define HI "'messages':[{'role':'user','content':'hi'}]"
#define TOOL(name, schema)                                                                         \
    "{'type':'function','function':{'name':'" name "','parameters':" schema "}}"
#define IMAGE(part) "{'messages':[{'role':'user','content':[" part "]}]}"

UNIT_TEST(only_what_changes_the_prompt_changes_the_key)
{
    static const struct {
        const char *name;
        bool same;
        enum api api;
        const char *a, *b;
    } cases[] = {
        {"spelling", true, API_CHAT, "{'model':'m'," HI "}",
         " { 'messages' : [ {'content':'\\u0068i', 'name':null, 'role':'user'} ], 'model':'m' }"},
        {"escapes", true, API_COMPLETIONS, "{'prompt':'a/\\n\\\\u\\u001b é😀'}",
         "{'prompt':'\\u0061\\/\\u000A\\u005cu\\u001B \\u00e9\\ud83d\\uDE00'}"},
        {"sampling", true, API_CHAT, "{" HI "}",
         "{" HI ",'temperature':1,'stream':true,'tools':[]}"},
        {"one text part", true, API_CHAT, "{" HI "}", IMAGE("{'type':'text','text':'hi'}")},
        {"a mark", true, API_MESSAGES, "{" HI "}",
         IMAGE("{'type':'text','text':'hi','cache_control':{'type':'ephemeral'}}")},
        {"a mark on a tool", true, API_MESSAGES, "{'tools':[{'name':'f'}]}",
         "{'tools':[{'cache_control':{},'name':'f'}]}"},
        {"billing block", true, API_MESSAGES, "{'system':'s'}",
         "{'system':[{'text':'x-anthropic-billing-header: cch=1;'},{'text':'s'}]}"},
        {"billing line in a block", true, API_MESSAGES, "{'system':'s'}",
         "{'system':[{'text':'x-anthropic-billing-header: cch=1;\\ns'}]}"},
        {"billing line", true, API_MESSAGES, "{'system':'s'}",
         "{'system':'x-anthropic-billing-header: cch=2;\\ns'}"},
        {"input as a string", true, API_RESPONSES, "{'input':'hi'}",
         "{'input':[{'type':'message','role':'user','content':[{'type':'input_text','text':'hi'}]}]"
         "}"},
        {"template options in another order", true, API_CHAT,
         "{" HI ",'chat_template_kwargs':{'a':1,'b':2}}",
         "{" HI ",'chat_template_kwargs':{'b':2,'a':1}}"},
        {"a medium's fields in another order", true, API_CHAT, IMAGE("{'type':'image','url':'u'}"),
         IMAGE("{'url':'u','type':'image'}")},
        {"a batch of one", true, API_COMPLETIONS, "{'prompt':[1,2]}", "{'prompt':[[1,2]]}"},

        {"model", false, API_CHAT, "{'model':'a'," HI "}", "{'model':'b'," HI "}"},
        {"salt", false, API_CHAT, "{" HI "}", "{'cache_salt':'x'," HI "}"},
        {"salt for model", false, API_CHAT, "{'model':'x'," HI "}", "{'cache_salt':'x'," HI "}"},
        {"effort", false, API_CHAT, "{" HI "}", "{'reasoning_effort':'low'," HI "}"},
        {"thinking", false, API_MESSAGES, "{" HI "}", "{'thinking':{'type':'enabled'}," HI "}"},
        {"role", false, API_CHAT, "{" HI "}", "{'messages':[{'role':'system','content':'hi'}]}"},
        {"order of tools", false, API_CHAT, "{'tools':[" TOOL("f", "{}") "," TOOL("g", "{}") "]}",
         "{'tools':[" TOOL("g", "{}") "," TOOL("f", "{}") "]}"},
        {"order of properties", false, API_CHAT, "{'tools':[" TOOL("f", "{'a':{},'b':{}}") "]}",
         "{'tools':[" TOOL("f", "{'b':{},'a':{}}") "]}"},
        {"a call's arguments", false, API_CHAT,
         "{'messages':[{'role':'assistant','tool_calls':[{'function':{'arguments':'1'}}]}]}",
         "{'messages':[{'role':'assistant','tool_calls':[{'function':{'arguments':'2'}}]}]}"},
        {"a medium", false, API_CHAT, IMAGE("{'type':'image','url':'u'}"),
         IMAGE("{'type':'image','url':'v'}")},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct key a = key_of(cases[i].api, cases[i].a), b = key_of(cases[i].api, cases[i].b);
        bool same = a.count == b.count && shared_blocks(&a, &b) == a.count;
        CHECK(a.count && same == cases[i].same, "%s", cases[i].name);
        key_free(&a);
        key_free(&b);
    }
}

UNIT_TEST(a_turns_key_is_a_prefix_of_the_next)
{
    uint64_t random = 1;
    for (int conversation = 0; conversation < 50; conversation++) {
        struct buf json = {};
        struct key before = {};
        buf_put(&json, STR("{'messages':["));
        for (uint32_t turn = 0; turn < 8; turn++) {
            buf_printf(&json, "{'role':'%s','content':'", turn % 2 ? "assistant" : "user");
            for (uint64_t left = random_below(&random, turn % 3 ? 700 : 7000); left; left--)
                buf_put(&json, random_below(&random, 9) ? STR("a") : STR("\\ud83d\\ude00"));
            buf_put(&json, STR("'}]}"));

            struct key key = key_of(API_CHAT, buf_cstr(&json));
            if (conversation % 2)
                key_thin(&key);
            key_shrink(&key);
            assert_int_equal(key.capacity, key.count);
            const struct key_block *last = &key.blocks[key.count - 1];
            assert_int_equal(shared_blocks(&before, &key), before.count);
            assert_true(key.count > before.count && last->end == key.weight);
            assert_true(last->part == KEY_PART_MESSAGES + turn && last->reply == turn % 2);
            key_free(&before);
            before = key;
            json.len -= strlen("]}");
            buf_put(&json, STR(","));
        }
        key_free(&before);
        buf_free(&json);
    }
}

UNIT_TEST(base64_is_not_weighed_as_text_and_a_batch_is_weighed_whole)
{
    struct buf json = {};
    buf_printf(&json, IMAGE("{'type':'image_url','image_url':{'url':'%01000000d'}}"), 0);
    struct key image = key_of(API_CHAT, buf_cstr(&json));
    assert_in_range(image.weight, 1000, 5000);
    struct key batch = key_of(API_EMBEDDINGS, "{'input':[[1,2],[3,4,5]]}");
    assert_true(batch.token_ids && batch.weight == 5 * KEY_TOKEN_WEIGHT);
    key_free(&image);
    key_free(&batch);
    buf_free(&json);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_what_changes_the_prompt_changes_the_key),
        cmocka_unit_test(a_turns_key_is_a_prefix_of_the_next),
        cmocka_unit_test(a_shrunk_outline_is_whole_and_can_grow),
        cmocka_unit_test(base64_is_not_weighed_as_text_and_a_batch_is_weighed_whole),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
