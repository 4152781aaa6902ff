#include "tests/support/http_feed.h"
#include "tests/support/unit.h"

#define POST "POST /a HTTP/1.1\r\nHost: h\r\n"

UNIT_TEST(framing_ignores_read_boundaries)
{
    static const struct {
        const char *name, *wire;
        int status;
        const char *seen;
    } cases[] = {
        {"by length, twice", POST "Content-Length: 2\r\n\r\nhiGET /b?c HTTP/1.0\r\n\r\n", 0,
         "/a|host: h\r\ncontent-length: 2\r\n|hi;/b?c||;"},
        {"chunked, with a trailer",
         POST "Transfer-Encoding: chunked\r\n\r\n1\r\nh\r\n1;x=y\r\ni\r\n0\r\nT: 1\r\n\r\n", 0,
         "/a|host: h\r\ntransfer-encoding: chunked\r\n|hi;"},
        {"empty value", POST "X-Empty:\r\nY: 1\r\n\r\n", 0,
         "/a|host: h\r\nx-empty: \r\ny: 1\r\n|;"},
        {"unfinished", POST "Content-Length: 2\r\n\r\nh", 0, ""},
        {"length and chunked", POST "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", 400,
         ""},
        {"two lengths", POST "Content-Length: 1\r\nContent-Length: 1\r\n\r\nx", 400, ""},
        {"bare CR", POST "A: b\rC: d\r\n\r\n", 400, ""},
        {"folded", POST "A: b\r\n c\r\n\r\n", 400, ""},
        {"space before colon", POST "A : b\r\n\r\n", 400, ""},
        {"no name", POST ": b\r\n\r\n", 400, ""},
        {"no host", "GET / HTTP/1.1\r\n\r\n", 400, ""},
        {"two hosts", POST "Host: i\r\n\r\n", 400, ""},
        {"chunk size overflow", POST "Transfer-Encoding: chunked\r\n\r\n1ffffffffffffffff\r\n", 400,
         ""},
        {"another coding", POST "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n", 501, ""},
        {"HTTP/2.0", "GET / HTTP/2.0\r\nHost: h\r\n\r\n", 505, ""},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        for (size_t cut = 0; cut <= strlen(cases[i].wire); cut++) {
            struct buf seen = {};
            int status = http_feed(HTTP_REQUEST, str_from(cases[i].wire), cut, &seen);
            CHECK(status == cases[i].status && !strcmp(buf_cstr(&seen), cases[i].seen),
                  "%s, cut at byte %zu: %d, %s", cases[i].name, cut, status, buf_cstr(&seen));
            buf_free(&seen);
        }
    }
}

static int status_of_head(size_t headers, size_t bytes)
{
    struct buf wire = {}, seen = {};
    buf_put(&wire, STR(POST));
    for (size_t i = 2; i < headers; i++)
        buf_put(&wire, STR("a: b\r\n"));
    buf_printf(&wire, "z: %0*d\r\n\r\n", (int)(bytes - wire.len - strlen("z: \r\n\r\n")), 0);
    int status = http_feed(HTTP_REQUEST, buf_str(&wire), 100, &seen);
    buf_free(&wire);
    buf_free(&seen);
    return status;
}

UNIT_TEST(the_limits_of_a_head_are_exact)
{
    assert_int_equal(status_of_head(HTTP_HEADERS_MAX, HTTP_HEAD_BYTES_MAX), 0);
    assert_int_equal(status_of_head(HTTP_HEADERS_MAX + 1, 2000), 431);
    assert_int_equal(status_of_head(2, HTTP_HEAD_BYTES_MAX + 1), 431);
}

UNIT_TEST(a_header_is_found_by_its_whole_name_and_only_in_its_own_head)
{
    struct str wire =
        STR(POST "X-One: 1\r\nX-Ode: 2\r\nx-one: 3\r\nEmpty:\r\n"
                 "Transfer-Encoding: chunked\r\n\r\n0\r\nLate: 4\r\n\r\n" POST "Next: 5\r\n\r\n");
    struct http_parser parser;
    struct buf body = {};
    http_parser_init(&parser, HTTP_REQUEST);
    assert_int_equal(http_parser_next(&parser, &wire, &body), HTTP_HEAD_DONE);
    assert_int_equal(http_parser_next(&parser, &wire, &body), HTTP_DONE);
    assert_true(str_is(http_header_value(&parser.head, "host"), "h"));
    assert_true(str_is(http_header_value(&parser.head, "x-one"), "1"));
    assert_true(str_is(http_header_value(&parser.head, "x-ode"), "2"));
    assert_non_null(http_header_value(&parser.head, "empty").data);
    assert_null(http_header_value(&parser.head, "x-ore").data);
    assert_null(http_header_value(&parser.head, "late").data);

    assert_int_equal(http_parser_next(&parser, &wire, &body), HTTP_HEAD_DONE);
    assert_true(str_is(http_header_value(&parser.head, "next"), "5"));
    assert_null(http_header_value(&parser.head, "x-one").data);
    http_parser_free(&parser);
    buf_free(&body);
}

UNIT_TEST(running_out_of_memory_anywhere_in_a_head_is_a_503)
{
    struct str wire = STR(POST "Authorization: Bearer key\r\nAccept: */*\r\n\r\n");
    for (size_t cut = 1; cut < wire.len; cut++) {
        struct str first = {wire.data, cut}, rest = str_skip(wire, cut);
        struct http_parser parser;
        struct buf body = {};
        http_parser_init(&parser, HTTP_REQUEST);
        assert_int_equal(http_parser_next(&parser, &first, &body), HTTP_MORE);
        parser.text.failed = true;
        CHECK(http_parser_next(&parser, &rest, &body) == HTTP_BAD && parser.bad_status == 503,
              "after %zu bytes", cut);
        http_parser_free(&parser);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(framing_ignores_read_boundaries),
        cmocka_unit_test(the_limits_of_a_head_are_exact),
        cmocka_unit_test(a_header_is_found_by_its_whole_name_and_only_in_its_own_head),
        cmocka_unit_test(running_out_of_memory_anywhere_in_a_head_is_a_503),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
