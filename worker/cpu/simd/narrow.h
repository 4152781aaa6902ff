/* Products for a few tokens: dot products, with the weights widened in registers. */
#pragma once

#include "worker/cpu/simd/vector.h"

enum { DOT_ROWS = 4, DOT_TOKENS = TILE_VECTORS };

INLINE void dot_block(int tokens, int rows, enum dtype dtype, const struct product *product,
                      size_t token, size_t row)
{
    size_t width = product->weight->columns, whole = width - width % LANES;
    size_t row_bytes = width * dtype_bytes(dtype);
    const char *weights = (const char *)product->weight->data + row * row_bytes;
    const float *input = product->input + token * width;

    struct tile tile;
    tile_start(&tile, rows, tokens, nullptr, 0);
    for (size_t k = 0; k < whole; k += LANES) {
        /* The rows that come next, in order of address: hardware prefetch stops at each page. */
        size_t ahead = rows * (row_bytes + k * dtype_bytes(dtype));
        UNROLLED (line, (int)howmany(rows * LANES * dtype_bytes(dtype), CACHE_LINE))
            __builtin_prefetch(weights + ahead + line * CACHE_LINE);
        UNROLLED (r, rows) {
            vec weight = load_as(dtype, weights + r * row_bytes, k);
            UNROLLED (t, tokens)
                tile.sums[r][t] += weight * load(input + t * width + k);
        }
    }

    size_t stride = product->weight->rows;
    float *output = product->output + token * stride + row;
    UNROLLED (t, tokens)
        UNROLLED (r, rows)
            output[t * stride + r] = sum_lanes(tile.sums[r][t]);
    for (size_t k = whole; k < width; k++)
        for (int t = 0; t < tokens; t++)
            for (int r = 0; r < rows; r++)
                output[t * stride + r] +=
                    dtype_load(dtype, weights + r * row_bytes, k) * input[t * width + k];
}

INLINE void multiply_narrow_as(enum dtype dtype, const struct product *product)
{
    size_t row = product->first_row, end = row + product->rows;
    for (; row + DOT_ROWS <= end; row += DOT_ROWS) {
        for (size_t token = 0; token < product->tokens; token += DOT_TOKENS) {
            size_t tokens = MIN((size_t)DOT_TOKENS, product->tokens - token);
            WITH_CONSTANT(tokens, DOT_TOKENS, dot_block, DOT_ROWS, dtype, product, token, row);
        }
    }
    for (; row < end; row++)
        for (size_t token = 0; token < product->tokens; token++)
            dot_block(1, 1, dtype, product, token, row);
}

TARGET static void multiply_narrow(const struct product *product)
{
    if (product->weight->dtype == DTYPE_BF16)
        multiply_narrow_as(DTYPE_BF16, product);
    else if (product->weight->dtype == DTYPE_F16)
        multiply_narrow_as(DTYPE_F16, product);
    else
        multiply_narrow_as(DTYPE_F32, product);
}
