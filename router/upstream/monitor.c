#include "router/upstream/monitor.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/log.h"
#include "proto/http_get.h"
#include "router/upstream/cache_feed.h"
#include "router/upstream/engine_metrics.h"
#include "router/upstream/kinds.h"
#include "router/upstream/sharing.h"

/* A worker that is down is asked more often, so that it rejoins soon after it starts. */
#define DOWN_INTERVAL_US (250 * MILLISECOND_US)

struct monitor {
    struct router *router;
    struct upstream *worker;
    struct http_pool pool;
    struct http_get probe, scrape;
    struct cache_feed feed;
    int64_t probe_due_us, scrape_due_us;
    double start_time;
    struct buf models_page;           /* kept while the version is asked for */
    const char *const *version_paths; /* those still to try; NULL until it is asked after a start */
    char version[32];
    bool probed, was_passing, was_busy, has_queue_metrics;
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

/* Nothing that any router sent it is cached any more. */
static void note_restart(struct router *router, struct upstream *worker)
{
    log_info("worker %s has restarted, so its cache is cold", worker->name);
    int64_t now_us = fleet_lock(router->fleet);
    route_worker_forget(router->fleet->route, worker->number);
    fleet_unlock(router->fleet, now_us);
    sharing_forget(router->sharing, worker);
}

static void on_metrics(struct http_get *scrape)
{
    struct monitor *monitor = CONTAINER_OF(scrape, struct monitor, scrape);
    struct fleet *fleet = monitor->router->fleet;
    struct engine_metrics metrics;
    engine_metrics_read(&metrics, scrape->status == 200 ? buf_str(&scrape->body) : STR(""));
    monitor->has_queue_metrics = metrics.report.waiting != ROUTE_UNKNOWN;
    if (cache_feed_is_live(&monitor->feed))
        return;

    if (metrics.start_time && monitor->start_time && metrics.start_time != monitor->start_time) {
        note_restart(monitor->router, monitor->worker);
        monitor->version_paths = NULL;
    }
    if (metrics.start_time)
        monitor->start_time = metrics.start_time;
    int64_t now_us = fleet_lock(fleet);
    route_worker_report(fleet->route, monitor->worker->number, &metrics.report, now_us);
    fleet_unlock(fleet, now_us);
}

static void end_probe(struct monitor *monitor, enum probe_result result,
                      const struct error *problem)
{
    struct upstream *worker = monitor->worker;
    struct fleet *fleet = monitor->router->fleet;
    int64_t now_us = fleet_lock(fleet);
    worker->problem = *problem;
    fleet_probed(fleet, worker, result, now_us);
    bool passing = worker->health.passing;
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
                  probe->status == 401 ? "; give its key with --worker-key-file" : "");
    error_wrap(&problem, "GET %.*s", STR_FMT(probe->fetch.target));

    monitor->version_paths = NULL;
    monitor->was_refused |= probe->status == UV_ECONNREFUSED;
    /* An engine under load can be slow to answer a probe while its replies flow. */
    if (probe->status == UV_ETIMEDOUT && monitor->worker->advanced && monitor->was_passing)
        end_probe(monitor, PROBE_PASSED, &problem);
    else
        end_probe(monitor, probe->fetch.reached ? PROBE_FAILED : PROBE_UNREACHABLE, &problem);
}

static const struct jvalue *read_page(struct monitor *monitor, const struct buf *page,
                                      const char *member)
{
    struct error ignored;
    return jvalue_get(jreader_borrow(monitor->router->jreader, page, &ignored), member);
}

static enum upstream_kind kind_of(const struct jvalue *listed)
{
    return upstream_kind_of(jvalue_text(jvalue_get(jvalue_first(listed), "owned_by")));
}

static void pass_probe(struct monitor *monitor, const struct jvalue *listed)
{
    struct router *router = monitor->router;
    if (monitor->was_refused) {
        note_restart(router, monitor->worker);
        monitor->was_refused = false;
        monitor->start_time = 0;
    }
    int64_t now_us = fleet_lock(router->fleet);
    if (fleet_set_models(router->fleet, monitor->worker, listed,
                         upstream_salted_apis(kind_of(listed), str_from(monitor->version))))
        fleet_review(router->fleet, now_us);
    fleet_unlock(router->fleet, now_us);

    if (kind_of(listed) == UPSTREAM_WARMPATH && router->config.kv_events)
        cache_feed_follow(&monitor->feed, &monitor->pool);
    end_probe(monitor, PROBE_PASSED, &(struct error){""});
}

static void on_version(struct http_get *probe)
{
    struct monitor *monitor = CONTAINER_OF(probe, struct monitor, probe);
    if (probe->status < 0 || probe->status >= 500) {
        fail_probe(monitor);
    } else if (probe->status == 404 && monitor->version_paths && *++monitor->version_paths) {
        get(monitor, probe, *monitor->version_paths, on_version);
    } else {
        snprintf(monitor->version, sizeof monitor->version, "%.*s",
                 STR_FMT(jvalue_text(read_page(monitor, &probe->body, "version"))));
        pass_probe(monitor, read_page(monitor, &monitor->models_page, "data"));
    }
}

static void on_models(struct http_get *probe)
{
    struct monitor *monitor = CONTAINER_OF(probe, struct monitor, probe);
    const struct jvalue *listed = read_page(monitor, &probe->body, "data");
    const char *const *paths = upstream_version_paths(kind_of(listed));
    if (probe->status != 200 || !jvalue_is(listed, JVALUE_ARRAY) || !listed->count) {
        fail_probe(monitor);
    } else if (*paths && !monitor->version_paths && config_isolates(&monitor->router->config)) {
        buf_clear(&monitor->models_page);
        buf_put(&monitor->models_page, buf_str(&probe->body));
        monitor->version_paths = paths;
        get(monitor, probe, *paths, on_version);
    } else {
        pass_probe(monitor, listed);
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

void monitor_tick(struct monitor *monitor)
{
    struct fleet *fleet = monitor->router->fleet;
    struct route_worker_view view;
    int64_t now_us = fleet_lock(fleet);
    route_worker_view(fleet->route, monitor->worker->number, now_us, &view);
    bool failed_a_request = monitor->was_passing && !monitor->worker->health.passing;
    fleet_unlock(fleet, now_us);
    bool busy = view.load.in_flight || view.remote.in_flight;

    if (now_us >= monitor->probe_due_us ||
        (failed_a_request && !http_get_is_running(&monitor->probe))) {
        monitor->probe_due_us = INT64_MAX;
        monitor->worker->advanced = false;
        get(monitor, &monitor->probe, "/health", on_health);
    }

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
    worker->monitor = monitor;
    return 0;
}

bool monitor_has_probed(const struct monitor *monitor)
{
    return monitor->probed && !cache_feed_is_loading(&monitor->feed);
}

void monitor_stop(struct monitor *monitor)
{
    http_get_cancel(&monitor->probe);
    http_get_cancel(&monitor->scrape);
    cache_feed_stop(&monitor->feed);
    buf_free(&monitor->models_page);
    http_pool_clear(&monitor->pool);
}

bool monitor_is_closed(const struct monitor *monitor)
{
    return !monitor->pool.links;
}
