#include "tests/support/unit.h"
#include "tests/worker/text/transcript.h"

#define CALL "{\"name\": \"f\", \"arguments\": {\"a\":[1]}}"
#define TAGGED "<tool_call>\n" CALL "\n</tool_call>"
#define READ "<f {\"a\":[1]}>"

static const struct reply_format plain = {}, hermes = {.tools = REPLY_TOOLS_HERMES},
                                 llama = {.tools = REPLY_TOOLS_LLAMA3},
                                 qwen3 = {REPLY_TOOLS_HERMES, REPLY_THINKING_MAY_OPEN},
                                 thinks = {.thinking = REPLY_THINKING_MAY_OPEN},
                                 thinking = {.thinking = REPLY_THINKING_OPEN};

struct example {
    const struct reply_format *format;
    const char *text;
    const char *parts; /* null if it is all content */
};

static void check_examples(const struct example *examples, size_t count, bool finish)
{
    struct buf got = {}, all_content = {};
    for (const struct example *example = examples; example < examples + count; example++) {
        buf_clear(&all_content);
        buf_printf(&all_content, "[%s]", example->text);
        const char *want = example->parts ? example->parts : buf_cstr(&all_content);
        for (size_t piece_len = 1; piece_len <= strlen(example->text); piece_len++) {
            buf_clear(&got);
            transcribe(*example->format, str_from(example->text), piece_len, finish, &got);
            CHECK(str_is(buf_str(&got), want), "%s in pieces of %zu gave %s", example->text,
                  piece_len, buf_cstr(&got));
        }
    }
    buf_free(&got);
    buf_free(&all_content);
}

UNIT_TEST(calls_are_read_wherever_the_text_is_cut)
{
    static const struct example examples[] = {
        {&hermes, TAGGED, READ},
        {&hermes, "Café <\n" TAGGED "\n" TAGGED "\n", "[Café <]" READ READ},
        {&hermes, TAGGED " done", READ "[ done]"},
        {&hermes, "<tool_call>" CALL "\n</tool", READ},
        {&hermes, "<tool_call>{\"name\": \"f\"}</tool_call>", "<f {}>"},
        {&hermes,
         "<tool_call>{\"x\":[{}],\"arguments\":{\"a\":\"}\\\"</tool_call>\"},\"name\":\"f\"}</"
         "tool_call>",
         "<f {\"a\":\"}\\\"</tool_call>\"}>"},
        {&hermes, "<tool_call>{\"name\"" TAGGED, "[<tool_call>{\"name\"]" READ},
        {&llama, " {\"name\": \"f\", \"parameters\": {\"a\":[1]}}\n", READ},
        {&llama, "<|python_tag|>" CALL "; " CALL, READ READ},
        {&llama, "{\"type\": \"function\", \"name\": \"f\", \"parameters\": {}} ok", "<f {}>[ ok]"},
    };
    check_examples(examples, COUNT(examples), true);
}

UNIT_TEST(what_is_not_a_call_is_content)
{
    static const struct example examples[] = {
        {&plain, " <think>a</think>" TAGGED " ", nullptr},
        {&hermes, "a < b <tool_ \n", nullptr},
        {&hermes, " <tool_call>é</tool_call>", nullptr},
        {&hermes, "<tool_call>{\"name\": \"f\", \"arguments\": {,}}</tool_call>", nullptr},
        {&hermes, "<tool_call>{\"name\": \"f\", \"arguments\": 3}</tool_call>", nullptr},
        {&hermes, "<tool_call>{\"arguments\": {}}</tool_call>", nullptr},
        {&hermes, "<tool_call>" CALL " and</tool_call>", nullptr},
        {&hermes, "<tool_call>{\"name\": \"f\", \"argum", nullptr},
        {&llama, "{\"name\": \"Ada\"}", nullptr},
        {&llama, "Use " CALL, nullptr},
    };
    check_examples(examples, COUNT(examples), true);
}

UNIT_TEST(reasoning_comes_only_first)
{
    static const struct example examples[] = {
        {&qwen3, "<think>\na\n\nb " TAGGED "\n</think>\n\nc", "(a\n\nb " TAGGED ")[c]"},
        {&qwen3, "\n<think>\n\n</think>\n\n" TAGGED, READ},
        {&qwen3, "\n" TAGGED, READ},
        {&qwen3, "<thin" TAGGED, "[<thin]" READ},
        {&qwen3, "<think>cut sho</th", "(cut sho</th)"},
        {&thinks, " a <think>b</think>", nullptr},
        {&thinks, TAGGED, nullptr},
        {&thinking, "\na</think> b", "(a)[b]"},
    };
    check_examples(examples, COUNT(examples), true);
}

UNIT_TEST(only_what_is_in_doubt_is_held_back)
{
    static const struct example examples[] = {
        {&plain, "a <tool \n", nullptr},
        {&hermes, "a <top", nullptr},
        {&hermes, "a \n<tool", "[a]"},
        {&hermes, "<tool_call>x", nullptr},
        {&hermes, TAGGED, READ},
        {&llama, "a {\"name\" ", nullptr},
        {&llama, "{\"answer\": ", nullptr},
        {&llama, "{\"name\": ", ""},
        {&thinks, "<think>a\n</th", "(a)"},
    };
    check_examples(examples, COUNT(examples), false);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(calls_are_read_wherever_the_text_is_cut),
        cmocka_unit_test(what_is_not_a_call_is_content),
        cmocka_unit_test(reasoning_comes_only_first),
        cmocka_unit_test(only_what_is_in_doubt_is_held_back),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
