/* One request's tokens, and the pages that hold their KV.
 *
 *   tokens  |---------------- length -----------------|
 *   KV      |----------- computed -----------|
 *   slots   [ page ][ page ][ page ][ page ][ own  ]      held
 *           |---------- published ----------|             pinned in the cache, perhaps shared
 *
 * The next token is sampled by the step that brings `computed` up to `length`. */
#pragma once

#include "worker/engine/cache.h"

struct sequence {
    struct list link;
    struct engine_request *request;
    int32_t *tokens;
    uint32_t length, length_max, computed;
    uint32_t held, published;
    uint32_t *slots;
    struct page **path; /* the root, then the published pages */
    uint64_t last_copy; /* no step may read its pages until this copy is done */
    bool admitted;
    bool started; /* it has had a share of a step since it was admitted */
    struct sampling sampling;

    uint32_t prompt_tokens;
    uint32_t first_computed; /* the earliest token that it ever computed, or UINT32_MAX */
    uint32_t loaded_pages;
    struct reuse_visit visit;
    struct engine_mark *marks;
    size_t mark_count, marks_tied;
    int32_t *forced_output;
};

/* One allocation, for free(). Null when out of memory. */
struct sequence *sequence_new(struct engine_request *request, uint32_t length_max, bool with_marks);

/* It depends on nothing else, so batching and preemption cannot change a sampled answer. */
double sequence_draw(uint64_t seed, uint32_t output_index);

/* Pins its cached prefix, if `room` device slots are enough for that and for the rest of its
 * tokens. Otherwise it returns false and holds nothing. */
bool sequence_admit(struct sequence *seq, struct cache *cache, uint32_t room);
/* Skips the pages that others have published since it last looked. */
void sequence_catch_up(struct sequence *seq, struct cache *cache);
/* Whether `leader` is about to compute the page that `seq` needs next. */
bool sequence_follows(const struct sequence *seq, const struct sequence *leader);

static inline uint32_t sequence_slots_lacking(const struct sequence *seq)
{
    return howmany(seq->length, PAGE_TOKENS) - seq->held;
}

/* Takes slots for up to `count` more tokens, and returns for how many it has them. */
uint32_t sequence_grow(struct sequence *seq, struct cache *cache, uint32_t count, uint32_t spared);
/* Offers the pages that steps have filled to other sequences. */
void sequence_publish(struct sequence *seq, struct cache *cache);
/* Undoes sequence_admit() and all since. The tokens stay, so it can be admitted again. */
void sequence_release(struct sequence *seq, struct cache *cache);
