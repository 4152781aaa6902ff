/* An engine's data-parallel ranks as workers of the fleet. Each has a cache and a queue of its own
 * behind the engine's one port, and a request names its rank in a header. */
#pragma once

#include "router/router.h"
#include "router/upstream/engine_metrics.h"

/* ---- For the control thread ---- */

size_t ranks_count(const struct upstream *engine);

/* Adds or retires ranks until the engine has `count`, which is at least 1. New ones have no models
 * yet. If the fleet has no room for all, the engine stays as it is and `error` says so. */
int ranks_resize(struct router *router, struct upstream *engine, size_t count, struct error *error);

/* Tells the route each rank's figures, or their total if the engine counts as one cache. */
void ranks_report(struct fleet *fleet, struct upstream *engine,
                  const struct engine_metrics *metrics);

/* ---- For any thread ---- */

/* Appends the header that names the worker's rank, if its engine has several. Returns its length.
 */
size_t ranks_put_header(struct buf *headers, const struct upstream *worker);
