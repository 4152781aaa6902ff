/* What the router knows about its recent requests: a record and a verdict for each, and the ledger.
 *
 * Lanes write and the control thread reads, behind a lock of its own that is never held with
 * another, nor while a verdict is reached. It keeps fingerprints, counts and request ids, and no
 * text of a prompt. */
#pragma once

#include <pthread.h>

#include "proto/reply_watch.h"
#include "router/insight/ledger.h"

enum { RECORD_ID_BYTES = 64 };

/* What a relay gathers on its way. */
struct trail {
    struct key_outline outline;
    int64_t held_us;
    int64_t first_token_us; /* since its arrival; 0 until then */
    size_t model_bytes;     /* the end of the body's `model` that a worker lists */
    uint64_t id_hash;
    size_t id_bytes, tenant_bytes;
    char id[RECORD_ID_BYTES], tenant[LEDGER_NAME_BYTES];
};

/* Each copies, since the request outlives its headers and perhaps its credentials. */
void trail_set_id(struct trail *trail, struct str id);
void trail_set_tenant(struct trail *trail, struct str tenant);

/* An attempt that has ended. All of it is borrowed for the call. */
struct ending {
    struct str model;
    enum api api;
    const struct trail *trail;
    const struct route_request *request;
    const struct upstream *worker; /* null if it ended while held */
    const struct reply_usage *usage;
    enum route_outcome outcome;
    size_t earlier_attempts;
    int64_t arrived_us, now_us;
};

/* Counts of tokens are -1 where unknown. */
struct record {
    uint64_t number, id_hash;
    const struct account *account;
    int64_t ended_us, held_us, first_token_us;
    int32_t prompt_tokens, best_tokens, predicted_tokens, delivered_tokens;
    int32_t written_tokens, output_tokens;
    struct diagnosis diagnosis; /* only if it was served */
    uint8_t api, outcome, attempts, id_bytes;
    char worker[WORKER_TAG_BYTES];
    char id[RECORD_ID_BYTES]; /* its beginning, as it came */
};

struct insight {
    /* Fixed from creation. */
    struct prices *prices; /* null without a table */
    const struct route *route;
    struct history *history;
    struct record *records; /* a ring, under the lock; the first is number 1 */
    size_t records_max;

    _Atomic uint64_t computed_tokens[ROUTE_WORKERS_MAX];
    pthread_mutex_t lock;
    uint64_t record_count;
    struct ledger ledger;
};

/* Null with `error` set. `prices_path` may be null. `route` must outlive it. */
struct insight *insight_new(const char *prices_path, size_t records_max, const struct route *route,
                            struct error *error);
void insight_free(struct insight *insight);

/* Any thread. The request's key must have the trail's outline. */
void insight_note(struct insight *insight, const struct ending *ending);

/* ---- For readers; each takes the lock, briefly ---- */

/* Calls `visit` with a copy of each record, newest first, until it returns false. */
void insight_each_record(struct insight *insight,
                         bool (*visit)(void *context, const struct record *record), void *context);
/* False if it has been forgotten. */
bool insight_record(struct insight *insight, uint64_t number, struct record *record);
uint64_t record_id_hash(struct str id);

/* The account opened at that turn, with its sum over the window; null past the last. */
const struct account *insight_account(struct insight *insight, size_t turn, int64_t window_us,
                                      int64_t now_us, struct tally *sum);
struct tally insight_worker(struct insight *insight, const struct upstream *worker,
                            int64_t window_us, int64_t now_us);
/* The sum of `count` moments from the number `first` on. */
struct moment insight_moments(struct insight *insight, int64_t first, int64_t count);
