/* Decides which worker serves each request, and when.
 *
 *   submit --> held --> sent --> first token --> finish
 *        \______________/          (finish may come in any state)
 *
 * No I/O, no locks and no clock: the router calls it under one lock, and the simulator in virtual
 * time. `now_us` never goes back. After any call that takes the time, collect what it released with
 * route_next(). */
#pragma once

#include "proto/key.h"
#include "router/route/ticket.h"

enum route_policy { ROUTE_CACHE_AWARE, ROUTE_ROUND_ROBIN, ROUTE_LEAST_LOAD };
/* The choices of `--policy`, ending in null. */
extern const char *const route_policy_names[];

enum { ROUTE_WORKERS_MAX = 4096, ROUTE_TRIES_MAX = 3 };
constexpr uint32_t ROUTE_NO_WORKER = UINT32_MAX;
/* A count that an engine does not report. It never means none. */
constexpr int64_t ROUTE_UNKNOWN = -1;

struct route_config {
    enum route_policy policy;
    size_t index_bytes;
    size_t held_max; /* tenants and groups that are within their share may double it */
};

struct route;
/* The workers that serve one model, and the requests held for them. A worker may be in many. */
struct route_group;

/* Null when out of memory. */
struct route *route_new(const struct route_config *config);
void route_free(struct route *route);

/* Null when out of memory. route_free() frees those that are left. */
struct route_group *route_group_new(struct route *route);
/* For a group without members. It goes once its last request has finished, so nothing may be
 * submitted to it again, not even a retry. */
void route_group_free(struct route_group *group);
void route_group_set(struct route *route, struct route_group *group, uint32_t worker, bool member);

/* ---- Workers ---- */

/* `identity` is the same on every router, and alone decides the worker's place on the ring. Returns
 * the lowest free number, or ROUTE_NO_WORKER. The worker starts down. */
uint32_t route_worker_add(struct route *route, uint64_t identity);
/* It is a further rank of the engine whose first is `engine`. Ranks fail together, so a request
 * that one has failed is not tried on another. */
void route_worker_set_engine(struct route *route, uint32_t worker, uint32_t engine);
/* Takes it out of every group. Its number is free again once its last request has finished. */
void route_worker_remove(struct route *route, uint32_t worker);
/* One that is down gets nothing new, and keeps its index. */
void route_worker_set_up(struct route *route, uint32_t worker, bool up);
/* Its engine keeps a whole prompt in each of so many slots, as llama.cpp does; 0 if it does not. */
void route_worker_set_slots(struct route *route, uint32_t worker, uint32_t count);
/* It has restarted, so its cache is cold. */
void route_worker_forget(struct route *route, uint32_t worker);

/* These two need no lock. The first changes whenever that number goes
 * down, is removed or is forgotten. The second is the KV capacity last reported for it, or 0. */
uint32_t route_worker_losses(const struct route *route, uint32_t worker);
int64_t route_worker_capacity_tokens(const struct route *route, uint32_t worker);

/* An engine's own figures; any may be ROUTE_UNKNOWN. */
struct route_report {
    int64_t waiting, running;
    int64_t kv_capacity_tokens, host_capacity_tokens;
    double kv_usage; /* the share that running requests pin, 0 to 1 */
};

void route_worker_report(struct route *route, uint32_t worker, const struct route_report *report,
                         int64_t now_us);

enum route_tier { ROUTE_TIER_NONE, ROUTE_TIER_HOST, ROUTE_TIER_DEVICE };

/* While `exact`, the worker streams where its blocks are, and its eviction is not mirrored. Setting
 * it forgets the worker's blocks, so call it before each snapshot. */
void route_worker_set_exact(struct route *route, uint32_t worker, bool exact);
void route_worker_blocks(struct route *route, uint32_t worker, enum route_tier tier,
                         const uint64_t *hashes, size_t count);

struct route_load {
    uint32_t in_flight;
    int64_t backlog_us;
    int64_t active_tokens;    /* of the requests in flight, counting a shared prefix once */
    double new_conversations; /* a decaying count of the recent ones */
    bool holds;               /* a request is held that could go there next */
    double held_rank;         /* of the first such; the lowest goes first */
};

void route_load_add(struct route_load *sum, const struct route_load *load);

