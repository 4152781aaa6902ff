#include "router/insight/status.h"

#include "common/jwrite.h"
#include "router/upstream/sharing.h"

struct worker_status status_of_worker(struct fleet *fleet, const struct upstream *worker)
{
    int64_t now_us = fleet_lock(fleet);
    struct worker_status status = {fleet_worker_state(worker, now_us), .counts = worker->counts};
    route_worker_view(fleet->route, worker->number, now_us, &status.view);
    fleet_unlock(fleet, now_us);
    return status;
}

size_t status_held(struct fleet *fleet)
{
    int64_t now_us = fleet_lock(fleet);
    size_t held = route_held(fleet->route);
    fleet_unlock(fleet, now_us);
    return held;
}

static json_t *count_or_null(int64_t count)
{
    return count == ROUTE_UNKNOWN ? json_null() : json_integer(count);
}

static json_t *describe(struct fleet *fleet, const struct upstream *worker)
{
    struct worker_status status = status_of_worker(fleet, worker);
    const struct route_worker_view *view = &status.view;
    json_t *models = json_array();
    for (size_t i = 0; i < worker->model_count; i++) {
        struct str name = worker->models[i]->name;
        json_array_append_new(models, json_stringn(name.data, name.len));
    }

    json_t *described = json_pack(
        "{s:s,s:s,s:s,s:s?,s:o,s:b,s:f,s:o}", "id", worker->tag, "url", worker->name, "state",
        status.state, "problem", *worker->problem.message ? worker->problem.message : NULL,
        "models", models, "queues", view->queues, "backlog_seconds",
        (double)view->load.backlog_us / SECOND_US, "kv_usage",
        view->report.kv_usage < 0 ? json_null() : json_real(view->report.kv_usage));
    const struct {
        const char *name;
        int64_t count;
    } counts[] = {
        {"in_flight", view->load.in_flight},
        {"in_flight_elsewhere", view->remote.in_flight},
        {"waiting", view->report.waiting},
        {"running", view->report.running},
        {"kv_capacity_tokens", view->report.kv_capacity_tokens},
        {"host_capacity_tokens", view->report.host_capacity_tokens},
        {"indexed_tokens", view->indexed_tokens},
        {"requests", (int64_t)status.counts.requests},
        {"faults", (int64_t)status.counts.faults},
        {"prompt_tokens", (int64_t)status.counts.prompt_tokens},
        {"cached_tokens", (int64_t)status.counts.cached_tokens},
        {"predicted_cached_tokens", (int64_t)status.counts.predicted_tokens},
    };
    for (size_t i = 0; i < COUNT(counts); i++)
        json_object_set_new(described, counts[i].name, count_or_null(counts[i].count));
    return described;
}

void status_put_workers(struct buf *out, struct router *router)
{
    json_t *workers = json_array();
    FLEET_EACH (worker, router->fleet)
        json_array_append_new(workers, describe(router->fleet, worker));
    const char *redis = !router->sharing ? "off" : sharing_is_up(router->sharing) ? "up" : "down";
    jwrite_take(out,
                json_pack("{s:s,s:I,s:s,s:o}", "policy", route_policy_names[router->config.policy],
                          "held", (json_int_t)status_held(router->fleet), "redis", redis, "workers",
                          workers));
}
