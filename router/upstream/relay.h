/* One call's way through the router, on its lane.
 *
 *   submit -> (held) -> forwarded -> output relayed -> finished
 *      ^                    |
 *      +-- retry, elsewhere-+    only while the client has been sent nothing
 *
 * relay.c finds it a worker, and attempt.c talks to that worker. It frees itself when the call
 * ends, however that happens. */
#pragma once

#include "proto/reply_watch.h"
#include "router/front/lane.h"
#include "router/front/splice_usage.h"
#include "router/insight/insight.h"
#include "router/semantic/call.h"
#include "router/upstream/headers.h"

/* Each call earns a lane a fifth of a retry of an error reply, up to this many. */
constexpr double RELAY_RETRY_CREDIT_MAX = 20.0;

struct relay {
    /* Filled in by the caller between new and submit. */
    struct placement placement;
    struct key key;
    struct buf model;         /* empty if the body names none */
    uint64_t stored_response; /* the id of one that the call refers to, or 0 */
    bool needs_salting;       /* only a worker that honours salts may have it */
    struct splice_plan splices;
    struct semantic_call *semantic; /* null unless the call asks for that cache */

    struct lane *lane;
    struct http_call *call;
    enum api api;
    int64_t arrived_us;
    bool in_route, awaited_response;
    struct demand_waiter waiter;
    struct buf request_headers;        /* begins with the request id's line */
    size_t id_line_len, rank_line_len; /* the rank's line ends them */

    /* The current attempt. */
    struct upstream *worker;
    struct http_fetch fetch;
    struct reply_watch reply;
    int status;
    int64_t length;
    struct buf reply_headers;
    bool committed; /* the client has been sent the reply's head */
    bool held_up;   /* by a client that fell behind, so the worker may have tired of waiting */
    bool response_noted;
    struct splice_usage usage_filter;

    /* Earlier attempts. */
    struct buf error_body; /* a worker's error, kept in case no other does better */
    int failure;           /* or why there was no reply: a libuv error */
    uint64_t suspects[ROUTE_TRIES_MAX];
    size_t suspect_count, failed_attempts, broken_attempts;

    struct trail trail;
};

/* `caller` is null without API keys. Null when out of memory. */
struct relay *relay_new(struct lane *lane, struct http_call *call, enum api api,
                        const struct api_key *caller);
void relay_submit(struct relay *relay);
/* A held request has been released. */
void relay_resume(struct placement *placement);

/* Each of these ends the relay. */
void relay_refuse(struct relay *relay, int status, const char *code, const char *format, ...)
    PRINTF_LIKE(4);
/* No further attempt can be made, so the client gets the last one's result. */
void relay_give_up(struct relay *relay);
/* After the call has been answered with `status`. */
void relay_free(struct relay *relay, int status);

/* ---- attempt.c ---- */

/* Sends the request to the worker in its placement. */
void attempt_start(struct relay *relay);
/* On the alarm that attempt_start() set: leaves a frozen worker for another. */
void attempt_check(struct relay *relay);
/* Gives back whatever the relay holds in the route, and blames nobody. */
void attempt_cancel(struct relay *relay);
