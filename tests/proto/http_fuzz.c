/* Where a read ends must not change a message, and no header may smuggle in a line. */
#include <assert.h>
#include <stdlib.h>

#include "tests/support/http_feed.h"

/* By its name, unless an earlier header has the same. */
static bool is_found(const struct http_head *head, struct http_header header)
{
    char *name = strndup(header.name.data, header.name.len);
    const char *found = http_header_value(head, name).data;
    free(name);
    return found && found <= header.value.data;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct str wire = {(const char *)data, size};
    llhttp_type_t type = str_starts(wire, "HTTP/") ? HTTP_RESPONSE : HTTP_REQUEST;
    struct buf whole = {}, split = {}, body = {};
    int status = http_feed(type, wire, 0, &whole);
    int split_status = http_feed(type, wire, size ? data[size - 1] % size : 0, &split);
    assert(!status == !split_status && str_equal(buf_str(&whole), buf_str(&split)));

    struct http_parser parser;
    http_parser_init(&parser, type);
    if (http_parser_next(&parser, &wire, &body) == HTTP_HEAD_DONE) {
        size_t count = 0;
        struct http_header header;
        for (struct str fields = parser.head.fields; http_next_header(&fields, &header); count++)
            assert(header.name.len && !str_contains(header.name, " ") &&
                   !str_contains(header.value, "\r") && is_found(&parser.head, header));
        assert(count == parser.header_count);
    }
    http_parser_free(&parser);
    buf_free(&whole);
    buf_free(&split);
    buf_free(&body);
    return 0;
}
