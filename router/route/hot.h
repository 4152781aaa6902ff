/* Finds prefixes that are worth copying to more workers, as a system prompt is.
 *
 * A prefix is hot when it has several different continuations and more than one worker's share of
 * recent requests start with it. One that is merely shared, such as a long document with a few
 * questions, is not: copying those wastes more cache than it saves time. "Recent" is counted in
 * requests, so it holds at any speed. */
#pragma once

#include "proto/key.h"

enum {
    HOT_TRACKED = 64,
    /* More than a passing herd: however long the prefix, so many earn it a second copy, and
     * half as many again each further one. */
    HOT_PROVEN_CONTINUATIONS = 40,
};

struct hot_prefix {
    uint64_t hash; /* of its last block */
    uint32_t blocks;
    float uses, continuations;
    float requests; /* of any kind, since it was first seen */
};

/* A zeroed one has seen nothing. */
struct hot {
    struct hot_prefix prefixes[HOT_TRACKED];
    uint32_t requests, next_victim;
};

/* Counts a request of which the first `matched` blocks, and no more, were cached somewhere. Returns
 * whether it is one of several continuations of those, and so a new conversation. */
bool hot_observe(struct hot *hot, const struct key *key, uint32_t matched);

/* The key's longest hot prefix; `blocks` is 0 if it has none. */
struct hot_prefix hot_find(const struct hot *hot, const struct key *key, size_t workers);

/* Whether over half of all recent requests start with it. */
bool hot_is_most_traffic(const struct hot *hot, const struct hot_prefix *prefix);
