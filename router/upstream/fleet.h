/* The state that threads share: the workers, their models and the route, behind one short lock.
 *
 * Lanes take the lock to decide, at the first token and at the end. The control thread takes it to
 * write what it hears from workers and from Redis, and alone adds workers. */
#pragma once

#include <pthread.h>

#include "router/config.h"
#include "router/route/route.h"
#include "router/upstream/responses.h"
#include "router/upstream/upstream.h"

struct model {
    struct list link;
    /* [API_NONE] has all its workers. Under strict isolation, each API that prefills also has one
     * of those that honour its salts. */
    struct route_group *groups[API_COUNT];
    size_t members[API_COUNT];
    size_t healthy_workers;
    char *listing; /* its JSON object in /v1/models */
    struct str name;
};

/* Where a lane finds its held requests once they may leave. */
struct inbox {
    uv_async_t async;
    struct list released; /* under the fleet's lock */
};

/* A request's place in the route. */
struct placement {
    struct route_request request;
    struct upstream *worker; /* once it is sent; counted in its `placements` */
    struct inbox *inbox;
    struct list link;
};

struct fleet {
    pthread_mutex_t lock;
    const struct config *config;
    struct route *route;
    struct model *any_model; /* for a request that names no model */
    struct list models;
    struct upstream *workers[ROUTE_WORKERS_MAX];     /* by number; null where free */
    size_t worker_end;                               /* past the highest number in use */
    struct upstream *by_identity[ROUTE_WORKERS_MAX]; /* sorted */
    size_t worker_count;
    struct list retired; /* out of the fleet, but still in use */
    size_t retired_count;
    struct responses responses;
    /* Set for good once a worker says which blocks it holds; until then keys are thinned. Any
     * thread may read it without the lock. */
    atomic_bool knows_blocks;

    int64_t locked_us; /* all the time that the lock has been held */

    /* On the control loop: wakes the route when time alone releases a request. */
    uv_async_t rearm;
    uv_timer_t timer;
    int64_t timer_due_us;
};

/* Visits each worker; on the control thread, or under the lock. */
#define FLEET_EACH(worker, fleet)                                                                  \
    for (struct upstream * (worker) = fleet_next_worker(fleet, nullptr); (worker);                 \
         (worker) = fleet_next_worker(fleet, worker))

/* The same, without the ranks after an engine's first. The body may retire the engine. */
#define FLEET_EACH_ENGINE(worker, fleet)                                                           \
    FLEET_EACH (worker, fleet)                                                                     \
        if (upstream_is_engine(worker))

/* Null when out of memory. Close it, let the loop finish, then free it. */
struct fleet *fleet_new(uv_loop_t *control, const struct config *config);
void fleet_close(struct fleet *fleet);
void fleet_free(struct fleet *fleet);

/* Returns the time, read under the lock so that the route never sees it go back. */
int64_t fleet_lock(struct fleet *fleet);
/* Hands what the route has released to the lanes. */
void fleet_unlock(struct fleet *fleet, int64_t now_us);

/* ---- For the control thread; these take the lock ---- */

/* The fleet owns the worker from now on. Its identity must be new, and there must be room. */
void fleet_add(struct fleet *fleet, struct upstream *worker);
/* It and the ranks after it get nothing new; what they are answering goes on. */
void fleet_retire(struct fleet *fleet, struct upstream *worker);
void fleet_free_if_unused(struct fleet *fleet, struct upstream *retired);

/* ---- Under the lock ---- */

struct upstream *fleet_next_worker(const struct fleet *fleet, const struct upstream *previous);
struct upstream *fleet_find(const struct fleet *fleet, uint64_t identity);
struct model *fleet_model(const struct fleet *fleet, struct str name);
/* The same, by any name that a request may use. */
struct model *fleet_find_model(const struct fleet *fleet, struct str name);

/* Makes `listed`, the `data` of its /v1/models, the worker's models. Returns whether they or its
 * salted APIs changed. */
bool fleet_set_models(struct fleet *fleet, struct upstream *worker, const struct jvalue *listed,
                      unsigned salted_apis);
/* Has /v1/models describe these models as `listed` does, from a worker that has just started. */
void fleet_describe_models(struct fleet *fleet, const struct jvalue *listed);
/* One that is in no list and has no name. Null when out of memory. */
struct model *fleet_new_model(struct fleet *fleet, size_t name_bytes);

/* Call when the route has sent the request, or has released it. */
void fleet_place(struct fleet *fleet, struct placement *placement);

void fleet_probed(struct fleet *fleet, struct upstream *worker, enum probe_result result,
                  int64_t now_us);
/* Whether each of its models has a healthy worker. */
bool fleet_can_spare(const struct upstream *worker);
/* A request failed by the worker's own fault. */
void fleet_blame(struct fleet *fleet, struct upstream *worker, int64_t now_us);
/* Tells the route which workers are up, after a change of health or models. */
void fleet_review(struct fleet *fleet, int64_t now_us);

/* "up", "down", "ejected" or "unready". */
const char *fleet_worker_state(const struct upstream *worker, int64_t now_us);
