/* A client's connection: reads calls one at a time, within the limits. */
#include "proto/http_connection.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    PIPELINED_BYTES_MAX = 64 * 1024,
    TRUSTED_LENGTH_BYTES = 1024 * 1024, /* room for more is made as the body comes */
    CROWDED_LENGTH_BYTES = 64 * 1024,
    PROGRESS_BYTES = 64 * 1024, /* less of a body than this in a stall timeout is a stall */
};
constexpr int64_t IDLE_US = 600 * SECOND_US;
constexpr int64_t LINGER_US = 5 * SECOND_US;
#define RETRY_SOON STR("retry-after: 1\r\n")

static struct http_connection *owner(struct wire *wire)
{
    return CONTAINER_OF(wire, struct http_connection, wire);
}

void http_call_drop_body(struct http_call *call)
{
    struct http_connection *connection = CONTAINER_OF(call, struct http_connection, call);
    if (connection->budgeted_bytes)
        connection->server->config.budget->body_bytes -= connection->budgeted_bytes;
    connection->budgeted_bytes = 0;
    connection->wire.landing = nullptr;
    buf_free(&call->body);
}

void http_call_set_alarm(struct http_call *call, int64_t after_us)
{
    struct wire *wire = &CONTAINER_OF(call, struct http_connection, call)->wire;
    wire_set_deadline(wire, after_us < 0 ? WIRE_NEVER : after_us);
}

/* Answers the client and returns false, unless a body of `bytes` is within the limits. Only what
 * has come is charged, or heads alone could take the whole budget. */
static bool admit_body(struct http_connection *connection, size_t bytes)
{
    const struct http_server_config *config = &connection->server->config;
    struct http_budget *budget = config->budget;
    if (bytes > config->body_bytes_max) {
        http_reply_error(&connection->call, 413, STR(""), "request_too_large",
                         "the body is over the limit of %zu bytes", config->body_bytes_max);
        return false;
    }
    if (!budget || bytes <= connection->budgeted_bytes)
        return true;
    size_t received = connection->call.body.len, added = received - connection->budgeted_bytes;
    connection->budgeted_bytes = received;
    size_t total =
        added ? atomic_fetch_add(&budget->body_bytes, added) + added : budget->body_bytes;
    if (total + (bytes - received) <= budget->body_bytes_max)
        return true;
    http_reply_error(&connection->call, 503, RETRY_SOON, "overloaded",
                     "request bodies fill the buffer limit of %zu bytes", budget->body_bytes_max);
    return false;
}

/* Room that is made on a client's word is not charged, so a crowd gets less of it. */
static size_t trusted_length(const struct http_budget *budget)
{
    bool is_crowded = budget && budget->connections * TRUSTED_LENGTH_BYTES > budget->body_bytes_max;
    return is_crowded ? CROWDED_LENGTH_BYTES : TRUSTED_LENGTH_BYTES;
}

static void begin_body(struct http_connection *connection)
{
    const struct http_head *head = &connection->parser.head;
    const struct http_server_config *config = &connection->server->config;
    const struct http_budget *budget = config->budget;
    connection->state = CONNECTION_BODY;
    connection->received_at_deadline = 0;
    wire_set_deadline(&connection->wire, config->stall_timeout_us);
    if (budget && budget->connections > budget->connections_max) {
        http_reply_error(&connection->call, 503, RETRY_SOON, "overloaded",
                         "the limit of %zu connections is reached", budget->connections_max);
        return;
    }
    if ((config->on_head && !config->on_head(&connection->call, config->context)) ||
        !admit_body(connection, (size_t)MAX(head->length, 0)))
        return;
    if (head->length > 0)
        buf_reserve(&connection->call.body, MIN((size_t)head->length, trusted_length(budget)));
    if (str_is_nocase(http_header_value(head, "expect"), "100-continue")) {
        buf_put(&connection->wire.out, STR("HTTP/1.1 100 Continue\r\n\r\n"));
        wire_flush(&connection->wire);
    }
}

static void await_body(struct http_connection *connection)
{
    struct buf *body = &connection->call.body;
    int64_t length = connection->parser.head.length;
    if (!admit_body(connection, body->len))
        return;
    size_t missing = length > 0 ? (size_t)length - body->len : 0;
    if (body->len == body->capacity)
        buf_reserve(body, MIN(missing, 7 * body->len));
    if (missing && !body->failed) {
        connection->wire.landing = body;
        connection->wire.landing_bytes = MIN(missing, body->capacity - body->len);
    }
    if (body->len - connection->received_at_deadline >= PROGRESS_BYTES) {
        connection->received_at_deadline = body->len;
        wire_set_deadline(&connection->wire, connection->server->config.stall_timeout_us);
    }
}

static void begin_call(struct http_connection *connection)
{
    if (!admit_body(connection, connection->call.body.len))
        return;
    if (connection->call.body.failed) {
        http_reply_error(&connection->call, 503, RETRY_SOON, "overloaded", "out of memory");
        return;
    }
    connection->state = CONNECTION_SERVING;
    wire_set_deadline(&connection->wire, WIRE_NEVER);
    http_server_hand_over(connection);
}

