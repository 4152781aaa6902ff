/* An HTTP/1.1 client on one libuv loop, with a pool of kept-alive connections to one server.
 *
 * No function here calls a fetch's events back from inside itself. */
#pragma once

#include <stdatomic.h>
#include <uv.h>

#include "common/list.h"
#include "proto/http.h"
#include "proto/tls.h"
#include "proto/url.h"

struct http_pool {
    uv_loop_t *loop;
    const struct url *url;   /* borrowed */
    struct tls_context *tls; /* borrowed; set it if the URL is secure */
    int64_t connect_timeout_us;
    struct list idle;
    atomic_size_t links; /* its open connections: any thread may free the pool at 0 */
};

void http_pool_init(struct http_pool *pool, uv_loop_t *loop, const struct url *url,
                    int64_t connect_timeout_us);
/* Closes the idle connections, as a few seconds of waiting also does. */
void http_pool_clear(struct http_pool *pool);

struct http_fetch;

/* Each may cancel the fetch. */
struct http_fetch_events {
    void (*on_head)(struct http_fetch *fetch, const struct http_head *head); /* optional */
    /* `last` says that on_end follows at once, with success, so a relay can send both together. */
    void (*on_body)(struct http_fetch *fetch, struct str data, bool last);
    /* 0 for a whole reply, else a libuv error: UV_ETIMEDOUT for silence, UV_EPROTO for bad HTTP. */
    void (*on_end)(struct http_fetch *fetch, int status);
};

/* The caller owns it, and may free it after on_end or http_fetch_cancel(). */
struct http_fetch {
    const struct http_fetch_events *events;
    /* `target` follows the URL's own path. `headers` is whole lines, without Host or framing. These
     * are borrowed until the reply's head comes; `body` until it is sent, or the fetch is over. */
    struct str method, target, headers, body;
    int64_t silence_max_us; /* how long the server may say nothing; may be changed in an event */

    bool reached;  /* out: a connection was made */
    bool resent;   /* out: a pooled one broke, perhaps after the server had read the request */
    bool unframed; /* out: the reply ends by closing, so its end may really be a crash */
    const char *problem; /* out: a failure in words, as a static string */
    struct http_link *link;
};

/* Returns 0, or UV_ENOMEM with no event to come. If the server had just closed the pooled
 * connection, the request is sent again on a new one. */
int http_fetch_start(struct http_fetch *fetch, struct http_pool *pool);
/* While paused, silence is not the server's fault and is not timed. */
void http_fetch_pause(struct http_fetch *fetch, bool paused);
/* Whether the request's body is still borrowed. */
bool http_fetch_sending(const struct http_fetch *fetch);
/* Whether a failure came of this machine's own shortage of memory, descriptors or ports. */
bool http_failure_is_shortage(int status);
/* Closes the connection, which tells an engine to stop. Does nothing to a fetch that is over. */
void http_fetch_cancel(struct http_fetch *fetch);
