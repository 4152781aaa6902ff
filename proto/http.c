/* The head is kept as one text: the target, then lines of "name: value\r\n". */
#include "proto/http.h"

#include <ctype.h>

static struct http_parser *owner(llhttp_t *llhttp)
{
    return CONTAINER_OF(llhttp, struct http_parser, llhttp);
}

static enum http_event refuse(struct http_parser *parser, int status, const char *reason)
{
    parser->bad_status = status;
    parser->bad_reason = reason;
    return HTTP_BAD;
}

static int on_message_begin(llhttp_t *llhttp)
{
    struct http_parser *parser = owner(llhttp);
    buf_clear(&parser->text);
    parser->head = (struct http_head){};
    parser->target_len = parser->line_start = parser->header_count = parser->host_count = 0;
    return 0;
}

/* Trailers come through the same callbacks, and are dropped. */
static int on_text(llhttp_t *llhttp, const char *at, size_t len)
{
    if (owner(llhttp)->in_head)
        buf_append(&owner(llhttp)->text, at, len);
    return 0;
}

static int on_target(llhttp_t *llhttp, const char *at, size_t len)
{
    on_text(llhttp, at, len);
    owner(llhttp)->target_len = owner(llhttp)->line_start = owner(llhttp)->text.len;
    return 0;
}

static int on_name(llhttp_t *llhttp, const char *at, size_t len)
{
    struct buf *text = &owner(llhttp)->text;
    size_t start = text->len;
    on_text(llhttp, at, len);
    for (size_t i = start; i < text->len; i++)
        text->data[i] = (char)tolower((unsigned char)text->data[i]);
    return 0;
}

/* One bit of 64, for a name that is not empty. */
static uint64_t mark_of(struct str name)
{
    return UINT64_C(1) << (5 * name.len + (unsigned char)name.data[name.len - 1]) % 64;
}

static int on_name_complete(llhttp_t *llhttp)
{
    struct http_parser *parser = owner(llhttp);
    /* A name that found no room is not an empty one: complete_head() says why. */
    if (!parser->in_head || parser->text.failed)
        return 0;
    struct str name = str_skip(buf_str(&parser->text), parser->line_start);
    /* llhttp takes a line that starts with its colon. */
    if (!name.len)
        return -1;
    parser->header_count++;
    parser->host_count += str_is(name, "host");
    parser->head.name_marks |= mark_of(name);
    return on_text(llhttp, ": ", 2);
}

static int on_value_complete(llhttp_t *llhttp)
{
    on_text(llhttp, "\r\n", 2);
    owner(llhttp)->line_start = owner(llhttp)->text.len;
    return 0;
}

static int on_headers_complete(llhttp_t *llhttp)
{
    owner(llhttp)->event = HTTP_HEAD_DONE;
    return HPE_PAUSED;
}

static int on_body(llhttp_t *llhttp, const char *at, size_t len)
{
    struct buf *body = owner(llhttp)->body;
    if (body->data && at == body->data + body->len)
        body->len += len;
    else
        buf_append(body, at, len);
    return 0;
}

static int on_message_complete(llhttp_t *llhttp)
{
    owner(llhttp)->event = HTTP_DONE;
    return HPE_PAUSED;
}

static const llhttp_settings_t settings = {
    .on_message_begin = on_message_begin,
    .on_url = on_target,
    .on_header_field = on_name,
    .on_header_field_complete = on_name_complete,
    .on_header_value = on_text,
    .on_header_value_complete = on_value_complete,
    .on_headers_complete = on_headers_complete,
    .on_body = on_body,
    .on_message_complete = on_message_complete,
};

void http_parser_init(struct http_parser *parser, llhttp_type_t type)
{
    *parser = (struct http_parser){.in_head = true};
    llhttp_init(&parser->llhttp, type, &settings);
}

void http_parser_free(struct http_parser *parser)
{
    buf_free(&parser->text);
}

/* llhttp accepts a line that continues the one before, which proxies and engines read differently.
 */
static bool has_folded_line(struct http_parser *parser, struct str bytes)
{
    while (bytes.len) {
        if (parser->at_line_start && (bytes.data[0] == ' ' || bytes.data[0] == '\t'))
            return true;
        size_t len = bytes.len;
        parser->at_line_start = str_cut(&bytes, '\n').len < len;
    }
    return false;
}

