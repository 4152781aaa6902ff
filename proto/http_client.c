#include "proto/http_client.h"

#include <stdlib.h>

#include "proto/wire.h"

/* vLLM and SGLang close a connection that has been idle for 5 s. */
constexpr int64_t IDLE_US = 4 * SECOND_US;
enum { KEPT_BODY_BYTES = 2048 };

/* A connection: idle in its pool, or carrying one fetch. */
struct http_link {
    struct wire wire;
    struct http_pool *pool;
    struct list idle;
    struct http_fetch *fetch;
    struct http_parser parser;
    struct buf body; /* of one read, without its framing */
    bool reused, answered, paused;
};

static struct http_link *owner(struct wire *wire)
{
    return CONTAINER_OF(wire, struct http_link, wire);
}

static void link_close(struct http_link *link, int status)
{
    list_remove(&link->idle);
    wire_close(&link->wire, status);
}

static struct http_fetch *detach(struct http_link *link)
{
    struct http_fetch *fetch = link->fetch;
    link->fetch = nullptr;
    fetch->link = nullptr;
    return fetch;
}

static void await_server(struct http_link *link)
{
    wire_set_deadline(&link->wire, link->paused ? WIRE_NEVER : link->fetch->silence_max_us);
}

static void complete(struct http_link *link, bool reusable)
{
    struct http_fetch *fetch = link->fetch;
    if (reusable && !link->wire.write_failed && !http_fetch_sending(fetch)) {
        http_fetch_pause(fetch, false);
        link->reused = true;
        list_append(&link->pool->idle, &link->idle);
        wire_set_deadline(&link->wire, IDLE_US);
    } else {
        link_close(link, UV_ECANCELED);
    }
    fetch->events->on_end(detach(link), 0);
}

/* No upgrade was asked for. And a 1xx has no body (RFC 9112, section 6.3), yet llhttp reads one. */
static bool is_sound_interim(const struct http_head *head)
{
    return head->status >= 100 && head->status != 101 && head->length <= 0 &&
           !http_header_value(head, "transfer-encoding").data;
}

/* Reads up to the end of the input or of the final reply, passing over 1xx ones. */
static enum http_event read_reply(struct http_link *link, struct str *input)
{
    const struct http_head *head = &link->parser.head;
    while (link->fetch) {
        enum http_event event = http_parser_next(&link->parser, input, &link->body);
        if (event == HTTP_MORE || event == HTTP_BAD || (event == HTTP_DONE && head->status >= 200))
            return event;
        if (head->status < 200 && !is_sound_interim(head))
            return HTTP_BAD;
        if (event == HTTP_HEAD_DONE && head->status >= 200) {
            link->fetch->unframed = llhttp_message_needs_eof(&link->parser.llhttp);
            if (link->fetch->events->on_head)
                link->fetch->events->on_head(link->fetch, head);
        }
    }
    return HTTP_MORE;
}

static void on_data(struct wire *wire, struct str input)
{
    struct http_link *link = owner(wire);
    if (!link->fetch) {
        link_close(link, UV_EPROTO);
        return;
    }
    link->answered = true;
    enum http_event event = read_reply(link, &input);
    if (link->body.failed)
        event = HTTP_BAD;
    if (link->fetch && link->body.len)
        link->fetch->events->on_body(link->fetch, buf_str(&link->body), event == HTTP_DONE);
    if (link->body.capacity > KEPT_BODY_BYTES)
        buf_free(&link->body);
    buf_clear(&link->body);

    if (!link->fetch)
        return;
    if (event == HTTP_BAD)
        link_close(link, UV_EPROTO);
    else if (event == HTTP_DONE)
        complete(link, link->parser.keep_alive && !input.len);
    else
        await_server(link);
}

static void on_connected(struct wire *wire)
{
    struct http_link *link = owner(wire);
    link->fetch->reached = true;
    await_server(link);
}

static void on_deadline(struct wire *wire)
{
    link_close(owner(wire), UV_ETIMEDOUT);
}

static int start_on_new_link(struct http_fetch *fetch, struct http_pool *pool);

