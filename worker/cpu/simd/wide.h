/* Products for many tokens.
 *
 * Vectors run across tokens and each weight is broadcast, so it is the input that gets transposed,
 * once, and the weights are read as the checkpoint stores them: no second copy, and workers on one
 * machine share them through the page cache. The including file defines ZIP_LOW and ZIP_HIGH, the
 * lanes that interleave the first halves of two vectors, and the second halves. */
#pragma once

#include "worker/cpu/simd/vector.h"

enum { TILE_TOKENS = TILE_VECTORS * LANES };

_Static_assert(SLICE_TOKENS % TILE_TOKENS == 0 && PANEL_ROWS % TILE_ROWS == 0, "whole tiles");

INLINE void transpose_square(float *to, size_t to_stride, const float *from, size_t from_stride)
{
    vec rows[LANES], zipped[LANES];
    UNROLLED (i, LANES)
        rows[i] = load(from + i * from_stride);
    UNROLLED (round, __builtin_ctz(LANES)) {
        UNROLLED (i, LANES / 2) {
            zipped[2 * i] = __builtin_shufflevector(rows[i], rows[i + LANES / 2], ZIP_LOW);
            zipped[2 * i + 1] = __builtin_shufflevector(rows[i], rows[i + LANES / 2], ZIP_HIGH);
        }
        UNROLLED (i, LANES)
            rows[i] = zipped[i];
    }
    UNROLLED (i, LANES)
        store(to + i * to_stride, rows[i]);
}

/* `from` has `rows` rows of `columns`. */
TARGET static void transpose(float *to, size_t to_stride, const float *from, size_t from_stride,
                             size_t rows, size_t columns)
{
    for (size_t column = 0; column < columns; column += LANES) {
        for (size_t row = 0; row < rows; row += LANES) {
            if (row + LANES <= rows && column + LANES <= columns) {
                transpose_square(to + column * to_stride + row, to_stride,
                                 from + row * from_stride + column, from_stride);
                continue;
            }
            for (size_t c = column; c < MIN(column + LANES, columns); c++)
                for (size_t r = row; r < MIN(row + LANES, rows); r++)
                    to[c * to_stride + r] = from[r * from_stride + c];
        }
    }
}

/* [width][tokens, padded with zeros to whole vectors] */
TARGET static void pack(float *packed, const float *input, uint32_t tokens, uint32_t width)
{
    size_t padded = roundup(tokens, LANES);
    for (size_t k = 0; padded != tokens && k < width; k++)
        store(packed + (k + 1) * padded - LANES, splat(0));
    transpose(packed, padded, input, width, tokens, width);
}

/* `sums` is [rows][TILE_TOKENS]. */
INLINE void multiply_tiles(int vectors, float *sums, bool resume, const float *panel, size_t rows,
                           const float *packed, size_t depth)
{
    for (size_t row = 0; row < rows; row += TILE_ROWS) {
        struct tile tile;
        float *place = sums + row * TILE_TOKENS;
        tile_start(&tile, TILE_ROWS, vectors, resume ? place : NULL, TILE_TOKENS);
        tile_add_adjacent(&tile, TILE_ROWS, vectors, panel + row * PANEL_DEPTH, PANEL_DEPTH, packed,
                          vectors * LANES, depth);
        tile_store(&tile, TILE_ROWS, vectors, place, TILE_TOKENS);
    }
}

TARGET static void multiply_wide(const struct product *product, struct scratch *scratch)
{
    size_t width = product->weight->columns, stride = product->weight->rows, rows = product->rows;
    for (size_t column = 0; column < width; column += PANEL_DEPTH) {
        size_t depth = MIN((size_t)PANEL_DEPTH, width - column);
        /* A last tile's spare rows see older weights, and their sums are dropped. */
        widen_panel(scratch->panel, product, column, depth);
        for (size_t token = 0; token < product->tokens; token += TILE_TOKENS) {
            size_t tokens = MIN((size_t)TILE_TOKENS, product->tokens - token);
            size_t vectors = howmany(tokens, LANES);
            const float *packed = product->input + token * width + column * vectors * LANES;
            float *sums = scratch->sums + token * PANEL_ROWS;
            WITH_CONSTANT(vectors, TILE_VECTORS, multiply_tiles, sums, column > 0, scratch->panel,
                          rows, packed, depth);
            if (column + depth == width)
                transpose(product->output + token * stride + product->first_row, stride, sums,
                          TILE_TOKENS, rows, tokens);
        }
    }
}
