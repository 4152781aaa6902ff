#include "worker/text/bpe.h"

#include <stdlib.h>
#include <xxhash.h>

enum { CACHE_SLOTS = 32768, WINDOW_BYTES = 256, OVERLAP_TOKENS = 2, NO_SYMBOL = -1 };

/* One cache line. */
struct cached_word {
    uint8_t len, id_count;
    char bytes[30];
    int32_t ids[8];
};

/* A token of the word being merged, at the index of its first byte. */
struct symbol {
    int32_t id;
    int32_t previous, next;
    int32_t merged; /* what it would make with the next */
    uint32_t rank;  /* of that merge, or 0 */
};

struct bpe {
    const struct vocab *vocab;
    struct buf known_bytes;
    struct buf symbols;
    struct buf heap; /* uint64_t: rank << 32 | index. Entries go stale and are skipped. */
    size_t heap_count;
    uint64_t scope;
    struct cached_word cache[CACHE_SLOTS];
};

struct bpe *bpe_new(const struct vocab *vocab)
{
    struct bpe *bpe = calloc(1, sizeof *bpe);
    if (bpe)
        bpe->vocab = vocab;
    return bpe;
}

void bpe_free(struct bpe *bpe)
{
    if (!bpe)
        return;
    buf_free(&bpe->known_bytes);
    buf_free(&bpe->symbols);
    buf_free(&bpe->heap);
    free(bpe);
}

void bpe_set_scope(struct bpe *bpe, uint64_t scope)
{
    bpe->scope = scope;
}

static void heap_push(struct bpe *bpe, uint64_t entry)
{
    uint64_t *heap = (uint64_t *)bpe->heap.data;
    size_t at = bpe->heap_count++;
    for (; at && heap[(at - 1) / 2] > entry; at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = entry;
}

static uint64_t heap_pop(struct bpe *bpe)
{
    uint64_t *heap = (uint64_t *)bpe->heap.data;
    size_t count = --bpe->heap_count, at = 0;
    uint64_t top = heap[0], last = heap[count];
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        child += heap[child + 1] < heap[child]; /* heap[count] is `last`, which ends the descent */
        if (last <= heap[child])
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return top;
}

static void rank_pair(struct bpe *bpe, struct symbol *symbols, int32_t index)
{
    struct symbol *left = &symbols[index];
    left->rank = 0;
    if (left->next == NO_SYMBOL)
        return;
    const struct vocab_merge *merge = vocab_merge(bpe->vocab, left->id, symbols[left->next].id);
    left->rank = merge->rank;
    left->merged = merge->merged;
    if (merge->rank)
        heap_push(bpe, (uint64_t)merge->rank << 32 | (uint32_t)index);
}

static void merge_window(struct bpe *bpe, struct str bytes, struct buf *ids)
{
    int32_t count = (int32_t)bytes.len;
    struct symbol *symbols = (void *)buf_reserve(&bpe->symbols, bytes.len * sizeof *symbols);
    int32_t *out = (void *)buf_reserve(ids, bytes.len * sizeof *out);
    /* Each merge takes one entry and adds at most two. */
    if (!symbols || !out || !buf_reserve(&bpe->heap, 2 * bytes.len * sizeof(uint64_t))) {
        ids->failed = true;
        return;
    }
    for (int32_t i = count; i--;) {
        symbols[i] = (struct symbol){.id = bpe->vocab->of_byte[(uint8_t)bytes.data[i]],
                                     .previous = i - 1,
                                     .next = i + 1 < count ? i + 1 : NO_SYMBOL};
        rank_pair(bpe, symbols, i);
    }
    while (bpe->heap_count) {
        uint64_t entry = heap_pop(bpe);
        int32_t index = (int32_t)(uint32_t)entry;
        struct symbol *left = &symbols[index];
        if (left->rank != entry >> 32)
            continue;
        symbols[left->next].rank = 0;
        left->id = left->merged;
        left->next = symbols[left->next].next;
        if (left->next != NO_SYMBOL)
            symbols[left->next].previous = index;
        rank_pair(bpe, symbols, index);
        if (left->previous != NO_SYMBOL)
            rank_pair(bpe, symbols, left->previous);
    }
    for (int32_t i = 0; i != NO_SYMBOL; i = symbols[i].next, ids->len += sizeof *out)
        *out++ = symbols[i].id;
}

/* Takes a long word a window at a time, which keeps the work linear and inside the CPU's cache.
 *
 * The result is exact, because tokens are a text's encoding if and only if every two neighbours are
 * the encoding of their own bytes. A window starts by merging the last few tokens afresh. If the
 * first of them comes out as before, it still suits its neighbour; if not, start further back. */
static void merge_word(struct bpe *bpe, struct str bytes, struct buf *ids)
{
    size_t word_start = ids->len;
    for (size_t done = 0; done < bytes.len;) {
        size_t start = done;
        done = MIN(done + WINDOW_BYTES, bytes.len);
        for (size_t overlap = OVERLAP_TOKENS;; overlap *= 2) {
            int32_t was_first = -1;
            for (size_t i = 0; i < overlap && ids->len > word_start; i++) {
                ids->len -= sizeof(int32_t);
                was_first = *(int32_t *)(ids->data + ids->len);
                start -= vocab_token(bpe->vocab, was_first)->len;
            }
            size_t kept = ids->len;
            merge_window(bpe, (struct str){bytes.data + start, done - start}, ids);
            if (ids->failed)
                return;
            if (kept == word_start || *(int32_t *)(ids->data + kept) == was_first)
                break;
            ids->len = kept;
        }
    }
}

static void encode_uncached(struct bpe *bpe, struct str word, struct buf *ids)
{
    int32_t whole = bpe->vocab->ignore_merges ? vocab_find(bpe->vocab, word) : -1;
    if (whole >= 0) {
        buf_append(ids, &whole, sizeof whole);
        return;
    }
    buf_clear(&bpe->known_bytes);
    buf_clear(&bpe->symbols);
    buf_clear(&bpe->heap);
    char *known = buf_reserve(&bpe->known_bytes, word.len);
    if (!known) {
        ids->failed = true;
        return;
    }
    size_t len = 0;
    for (size_t i = 0; i < word.len; i++)
        if (bpe->vocab->of_byte[(uint8_t)word.data[i]] >= 0)
            known[len++] = word.data[i];
    merge_word(bpe, (struct str){known, len}, ids);
}

void bpe_encode(struct bpe *bpe, struct str word, struct buf *ids)
{
    struct cached_word *slot =
        &bpe->cache[XXH3_64bits_withSeed(word.data, word.len, bpe->scope) % CACHE_SLOTS];
    if (str_equal((struct str){slot->bytes, slot->len}, word)) {
        buf_append(ids, slot->ids, slot->id_count * sizeof *slot->ids);
        return;
    }
    size_t start = ids->len;
    encode_uncached(bpe, word, ids);
    size_t size = ids->len - start;
    if (!ids->failed && size && size <= sizeof slot->ids && word.len <= sizeof slot->bytes) {
        slot->len = (uint8_t)word.len;
        slot->id_count = (uint8_t)(size / sizeof *slot->ids);
        memcpy(slot->bytes, word.data, word.len);
        memcpy(slot->ids, ids->data + start, size);
    }
}
