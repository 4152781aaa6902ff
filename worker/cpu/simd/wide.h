/* Products for many tokens.
 *
 * Vectors run across tokens and each weight is broadcast, so it is the input that gets transposed,
 * once, and the weights are read as the checkpoint stores them: no second copy, and workers on one
 * machine share them through the page cache. The including file defines ZIP_LOW and ZIP_HIGH, the
 * lanes that interleave the first halves of two vectors, and the second halves. */
#pragma once

#include "worker/cpu/simd/vector.h"

enum { TILE_TOKENS = TILE_VECTORS * LANES };

static_assert(SLICE_TOKENS % TILE_TOKENS == 0 && PANEL_ROWS % TILE_ROWS == 0, "whole tiles");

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

/* A product's rows, over one range of columns and one tile of tokens. */
struct pass {
    const struct product *product;
    size_t column, depth;
    const float *packed;
    float *sums; /* [rows][TILE_TOKENS] */
    float *panel;
    bool first, only; /* of the tiles of tokens */
};

/* The first pass widens each few rows just before it uses them, and meanwhile prefetches the next,
 * so that reading the weights overlaps with the arithmetic. */
INLINE void add_fresh_rows(struct tile *tile, int vectors, const struct pass *pass, size_t row)
{
    const struct tensor *weight = pass->product->weight;
    size_t first_row = pass->product->first_row + row;
    size_t element_bytes = dtype_bytes(weight->dtype), row_bytes = weight->columns * element_bytes;
    const char *next = (const char *)weight->data + (first_row + TILE_ROWS) * row_bytes +
                       pass->column * element_bytes;

    /* A last tile's spare rows see older weights, and their sums are dropped. */
    float *panel = pass->panel + (pass->only ? 0 : row * PANEL_DEPTH);
    widen_rows(panel, weight, first_row, MIN((size_t)TILE_ROWS, pass->product->rows - row),
               pass->column, pass->depth);
    size_t line = CACHE_LINE / element_bytes;
    for (size_t k = 0; k < pass->depth; k += line) {
        UNROLLED (r, TILE_ROWS)
            __builtin_prefetch(next + r * row_bytes + k * element_bytes, 0, 2);
        tile_add_adjacent(tile, TILE_ROWS, vectors, panel + k, PANEL_DEPTH,
                          pass->packed + k * vectors * LANES, vectors * LANES,
                          MIN(line, pass->depth - k), 0);
    }
}

INLINE void run_pass(int vectors, const struct pass *pass)
{
    for (size_t row = 0; row < pass->product->rows; row += TILE_ROWS) {
        struct tile tile;
        float *sums = pass->sums + row * TILE_TOKENS;
        tile_start(&tile, TILE_ROWS, vectors, pass->column ? sums : nullptr, TILE_TOKENS);
        if (pass->first)
            add_fresh_rows(&tile, vectors, pass, row);
        else
            tile_add_adjacent(&tile, TILE_ROWS, vectors, pass->panel + row * PANEL_DEPTH,
                              PANEL_DEPTH, pass->packed, vectors * LANES, pass->depth, 0);
        tile_store(&tile, TILE_ROWS, vectors, sums, TILE_TOKENS);
    }
}

TARGET static void multiply_wide(const struct product *product, struct scratch *scratch)
{
    size_t width = product->weight->columns, stride = product->weight->rows;
    for (size_t column = 0; column < width; column += PANEL_DEPTH) {
        for (size_t token = 0; token < product->tokens; token += TILE_TOKENS) {
            size_t tokens = MIN((size_t)TILE_TOKENS, product->tokens - token);
            size_t vectors = howmany(tokens, LANES);
            struct pass pass = {
                .product = product,
                .column = column,
                .depth = MIN((size_t)PANEL_DEPTH, width - column),
                .packed = product->input + token * width + column * vectors * LANES,
                .sums = scratch->sums + token * PANEL_ROWS,
                .panel = scratch->panel,
                .first = token == 0,
                .only = tokens == product->tokens,
            };
            WITH_CONSTANT(vectors, TILE_VECTORS, run_pass, &pass);
            if (column + pass.depth == width)
                transpose(product->output + token * stride + product->first_row, stride, pass.sums,
                          TILE_TOKENS, product->rows, tokens);
        }
    }
}
