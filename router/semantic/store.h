/* Answers, found by the meaning of their questions, within a fixed memory. No I/O and no clock.
 *
 *   slots, a ring:   oldest [tag code *] [tag code *] [hole] [tag code *] newest
 *                                     |
 *                            entry: context, vector, words, answer
 *
 * A slot's code is the signs of its vector on 256 fixed random directions, so codes differ in about
 * as many bits as their vectors' angle says. A search reads only the slots, and then compares the
 * few entries with the nearest codes exactly. All have one lifetime, so the oldest is both the next
 * to expire and the one that makes room.
 *
 * Any thread may call. Finding, adding and invalidating wait for a lock, so are not for a lane. */
#pragma once

#include <stdatomic.h>

#include "router/semantic/answer.h"
#include "router/semantic/question.h"

enum { SEMANTIC_DIMENSIONS_MAX = 8192, SEMANTIC_CODE_WORDS = 4 };

/* A question as the store knows it. */
struct semantic_probe {
    uint8_t context[SEMANTIC_CONTEXT_BYTES];
    float *vector; /* the caller's */
    size_t dimensions;
    struct wording wording; /* the caller's too */
    uint64_t code[SEMANTIC_CODE_WORDS];
    uint64_t searched; /* how many answers had ever been added when it missed */
};

/* Scales the vector to length 1 and makes its code. False if it is zero or not finite. */
bool semantic_probe_finish(struct semantic_probe *probe);

/* Whose an answer is, as hashes of names. As a filter, 0 matches any. */
struct semantic_owner {
    uint64_t tenant, model;
};

/* Never changes. Its memory is counted only while it is in the store. */
struct semantic_entry {
    atomic_size_t holders;
    struct semantic_answer answer;
    int64_t stored_us;

    struct semantic_owner owner;
    uint8_t context[SEMANTIC_CONTEXT_BYTES];
    struct wording wording;
    size_t bytes, dimensions;
    float vector[];
};

/* Copies both. Null when out of memory. */
struct semantic_entry *semantic_entry_new(const struct semantic_probe *probe,
                                          const struct semantic_answer *answer,
                                          struct semantic_owner owner, int64_t now_us);
void semantic_entry_release(struct semantic_entry *entry);

struct semantic_store;

/* `threshold` is the least cosine of a hit. Null when out of memory. */
struct semantic_store *semantic_store_new(size_t bytes_max, int64_t ttl_us, double threshold);
void semantic_store_free(struct semantic_store *store);

/* The nearest answer that is a hit, which the caller releases, or null. */
struct semantic_entry *semantic_store_find(struct semantic_store *store,
                                           struct semantic_probe *probe, int64_t now_us,
                                           double *similarity);

/* Takes `entry`, which replaces the answers that `probe` would hit. It is dropped if there has been
 * an invalidation since `generation` was read: its answer may be as stale as those that went. */
void semantic_store_add(struct semantic_store *store, const struct semantic_probe *probe,
                        struct semantic_entry *entry, uint64_t generation);

/* Returns how many answers it removed. */
size_t semantic_store_invalidate(struct semantic_store *store, struct semantic_owner filter,
                                 int64_t now_us);
/* Frees what has expired, unless that would mean waiting. */
void semantic_store_expire(struct semantic_store *store, int64_t now_us);

struct semantic_store_counts {
    uint64_t generation, entries, bytes;
};

struct semantic_store_counts semantic_store_counts(const struct semantic_store *store);
