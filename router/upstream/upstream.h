/* One cache behind the router: an engine, or one of its data-parallel ranks.
 *
 * The worker that is listed or discovered is the engine, and its rank 0. Its monitor adds the other
 * ranks, which have their own load, index and counts, and go by the engine's health and models. */
#pragma once

#include "proto/http_client.h"
#include "proto/reply_watch.h"
#include "router/upstream/health.h"
#include "router/upstream/kinds.h"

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
    bool is_warming;      /* the engine is loading --warm's prefixes, so it is only a last resort */
    bool up;
    unsigned salted_apis; /* see upstream_salted_apis() */
    size_t placements;    /* requests, and retired ranks, that point to it */
    struct list retired;
    struct model **models;
    size_t model_count;
    struct worker_counts counts;
    struct error problem; /* why its last probe failed */

    /* Set by any lane when a reply advances, and cleared by each probe. */
    atomic_bool advanced;

    /* Of the engine, for any thread. */
    _Atomic enum upstream_kind kind;
    atomic_bool has_ranks;
    atomic_bool omits_zero; /* see upstream_omits_zero() */
    atomic_bool is_frozen;  /* silent on every connection, while others could take its calls */
    atomic_uint
        counting_apis; /* a bit for each `enum api` on which it has reported cached tokens */
    atomic_uint
        uncounted_hits; /* replies since then that should have had a hit, and gave no count */

    /* The control thread's. */
    struct monitor *monitor; /* owned, and stopped before it is freed; null for a further rank */
    bool is_listed;
    struct upstream *next_rank;
    struct engine_facts facts;
    const struct source *source; /* that discovered it; null for one given by --worker */
    bool is_found;               /* by the latest round of discovery */

    size_t pool_count;
    struct http_pool pools[]; /* one for each lane, which sets it up on first use */
};

/* Null with `error` set. */
struct upstream *upstream_new(const char *url, size_t lanes, struct error *error);
void upstream_free(struct upstream *worker);

/* Replaces the identity that its URL gave it, and so its tag. Only before it joins the fleet. */
void upstream_set_identity(struct upstream *worker, uint64_t identity);

/* For a whole reply. Learns whether the engine reports cached tokens, and fills in the zero that it
 * is known to leave out. */
void upstream_complete_usage(struct upstream *worker, enum api api, int64_t predicted_tokens,
                             struct reply_usage *usage);

/* Makes it dial `address`, and go by the host of `named` in Host and in its certificate. Only
 * before it joins the fleet. */
int upstream_set_server(struct upstream *worker, const char *address, const struct url *named,
                        struct error *error);

static inline bool upstream_is_engine(const struct upstream *worker)
{
    return worker->engine == worker;
}

/* Visits an engine and its further ranks. */
#define UPSTREAM_EACH_RANK(rank, engine)                                                           \
    for (struct upstream * (rank) = (engine); (rank); (rank) = (rank)->next_rank)
