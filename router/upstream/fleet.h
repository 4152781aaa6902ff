/* The state that threads share: the workers, their models and the route, behind one short lock.
 *
 * Lanes take the lock to decide, at the first token and at the end. The control thread takes it to
 * write what it hears from workers and from Redis, and alone adds workers. */
#pragma once

#include <pthread.h>

#include "router/config.h"
#include "router/route/route.h"
#include "router/upstream/upstream.h"

struct model {
    struct list link;
    struct route_group *group;
    size_t workers, healthy_workers;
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
    struct inbox *inbox;
    struct list link;
};

struct fleet {
    pthread_mutex_t lock;
    const struct config *config;
    struct route *route;
    struct route_group *everyone; /* for a request that names no model */
    struct list models;
    struct upstream *workers[ROUTE_WORKERS_MAX];     /* by number; NULL where free */
    size_t worker_end;                               /* past the highest number in use */
    struct upstream *by_identity[ROUTE_WORKERS_MAX]; /* sorted */
    size_t worker_count;

    /* On the control loop: wakes the route when time alone releases a request. */
    uv_async_t rearm;
    uv_timer_t timer;
    int64_t timer_due_us;
};

/* Visits each worker; on the control thread, or under the lock. */
#define FLEET_EACH(worker, fleet)                                                                  \
    for (struct upstream * (worker) = fleet_next_worker(fleet, NULL); (worker);                    \
         (worker) = fleet_next_worker(fleet, worker))

/* NULL when out of memory. Close it, let the loop finish, then free it. */
struct fleet *fleet_new(uv_loop_t *control, const struct config *config);
void fleet_close(struct fleet *fleet);
void fleet_free(struct fleet *fleet);

/* Returns the time, read under the lock so that the route never sees it go back. */
int64_t fleet_lock(struct fleet *fleet);
/* Hands what the route has released to the lanes. */
void fleet_unlock(struct fleet *fleet, int64_t now_us);

/* Takes the lock. The fleet owns the worker from then on, unless this fails. */
int fleet_add(struct fleet *fleet, struct upstream *worker, struct error *error);

/* ---- Under the lock ---- */

struct upstream *fleet_next_worker(const struct fleet *fleet, const struct upstream *previous);
struct upstream *fleet_find(const struct fleet *fleet, uint64_t identity);
struct model *fleet_model(const struct fleet *fleet, struct str name);

/* Makes `listed`, the `data` of its /v1/models, the worker's models. Returns whether they
 * changed. */
bool fleet_set_models(struct fleet *fleet, struct upstream *worker, const struct jvalue *listed);

void fleet_probed(struct fleet *fleet, struct upstream *worker, enum probe_result result,
                  int64_t now_us);
/* A request failed by the worker's own fault. */
void fleet_blame(struct fleet *fleet, struct upstream *worker, int64_t now_us);
/* Tells the route which workers are up, after a change of health or models. */
void fleet_review(struct fleet *fleet, int64_t now_us);

/* "up", "down" or "ejected". */
const char *fleet_worker_state(const struct upstream *worker, int64_t now_us);
