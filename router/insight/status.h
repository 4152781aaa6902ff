/* The router's state as the admin port shows it. For the control thread. */
#pragma once

#include "router/router.h"

/* Prometheus's text format. */
void status_put_metrics(struct buf *out, struct router *router);

/* JSON. */
void status_put_workers(struct buf *out, struct router *router);

/* A copy of one worker's figures, so that nothing is formatted under the lock. */
struct worker_status {
    const char *state;
    struct route_worker_view view;
    struct worker_counts counts;
};

struct worker_status status_of_worker(struct fleet *fleet, const struct upstream *worker);
size_t status_held(struct fleet *fleet);
