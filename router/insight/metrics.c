#include "router/insight/status.h"

#include <stdio.h>

#include "proto/prometheus.h"
#include "router/front/lane.h"
#include "router/insight/summary.h"
#include "router/semantic/semantic.h"
#include "router/upstream/sharing.h"

/* Sums over the lanes the counter that `first` is in the first lane. */
static double total(const struct router *router, const counter *first)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < router->lane_count; i++)
        sum += *(const counter *)((const char *)first + i * sizeof(struct lane));
    return (double)sum;
}

static void put_replies(struct buf *out, const struct router *router)
{
    const char *name = "warmpath_requests_total";
    prometheus_family(out, name, "counter", "Calls that have ended; 499 is a client that left.");
    for (enum api api = 0; api < API_COUNT; api++) {
        for (int status = 0; status < COUNTERS_STATUS_END; status++) {
            double count = total(router, &router->lanes->counters.replies[api][status]);
            if (!count)
                continue;
            char code[12];
            snprintf(code, sizeof code, "%d", status);
            prometheus_sample(out, name,
                              (const char *[]){"api", api_name(api), "code", code, nullptr}, count);
        }
    }
}

static void put_histogram(struct buf *out, const struct router *router, const char *name,
                          const char *help, const struct histogram *first)
{
    char series[64], bound[16];
    double count = 0;
    prometheus_family(out, name, "histogram", help);
    snprintf(series, sizeof series, "%s_bucket", name);
    for (size_t i = 0; i <= HISTOGRAM_BOUNDS; i++) {
        if (i < HISTOGRAM_BOUNDS)
            snprintf(bound, sizeof bound, "%g", (double)histogram_bounds_ms[i] / 1000);
        count += total(router, &first->buckets[i]);
        prometheus_sample(out, series,
                          (const char *[]){"le", i < HISTOGRAM_BOUNDS ? bound : "+Inf", nullptr},
                          count);
    }
    buf_printf(out, "%s_sum %.6f\n%s_count %.0f\n", name, total(router, &first->sum_us) / SECOND_US,
               name, count);
}

static void put_workers(struct buf *out, struct fleet *fleet)
{
    static const struct {
        const char *name, *type, *help;
    } families[] = {
        {"warmpath_upstream_up", "gauge", "1 if the worker passes its checks and is not ejected."},
        {"warmpath_upstream_in_flight", "gauge", "This router's requests on the worker."},
        {"warmpath_upstream_backlog_seconds", "gauge", "Their prefill still to do, as modelled."},
        {"warmpath_upstream_indexed_tokens", "gauge", "Tokens believed to be in its cache."},
        {"warmpath_upstream_requests_total", "counter", "Attempts on the worker that have ended."},
        {"warmpath_upstream_faults_total", "counter", "Attempts that failed by its own fault."},
        {"warmpath_prompt_tokens_total", "counter", "Of the replies that report cached tokens."},
        {"warmpath_cached_tokens_total", "counter", "Prompt tokens that it read from its cache."},
        {"warmpath_predicted_cached_tokens_total", "counter", "What the router expected of those."},
    };
    /* A family's samples must stand together, and each worker is read once. */
    struct buf samples[COUNT(families)] = {};
    FLEET_EACH (worker, fleet) {
        struct worker_status status = status_of_worker(fleet, worker);
        const double values[COUNT(families)] = {
            !strcmp(status.state, "up"),
            status.view.load.in_flight,
            (double)status.view.load.backlog_us / SECOND_US,
            (double)status.view.indexed_tokens,
            (double)status.counts.requests,
            (double)status.counts.faults,
            (double)status.counts.prompt_tokens,
            (double)status.counts.cached_tokens,
            (double)status.counts.predicted_tokens,
        };
        for (size_t i = 0; i < COUNT(families); i++)
            prometheus_sample(&samples[i], families[i].name,
                              (const char *[]){"worker", worker->tag, nullptr}, values[i]);
    }
    for (size_t i = 0; i < COUNT(families); i++) {
        prometheus_family(out, families[i].name, families[i].type, families[i].help);
        buf_put(out, buf_str(&samples[i]));
        buf_free(&samples[i]);
    }
}

static double locked_seconds(struct fleet *fleet)
{
    int64_t now_us = fleet_lock(fleet), locked_us = fleet->locked_us;
    fleet_unlock(fleet, now_us);
    return (double)locked_us / SECOND_US;
}

void status_put_metrics(struct buf *out, struct router *router)
{
    const struct counters *first = &router->lanes->counters;
    put_replies(out, router);
    prometheus_single(out, "warmpath_retries_total", "counter", "Attempts after a call's first.",
                      total(router, &first->retries));
    prometheus_single(out, "warmpath_unreadable_bodies_total", "counter",
                      "Bodies that were routed by load, as they could not be keyed.",
                      total(router, &first->unreadable_bodies));
    prometheus_single(out, "warmpath_held_requests", "gauge", "Requests waiting in the router.",
                      (double)status_held(router->fleet));
    prometheus_single(out, "warmpath_connections", "gauge", "Open client connections.",
                      (double)router->budget.connections);
    prometheus_single(out, "warmpath_buffered_bytes", "gauge", "Request bodies in memory.",
                      (double)router->budget.body_bytes);
    if (router->sharing)
        prometheus_single(out, "warmpath_redis_up", "gauge", "1 while sharing through Redis.",
                          sharing_is_up(router->sharing));
    prometheus_single(out, "warmpath_lock_held_seconds_total", "counter",
                      "Time spent under the lock that all threads take to route.",
                      locked_seconds(router->fleet));
    put_histogram(out, router, "warmpath_first_token_seconds",
                  "From a stream's arrival to its first token.", &first->first_token);
    put_histogram(out, router, "warmpath_held_seconds", "How long held requests waited.",
                  &first->held);
    membership_put_metrics(out, &router->membership);
    put_workers(out, router->fleet);
    summary_put_metrics(out, router->insight);
    semantic_put_metrics(out, router->semantic);
}
