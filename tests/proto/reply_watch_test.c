#include "proto/reply_watch.h"
#include "tests/support/unit.h"

static struct jreader *reader;

/* The cases write ' for ", and put * where the first token's line has ended. */
static const struct {
    const char *name;
    bool streamed;
    const char *wire;
    struct reply_usage usage;
} cases[] = {
    {"chat",
     true,
     "data: {'choices':[{'delta':{'role':'assistant','content':''}}],'usage':null}\n\n: ping\n\n"
     "data: {'choices':[{'delta':{'content':'\\'usage\\':{'}}]}\n*\n"
     "data: {'choices':[],'usage':{'prompt_tokens':9,'completion_tokens':2,"
     "'prompt_tokens_details':{'cached_tokens':4,'cache_write_tokens':5}}}\n\ndata: [DONE]\n\n",
     {9, 4, 2, 5, -1}},
    {"a tool call, CRLF, no details",
     true,
     "data:{'choices':[{'delta':{'tool_calls':[{}]}}],'usage': {'prompt_tokens':9,"
     "'prompt_tokens_details':null}}\r\n*\r\ndata: [DONE]\r\n\r\n",
     {9, -1, -1, -1, -1}},
    {"messages",
     true,
     "event: message_start\ndata: {'type':'message_start','message':{'usage':{'input_tokens':3,"
     "'cache_creation_input_tokens':10,'cache_read_input_tokens':100,'output_tokens':1,"
     "'cache_creation':{'ephemeral_1h_input_tokens':6}}}}\n\n"
     "event: content_block_delta\ndata: {'type':'content_block_delta'}\n*\n"
     "event: message_delta\ndata: {'type':'message_delta','usage':{'output_tokens':7}}\n\n"
     "event: message_stop\ndata: {}\n\n",
     {113, 100, 7, 4, 6}},
    {"responses",
     true,
     "event: response.created\ndata: {'type':'response.created','response':{'usage':null}}\n\n"
     "data: {'type':'response.output_text.delta'}\n*\nevent: response.completed\n"
     "data: {'response':{'usage':{'input_tokens':50,'input_tokens_details':{'cached_tokens':32},"
     "'output_tokens':5}}}\n\n",
     {50, 32, 5, -1, -1}},
    {"llama.cpp, which is not asked for usage",
     true,
     "data: {'choices':[{'delta':{'content':'x'}}]}\n*\n"
     "data: "
     "{'choices':[{'finish_reason':'length','delta':{}}],'timings':{'cache_n':43,'prompt_n':2,"
     "'prompt_ms':97.0,'predicted_n':4}}\n\ndata: [DONE]\n\n",
     {45, 43, 4, -1, -1}},
    {"a whole body",
     false,
     "{'content':[{'input':{'usage':{'input_tokens':1}}}],\n 'usage' :\n {'input_tokens':6}}",
     {6, -1, -1, -1, -1}},
};

UNIT_TEST(every_api_is_read_whatever_the_size_of_a_read)
{
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct buf wire = {};
        size_t first_token_at = SIZE_MAX;
        for (const char *c = cases[i].wire; *c; c++) {
            if (*c == '*')
                first_token_at = wire.len;
            else
                buf_append(&wire, *c == '\'' ? "\"" : c, 1);
        }
        for (size_t step = 1; step <= wire.len; step++) {
            struct reply_watch watch;
            reply_watch_init(&watch, cases[i].streamed);
            for (size_t at = 0, len; at < wire.len; at += len) {
                len = MIN(step, wire.len - at);
                reply_watch_feed(&watch, reader, (struct str){wire.data + at, len});
                CHECK(watch.first_token == (at + len >= first_token_at), "%s, at byte %zu",
                      cases[i].name, at + len);
            }
            assert_int_equal(reply_watch_between_events(&watch), cases[i].streamed);
            reply_watch_end(&watch, reader);
            CHECK(!memcmp(&watch.usage, &cases[i].usage, sizeof watch.usage) &&
                      watch.finished == cases[i].streamed,
                  "%s, %zu bytes a read", cases[i].name, step);
        }
        buf_free(&wire);
    }
}

UNIT_TEST(usage_is_found_after_a_megabyte_in_bounded_memory)
{
    for (int streamed = 0; streamed < 2; streamed++) {
        struct reply_watch watch;
        reply_watch_init(&watch, streamed);
        reply_watch_feed(&watch, reader, STR("data: {\"text\":\""));
        for (size_t i = 0; i < 100000; i++)
            reply_watch_feed(&watch, reader, STR("0123456789"));
        assert_false(reply_watch_between_events(&watch));
        assert_true(watch.window.len <= REPLY_WINDOW_BYTES);
        reply_watch_feed(&watch, reader, STR("\",\"usage\":{\"prompt_tokens\":12}}\n\n"));
        reply_watch_end(&watch, reader);
        assert_int_equal(watch.usage.prompt_tokens, 12);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_api_is_read_whatever_the_size_of_a_read),
        cmocka_unit_test(usage_is_found_after_a_megabyte_in_bounded_memory),
    };
    reader = jreader_new();
    int failed = cmocka_run_group_tests(tests, nullptr, nullptr);
    jreader_free(reader);
    return failed;
}