static void on_closed(struct wire *wire)
{
    struct http_link *link = owner(wire);
    list_remove(&link->idle);
    if (link->fetch) {
        struct http_fetch *fetch = detach(link);
        int status = wire->status;
        fetch->problem = wire->problem;
        bool was_stale = link->reused && !link->answered && status != UV_ETIMEDOUT;
        fetch->resent |= was_stale;
        if (was_stale)
            status = start_on_new_link(fetch, link->pool);
        else if (status == UV_EOF && fetch->unframed && http_parser_finish(&link->parser))
            status = 0;
        if (!fetch->link)
            fetch->events->on_end(fetch, status);
    }
    http_parser_free(&link->parser);
    buf_free(&link->body);
    link->pool->links--;
    free(link);
}

static void send_request(struct http_link *link, struct http_fetch *fetch)
{
    const struct url *url = link->pool->url;
    struct buf *out = &link->wire.out;
    link->fetch = fetch;
    link->answered = false;
    fetch->link = link;
    fetch->reached = link->wire.connected;
    fetch->unframed = false;

    buf_put(out, fetch->method);
    buf_put(out, STR(" "));
    buf_put(out, str_from(url->path));
    buf_put(out, fetch->target);
    buf_put(out, STR(" HTTP/1.1\r\nhost: "));
    buf_put(out, str_from(url->authority));
    buf_put(out, STR("\r\n"));
    buf_put(out, fetch->headers);
    if (fetch->body.len || str_is(fetch->method, "POST")) {
        buf_put(out, STR("content-length: "));
        buf_put_decimal(out, fetch->body.len);
        buf_put(out, STR("\r\n"));
    }
    buf_put(out, STR("\r\n"));
    wire_flush_lending(&link->wire, fetch->body);
}

static int start_on_new_link(struct http_fetch *fetch, struct http_pool *pool)
{
    static const struct wire_events events = {.on_connected = on_connected,
                                              .on_data = on_data,
                                              .on_deadline = on_deadline,
                                              .on_closed = on_closed};
    struct http_link *link = calloc(1, sizeof *link);
    fetch->problem = uv_strerror(UV_ENOMEM);
    if (!link)
        return UV_ENOMEM;
    link->pool = pool;
    pool->links++;
    list_init(&link->idle);
    http_parser_init(&link->parser, HTTP_RESPONSE);
    wire_init(&link->wire, pool->loop, &events);
    if (pool->url->secure)
        wire_secure(&link->wire, pool->tls, pool->url->host);
    send_request(link, fetch);
    wire_set_deadline(&link->wire, pool->connect_timeout_us);
    wire_connect(&link->wire, *pool->url->address ? pool->url->address : pool->url->host,
                 pool->url->port);
    return 0;
}

int http_fetch_start(struct http_fetch *fetch, struct http_pool *pool)
{
    /* The newest first, so that the surplus of a burst grows old and closes. */
    while (!list_empty(&pool->idle)) {
        struct http_link *link = CONTAINER_OF(pool->idle.prev, struct http_link, idle);
        list_remove(&link->idle);
        if (!link->wire.closing) {
            send_request(link, fetch);
            await_server(link);
            return 0;
        }
    }
    return start_on_new_link(fetch, pool);
}

void http_fetch_pause(struct http_fetch *fetch, bool paused)
{
    struct http_link *link = fetch->link;
    if (!link || link->paused == paused)
        return;
    link->paused = paused;
    wire_set_reading(&link->wire, !paused);
    await_server(link);
}

bool http_fetch_sending(const struct http_fetch *fetch)
{
    return fetch->link && (fetch->link->wire.writing || wire_unsent_bytes(&fetch->link->wire));
}

bool http_failure_is_shortage(int status)
{
    return status == UV_ENOMEM || status == UV_EMFILE || status == UV_ENFILE ||
           status == UV_EADDRNOTAVAIL;
}

void http_fetch_cancel(struct http_fetch *fetch)
{
    if (fetch->link) {
        link_close(fetch->link, UV_ECANCELED);
        detach(fetch->link);
    }
}

void http_pool_init(struct http_pool *pool, uv_loop_t *loop, const struct url *url,
                    int64_t connect_timeout_us)
{
    *pool = (struct http_pool){.loop = loop, .url = url, .connect_timeout_us = connect_timeout_us};
    list_init(&pool->idle);
}

void http_pool_clear(struct http_pool *pool)
{
    LIST_EACH (idle, &pool->idle)
        link_close(CONTAINER_OF(idle, struct http_link, idle), UV_ECANCELED);
}
