#include "router/demand.h"

#include <assert.h>
#include <ctype.h>
#include <stdlib.h>

#include "common/jread.h"
#include "proto/prometheus.h"

static_assert((int)DEMAND_NAME_BYTES_MAX <= (int)JREAD_SKIM_BYTES,
              "a longer name may not be UTF-8");

/* The calls that wait for one name, oldest first. It exists while there are any. */
struct demand_model {
    struct list link, waiters;
    size_t count;
    char name[DEMAND_NAME_BYTES_MAX + 1];
};

void demand_init(struct demand *demand, struct fleet *fleet, int64_t wait_us)
{
    *demand = (struct demand){.fleet = fleet, .wait_us = wait_us, .expects_models = true};
    list_init(&demand->models);
}

static bool has_healthy_worker(const struct fleet *fleet)
{
    LIST_EACH (link, &fleet->models)
        if (CONTAINER_OF(link, struct model, link)->healthy_workers)
            return true;
    return false;
}

static bool is_worth_waiting(const struct demand *demand, struct str name)
{
    const struct model *model = fleet_find_model(demand->fleet, name);
    if (model)
        return !model->healthy_workers;
    return !has_healthy_worker(demand->fleet) || (name.len && demand->expects_models);
}

/* The name becomes a metric's label. */
static bool could_be_model(struct str name)
{
    if (name.len > DEMAND_NAME_BYTES_MAX)
        return false;
    for (size_t i = 0; i < name.len; i++)
        if (iscntrl((unsigned char)name.data[i]))
            return false;
    return true;
}

static struct demand_model *find_or_add(struct demand *demand, struct str name)
{
    LIST_EACH (link, &demand->models)
        if (str_is(name, CONTAINER_OF(link, struct demand_model, link)->name))
            return CONTAINER_OF(link, struct demand_model, link);
    struct demand_model *model =
        demand->model_count < DEMAND_MODELS_MAX ? calloc(1, sizeof *model) : nullptr;
    if (!model)
        return nullptr;
    if (name.len)
        memcpy(model->name, name.data, name.len);
    list_init(&model->waiters);
    list_append(&demand->models, &model->link);
    demand->model_count++;
    return model;
}

enum route_decision demand_join(struct demand *demand, struct demand_waiter *waiter,
                                struct placement *placement, struct str model)
{
    if (!demand->wait_us || !could_be_model(model) || !is_worth_waiting(demand, model))
        return ROUTE_UNSERVED;
    demand->arrivals++;
    if (demand->waiting >= (size_t)demand->fleet->config->held_max ||
        !(waiter->model = find_or_add(demand, model)))
        return ROUTE_FULL;
    waiter->placement = placement;
    list_append(&waiter->model->waiters, &waiter->link);
    waiter->model->count++;
    demand->waiting++;
    /* The workers that it has tried are gone or down, and newcomers take their numbers. */
    placement->request.tries = 0;
    return ROUTE_HELD;
}

static void take_out(struct demand *demand, struct demand_waiter *waiter)
{
    list_remove(&waiter->link);
    waiter->model->count--;
    waiter->model = nullptr;
    demand->waiting--;
}

static void drop_if_empty(struct demand *demand, struct demand_model *model)
{
    if (model->count)
        return;
    list_remove(&model->link);
    free(model);
    demand->model_count--;
}

bool demand_leave(struct demand *demand, struct demand_waiter *waiter, bool timed_out)
{
    if (!waiter->placement)
        return false;
    int64_t now_us = fleet_lock(demand->fleet);
    struct demand_model *model = waiter->model;
    if (model) {
        take_out(demand, waiter);
        drop_if_empty(demand, model);
    }
    list_remove(&waiter->placement->link);
    demand->timeouts += timed_out;
    fleet_unlock(demand->fleet, now_us);
    waiter->placement = nullptr;
    return true;
}

void demand_release(struct demand *demand)
{
    if (!demand->waiting)
        return;
    int64_t now_us = fleet_lock(demand->fleet);
    LIST_EACH (link, &demand->models) {
        struct demand_model *model = CONTAINER_OF(link, struct demand_model, link);
        if (is_worth_waiting(demand, str_from(model->name)))
            continue;
        LIST_EACH (each, &model->waiters) {
            struct demand_waiter *waiter = CONTAINER_OF(each, struct demand_waiter, link);
            struct inbox *inbox = waiter->placement->inbox;
            take_out(demand, waiter);
            list_append(&inbox->released, &waiter->placement->link);
            uv_async_send(&inbox->async);
        }
        drop_if_empty(demand, model);
    }
    fleet_unlock(demand->fleet, now_us);
}

void demand_put_metrics(struct buf *out, struct demand *demand)
{
    const char *by_model = "warmpath_demand_model_requests";
    int64_t now_us = fleet_lock(demand->fleet);
    prometheus_single(out, "warmpath_demand_requests", "gauge",
                      "Calls waiting because no worker serves their model.",
                      (double)demand->waiting);
    prometheus_single(out, "warmpath_demand_arrivals_total", "counter",
                      "Calls that found no worker for their model.", (double)demand->arrivals);
    prometheus_single(out, "warmpath_demand_timeouts_total", "counter",
                      "Calls for which none came in time.", (double)demand->timeouts);
    prometheus_family(out, by_model, "gauge", "Waiting calls, by the model that they name.");
    LIST_EACH (link, &demand->models) {
        const struct demand_model *model = CONTAINER_OF(link, struct demand_model, link);
        prometheus_sample(out, by_model, (const char *[]){"model", model->name, nullptr},
                          (double)model->count);
    }
    fleet_unlock(demand->fleet, now_us);
}
