/* The fleet's lock, its workers and their health. Models are in models.c. */
#include "router/upstream/fleet.h"

#include <stdlib.h>

#include "common/clock.h"
#include "common/log.h"

/* A fault that shows on many workers at once is rarely theirs, and the rest could not carry them.
 */
enum { EJECTED_SHARE_DIVISOR = 3 };

int64_t fleet_lock(struct fleet *fleet)
{
    pthread_mutex_lock(&fleet->lock);
    return clock_now_us();
}

void fleet_unlock(struct fleet *fleet, int64_t now_us)
{
    for (struct route_request *request; (request = route_next(fleet->route, now_us));) {
        struct placement *placement = CONTAINER_OF(request, struct placement, request);
        list_append(&placement->inbox->released, &placement->link);
        uv_async_send(&placement->inbox->async);
    }
    int64_t wake_us = route_wake_us(fleet->route);
    bool sooner = wake_us < fleet->timer_due_us;
    if (sooner)
        fleet->timer_due_us = wake_us;
    pthread_mutex_unlock(&fleet->lock);
    if (sooner)
        uv_async_send(&fleet->rearm);
}

static void on_timer(uv_timer_t *timer)
{
    struct fleet *fleet = CONTAINER_OF(timer, struct fleet, timer);
    int64_t now_us = fleet_lock(fleet);
    fleet->timer_due_us = INT64_MAX;
    fleet_unlock(fleet, now_us);
}

static void on_rearm(uv_async_t *rearm)
{
    struct fleet *fleet = CONTAINER_OF(rearm, struct fleet, rearm);
    int64_t now_us = fleet_lock(fleet);
    int64_t wait_us = MAX(fleet->timer_due_us - now_us, 0);
    fleet_unlock(fleet, now_us);
    uv_timer_start(&fleet->timer, on_timer, (uint64_t)(wait_us / MILLISECOND_US) + 1, 0);
}

struct fleet *fleet_new(uv_loop_t *control, const struct config *config)
{
    struct route_config route = {.policy = config->policy,
                                 .index_bytes = (size_t)config->index_mib * MIB,
                                 .held_max = (size_t)config->held_max};
    struct fleet *fleet = calloc(1, sizeof *fleet);
    if (!fleet)
        return NULL;
    /* Held for about a microsecond, so a short spin beats a sleep. */
    fleet->lock = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
    fleet->config = config;
    fleet->timer_due_us = INT64_MAX;
    list_init(&fleet->models);
    if (!(fleet->route = route_new(&route)) || !(fleet->everyone = route_group_new(fleet->route))) {
        fleet_free(fleet);
        return NULL;
    }
    uv_async_init(control, &fleet->rearm, on_rearm);
    uv_timer_init(control, &fleet->timer);
    return fleet;
}

void fleet_close(struct fleet *fleet)
{
    uv_close((uv_handle_t *)&fleet->rearm, NULL);
    uv_close((uv_handle_t *)&fleet->timer, NULL);
}

void fleet_free(struct fleet *fleet)
{
    for (size_t i = 0; i < fleet->worker_end; i++) {
        if (fleet->workers[i]) {
            fleet_set_models(fleet, fleet->workers[i], NULL);
            upstream_free(fleet->workers[i]);
        }
    }
    if (fleet->route)
        route_free(fleet->route);
    free(fleet);
}

struct upstream *fleet_next_worker(const struct fleet *fleet, const struct upstream *previous)
{
    for (size_t i = previous ? previous->number + 1 : 0; i < fleet->worker_end; i++)
        if (fleet->workers[i])
            return fleet->workers[i];
    return NULL;
}

static int compare_identity(const void *identity, const void *worker)
{
    uint64_t wanted = *(const uint64_t *)identity;
    uint64_t found = (*(struct upstream *const *)worker)->identity;
    return (wanted > found) - (wanted < found);
}

