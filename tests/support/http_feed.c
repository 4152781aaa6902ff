#include "tests/support/http_feed.h"

int http_feed(llhttp_type_t type, struct str wire, size_t cut, struct buf *seen)
{
    struct http_parser parser;
    struct buf body = {};
    struct str reads[] = {{wire.data, cut}, str_skip(wire, cut)};
    enum http_event event = HTTP_MORE;
    http_parser_init(&parser, type);
    for (size_t i = 0; i < COUNT(reads) && event != HTTP_BAD; i++) {
        while ((event = http_parser_next(&parser, &reads[i], &body)) != HTTP_MORE &&
               event != HTTP_BAD) {
            if (event != HTTP_DONE)
                continue;
            if (type == HTTP_RESPONSE)
                buf_printf(seen, "%d", parser.head.status);
            buf_printf(seen, "%.*s|%.*s|", STR_FMT(parser.head.target),
                       STR_FMT(parser.head.fields));
            buf_put(seen, buf_str(&body));
            buf_put(seen, STR(";"));
            buf_clear(&body);
        }
    }
    http_parser_free(&parser);
    buf_free(&body);
    return event == HTTP_BAD ? parser.bad_status : 0;
}
