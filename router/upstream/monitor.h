/* Watches one engine, for all its ranks, from the control thread: its health and models at each
 * health interval, its queue every MONITOR_TICK_US while it is busy, and its cache events if it is
 * one of ours. */
#pragma once

#include "router/router.h"

constexpr int64_t MONITOR_TICK_US = 50 * MILLISECOND_US;

/* Sets `worker->monitor`. Returns 0, or -1 when out of memory. */
int monitor_new(struct router *router, struct upstream *worker);

/* The rest take null, the monitor of a further rank. Call this one every MONITOR_TICK_US. */
void monitor_tick(struct monitor *monitor);

/* Whether the first probe has ended, one way or the other. */
bool monitor_has_probed(const struct monitor *monitor);

/* What it has heard, beyond what routing needs. This one does not take null. */
struct monitor_findings {
    bool key_is_refused;
    enum feature queue_metrics, prefix_caching;
    size_t ranks;          /* as the engine gives them, even if they count as one cache; or 0 */
    char model_root[256];  /* where its first model was loaded from, if it says */
    int64_t max_model_len; /* of that model, or ROUTE_UNKNOWN */
};

struct monitor_findings monitor_findings(const struct monitor *monitor);

/* What its cache holds by its own events; 0 without them. */
int64_t monitor_used_tokens(const struct monitor *monitor);

/* Its worker may be freed once the loop has closed its connections. */
void monitor_stop(struct monitor *monitor);
bool monitor_is_closed(const struct monitor *monitor);