struct upstream *fleet_find(const struct fleet *fleet, uint64_t identity)
{
    struct upstream **found = bsearch(&identity, fleet->by_identity, fleet->worker_count,
                                      sizeof *fleet->by_identity, compare_identity);
    return found ? *found : NULL;
}

static void insert_by_identity(struct fleet *fleet, struct upstream *worker)
{
    size_t i = fleet->worker_count++;
    for (; i && fleet->by_identity[i - 1]->identity > worker->identity; i--)
        fleet->by_identity[i] = fleet->by_identity[i - 1];
    fleet->by_identity[i] = worker;
}

int fleet_add(struct fleet *fleet, struct upstream *worker, struct error *error)
{
    int result = 0;
    int64_t now_us = fleet_lock(fleet);
    if (fleet_find(fleet, worker->identity)) {
        result = error_set(error, "%s is listed twice", worker->name);
    } else if ((worker->number = route_worker_add(fleet->route, worker->identity)) ==
               ROUTE_NO_WORKER) {
        result = error_set(error, "there are more than %d workers", ROUTE_WORKERS_MAX);
    } else {
        fleet->workers[worker->number] = worker;
        fleet->worker_end = MAX(fleet->worker_end, worker->number + 1);
        insert_by_identity(fleet, worker);
        route_group_set(fleet->route, fleet->everyone, worker->number, true);
    }
    fleet_unlock(fleet, now_us);
    return result;
}

static bool is_healthy(const struct upstream *worker, int64_t now_us)
{
    return worker->health.passing && !health_ejected(&worker->health, now_us);
}

/* When every worker of its models looks down, the probes may be what is broken. */
static bool is_last_resort(const struct upstream *worker)
{
    for (size_t i = 0; i < worker->model_count; i++)
        if (worker->models[i]->healthy_workers)
            return false;
    return true;
}

void fleet_review(struct fleet *fleet, int64_t now_us)
{
    LIST_EACH (link, &fleet->models)
        CONTAINER_OF(link, struct model, link)->healthy_workers = 0;
    FLEET_EACH (worker, fleet)
        for (size_t i = 0; i < worker->model_count; i++)
            worker->models[i]->healthy_workers += is_healthy(worker, now_us);

    /* Raise before lowering, or held requests would be refused in between. */
    for (int raising = 1; raising >= 0; raising--) {
        FLEET_EACH (worker, fleet) {
            bool up = worker->model_count && (is_healthy(worker, now_us) || is_last_resort(worker));
            if (up != worker->up && up == raising) {
                worker->up = up;
                route_worker_set_up(fleet->route, worker->number, up);
            }
        }
    }
}

void fleet_probed(struct fleet *fleet, struct upstream *worker, enum probe_result result,
                  int64_t now_us)
{
    struct health *health = &worker->health;
    bool was_passing = health->passing;
    bool returns = health->ejected_until_us && !health_ejected(health, now_us);
    if (returns)
        health->ejected_until_us = 0;
    health_probed(health, result);
    if (returns || health->passing != was_passing)
        fleet_review(fleet, now_us);
}

void fleet_blame(struct fleet *fleet, struct upstream *worker, int64_t now_us)
{
    worker->counts.faults++;
    if (!health_faulted(&worker->health, now_us))
        return;
    size_t ejected = 0;
    FLEET_EACH (other, fleet)
        ejected += health_ejected(&other->health, now_us);
    if (ejected >= MAX(fleet->worker_count / EJECTED_SHARE_DIVISOR, (size_t)1))
        return;
    health_eject(&worker->health, fleet->config->ejection_us, now_us);
    log_warn("worker %s is ejected after %d failed requests in a row", worker->name,
             HEALTH_FAULTS_MAX);
    fleet_review(fleet, now_us);
}

const char *fleet_worker_state(const struct upstream *worker, int64_t now_us)
{
    if (!worker->health.passing)
        return "down";
    return health_ejected(&worker->health, now_us) ? "ejected" : "up";
}
