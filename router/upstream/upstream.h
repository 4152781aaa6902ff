/* One engine behind the router. */
#pragma once

#include "proto/http_client.h"
#include "router/upstream/health.h"

enum { WORKER_TAG_BYTES = 9 };

struct worker_counts {
    uint64_t requests, faults;
    /* Over the replies that reported their cached tokens. */
    uint64_t prompt_tokens, cached_tokens, predicted_tokens;
};

struct upstream {
    /* Fixed from creation. */
    struct url url;
    char *name; /* its URL, in one spelling */
    uint64_t identity;
    char tag[WORKER_TAG_BYTES]; /* stands for it towards clients */
    uint32_t number;            /* in the route */

    /* Under the fleet's lock. */
    struct health health;
    bool up;
    unsigned salted_apis; /* see upstream_salted_apis() */
    size_t placements;    /* requests that point to it */
    struct list retired;
    struct model **models;
    size_t model_count;
    struct worker_counts counts;
    struct error problem; /* why its last probe failed */

    /* Set by any lane when a reply advances, and cleared by each probe. */
    atomic_bool advanced;

    /* The control thread's. */
    struct monitor *monitor; /* owned, and stopped before it is freed */
    bool is_listed;

    size_t pool_count;
    struct http_pool pools[]; /* one for each lane, which sets it up on first use */
};

/* NULL with `error` set. */
struct upstream *upstream_new(const char *url, size_t lanes, struct error *error);
void upstream_free(struct upstream *worker);
