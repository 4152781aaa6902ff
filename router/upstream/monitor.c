#include "router/upstream/monitor.h"

#include <stdlib.h>

#include "common/clock.h"
#include "common/log.h"
#include "common/printable.h"
#include "proto/http_get.h"
#include "router/upstream/cache_feed.h"
#include "router/upstream/ranks.h"
#include "router/upstream/sharing.h"

/* A worker that is down is asked more often, so that it rejoins soon after it starts. */
constexpr int64_t DOWN_INTERVAL_US = 250 * MILLISECOND_US;

struct monitor {
    struct router *router;
    struct upstream *worker;
    struct http_pool pool;
    struct http_get probe, scrape;
    struct cache_feed feed;
    struct warm_replay warm;
    int64_t probe_due_us, scrape_due_us;
    double start_time;
    struct buf models_page;         /* the last good one */
    const char *const *facts_paths; /* those still to try; null until it is asked after a start */
    enum feature prefix_caching;    /* as its metrics last had it */
    enum feature queue_metrics;     /* likewise */
    size_t scraped_ranks;           /* kept through scrapes that fail */
    int facts_status, probe_status, scrape_status; /* of the last of each; 0 before it */
    bool probed, was_passing, was_busy, has_queue_metrics, lacks_room;
    bool was_refused; /* its port was closed, so whatever answers there next is a new process */
};

static void get(struct monitor *monitor, struct http_get *request, const char *path,
                http_get_done *on_done)
{
    monitor->pool.tls = monitor->router->client_tls;
    http_get_start(request, &monitor->pool, path,
                   buf_str(&monitor->router->credentials->worker_key_header),
                   monitor->router->config.health_timeout_us, on_done);
}

static const struct jvalue *parse(const struct monitor *monitor, const struct buf *page)
{
    struct error ignored;
    return jreader_borrow(monitor->router->jreader, page, &ignored);
}

/* Nothing that any router sent it is cached any more, and it may have other flags. */
static void note_restart(struct monitor *monitor)
{
    struct router *router = monitor->router;
    struct upstream *engine = monitor->worker;
    log_info("worker %s has restarted, so its cache is cold", engine->name);
    UPSTREAM_EACH_RANK (rank, engine) {
        int64_t now_us = fleet_lock(router->fleet);
        route_worker_forget(router->fleet->route, rank->number);
        fleet_unlock(router->fleet, now_us);
        sharing_forget(router->sharing, rank);
    }
    engine->counting_apis = engine->uncounted_hits = 0;
    monitor->feed.reader.heard = false; /* so that its events do not report this restart again */
    warm_again(&monitor->warm);
}

static size_t reported_ranks(const struct monitor *monitor)
{
    return MAX(monitor->scraped_ranks, monitor->worker->facts.ranks);
}

/* Gives the engine its ranks, and each of them its models. */
static void update_fleet(struct monitor *monitor)
{
    struct fleet *fleet = monitor->router->fleet;
    struct upstream *engine = monitor->worker;
    const char *version = engine->facts.version;
    engine->omits_zero = upstream_omits_zero(engine->kind, version);
    size_t ranks = reported_ranks(monitor);
    bool splits = ranks && ranks <= ENGINE_RANKS_MAX && upstream_takes_rank(engine->kind, version);
    struct error error;
    bool lacks_room = ranks_resize(monitor->router, engine, splits ? ranks : 1, &error);
    if (lacks_room && !monitor->lacks_room)
        log_warn("worker %s: %s", engine->name, error.message);
    monitor->lacks_room = lacks_room;

    const struct jvalue *listed = jvalue_get(parse(monitor, &monitor->models_page), "data");
    unsigned salted_apis = upstream_salted_apis(engine->kind, version);
    bool changed = false;
    int64_t now_us = fleet_lock(fleet);
    route_worker_set_slots(fleet->route, engine->number, engine->facts.slots);
    UPSTREAM_EACH_RANK (rank, engine)
        changed |= fleet_set_models(fleet, rank, listed, salted_apis);
    if (changed)
        fleet_review(fleet, now_us);
    if (!monitor->was_passing)
        fleet_describe_models(fleet, listed);
    fleet_unlock(fleet, now_us);
}

