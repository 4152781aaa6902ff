/* HTTP/1.1 messages, parsed by llhttp in strict mode. No I/O. */
#pragma once

#include <llhttp.h>

#include "common/buf.h"

enum { HTTP_HEAD_BYTES_MAX = 32 * 1024, HTTP_HEADERS_MAX = 100 };

/* Pass as a body's length when it is not known. */
constexpr int64_t HTTP_LENGTH_UNKNOWN = -1;

struct http_header {
    struct str name, value; /* the name is in lower case */
};

struct http_head {
    struct str method, target; /* of a request */
    struct str path;           /* the target without its query */
    int status;                /* of a response */
    int64_t length;            /* of the body, or HTTP_LENGTH_UNKNOWN */
    struct str fields;         /* read with http_next_header() or http_header_value() */
    uint64_t name_marks;       /* a bit for each name, since most that are asked for are absent */
};

/* Takes one header off the front of `fields`, a copy of a head's. False at the end. */
bool http_next_header(struct str *fields, struct http_header *header);

/* The first header called `name`, in lower case and not empty; {nullptr, 0} if there is none. */
struct str http_header_value(const struct http_head *head, const char *name);

/* The token of "Authorization: Bearer TOKEN"; {nullptr, 0} if there is none. */
struct str http_bearer_token(const struct http_head *head);

enum http_event {
    HTTP_MORE,      /* the input is used up */
    HTTP_HEAD_DONE, /* `head` is complete, and stays valid until the next message begins */
    HTTP_DONE,      /* the message is complete */
    HTTP_BAD,       /* see `bad_status` and `bad_reason`; the connection is lost */
};

struct http_parser {
    struct http_head head;
    bool keep_alive; /* known from HTTP_HEAD_DONE on */
    int bad_status;
    const char *bad_reason;

    llhttp_t llhttp;
    enum http_event event;
    struct buf text, *body;
    size_t target_len, line_start, head_bytes, header_count, host_count;
    bool in_head, at_line_start;
};

void http_parser_init(struct http_parser *parser, llhttp_type_t type);
void http_parser_free(struct http_parser *parser);

/* Advances `input` to the next event, appending the body's bytes to `body`; input that was read
 * straight into the end of `body` is not copied. Call until HTTP_MORE or HTTP_BAD. */
enum http_event http_parser_next(struct http_parser *parser, struct str *input, struct buf *body);

/* At the end of the stream: whether that completes a message, as it does one without framing. */
bool http_parser_finish(struct http_parser *parser);
