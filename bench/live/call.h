/* One streamed request to an endpoint, and how it went. */
#pragma once

#include "bench/live/endpoint.h"
#include "proto/reply_watch.h"

enum { CALL_CAUSE_BYTES = 64, CALL_DETAIL_BYTES = 256, CALL_WORKER_BYTES = 64 };

/* The caller zeroes it, fills `body` and `on_done`, and may free it from `on_done` on. */
struct call {
    struct buf body;
    void (*on_done)(struct call *call);

    int64_t first_token_us, done_us; /* by clock_now_us() */
    struct reply_watch watch;        /* has its usage */
    uint32_t events;
    char worker[CALL_WORKER_BYTES]; /* empty unless the endpoint names it */
    char cause[CALL_CAUSE_BYTES];   /* empty unless it failed */
    char detail[CALL_DETAIL_BYTES]; /* the endpoint's own words on that, if any */
    bool starved;                   /* it failed for want of this machine's resources */

    struct endpoint *endpoint;
    struct http_fetch fetch;
    int status;
    struct buf complaint;
    size_t event_matched, error_matched;
};

/* Without memory, `on_done` is called before it returns. */
void call_start(struct call *call, struct endpoint *endpoint);

/* Writes the message of an error body, or else its beginning. */
void call_quote_error(char detail[CALL_DETAIL_BYTES], struct jreader *reader, struct str body);
