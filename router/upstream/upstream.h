/* One cache behind the router: an engine, or one of its data-parallel ranks.
 *
 * The worker that is listed or discovered is the engine, and its rank 0. Its monitor adds the other
 * ranks, which have their own load, index and counts, and go by the engine's health and models. */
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
    unsigned rank;
    struct upstream *engine; /* rank 0, so perhaps itself; it is freed after its other ranks */

    /* Under the fleet's lock. */
    struct health health; /* only the engine's counts */
    bool is_withheld;     /* the engine's pod is not ready: it gets nothing, and keeps its index */
    bool up;
    struct upstream *next_rank;
    unsigned salted_apis; /* see upstream_salted_apis() */
    size_t placements;    /* requests, and retired ranks, that point to it */
    struct list retired;
    struct model **models;
    size_t model_count;
    struct worker_counts counts;
    struct error problem; /* why its last probe failed */

    /* Set by any lane when a reply advances, and cleared by each probe. */
    atomic_bool advanced;

    /* The control thread's. */
    struct monitor *monitor; /* owned, and stopped before it is freed; NULL for a further rank */
    bool is_listed;
    const struct source *source; /* that discovered it; NULL for one given by --worker */
    bool is_found;               /* by the latest round of discovery */

    size_t pool_count;
    struct http_pool pools[]; /* one for each lane, which sets it up on first use */
};

/* NULL with `error` set. */
struct upstream *upstream_new(const char *url, size_t lanes, struct error *error);
void upstream_free(struct upstream *worker);

/* Replaces the identity that its URL gave it, and so its tag. Only before it joins the fleet. */
void upstream_set_identity(struct upstream *worker, uint64_t identity);

static inline bool upstream_is_engine(const struct upstream *worker)
{
    return worker->engine == worker;
}

/* Visits an engine and its further ranks. */
#define UPSTREAM_EACH_RANK(rank, engine)                                                           \
    for (struct upstream * (rank) = (engine); (rank); (rank) = (rank)->next_rank)
