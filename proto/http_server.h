/* An HTTP/1.1 server on one libuv loop: keep-alive, limits, streamed replies and backpressure.
 *
 * A call reaches the handler with its whole body. It lives until the owner ends it with http_reply,
 * http_reply_error, http_reply_end or http_reply_abort, or until `on_gone` returns. No function
 * here calls a watcher back from inside itself. Everything runs on the loop's thread. */
#pragma once

#include <stdatomic.h>
#include <uv.h>

#include "proto/http.h"
#include "proto/tls.h"

struct http_server;

struct http_call {
    const struct http_head *head;
    struct buf body; /* the owner may free or take it early */

    /* Set by an owner that answers later. */
    void *owner;
    void (*on_gone)(void *owner);    /* the client left or stalled, or the server closed */
    void (*on_drained)(void *owner); /* optional: there is room again after a full flush */
    void (*on_alarm)(void *owner);   /* see http_call_set_alarm() */
};

/* What all the servers of a program may hold between them. */
struct http_budget {
    size_t body_bytes_max, connections_max;
    atomic_size_t body_bytes, connections;
};

struct http_server_config {
    void (*on_call)(struct http_call *call, void *context);
    /* Optional: asked before a body is read. It returns false if it has refused the call. */
    bool (*on_head)(struct http_call *call, void *context);
    void *context;
    struct tls_context *tls; /* optional; borrowed */
    size_t body_bytes_max;
    struct http_budget *budget; /* optional */
    /* If set, calls with a body are handed over one in each turn of the loop, but for those that
     * have waited this long. For an owner whose calls cost more to begin than to answer: replies
     * then pass a burst of them. */
    uint64_t turn_wait_ms;
    /* 0 takes the default. */
    int64_t head_timeout_us;  /* for a whole head, from its first byte: 10 s */
    int64_t stall_timeout_us; /* without progress in reading a body or writing a reply: 60 s */
};

/* Listens on `address`, which no other program may hold, and writes back the port if it was 0.
 * Further loops of this program then share it with `joining` set. Null on failure. */
struct http_server *http_server_start(uv_loop_t *loop, struct sockaddr_storage *address,
                                      bool joining, const struct http_server_config *config,
                                      struct error *error);

/* Each reply from now on closes its connection, so that clients move elsewhere in good order. */
void http_server_end_keep_alive(struct http_server *server);

/* Stops listening, and closes each connection once it has no call. When the last has gone, the
 * server keeps its loop alive no longer. */
void http_server_drain(struct http_server *server);

/* Closes every connection now. The server frees itself as the loop runs on. */
void http_server_close(struct http_server *server);

/* Calls `on_alarm` after that long; a negative time unsets it. Only before the reply begins. */
void http_call_set_alarm(struct http_call *call, int64_t after_us);

/* Frees the body, and returns its bytes to the budget before the call ends. */
void http_call_drop_body(struct http_call *call);

/* `headers` is whole lines, each ending in CRLF, without framing or Connection. */
void http_reply(struct http_call *call, int status, struct str headers, struct str body);

/* A JSON error in the form of the API that was called. `code` may be null. */
void http_reply_error(struct http_call *call, int status, struct str headers, const char *code,
                      const char *format, ...) PRINTF_LIKE(5);

/* A streamed reply. Nothing is sent until a flush or the end, so that pieces share a system call.
 */
void http_reply_begin(struct http_call *call, int status, struct str headers, int64_t length);
void http_reply_write(struct http_call *call, struct str data);
/* False when the client is behind: produce no more until `on_drained`. */
bool http_reply_flush(struct http_call *call);
void http_reply_end(struct http_call *call);
/* Sends what was written, then closes without ending the body, so that the client sees a failure.
 */
void http_reply_abort(struct http_call *call);

#define HTTP_TYPE_JSON STR("content-type: application/json\r\n")
#define HTTP_TYPE_TEXT STR("content-type: text/plain; charset=utf-8\r\n")
