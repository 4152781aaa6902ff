#include "bench/trace.h"

#include "tests/support/unit.h"

#define LINE(at, input, ids)                                                                       \
    "{\"timestamp\": " #at ", \"input_length\": " #input                                           \
    ", \"output_length\": 7, \"hash_ids\": " ids "}"

static struct workload parse(const char *text)
{
    struct workload workload;
    struct error error;
    CHECK(!trace_parse(&workload, str_from(text), &error), "%s", error.message);
    return workload;
}

static const struct passage *last_of(const struct workload *workload, size_t request)
{
    return &workload->passages[workload->requests[request].passage];
}

UNIT_TEST(mooncake_lines_share_prefixes_and_spread_over_their_tick)
{
    static const char *const texts[] = {
        LINE(1000, 600, "[0, 1]") "\n" LINE(1000, 1000, "[0, 2]") "\n" LINE(4000, 600, "[0, 1]"),
        "\xef\xbb\xbf\r\n" LINE(1000, 600, "[0, 1]") "\r\n \r\n" LINE(
            4000, 600, "[0, 1]") "\r\n" LINE(1000, 1000, "[0, 2]") "\r\n\r\n",
    };
    for (size_t i = 0; i < COUNT(texts); i++) {
        struct workload workload = parse(texts[i]);
        assert_false(workload.closed_loop);
        assert_int_equal(workload.request_count, 3);
        for (size_t request = 0; request < 3; request++)
            assert_int_equal(workload.requests[request].at_us, request * 1500000);
        assert_int_equal(workload_prompt_tokens(&workload, 1), 1000);
        assert_ptr_equal(last_of(&workload, 0), last_of(&workload, 2));
        assert_ptr_not_equal(last_of(&workload, 0), last_of(&workload, 1));
        assert_int_equal(last_of(&workload, 0)->parent, last_of(&workload, 1)->parent);
        workload_free(&workload);
    }
}

UNIT_TEST(an_agent_plays_its_sub_agents_and_ends_at_the_context)
{
    struct workload workload = parse(
        "{\"block_size\": 64,\n \"requests\": [{\"in\": 130, \"out\": 0, \"hash_ids\": [1, 2]},"
        "{\"requests\": [{\"in\": 64, \"out\": 1, \"think_time\": 2.5, \"hash_ids\": [2]}]},"
        "{\"in\": 130, \"out\": 3, \"think_time\": 900, \"hash_ids\": [1, 2]},"
        "{\"in\": 200000, \"out\": 3, \"hash_ids\": []}, {\"in\": 5, \"out\": 3, \"hash_ids\": "
        "[]}]}");
    const struct workload_request *requests = workload.requests;
    assert_true(workload.closed_loop && requests[0].opens && !requests[1].opens);
    assert_int_equal(workload.request_count, 3);
    assert_int_equal(requests[0].output_tokens, 1);
    assert_int_equal(requests[1].at_us, 2500000);
    assert_int_equal(requests[2].at_us, 60 * SECOND_US);
    assert_int_equal(last_of(&workload, 1)->parent, PASSAGE_ROOT);
    assert_ptr_not_equal(last_of(&workload, 0), last_of(&workload, 2));
    assert_int_equal(last_of(&workload, 0)->parent, last_of(&workload, 2)->parent);
    workload_free(&workload);
}

UNIT_TEST(bad_input_is_named)
{
    static const struct {
        const char *text, *message;
    } cases[] = {
        {"", "no requests"},
        {LINE(0, 5, "[0]") "\n\n{\"timestamp\": ", "line 3"},
        {LINE(0, 5, "[0]") "\r\n" LINE(-1, 5, "[0]"), "line 2: \"timestamp\""},
        {LINE(0, 0, "[]"), "line 1: \"input_length\""},
        {LINE(0, 1e30, "[]"), "line 1: \"input_length\""},
        {LINE(0, 5, "[0, 1]"), "too many"},
        {LINE(0, 5, "[\"a\"]"), "whole numbers"},
        {LINE(0, 5, "3"), "must be an array"},
        {"{\"block_size\": 0, \"requests\": []}", "\"block_size\""},
        {"{\"block_size\": 1, \"requests\": [{\"requests\": [{\"in\": 1}]}]}",
         "request 1: request 1: \"out\""},
        {"\x1f\x8b", "compressed"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct workload workload;
        struct error error = {};
        CHECK(trace_parse(&workload, str_from(cases[i].text), &error) &&
                  strstr(error.message, cases[i].message),
              "case %zu: %s", i, error.message);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(mooncake_lines_share_prefixes_and_spread_over_their_tick),
        cmocka_unit_test(an_agent_plays_its_sub_agents_and_ends_at_the_context),
        cmocka_unit_test(bad_input_is_named),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