static void on_metrics(struct http_get *scrape)
{
    struct monitor *monitor = CONTAINER_OF(scrape, struct monitor, scrape);
    struct upstream *engine = monitor->worker;
    struct engine_metrics metrics;
    engine_metrics_read(&metrics, scrape->status == 200 ? buf_str(&scrape->body) : STR(""));
    monitor->scrape_status = scrape->status;
    monitor->has_queue_metrics = engine_metrics_of_rank(&metrics, 0).waiting != ROUTE_UNKNOWN;
    /* A scrape that fails does not show that there are none. 501 is llama.cpp's way to say so. */
    if (scrape->status > 0 && (scrape->status < 500 || scrape->status == 501))
        monitor->queue_metrics = monitor->has_queue_metrics ? FEATURE_ON : FEATURE_OFF;
    if (cache_feed_is_live(&monitor->feed))
        return;

    if (metrics.start_time && monitor->start_time && metrics.start_time != monitor->start_time) {
        note_restart(monitor);
        monitor->facts_paths = nullptr;
    }
    if (metrics.start_time)
        monitor->start_time = metrics.start_time;
    if (scrape->status == 200 || scrape->status == 404) {
        bool resized = metrics.rank_count != monitor->scraped_ranks;
        monitor->prefix_caching = metrics.prefix_caching;
        monitor->scraped_ranks = metrics.rank_count;
        if (resized && monitor->was_passing)
            update_fleet(monitor);
    }
    ranks_report(monitor->router->fleet, engine, &metrics);
}

static bool has_advanced(struct upstream *engine)
{
    UPSTREAM_EACH_RANK (rank, engine)
        if (rank->advanced)
            return true;
    return false;
}

static void end_probe(struct monitor *monitor, enum probe_result result,
                      const struct error *problem)
{
    struct upstream *worker = monitor->worker;
    struct fleet *fleet = monitor->router->fleet;
    /* A long prefill can stall a known engine's health check or its metrics, but not both. Another
     * server may answer nothing at all while it computes. */
    bool is_silent = worker->kind != UPSTREAM_OTHER && monitor->probe_status == UV_ETIMEDOUT &&
                     monitor->scrape_status == UV_ETIMEDOUT && !has_advanced(worker);
    int64_t now_us = fleet_lock(fleet);
    worker->problem = *problem;
    fleet_probed(fleet, worker, result, now_us);
    bool passing = worker->health.passing;
    worker->is_frozen = is_silent && !passing && fleet_can_spare(worker);
    fleet_unlock(fleet, now_us);

    if (passing && !monitor->was_passing)
        log_info("worker %s is up, as %s", worker->name, worker->tag);
    else if (!passing && (monitor->was_passing || !monitor->probed))
        log_warn("worker %s is down: %s", worker->name, problem->message);
    monitor->was_passing = passing;
    monitor->probed = true;
    int64_t interval_us = monitor->router->config.health_interval_us;
    monitor->probe_due_us = now_us + (passing ? interval_us : MIN(interval_us, DOWN_INTERVAL_US));
}

static bool refuses_key(int status)
{
    return status == 401 || status == 403;
}

static void fail_probe(struct monitor *monitor)
{
    const struct http_get *probe = &monitor->probe;
    struct error problem;
    if (probe->status < 0)
        error_set(&problem, "%s", probe->fetch.problem);
    else if (probe->status == 200)
        error_set(&problem, "it lists no model");
    else
        error_set(&problem, "status %d%s", probe->status,
                  refuses_key(probe->status) ? "; give its key with --worker-key-file" : "");
    error_wrap(&problem, "GET %.*s", STR_FMT(probe->fetch.target));

    monitor->facts_paths = nullptr;
    /* Our own shortage says nothing of a worker, unless it is of ports towards that one. */
    if (monitor->was_passing && http_failure_is_shortage(probe->status) &&
        probe->status != UV_EADDRNOTAVAIL) {
        monitor->probe_due_us = clock_now_us() + DOWN_INTERVAL_US;
        return;
    }
    monitor->probe_status = probe->status;
    monitor->was_refused |= probe->status == UV_ECONNREFUSED;
    /* An engine under load can be slow to answer a probe while its replies flow. */
    if (probe->status == UV_ETIMEDOUT && has_advanced(monitor->worker) && monitor->was_passing)
        end_probe(monitor, PROBE_PASSED, &problem);
    else
        end_probe(monitor, probe->fetch.reached ? PROBE_FAILED : PROBE_UNREACHABLE, &problem);
}

