/* Consistent hashing with bounded loads (Mirrokni, Thorup and Zadimoghaddam, 2016).
 *
 * Each member has RING_POINTS places on a circle, which follow from its identity alone. So rings
 * with the same members agree whatever their order, and a change of one member in N moves 1/N of
 * the keys. A key belongs to the first member after it whose load is within the bound. */
#pragma once

#include "common/base.h"

enum { RING_POINTS = 128 };

/* A zeroed ring is empty. */
struct ring {
    struct ring_point *points; /* in order of place */
    size_t count;
};

/* `member` is the caller's number for it. Returns 0, or -1 when out of memory. */
int ring_add(struct ring *ring, uint32_t member, uint64_t identity);
void ring_remove(struct ring *ring, uint32_t member);
void ring_free(struct ring *ring);

/* Where the walk for a well-mixed `key` starts. The ring must have a member. */
size_t ring_find(const struct ring *ring, uint64_t key);
/* The member at `*position`, which then moves on. Members repeat; `count` steps go round once. */
uint32_t ring_step(const struct ring *ring, size_t *position);

/* Whether a member with `load` may take one more, when `members` carry `total` between them. The
 * least loaded always may. */
bool ring_admits(double load, double total, size_t members);
