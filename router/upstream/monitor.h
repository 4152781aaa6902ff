/* Watches one worker from the control thread: its health and models at each health interval, its
 * queue every MONITOR_TICK_US while it is busy, and its cache events if it is one of ours. */
#pragma once

#include "router/router.h"

#define MONITOR_TICK_US (50 * MILLISECOND_US)

/* Sets `worker->monitor`. Returns 0, or -1 when out of memory. */
int monitor_new(struct router *router, struct upstream *worker);

/* Call every MONITOR_TICK_US. */
void monitor_tick(struct monitor *monitor);

/* Whether the first probe has ended, one way or the other. */
bool monitor_has_probed(const struct monitor *monitor);

/* Its worker may be freed once the loop has closed its connections. */
void monitor_stop(struct monitor *monitor);
bool monitor_is_closed(const struct monitor *monitor);