static void pass_probe(struct monitor *monitor)
{
    if (monitor->was_refused) {
        note_restart(monitor);
        monitor->was_refused = false;
        monitor->start_time = 0;
    }
    size_t ranks = ranks_count(monitor->worker);
    update_fleet(monitor);
    /* Its ranks and capacity may be new, and so unreported. */
    if (!monitor->was_passing || ranks != ranks_count(monitor->worker))
        monitor->scrape_due_us = 0;
    if (monitor->worker->kind == UPSTREAM_WARMPATH && monitor->router->config.kv_events)
        cache_feed_follow(&monitor->feed, &monitor->pool);
    monitor->probe_status = 200;
    end_probe(monitor, PROBE_PASSED, &(struct error){""});
}

static void on_facts(struct http_get *probe)
{
    struct monitor *monitor = CONTAINER_OF(probe, struct monitor, probe);
    bool failed = probe->status < 0 || probe->status >= 500;
    monitor->facts_status = probe->status;
    if (probe->status == 404 && monitor->facts_paths && *++monitor->facts_paths) {
        get(monitor, probe, *monitor->facts_paths, on_facts);
    } else if (failed && config_isolates(&monitor->router->config)) {
        fail_probe(monitor); /* whether it honours salts depends on its version */
    } else {
        if (failed || refuses_key(probe->status))
            monitor->facts_paths = nullptr;
        if (!failed)
            monitor->worker->facts = upstream_read_facts(parse(monitor, &probe->body));
        pass_probe(monitor);
    }
}

static void on_models(struct http_get *probe)
{
    struct monitor *monitor = CONTAINER_OF(probe, struct monitor, probe);
    struct upstream *engine = monitor->worker;
    const struct jvalue *listed = jvalue_get(parse(monitor, &probe->body), "data");
    if (probe->status != 200 || !jvalue_is(listed, JVALUE_ARRAY) || !listed->count) {
        fail_probe(monitor);
        return;
    }
    enum upstream_kind kind =
        upstream_kind_of(jvalue_text(jvalue_get(jvalue_first(listed), "owned_by")));
    if (kind != engine->kind) {
        engine->kind = kind;
        engine->facts = (struct engine_facts){};
        monitor->facts_paths = nullptr;
        monitor->facts_status = 0;
    }
    buf_clear(&monitor->models_page);
    buf_put(&monitor->models_page, buf_str(&probe->body));
    if (!monitor->facts_paths && *upstream_facts_paths(kind)) {
        monitor->facts_paths = upstream_facts_paths(kind);
        get(monitor, probe, *monitor->facts_paths, on_facts);
    } else {
        pass_probe(monitor);
    }
}

static void on_health(struct http_get *probe)
{
    struct monitor *monitor = CONTAINER_OF(probe, struct monitor, probe);
    /* A server without /health is judged by its list of models. */
    if (probe->status == 200 || probe->status == 404)
        get(monitor, probe, "/v1/models", on_models);
    else
        fail_probe(monitor);
}

static bool awaits_ranks(const struct monitor *monitor)
{
    return monitor->worker->kind == UPSTREAM_VLLM && !monitor->scrape_status;
}

