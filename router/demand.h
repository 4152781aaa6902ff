/* Calls that wait because no worker serves their model, so that a fleet can scale from zero.
 *
 * Their count is the demand that an autoscaler acts on. They wait here only for a worker to exist;
 * waiting for room on one is the route's job. All is under the fleet's lock. */
#pragma once

#include "router/upstream/fleet.h"

enum { DEMAND_MODELS_MAX = 256, DEMAND_NAME_BYTES_MAX = 256 };

struct demand {
    struct fleet *fleet;
    int64_t wait_us; /* 0 if no call waits */
    /* A worker is missing or unheard, so a model that nobody lists may yet come. */
    bool expects_models;

    struct list models;
    size_t model_count;
    atomic_size_t waiting; /* may be read without the lock */
    uint64_t arrivals, timeouts;
};

/* The caller owns it and zeroes it. */
struct demand_waiter {
    struct placement
        *placement;             /* from joining to leaving; its lane may read it without the lock */
    struct demand_model *model; /* until it is released */
    struct list link;
};

void demand_init(struct demand *demand, struct fleet *fleet, int64_t wait_us);

/* Under the lock, for a call that found no worker. `model` may be empty. ROUTE_UNSERVED means that
 * waiting would not help. After ROUTE_HELD the placement comes to its inbox without a worker, to be
 * submitted again. */
enum route_decision demand_join(struct demand *demand, struct demand_waiter *waiter,
                                struct placement *placement, struct str model);

/* These take the lock. */

/* Returns whether the call had joined. Every call that has must leave, released or not. */
bool demand_leave(struct demand *demand, struct demand_waiter *waiter, bool timed_out);
/* Releases the calls that need wait no longer. */
void demand_release(struct demand *demand);
void demand_put_metrics(struct buf *out, struct demand *demand);