struct route_worker_view {
    struct route_load load;   /* this router's own */
    struct route_load remote; /* the other routers' */
    struct route_report report;
    int64_t indexed_tokens;
    bool queues; /* it has been seen to queue, so requests may be held for it */
};

void route_worker_view(struct route *route, uint32_t worker, int64_t now_us,
                       struct route_worker_view *view);

/* ---- Other routers ---- */

/* The sum of the others' load on a worker; it stands until replaced. */
void route_remote_load(struct route *route, uint32_t worker, const struct route_load *load,
                       int64_t now_us);
/* Another router sent `worker` a prompt with these blocks: all of them, or any number of the first.
 * Only `hash` and `end` are read. */
void route_remote_sent(struct route *route, uint32_t worker, const struct key_block *blocks,
                       size_t count);
/* The worker refused that prompt. Undoes it, but for the first `kept` blocks. */
void route_remote_refused(struct route *route, uint32_t worker, const struct key_block *blocks,
                          size_t count, size_t kept);

/* ---- Requests ---- */

/* Why a request was not sent to the worker that had most of its prompt. */
enum route_detour {
    ROUTE_DETOUR_NONE,
    ROUTE_DETOUR_BUSY,   /* waiting there would have cost more, or a hot prefix is being copied */
    ROUTE_DETOUR_DOWN,   /* it is down, or has already failed this request */
    ROUTE_DETOUR_FORCED, /* the policy ignores caches, or the request is pinned */
};

/* The caller owns it and zeroes it; it and its key stay in place from submit to finish. */
struct route_request {
    struct route_group *group;
    const struct key *key; /* an empty one is routed by load */
    bool streams;          /* its first token will be seen */
    bool prefills;         /* false for a call that only counts tokens: never held or indexed */
    uint64_t tenant;       /* tenants take turns when requests are held */
    int priority;          /* lower goes first */
    bool pinned;           /* only `only_worker` can serve it, and it is never held */
    uint32_t only_worker;
    int64_t output_tokens_max; /* or ROUTE_UNKNOWN */

    /* Set once it is sent. */
    uint32_t worker;
    int64_t prompt_tokens, cached_tokens; /* as predicted */
    /* The most that any worker of its group, up or down, was predicted to have cached. It is above
     * `cached_tokens` exactly when there is a detour. */
    int64_t best_tokens;
    uint32_t best_blocks; /* the same in blocks of its key */
    enum route_detour detour;

    /* The scheduler's own. Submitting a finished request again avoids the engines it has tried. */
    uint32_t tried[ROUTE_TRIES_MAX], tries;
    struct ticket ticket;
};

enum route_decision {
    ROUTE_SENT,
    ROUTE_HELD,
    ROUTE_FULL,     /* refused: too many are held */
    ROUTE_UNSERVED, /* refused: no worker of its group is up and untried */
};

/* Starts to load what a submit or a finish with this key will read. It needs no lock, so call it
 * before taking that. */
void route_prefetch(const struct route *route, const struct key *key);

enum route_decision route_submit(struct route *route, struct route_request *request,
                                 int64_t now_us);

/* The next held request that may leave, or null. If its group has lost its last worker, its
 * `worker` is ROUTE_NO_WORKER, and it still needs route_finish(). */
struct route_request *route_next(struct route *route, int64_t now_us);

/* When route_next() may have more although nothing else happens; INT64_MAX if none is held. */
int64_t route_wake_us(const struct route *route);
size_t route_held(const struct route *route);

/* How many of a sent request's blocks its worker held before it, and so holds still. */
size_t route_blocks_held_before(const struct route_request *request);

/* Only the first call for a sent request counts. */
void route_first_token(struct route *route, struct route_request *request, int64_t now_us);

enum route_outcome {
    ROUTE_SERVED,
    ROUTE_CANCELLED, /* the client left */
    ROUTE_REFUSED,   /* the worker failed or answered with an error, so it cached nothing */
};

struct route_result {
    enum route_outcome outcome;
    int64_t prompt_tokens, cached_tokens, output_tokens; /* from the reply, or ROUTE_UNKNOWN */
};

/* Releases all that a sent or held request holds, and learns from the result. Does nothing to one
 * that was refused or has finished. */
void route_finish(struct route *route, struct route_request *request,
                  const struct route_result *result, int64_t now_us);