void monitor_tick(struct monitor *monitor)
{
    if (!monitor)
        return;
    struct fleet *fleet = monitor->router->fleet;
    bool busy = false;
    int64_t now_us = fleet_lock(fleet);
    UPSTREAM_EACH_RANK (rank, monitor->worker) {
        struct route_worker_view view;
        route_worker_view(fleet->route, rank->number, now_us, &view);
        busy |= view.load.in_flight || view.remote.in_flight;
    }
    bool failed_a_request = monitor->was_passing && !monitor->worker->health.passing;
    fleet_unlock(fleet, now_us);

    if (now_us >= monitor->probe_due_us ||
        (failed_a_request && !http_get_is_running(&monitor->probe))) {
        monitor->probe_due_us = INT64_MAX;
        UPSTREAM_EACH_RANK (rank, monitor->worker)
            rank->advanced = false;
        /* It may come back with other ranks, and only its metrics may say so. */
        if (!monitor->was_passing)
            monitor->scrape_due_us = 0;
        get(monitor, &monitor->probe, "/health", on_health);
    }

    if (monitor->feed.saw_restart)
        warm_again(&monitor->warm);
    monitor->feed.saw_restart = false;
    if (!awaits_ranks(monitor))
        warm_tick(&monitor->warm);

    /* Once more after its last request, so that no stale queue is remembered. */
    bool watched = busy || monitor->was_busy;
    monitor->was_busy = busy;
    if (cache_feed_is_live(&monitor->feed)) {
        monitor->start_time = 0;
        if (watched)
            cache_feed_report(&monitor->feed);
    } else if (!http_get_is_running(&monitor->scrape) &&
               (now_us >= monitor->scrape_due_us || (watched && monitor->has_queue_metrics))) {
        monitor->scrape_due_us = now_us + monitor->router->config.health_interval_us;
        get(monitor, &monitor->scrape, "/metrics", on_metrics);
    }
}

int monitor_new(struct router *router, struct upstream *worker)
{
    struct monitor *monitor = calloc(1, sizeof *monitor);
    if (!monitor)
        return -1;
    monitor->router = router;
    monitor->worker = worker;
    http_pool_init(&monitor->pool, &router->loop, &worker->url, router->config.connect_timeout_us);
    cache_feed_init(&monitor->feed, router, worker);
    warm_init(&monitor->warm, &router->warm, router, worker, &monitor->pool);
    worker->monitor = monitor;
    return 0;
}

bool monitor_has_probed(const struct monitor *monitor)
{
    if (!monitor)
        return true;
    return monitor->probed && !awaits_ranks(monitor) && !cache_feed_is_loading(&monitor->feed) &&
           !warm_is_pending(&monitor->warm);
}

struct monitor_findings monitor_findings(const struct monitor *monitor)
{
    const struct engine_facts *facts = &monitor->worker->facts;
    bool is_live = cache_feed_is_live(&monitor->feed);
    struct monitor_findings findings = {
        .key_is_refused = refuses_key(monitor->probe_status) ||
                          refuses_key(monitor->facts_status) ||
                          (!is_live && refuses_key(monitor->scrape_status)),
        .queue_metrics = is_live ? FEATURE_ON : monitor->queue_metrics,
        .prefix_caching = facts->prefix_caching ? facts->prefix_caching : monitor->prefix_caching,
        .ranks = reported_ranks(monitor),
        .max_model_len = ROUTE_UNKNOWN,
    };
    const struct jvalue *model =
        jvalue_first(jvalue_get(parse(monitor, &monitor->models_page), "data"));
    printable_copy(findings.model_root, sizeof findings.model_root,
                   jvalue_text(jvalue_get(model, "root")));
    if (!jvalue_int(jvalue_get(model, "max_model_len"), &findings.max_model_len))
        jvalue_int(jvalue_get(jvalue_get(model, "meta"), "n_ctx"), &findings.max_model_len);
    return findings;
}

int64_t monitor_used_tokens(const struct monitor *monitor)
{
    return monitor && cache_feed_is_live(&monitor->feed) ? monitor->feed.used_tokens : 0;
}

void monitor_stop(struct monitor *monitor)
{
    if (!monitor)
        return;
    http_get_cancel(&monitor->probe);
    http_get_cancel(&monitor->scrape);
    cache_feed_stop(&monitor->feed);
    warm_stop(&monitor->warm);
    buf_free(&monitor->models_page);
    http_pool_clear(&monitor->pool);
}

bool monitor_is_closed(const struct monitor *monitor)
{
    return !monitor || !monitor->pool.links;
}
