#include "router/insight/status.h"

#include "common/jwrite.h"
#include "router/upstream/monitor.h"
#include "router/upstream/sharing.h"

/* One such reply may have been a miss, which older engines leave unsaid. */
enum { UNCOUNTED_HITS_TELLING = 3 };

struct worker_status status_of_worker(struct fleet *fleet, const struct upstream *worker)
{
    int64_t now_us = fleet_lock(fleet);
    struct worker_status status = {fleet_worker_state(worker, now_us), .counts = worker->counts};
    route_worker_view(fleet->route, worker->number, now_us, &status.view);
    fleet_unlock(fleet, now_us);
    /* The index cannot weigh a block that it knows only from events. */
    int64_t used_tokens = monitor_used_tokens(worker->monitor);
    if (used_tokens)
        status.view.indexed_tokens = used_tokens;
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

static json_t *feature_or_null(enum feature feature)
{
    return feature == FEATURE_UNKNOWN ? json_null() : json_boolean(feature == FEATURE_ON);
}

static const char *text_or_null(const char *text)
{
    return *text ? text : nullptr;
}

static enum feature reports_cached_tokens(const struct upstream *engine)
{
    if (engine->facts.reports_cached_tokens)
        return engine->facts.reports_cached_tokens;
    if (engine->uncounted_hits >= UNCOUNTED_HITS_TELLING)
        return FEATURE_OFF;
    return engine->counting_apis ? FEATURE_ON : FEATURE_UNKNOWN;
}

/* The same for each of its ranks. */
static json_t *describe_engine(const struct upstream *engine)
{
    struct monitor_findings findings = monitor_findings(engine->monitor);
    json_t *salted = json_array();
    for (enum api api = 0; api < API_COUNT; api++)
        if (engine->salted_apis >> api & 1)
            json_array_append_new(salted, json_string(api_name(api)));
    return json_pack(
        "{s:s?,s:s?,s:I,s:s?,s:o,s:b,s:o,s:o,s:o,s:o}", "name", upstream_kind_name(engine->kind),
        "version", text_or_null(engine->facts.version), "ranks",
        (json_int_t)MAX(findings.ranks, (size_t)1), "model_root", text_or_null(findings.model_root),
        "max_model_len", count_or_null(findings.max_model_len), "refuses_key",
        findings.key_is_refused, "queue_metrics", feature_or_null(findings.queue_metrics),
        "prefix_caching", feature_or_null(findings.prefix_caching), "reports_cached_tokens",
        feature_or_null(reports_cached_tokens(engine)), "salted_apis", salted);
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
        status.state, "problem", text_or_null(worker->engine->problem.message), "models", models,
        "queues", view->queues, "backlog_seconds", (double)view->load.backlog_us / SECOND_US,
        "kv_usage", view->report.kv_usage < 0 ? json_null() : json_real(view->report.kv_usage));
    const struct {
        const char *name;
        int64_t count;
    } counts[] = {
        {"rank", worker->engine->has_ranks ? worker->rank : ROUTE_UNKNOWN},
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
    json_object_set_new(described, "engine", describe_engine(worker->engine));
    return described;
}

/* What becomes of a worker that may ignore salts; null unless there are tenants to keep apart. */
static const char *unsalted_workers(const struct router *router)
{
    if (!config_isolates(&router->config) || !router->credentials->has_several_tenants)
        return nullptr;
    return router->config.isolation == ISOLATION_STRICT ? "unused" : "shared";
}

void status_put_workers(struct buf *out, struct router *router)
{
    json_t *workers = json_array();
    FLEET_EACH_ENGINE (engine, router->fleet)
        UPSTREAM_EACH_RANK (rank, engine)
            json_array_append_new(workers, describe(router->fleet, rank));
    const char *redis = !router->sharing ? "off" : sharing_is_up(router->sharing) ? "up" : "down";
    jwrite_take(out, json_pack("{s:s,s:I,s:s,s:s?,s:o,s:o}", "policy",
                               route_policy_names[router->config.policy], "held",
                               (json_int_t)status_held(router->fleet), "redis", redis,
                               "unsalted_workers", unsalted_workers(router), "discovery",
                               membership_describe(&router->membership), "workers", workers));
}
