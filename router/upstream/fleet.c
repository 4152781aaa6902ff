/* The fleet's lock, its workers and their health. Models are in models.c. */
#include "router/upstream/fleet.h"

#include <assert.h>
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

void fleet_place(struct fleet *fleet, struct placement *placement)
{
    uint32_t number = placement->request.worker;
    placement->worker = number == ROUTE_NO_WORKER ? nullptr : fleet->workers[number];
    if (placement->worker)
        placement->worker->placements++;
}

void fleet_unlock(struct fleet *fleet, int64_t now_us)
{
    for (struct route_request *request; (request = route_next(fleet->route, now_us));) {
        struct placement *placement = CONTAINER_OF(request, struct placement, request);
        fleet_place(fleet, placement);
        list_append(&placement->inbox->released, &placement->link);
        uv_async_send(&placement->inbox->async);
    }
    int64_t wake_us = route_wake_us(fleet->route);
    bool sooner = wake_us < fleet->timer_due_us;
    if (sooner)
        fleet->timer_due_us = wake_us;
    fleet->locked_us += clock_now_us() - now_us;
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
        return nullptr;
    /* Held for about a microsecond, so a short spin beats a sleep. */
    fleet->lock = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
    fleet->config = config;
    fleet->timer_due_us = INT64_MAX;
    list_init(&fleet->models);
    list_init(&fleet->retired);
    if (!(fleet->route = route_new(&route)) || !(fleet->any_model = fleet_new_model(fleet, 0))) {
        fleet_free(fleet);
        return nullptr;
    }
    uv_async_init(control, &fleet->rearm, on_rearm);
    uv_timer_init(control, &fleet->timer);
    return fleet;
}

void fleet_close(struct fleet *fleet)
{
    uv_close((uv_handle_t *)&fleet->rearm, nullptr);
    uv_close((uv_handle_t *)&fleet->timer, nullptr);
}

void fleet_free(struct fleet *fleet)
{
    while (fleet->worker_count) {
        struct upstream *worker = fleet->by_identity[--fleet->worker_count];
        fleet_set_models(fleet, worker, nullptr, 0);
        upstream_free(worker);
    }
    LIST_EACH (link, &fleet->retired)
        upstream_free(CONTAINER_OF(link, struct upstream, retired));
    route_free(fleet->route);
    free(fleet->any_model);
    free(fleet);
}

struct upstream *fleet_next_worker(const struct fleet *fleet, const struct upstream *previous)
{
    for (size_t i = previous ? previous->number + 1 : 0; i < fleet->worker_end; i++)
        if (fleet->workers[i])
            return fleet->workers[i];
    return nullptr;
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
    return found ? *found : nullptr;
}

static void insert_by_identity(struct fleet *fleet, struct upstream *worker)
{
    size_t i = fleet->worker_count++;
    for (; i && fleet->by_identity[i - 1]->identity > worker->identity; i--)
        fleet->by_identity[i] = fleet->by_identity[i - 1];
    fleet->by_identity[i] = worker;
}

void fleet_add(struct fleet *fleet, struct upstream *worker)
{
    int64_t now_us = fleet_lock(fleet);
    worker->number = route_worker_add(fleet->route, worker->identity);
    assert(worker->number != ROUTE_NO_WORKER);
    route_worker_set_engine(fleet->route, worker->number, worker->engine->number);
    fleet->workers[worker->number] = worker;
    fleet->worker_end = MAX(fleet->worker_end, worker->number + 1);
    insert_by_identity(fleet, worker);
    fleet_unlock(fleet, now_us);
}

static void take_out(struct fleet *fleet, struct upstream *worker)
{
    route_worker_remove(fleet->route, worker->number);
    fleet->workers[worker->number] = nullptr;
    size_t kept = 0;
    for (size_t i = 0; i < fleet->worker_count; i++)
        if (fleet->by_identity[i] != worker)
            fleet->by_identity[kept++] = fleet->by_identity[i];
    fleet->worker_count = kept;
    list_append(&fleet->retired, &worker->retired);
    fleet->retired_count++;
    worker->engine->placements += !upstream_is_engine(worker);
}

void fleet_retire(struct fleet *fleet, struct upstream *worker)
{
    int64_t now_us = fleet_lock(fleet);
    UPSTREAM_EACH_RANK (rank, worker)
        fleet_set_models(fleet, rank, nullptr, 0);
    fleet_review(fleet, now_us);
    UPSTREAM_EACH_RANK (rank, worker)
        take_out(fleet, rank);
    for (struct upstream *rank = worker->engine, *next; rank; rank = next) {
        next = rank->next_rank;
        if (rank->rank + 1 >= worker->rank)
            rank->next_rank = nullptr;
    }
    fleet_unlock(fleet, now_us);
}

void fleet_free_if_unused(struct fleet *fleet, struct upstream *retired)
{
    int64_t now_us = fleet_lock(fleet);
    /* With no placement no lane can open a connection, and the idle ones close by themselves. */
    bool unused = !retired->placements;
    for (size_t i = 0; unused && i < retired->pool_count; i++)
        unused = !retired->pools[i].links;
    if (unused) {
        list_remove(&retired->retired);
        fleet->retired_count--;
        retired->engine->placements -= !upstream_is_engine(retired);
        upstream_free(retired);
    }
    fleet_unlock(fleet, now_us);
}

static bool is_healthy(const struct upstream *worker, int64_t now_us)
{
    const struct upstream *engine = worker->engine;
    return engine->health.passing && !engine->is_withheld && !engine->is_warming &&
           !health_ejected(&engine->health, now_us);
}

/* When every worker of its models looks down, the probes may be what is broken. */
static bool is_last_resort(const struct upstream *worker)
{
    for (size_t i = 0; i < worker->model_count; i++)
        if (worker->models[i]->healthy_workers)
            return false;
    return !worker->engine->is_withheld;
}

bool fleet_can_spare(const struct upstream *worker)
{
    for (size_t i = 0; i < worker->model_count; i++)
        if (!worker->models[i]->healthy_workers)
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
    struct health *health = &worker->engine->health;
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
    struct health *health = &worker->engine->health;
    if (!health_faulted(health, now_us))
        return;
    size_t engines = 0, ejected = 0;
    FLEET_EACH_ENGINE (other, fleet) {
        engines++;
        ejected += health_ejected(&other->health, now_us);
    }
    if (ejected >= MAX(engines / EJECTED_SHARE_DIVISOR, (size_t)1))
        return;
    health_eject(health, fleet->config->ejection_us, now_us);
    log_warn("worker %s is ejected after %d failed requests in a row", worker->name,
             HEALTH_FAULTS_MAX);
    fleet_review(fleet, now_us);
}

const char *fleet_worker_state(const struct upstream *worker, int64_t now_us)
{
    const struct upstream *engine = worker->engine;
    if (engine->is_withheld)
        return "unready";
    if (!engine->health.passing)
        return "down";
    return health_ejected(&engine->health, now_us) ? "ejected" : "up";
}
