/* What the simulator puts in front of its workers: our routers, or a peer's rule. */
#pragma once

#include "bench/results.h"
#include "router/route/route.h"
#include "worker/engine/engine.h"

/* The simulated workers, each an H100 behind the real engine, and how they are watched. */
struct fleet {
    uint32_t workers;
    uint32_t kv_cache_tokens, host_cache_tokens;
    enum engine_eviction eviction;
    /* These two are ours alone. A peer is one router that knows every cache exactly. */
    uint32_t routers;
    bool events; /* workers stream what they cache, as only our own can */
};

/* A request in the simulator. */
struct sim_call {
    struct sample *sample;
    struct key key;
    struct engine_request engine;
    struct list link;

    /* The balancer's own. */
    struct route_request route;
    uint32_t router;
    double uncached_tokens;
    struct list queued;
};

enum balancer_decision { BALANCER_SENT, BALANCER_HELD, BALANCER_REFUSED };

/* A call that is sent has its worker in its sample. */
struct balancer {
    enum balancer_decision (*submit)(struct balancer *self, struct sim_call *call, int64_t now_us);
    /* The next held call that is sent, or null. */
    struct sim_call *(*next)(struct balancer *self, int64_t now_us);
    void (*first_token)(struct balancer *self, struct sim_call *call, int64_t now_us);
    void (*finish)(struct balancer *self, struct sim_call *call, int64_t now_us);
    /* A block has moved in a worker's cache. Null if it does not listen. */
    void (*block)(struct balancer *self, uint32_t worker, uint64_t hash, enum engine_tier tier);
    void (*free)(struct balancer *self);
    /* When next() must be called although nothing else happens. */
    int64_t wake_us;
};

struct sim_worker {
    struct backend *backend;
    struct engine *engine;
    /* What its /metrics show. As in stock engines, they change only when a step ends. */
    struct engine_stats published;

    struct engine_stats stepping;
    struct engine_step step; /* `end_us` is INT64_MAX while it is idle */
    struct balancer *balancer;
    uint32_t number;
};

/* All of it outlives the balancer. */
struct balancer_setup {
    const struct fleet *fleet;
    const struct sim_worker *workers;
    const struct workload *workload;
    uint64_t seed;
};

/* Room in an index for several times the blocks that the fleet can cache. */
static inline size_t fleet_index_bytes(const struct fleet *fleet)
{
    return MIB +
           (size_t)fleet->workers * ((size_t)fleet->kv_cache_tokens + fleet->host_cache_tokens) / 2;
}
