#include "worker/engine/sequence.h"

#include <stdlib.h>
#include <string.h>

#include "common/random.h"

struct sequence *sequence_new(struct engine_request *request, uint32_t length_max, bool with_marks)
{
    size_t pages = howmany(length_max, PAGE_TOKENS);
    size_t marks = with_marks ? request->mark_count : 0;
    size_t forced = request->forced_output ? length_max - request->prompt_tokens : 0;
    struct sequence *seq =
        malloc(sizeof(*seq) + marks * sizeof(*seq->marks) + (pages + 1) * sizeof(*seq->path) +
               pages * sizeof(*seq->slots) + (length_max + forced) * sizeof(*seq->tokens));
    if (!seq)
        return nullptr;
    *seq = (struct sequence){
        .request = request,
        .length = request->prompt_tokens,
        .length_max = length_max,
        .sampling = request->sampling,
        .prompt_tokens = request->prompt_tokens,
        .first_computed = UINT32_MAX,
        .marks = (struct engine_mark *)(seq + 1),
        .mark_count = marks,
    };
    seq->path = (struct page **)(seq->marks + marks);
    seq->slots = (uint32_t *)(seq->path + pages + 1);
    seq->tokens = (int32_t *)(seq->slots + pages);
    memcpy(seq->tokens, request->prompt, seq->length * sizeof(*seq->tokens));
    if (marks)
        memcpy(seq->marks, request->marks, marks * sizeof(*seq->marks));
    if (forced)
        seq->forced_output =
            memcpy(seq->tokens + length_max, request->forced_output, forced * sizeof(*seq->tokens));
    return seq;
}

double sequence_draw(uint64_t seed, uint32_t output_index)
{
    uint64_t state = random_next(&seed) + output_index;
    return random_unit(&state);
}

static const int32_t *page_tokens(const struct sequence *seq, uint32_t index)
{
    return seq->tokens + (size_t)index * PAGE_TOKENS;
}

static uint32_t public_pages(const struct sequence *seq)
{
    return seq->request->public_tokens / PAGE_TOKENS;
}

static const uint8_t *page_scope(const struct sequence *seq, uint32_t index)
{
    /* No salt's digest, nor the zeros of a request without one. */
    static const uint8_t public_scope[ENGINE_SCOPE_BYTES] = "public";
    return index < public_pages(seq) ? public_scope : seq->request->scope;
}

static void retain(struct sequence *seq, struct cache *cache)
{
    cache_retain(cache, seq->path + 1, seq->published, public_pages(seq), &seq->request->retention);
}

/* The last token is always computed, for the sake of its logits. */
static uint32_t reusable_pages(const struct sequence *seq)
{
    return (seq->length - 1) / PAGE_TOKENS;
}

static void tie_marks(struct sequence *seq, struct cache *cache)
{
    for (; seq->marks_tied < seq->mark_count; seq->marks_tied++) {
        const struct engine_mark *mark = &seq->marks[seq->marks_tied];
        uint32_t pages = MIN(mark->end_tokens, seq->prompt_tokens) / PAGE_TOKENS;
        if (pages > seq->published)
            break;
        marks_tie(cache->marks, mark->key, &seq->path[pages]->marks);
    }
}

/* Counts the next page of the path, which is pinned, as published. */
static void accept_page(struct sequence *seq, const struct cache *cache)
{
    uint32_t slot = seq->path[seq->published + 1]->device_slot;
    seq->slots[seq->published++] = slot;
    if (cache->slots.copies_done < cache->slots.copies_queued)
        seq->last_copy = MAX(seq->last_copy, cache->slots.last_copy[slot]);
}

struct match {
    uint32_t pages, unpinned;
};