static enum http_event check_request(struct http_parser *parser)
{
    if (parser->llhttp.http_major != 1)
        return refuse(parser, 505, "only HTTP/1.0 and HTTP/1.1 are served");
    if (parser->host_count > 1 || (!parser->host_count && parser->llhttp.http_minor))
        return refuse(parser, 400, "a request needs exactly one Host header");
    return HTTP_HEAD_DONE;
}

static enum http_event complete_head(struct http_parser *parser)
{
    llhttp_t *llhttp = &parser->llhttp;
    struct http_head *head = &parser->head;
    parser->in_head = false;
    parser->keep_alive = llhttp_should_keep_alive(llhttp);
    if (parser->text.failed)
        return refuse(parser, 503, "out of memory");
    if (parser->header_count > HTTP_HEADERS_MAX)
        return refuse(parser, 431, "more than 100 headers");

    head->fields = str_skip(buf_str(&parser->text), parser->target_len);
    bool counted = llhttp->flags & F_CONTENT_LENGTH;
    head->length = counted ? (int64_t)MIN(llhttp->content_length, INT64_MAX) : HTTP_LENGTH_UNKNOWN;
    if ((llhttp->flags & F_TRANSFER_ENCODING) &&
        !str_is_nocase(http_header_value(head, "transfer-encoding"), "chunked"))
        return refuse(parser, llhttp->flags & F_CHUNKED ? 501 : 400,
                      "the only transfer coding is chunked");
    if (llhttp->type == HTTP_RESPONSE) {
        head->status = llhttp->status_code;
        return HTTP_HEAD_DONE;
    }

    head->method = str_from(llhttp_method_name(llhttp->method));
    head->target = (struct str){parser->text.data, parser->target_len};
    struct str query = head->target;
    head->path = str_cut(&query, '?');
    return check_request(parser);
}

enum http_event http_parser_next(struct http_parser *parser, struct str *input, struct buf *body)
{
    llhttp_t *llhttp = &parser->llhttp;
    /* Past the limit a head is refused anyway, so that no more of it need be kept. */
    size_t room = parser->in_head ? HTTP_HEAD_BYTES_MAX + 1 - parser->head_bytes : SIZE_MAX;
    struct str used = {input->data ? input->data : "", MIN(input->len, room)};
    parser->body = body;
    parser->event = HTTP_MORE;

    llhttp_errno_t code = llhttp_execute(llhttp, used.data, used.len);
    if (code == HPE_PAUSED_UPGRADE) {
        /* The last message asked for an upgrade, which HTTP lets us ignore. */
        llhttp_resume_after_upgrade(llhttp);
        code = llhttp_execute(llhttp, used.data, used.len);
    }
    if (code == HPE_PAUSED) {
        used.len = (size_t)(llhttp_get_error_pos(llhttp) - used.data);
        llhttp_resume(llhttp);
    } else if (code != HPE_OK) {
        return refuse(parser, 400, llhttp_get_error_reason(llhttp));
    }
    *input = str_skip(*input, used.len);

    if (parser->in_head) {
        parser->head_bytes += used.len;
        if (parser->head_bytes > HTTP_HEAD_BYTES_MAX)
            return refuse(parser, 431, "the head is over 32 KiB");
        if (has_folded_line(parser, used))
            return refuse(parser, 400, "a header is folded over two lines");
    }
    if (parser->event == HTTP_DONE) {
        parser->in_head = true;
        parser->at_line_start = false;
        parser->head_bytes = 0;
    }
    return parser->event == HTTP_HEAD_DONE ? complete_head(parser) : parser->event;
}

bool http_parser_finish(struct http_parser *parser)
{
    parser->event = HTTP_MORE;
    llhttp_finish(&parser->llhttp);
    return parser->event == HTTP_DONE;
}

bool http_next_header(struct str *fields, struct http_header *header)
{
    if (!fields->len)
        return false;
    struct str line = str_cut(fields, '\n');
    header->name = str_cut(&line, ':');
    header->value = str_trim(line);
    return true;
}

struct str http_header_value(const struct http_head *head, const char *name)
{
    struct str wanted = str_from(name);
    struct http_header header;
    if (!(head->name_marks & mark_of(wanted)))
        return (struct str){};
    for (struct str fields = head->fields; http_next_header(&fields, &header);)
        if (str_equal(header.name, wanted))
            return header.value;
    return (struct str){};
}

struct str http_bearer_token(const struct http_head *head)
{
    struct str token = http_header_value(head, "authorization");
    return str_is_nocase(str_cut(&token, ' '), "bearer") ? str_trim(token) : (struct str){};
}
