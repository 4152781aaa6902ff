/* Held requests that wait for one worker, out of the way of the rest.
 *
 * A worker has a bay for each lane that waits for it. When it opens, only the first of each bay
 * goes back to its queue, and as each of those is settled it calls the next. So tenants still take
 * turns, and an opening costs the same however many wait for it. */
#pragma once

#include "router/route/route.h"

/* For a member of its queue that is out of the heap. Returns 0, or -1 when out of memory. */
int parking_add(struct route *route, struct route_request *request, uint32_t worker);
/* These put requests back in their queues. */
void parking_remove(struct route *route, struct route_request *request);
void parking_call_first(struct route *route, uint32_t worker, int64_t now_us);
void parking_call_all(struct route *route, uint32_t worker);
/* For a request that is leaving its queue: if it had been called, calls the one behind it. */
void parking_call_next(struct route *route, struct route_request *request, int64_t now_us);

/* The lowest rank that is parked on the worker, or INFINITY. */
double parking_best_rank(const struct route *route, uint32_t worker);
/* Only for a route that is being freed. */
void parking_free(struct route *route, uint32_t worker);
