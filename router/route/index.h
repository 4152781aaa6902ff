/* Which workers probably hold which prompt blocks.
 *
 * Entries are hints: a stale one costs a prefill, never a wrong answer. Memory is fixed at
 * creation, at 8 bytes for a block on a worker; when it is full, the oldest entry nearby makes
 * room. Whoever holds a block holds all before it, so a match is a binary search. Workers are
 * numbered below INDEX_WORKERS_MAX, and keys are borrowed for the call. */
#pragma once

#include "router/route/ruler.h"

enum { INDEX_WORKERS_MAX = 4096 };

struct index;

/* Null when out of memory. */
struct index *index_new(size_t bytes);
void index_free(struct index *index);

/* Makes a worker cold, and forgets its capacity. Call it before any other use of the worker. */
void index_reset(struct index *index, uint32_t worker);
void index_set_capacity(struct index *index, uint32_t worker, double device_weight,
                        double host_weight);
/* The weight that the worker is believed to hold. */
int64_t index_weight(const struct index *index, uint32_t worker);

/* ---- What was sent ---- */

/* Weighs a prompt at KEY_TOKEN_WEIGHT for each of its tokens, as the engine would count them. Where
 * it is null, the key's own weights count. */
struct index_scale {
    const struct ruler *ruler;
    double tokens_per_weight; /* for what the ruler has not measured */
};

/* The worker has just used this prompt, and `extra_weight` more than the scale gives for it. */
void index_write(struct index *index, uint32_t worker, const struct key *key,
                 const struct index_scale *scale, int64_t extra_weight);
/* Ask before a write. If next to nothing has been written since, index_extend() corrects that
 * write's weight and returns true, which is as good as writing it again. */
uint32_t index_epoch(const struct index *index, uint32_t worker);
bool index_extend(struct index *index, uint32_t worker, uint32_t epoch, int64_t weight);
/* Takes back the write of the key's blocks from `first` on. */
void index_retract(struct index *index, uint32_t worker, const struct key *key,
                   const struct index_scale *scale, size_t first);

/* ---- What a worker says itself ---- */

enum index_place { INDEX_NOWHERE, INDEX_HOST, INDEX_DEVICE };

/* For an exact worker, a block that it has placed stays until it places it again, and a block that
 * was only written counts only if it directly follows the placed ones. */
void index_set_exact(struct index *index, uint32_t worker, bool exact);
void index_place(struct index *index, uint32_t worker, uint64_t hash, enum index_place place);

/* ---- Matching ---- */

/* Counts of leading blocks: those before `host_from` are on the device, those from there to
 * `host_to` in host memory, and the rest of `blocks` on their way to the device. */
struct index_match {
    uint32_t host_from, host_to, blocks;
    uint32_t hoped_blocks; /* with those that are only just believed evicted */
};

/* `guess` is a likely count, such as the last worker's. It only saves time. */
struct index_match index_match(const struct index *index, uint32_t worker, const struct key *key,
                               uint32_t guess);

/* An answer that directly follows a prompt which the worker has served was most likely written
 * there, and so is cached although it was never sent. */
static inline uint32_t through_answer(const struct key *key, uint32_t matched)
{
    if (!matched || key->blocks[matched - 1].reply)
        return matched;
    while (matched < key->count && key->blocks[matched].reply)
        matched++;
    return matched;
}

/* These start to load what will be read for any worker, and what index_match() will read first for
 * one. */
void index_prefetch_key(const struct index *index, const struct key *key);
void index_prefetch(const struct index *index, uint32_t worker, const struct key *key,
                    uint32_t guess);

/* For fleets too large to ask one by one: some of the workers with the longest matches, if those go
 * `beyond` so many blocks, in no order and perhaps repeated. Returns how many. */
size_t index_holders(const struct index *index, const struct key *key, uint32_t beyond,
                     uint32_t *workers, size_t count_max);

/* Whether some worker is seen to hold the block. It may miss one, as index_holders() may. */
bool index_is_held(const struct index *index, uint64_t hash);

/* ---- Correction ---- */

/* What a reply can tell about a worker's capacity. A zeroed one tells nothing. */
struct index_question {
    int64_t depth;  /* of the oldest blocks that the prompt shares with earlier ones */
    int64_t weight; /* a hit beyond this much of the prompt shows that they had survived */
};

/* Ask before the prompt is written. */
struct index_question index_ask(const struct index *index, uint32_t worker, const struct key *key,
                                const struct index_scale *scale);
void index_answer(struct index *index, uint32_t worker, const struct index_question *question,
                  double cached_weight);