/* Returns the input that must wait for a reply to end. */
static struct str read_calls(struct http_connection *connection, struct str input)
{
    struct http_parser *parser = &connection->parser;
    connection->wire.landing = nullptr;
    while (connection->state <= CONNECTION_BODY && !connection->wire.closing) {
        if (connection->state == CONNECTION_IDLE) {
            if (!input.len)
                break;
            connection->state = CONNECTION_HEAD;
            parser->head = (struct http_head){};
            wire_set_deadline(&connection->wire, connection->server->config.head_timeout_us);
        }
        switch (http_parser_next(parser, &input, &connection->call.body)) {
        case HTTP_HEAD_DONE:
            begin_body(connection);
            break;
        case HTTP_DONE:
            begin_call(connection);
            break;
        case HTTP_BAD:
            http_reply_error(&connection->call, parser->bad_status, STR(""), "bad_http",
                             "bad HTTP request: %s", parser->bad_reason);
            return (struct str){};
        case HTTP_MORE:
            if (connection->state == CONNECTION_BODY)
                await_body(connection);
            return input;
        }
    }
    return input;
}

static void on_data(struct wire *wire, struct str input)
{
    struct http_connection *connection = owner(wire);
    struct buf earlier = connection->pipelined;
    bool can_read = connection->state <= CONNECTION_BODY;
    if (can_read && earlier.len) {
        connection->pipelined = (struct buf){};
        buf_put(&earlier, input);
        input = buf_str(&earlier);
        wire_set_reading(wire, true);
    }
    if (can_read)
        input = read_calls(connection, input);
    if (connection->state != CONNECTION_LINGERING)
        buf_put(&connection->pipelined, input);
    if (connection->pipelined.len > PIPELINED_BYTES_MAX)
        wire_set_reading(wire, false);
    if (connection->pipelined.failed || earlier.failed)
        wire_close(wire, UV_ENOMEM);
    if (can_read && earlier.len)
        buf_free(&earlier);
}

static void await_call(struct http_connection *connection)
{
    struct wire *wire = &connection->wire;
    if (connection->keep_alive) {
        connection->state = CONNECTION_IDLE;
        /* Pipelined input is read from the timer, not from inside the owner's call to end. */
        int64_t idle_us = connection->server->draining ? CONNECTION_GRACE_US : IDLE_US;
        wire_set_deadline(wire, connection->pipelined.len ? 0 : idle_us);
    } else {
        connection->state = CONNECTION_LINGERING;
        buf_free(&connection->pipelined);
        wire_shut_down(wire);
        wire_set_reading(wire, true);
        wire_set_deadline(wire, LINGER_US);
    }
}

static void await_client(struct http_connection *connection)
{
    connection->unsent_at_deadline = connection->wire.tcp.write_queue_size;
    wire_set_deadline(&connection->wire, connection->server->config.stall_timeout_us);
}

bool http_connection_flush(struct http_connection *connection)
{
    if (wire_flush(&connection->wire))
        return true;
    if (!connection->behind)
        await_client(connection);
    connection->behind = true;
    return false;
}

void http_connection_end_call(struct http_connection *connection)
{
    http_call_drop_body(&connection->call);
    connection->call = (struct http_call){.head = &connection->parser.head};
    connection->state = CONNECTION_FLUSHING;
    if (http_connection_flush(connection))
        await_call(connection);
}

static void on_drained(struct wire *wire)
{
    struct http_connection *connection = owner(wire);
    connection->behind = false;
    if (connection->state == CONNECTION_FLUSHING) {
        await_call(connection);
    } else if (connection->state == CONNECTION_SERVING) {
        wire_set_deadline(wire, WIRE_NEVER);
        if (connection->call.on_drained)
            connection->call.on_drained(connection->call.owner);
    }
}

static void on_deadline(struct wire *wire)
{
    struct http_connection *connection = owner(wire);
    if (connection->state == CONNECTION_IDLE && connection->pipelined.len)
        on_data(wire, (struct str){});
    else if (connection->state == CONNECTION_HEAD || connection->state == CONNECTION_BODY)
        http_reply_error(&connection->call, 408, STR(""), "request_timeout",
                         "the request's %s came too slowly",
                         connection->state == CONNECTION_HEAD ? "head" : "body");
    else if (connection->state == CONNECTION_SERVING && !connection->behind &&
             connection->call.on_alarm)
        connection->call.on_alarm(connection->call.owner);
    else if (connection->behind && wire->tcp.write_queue_size != connection->unsent_at_deadline)
        await_client(connection);
    else
        wire_close(wire, UV_ETIMEDOUT);
}

static void on_closed(struct wire *wire)
{
    struct http_connection *connection = owner(wire);
    struct http_server *server = connection->server;
    if (connection->call.on_gone)
        connection->call.on_gone(connection->call.owner);
    http_call_drop_body(&connection->call);
    if (server->config.budget)
        server->config.budget->connections--;
    http_parser_free(&connection->parser);
    buf_free(&connection->pipelined);
    list_remove(&connection->link);
    list_remove(&connection->waiting);
    free(connection);
    http_server_collect(server);
}

void http_connection_open(struct http_server *server, int descriptor)
{
    static const struct wire_events events = {.on_data = on_data,
                                              .on_drained = on_drained,
                                              .on_deadline = on_deadline,
                                              .on_closed = on_closed};
    struct http_connection *connection = calloc(1, sizeof *connection);
    if (!connection) {
        close(descriptor);
        return;
    }
    connection->server = server;
    connection->call.head = &connection->parser.head;
    list_append(&server->connections, &connection->link);
    list_init(&connection->waiting);
    struct http_budget *budget = server->config.budget;
    bool is_surplus =
        budget && atomic_fetch_add(&budget->connections, 1) >= budget->connections_max;
    http_parser_init(&connection->parser, HTTP_REQUEST);
    wire_init(&connection->wire, server->poll.loop, &events);
    wire_accept(&connection->wire, descriptor, server->config.tls);
    wire_set_deadline(&connection->wire,
                      is_surplus ? CONNECTION_GRACE_US : server->config.stall_timeout_us);
}