/* Writes the cached pages that come next into the path, as far as they could be pinned. */
static struct match find_next_pages(struct sequence *seq, const struct cache *cache)
{
    struct match match = {};
    for (uint32_t i = seq->published; i < reusable_pages(seq); i++) {
        struct page *page =
            tree_find(&cache->tree, seq->path[i], page_tokens(seq, i), page_scope(seq, i));
        if (!page || (!page->pins && match.unpinned == cache_available(cache)))
            break;
        seq->path[i + 1] = page;
        match.pages++;
        match.unpinned += !page->pins;
    }
    return match;
}

static void pin_next_pages(struct sequence *seq, struct cache *cache, uint32_t count)
{
    seq->loaded_pages += cache_pin(cache, seq->path + seq->published + 1, count);
    for (uint32_t i = 0; i < count; i++)
        accept_page(seq, cache);
    seq->held = seq->published;
    seq->computed = seq->published * PAGE_TOKENS;
    tie_marks(seq, cache);
}

bool sequence_admit(struct sequence *seq, struct cache *cache, uint32_t room)
{
    seq->path[0] = cache_pin_root(cache, page_scope(seq, 0));
    struct match match = find_next_pages(seq, cache);
    if (sequence_slots_lacking(seq) - match.pages + match.unpinned > room) {
        cache_unpin_root(cache, seq->path[0]);
        return false;
    }
    pin_next_pages(seq, cache, match.pages);
    retain(seq, cache); /* now too, or a hit could expire while its answer is written */
    seq->admitted = true;
    return true;
}

static bool at_page_start(const struct sequence *seq)
{
    return seq->held == seq->published;
}

void sequence_catch_up(struct sequence *seq, struct cache *cache)
{
    if (at_page_start(seq))
        pin_next_pages(seq, cache, find_next_pages(seq, cache).pages);
}

bool sequence_follows(const struct sequence *seq, const struct sequence *leader)
{
    uint32_t next = seq->published;
    return at_page_start(seq) && next < reusable_pages(seq) && leader->published == next &&
           leader->path[next] == seq->path[next] && leader->length / PAGE_TOKENS > next &&
           memcmp(page_scope(leader, next), page_scope(seq, next), ENGINE_SCOPE_BYTES) == 0 &&
           memcmp(page_tokens(leader, next), page_tokens(seq, next),
                  PAGE_TOKENS * sizeof(*seq->tokens)) == 0;
}

uint32_t sequence_grow(struct sequence *seq, struct cache *cache, uint32_t count, uint32_t spared)
{
    uint32_t needed = howmany(seq->computed + count, PAGE_TOKENS);
    if (needed > seq->held)
        seq->held += cache_take_slots(cache, seq->slots + seq->held, needed - seq->held, spared);
    return MIN(count, seq->held * PAGE_TOKENS - seq->computed);
}

void sequence_publish(struct sequence *seq, struct cache *cache)
{
    for (uint32_t i = seq->published; i < seq->computed / PAGE_TOKENS; i++) {
        seq->path[i + 1] = cache_publish(cache, seq->path[i], page_tokens(seq, i),
                                         page_scope(seq, i), seq->slots[i]);
        accept_page(seq, cache);
    }
    tie_marks(seq, cache);
}

void sequence_release(struct sequence *seq, struct cache *cache)
{
    const struct engine_mark *last = seq->marks_tied ? &seq->marks[seq->marks_tied - 1] : nullptr;
    if (last && last->covers_output)
        marks_tie(cache->marks, last->key, &seq->path[seq->published]->marks);
    retain(seq, cache);
    while (seq->held > seq->published)
        cache_put_slot(cache, seq->slots[--seq->held]);
    for (uint32_t i = seq->published; i > 0; i--)
        cache_unpin(cache, seq->path[i], reuse_group(&seq->visit, i * PAGE_TOKENS));
    cache_unpin_root(cache, seq->path[0]);
    seq->held = seq->published = seq->computed = seq->loaded_pages = 0;
    seq->marks_tied = 0;
    seq->last_copy = 0;
    seq->admitted = seq->started = false;
}
