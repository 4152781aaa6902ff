/* Mirrors one engine's least-recently-used cache without a list of its blocks.
 *
 *   age       0     1     2     3     4     5     6  ...
 *   weight  [ 40 ][ 55 ][ 10 ][ 60 ][ 35 ][ 50 ][ 45 ]
 *           |------ device -------|-- host ---|-- evicted
 *
 * Time passes in epochs of about 1/64 of the cache. A block remembers the epoch of its last use,
 * and each epoch the weight of the blocks last used in it. A block is still cached if all that is
 * newer fits, so an eviction costs nothing here, and the capacity can change at any time. */
#pragma once

#include "common/base.h"

enum {
    RECENCY_EPOCHS = 512, /* older ones count as the last of these */
    RECENCY_EPOCH_BITS = 17,
    RECENCY_AGE_MAX = 1 << (RECENCY_EPOCH_BITS - 1),
};

/* All that is needed to judge a block. Each bound is the first age outside it. */
struct horizon {
    uint32_t epoch;
    uint32_t device_age, cached_age;
    uint32_t doubtful_age; /* up to here a block may well have survived */
    uint32_t known_age;    /* blocks from before the last reset are at least this old */
};

/* The epochs that fit in a cache of some size: those younger than `age`, which weigh `newer`. */
struct edge {
    uint32_t age;
    int64_t newer;
};

enum { EDGE_DEVICE, EDGE_CACHED, EDGE_DOUBTFUL, EDGES };

struct recency {
    double capacity;     /* of both tiers, as believed */
    double reported;     /* the same as the engine gave it, or 0 */
    double device_share; /* of the capacity */
    double proven_depth; /* a hit has lately come from this deep */
    int64_t arrived;     /* weight that is new to this epoch */
    struct edge edges[EDGES];
    int64_t weights[RECENCY_EPOCHS];
};

static inline uint32_t horizon_age(const struct horizon *horizon, uint32_t epoch)
{
    return (horizon->epoch - epoch) & ((1U << RECENCY_EPOCH_BITS) - 1);
}

/* Empties the cache and forgets its capacity. */
void recency_reset(struct recency *recency, struct horizon *horizon);
void recency_set_capacity(struct recency *recency, struct horizon *horizon, double device_weight,
                          double host_weight);

/* A use of a block is a take from its age, if it has one, and then an add. */
void recency_take(struct recency *recency, const struct horizon *horizon, uint32_t age,
                  int64_t weight);
void recency_add(struct recency *recency, const struct horizon *horizon, int64_t weight);
/* Call after each prompt's uses. */
void recency_settle(struct recency *recency, struct horizon *horizon);

/* The weight that has been used since a block of this age was. */
int64_t recency_depth(const struct recency *recency, const struct horizon *horizon, uint32_t age);
/* The engine turned out to have, or to lack, a block from this depth. */
void recency_correct(struct recency *recency, struct horizon *horizon, int64_t depth, bool hit);
