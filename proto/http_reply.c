/* Writes replies, with framing of our own. */
#include "proto/http_connection.h"

#include <stdarg.h>
#include <stdio.h>

#include "common/hex.h"
#include "proto/api.h"

static struct http_connection *owner(struct http_call *call)
{
    return CONTAINER_OF(call, struct http_connection, call);
}

static void put_head(struct http_call *call, int status, struct str type, struct str headers,
                     int64_t length)
{
    struct http_connection *connection = owner(call);
    struct buf *out = &connection->wire.out;
    bool old_client = connection->parser.llhttp.http_minor == 0;
    bool bodiless = status == 204 || status == 304, unframed = length < 0 && !bodiless;
    connection->head_only = bodiless || str_is(call->head->method, "HEAD");
    connection->chunked = unframed && !old_client;
    /* After a refusal that came before the call was read whole, the input cannot be trusted. */
    connection->keep_alive = connection->parser.keep_alive &&
                             connection->state == CONNECTION_SERVING &&
                             !connection->server->ends_keep_alive && !(unframed && old_client);

    buf_put(out, STR("HTTP/1.1 "));
    buf_put_decimal(out, (uint64_t)status);
    /* The reason phrase is optional, and clients must ignore it (RFC 9112, section 4). */
    buf_put(out, status == 200 ? STR(" OK\r\n") : STR(" \r\n"));
    buf_put(out, type);
    buf_put(out, headers);
    if (!connection->keep_alive)
        buf_put(out, STR("connection: close\r\n"));
    else if (old_client)
        buf_put(out, STR("connection: keep-alive\r\n"));
    if (connection->chunked) {
        buf_put(out, STR("transfer-encoding: chunked\r\n"));
    } else if (!unframed && !bodiless) {
        buf_put(out, STR("content-length: "));
        buf_put_decimal(out, (uint64_t)length);
        buf_put(out, STR("\r\n"));
    }
    buf_put(out, STR("\r\n"));
}

void http_reply_begin(struct http_call *call, int status, struct str headers, int64_t length)
{
    put_head(call, status, STR(""), headers, length);
}

/* `size` is not 0. */
static void put_chunk_size(struct buf *out, size_t size)
{
    char line[2 * sizeof size + 2] = {[2 * sizeof size] = '\r', '\n'};
    size_t start = (size_t)__builtin_clzl(size) / 4;
    hex_write(line + start, 2 * sizeof size - start, size);
    buf_append(out, line + start, sizeof line - start);
}

void http_reply_write(struct http_call *call, struct str data)
{
    struct http_connection *connection = owner(call);
    struct buf *out = &connection->wire.out;
    if (!data.len || connection->head_only)
        return;
    if (connection->chunked)
        put_chunk_size(out, data.len);
    buf_put(out, data);
    if (connection->chunked)
        buf_put(out, STR("\r\n"));
}

bool http_reply_flush(struct http_call *call)
{
    return http_connection_flush(owner(call));
}

void http_reply_end(struct http_call *call)
{
    struct http_connection *connection = owner(call);
    if (connection->chunked && !connection->head_only)
        buf_put(&connection->wire.out, STR("0\r\n\r\n"));
    http_connection_end_call(connection);
}

void http_reply_abort(struct http_call *call)
{
    owner(call)->keep_alive = false;
    http_connection_end_call(owner(call));
}

static void reply_whole(struct http_call *call, int status, struct str type, struct str headers,
                        struct str body)
{
    put_head(call, status, type, headers, (int64_t)body.len);
    http_reply_write(call, body);
    http_reply_end(call);
}

void http_reply(struct http_call *call, int status, struct str headers, struct str body)
{
    reply_whole(call, status, STR(""), headers, body);
}

void http_reply_error(struct http_call *call, int status, struct str headers, const char *code,
                      const char *format, ...)
{
    struct error error;
    va_list args;
    va_start(args, format);
    error_vset(&error, format, args);
    va_end(args);

    struct buf body = {};
    api_error_body(&body, api_from_path(call->head->path), status, code, error.message);
    reply_whole(call, status, HTTP_TYPE_JSON, headers, buf_str(&body));
    buf_free(&body);
}
