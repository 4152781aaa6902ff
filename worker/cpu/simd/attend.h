/* Attention over pages in place, a block of keys at a time, with the softmax kept online (Dao et
 * al., "FlashAttention"). All the query heads that share a KV head share each load of it. */
#pragma once

#include <float.h>

#include "worker/cpu/simd/vector.h"

enum { TILE_KEYS = TILE_VECTORS * LANES };

static_assert(KEY_BLOCK % TILE_KEYS == 0 && PAGE_TOKENS % LANES == 0, "whole tiles");

enum { BLOCK_PAGES = KEY_BLOCK / PAGE_TOKENS };

/* Up to KEY_BLOCK keys, and where their pages are, followed by the next block's. The first rows to
 * read a page's keys prefetch its values, and those that read its values the next block's keys. */
struct key_block {
    size_t first, count;
    const float *pages[2 * BLOCK_PAGES];
};

INLINE void score_tile(int rows, float *scores, const float *queries, size_t head_dim,
                       const float *const *keys, bool first)
{
    struct tile tile;
    tile_start(&tile, rows, TILE_VECTORS, nullptr, 0);
    tile_add(&tile, rows, TILE_VECTORS, queries, head_dim, keys, PAGE_TOKENS, head_dim,
             first ? (ptrdiff_t)head_dim * PAGE_TOKENS : 0);
    tile_store(&tile, rows, TILE_VECTORS, scores, KEY_BLOCK);
}

TARGET static void score_block(float *scores, const struct attention *attention,
                               const struct key_block *block)
{
    for (size_t key = 0; key < block->count; key += TILE_KEYS) {
        const float *keys[TILE_VECTORS];
        UNROLLED (v, TILE_VECTORS)
            keys[v] =
                block->pages[(key + v * LANES) / PAGE_TOKENS] + (key + v * LANES) % PAGE_TOKENS;
        for (size_t row = 0; row < attention->rows; row += TILE_ROWS) {
            size_t rows = MIN((size_t)TILE_ROWS, attention->rows - row);
            WITH_CONSTANT(rows, TILE_ROWS, score_tile, scores + row * KEY_BLOCK + key,
                          attention->queries + row * attention->head_dim, attention->head_dim, keys,
                          row == 0);
        }
    }
}

INLINE bool any_lane(ivec mask)
{
    return sum_lanes((vec)(mask & (ivec)splat(1))) > 0;
}

/* Turns one row's scores into weights. When the highest score rises, the earlier sums shrink. */
INLINE void weigh_row(float *scores, size_t count, struct attention_sums *sums, size_t row,
                      size_t stride)
{
    vec peaks = splat(-INFINITY);
    for (size_t key = 0; key < count; key += LANES)
        peaks = choose(load(scores + key) > peaks, load(scores + key), peaks);

    float highest = sums->highest[row];
    if (any_lane(peaks > highest)) {
        UNROLLED (lane, LANES)
            highest = MAX(peaks[lane], highest);
        vec shrink = exponential(splat(sums->highest[row] - highest));
        for (float *at = sums->values + row * stride; at < sums->values + (row + 1) * stride;
             at += LANES)
            store(at, load(at) * shrink);
        sums->weight[row] *= shrink[0];
        sums->highest[row] = highest;
    }

    vec total = splat(0);
    for (size_t key = 0; key < count; key += LANES) {
        vec weights = exponential(load(scores + key) - highest);
        store(scores + key, weights);
        total += weights;
    }
    sums->weight[row] += sum_lanes(total);
}

TARGET static void weigh_block(float *scores, const struct attention *attention,
                               const struct key_block *block, struct attention_sums *sums)
{
    size_t padded = roundup(block->count, LANES);
    for (size_t row = 0; row < attention->rows; row++, scores += KEY_BLOCK) {
        size_t visible = MAX(attention->visible[row], block->first) - block->first;
        for (size_t key = MIN(visible, block->count); key < padded; key++)
            scores[key] = -INFINITY;
        weigh_row(scores, padded, sums, row, kv_value_stride(attention->head_dim));
    }
}

/* Reads no slot past the block's end, since a weight of 0 would not hide a NaN there. */
INLINE void mix_tile(int rows, int vectors, float *values, const float *weights,
                     const struct key_block *block, size_t column, size_t head_dim, bool first)
{
    size_t stride = kv_value_stride(head_dim);
    struct tile tile;
    tile_start(&tile, rows, vectors, values, stride);
    for (size_t key = 0; key < block->count; key += PAGE_TOKENS) {
        const float *const *page = &block->pages[key / PAGE_TOKENS];
        const float *stored = *page + head_dim * PAGE_TOKENS;
        tile_add_adjacent(&tile, rows, vectors, weights + key, KEY_BLOCK, stored + column, stride,
                          MIN((size_t)PAGE_TOKENS, block->count - key),
                          first ? page[BLOCK_PAGES] - stored : 0);
    }
    tile_store(&tile, rows, vectors, values, stride);
}

INLINE void mix_columns(int vectors, size_t column, const float *weights,
                        const struct attention *attention, const struct key_block *block,
                        struct attention_sums *sums)
{
    size_t stride = kv_value_stride(attention->head_dim);
    for (size_t row = 0; row < attention->rows; row += TILE_ROWS) {
        size_t rows = MIN((size_t)TILE_ROWS, attention->rows - row);
        WITH_CONSTANT(rows, TILE_ROWS, mix_tile, vectors, sums->values + row * stride + column,
                      weights + row * KEY_BLOCK, block, column, attention->head_dim, row == 0);
    }
}

TARGET static void mix_block(const float *weights, const struct attention *attention,
                             const struct key_block *block, struct attention_sums *sums)
{
    size_t column = 0;
    for (; column + TILE_KEYS <= attention->head_dim; column += TILE_KEYS)
        mix_columns(TILE_VECTORS, column, weights, attention, block, sums);
    for (; column < attention->head_dim; column += LANES)
        mix_columns(1, column, weights, attention, block, sums);
}

TARGET static void attend(const struct attention *attention, struct attention_sums *sums,
                          struct scratch *scratch)
{
    for (size_t row = 0; row < attention->rows; row++) {
        sums->highest[row] = -FLT_MAX; /* finite, in case the row sees none of these keys */
        sums->weight[row] = 0;
    }
    memset(sums->values, 0, attention->rows * kv_value_stride(attention->head_dim) * sizeof(float));

    for (size_t first = attention->first_key; first < attention->end_key; first += KEY_BLOCK) {
        struct key_block block = {first, MIN((size_t)KEY_BLOCK, attention->end_key - first), {}};
        /* Past the end, the last page stands in, and its scores are masked. */
        for (size_t i = 0; i < COUNT(block.pages); i++) {
            size_t key = MIN(first + i * PAGE_TOKENS, attention->end_key - 1);
            block.pages[i] = attention->pool + attention->pages[key / PAGE_TOKENS] *
                                                   kv_page_floats(attention->head_dim);
        }
        score_block(scratch->scores, attention, &block);
        weigh_block(scratch->scores, attention, &block, sums);
        mix_block(scratch->scores, attention, &block, sums);
    }
}
