/* Watches one worker from the control thread: its health and models at each health interval, its
 * queue every MONITOR_TICK_US while it is busy, and its cache events if it is one of ours. */
#pragma once

#include "router/router.h"

#define MONITOR_TICK_US (50 * MILLISECOND_US)

/* Sets `worker->monitor`. Returns 0, or -1 when out of memory. */
int monitor_start(struct router *router, struct upstream *worker);

/* Call every MONITOR_TICK_US. `busy` says that this router has requests on the worker. */
void monitor_tick(struct monitor *monitor, bool busy);

/* Whether the first probe has ended, one way or the other. */
bool monitor_has_probed(const struct monitor *monitor);

/* Stop it, let the loop close its connections, then free it. */
void monitor_stop(struct monitor *monitor);
void monitor_free(struct monitor *monitor);
