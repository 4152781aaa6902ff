/* The vector type, and what every kernel does with it. The including file defines:
 *
 *   TARGET               the attribute that enables its instructions
 *   LANES                floats in a vector
 *   TILE_VECTORS         how many vectors wide a tile of sums may be and still stay in registers
 *   LOAD_BF16, LOAD_F16  a vector's worth of 16-bit floats, widened */
#pragma once

#include <math.h>

#include "worker/cpu/kernels.h"

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int32_t ivec __attribute__((vector_size(4 * LANES)));
typedef uint32_t uvec __attribute__((vector_size(4 * LANES)));
typedef vec unaligned_vec __attribute__((aligned(1), may_alias));
typedef float quad __attribute__((vector_size(16)));

/* For functions whose size arguments are constants at each call, so that loops unroll and arrays of
 * vectors become registers. */
#define INLINE TARGET static inline __attribute__((always_inline))
/* NOLINTBEGIN(bugprone-macro-parentheses): `index` is a declarator */
#define UNROLLED(index, count)                                                                     \
    _Pragma("GCC unroll 16") for (int index = 0; index < (count); index++)
/* NOLINTEND(bugprone-macro-parentheses) */

enum { TILE_ROWS = 6, CACHE_LINE = 64 };

INLINE vec load(const void *at)
{
    return *(const unaligned_vec *)at;
}

INLINE void store(float *at, vec value)
{
    *(unaligned_vec *)at = value;
}

INLINE vec splat(float value)
{
    return value - (vec){}; /* unlike adding 0, subtracting it is no operation */
}

INLINE vec load_as(enum dtype dtype, const void *data, size_t index)
{
    const void *at = (const char *)data + index * dtype_bytes(dtype);
    if (dtype == DTYPE_BF16)
        return (vec)LOAD_BF16(at);
    return dtype == DTYPE_F16 ? (vec)LOAD_F16(at) : load(at);
}

INLINE vec choose(ivec mask, vec yes, vec no)
{
    return (vec)((mask & (ivec)yes) | (~mask & (ivec)no));
}

/* By quads first, which compilers turn into extractions and not scalar code. */
INLINE float sum_lanes(vec value)
{
    union {
        vec whole;
        quad quads[LANES / 4];
    } parts = {value};
    quad sum = parts.quads[0];
    UNROLLED (i, LANES / 4 - 1)
        sum += parts.quads[i + 1];
    sum += __builtin_shufflevector(sum, sum, 2, 3, 0, 1);
    return sum[0] + sum[1];
}

/* e^x within 2e-7 of it, for x up to 87. Below -80 it is 0, so that no subnormal slows what
 * follows. NaN stays NaN. */
INLINE vec exponential(vec x)
{
    const float round_off = 0x1.8p23F; /* adding it leaves the nearest integer in the low bits */
    const float ln2_high = 0x1.62e4p-1F, ln2_low = (float)(M_LN2 - 0x1.62e4p-1);
    vec shifted = x * (float)M_LOG2E + round_off;
    vec n = shifted - round_off;
    vec r = x - n * ln2_high - n * ln2_low;
    vec series = r * (1.0F / 720) + 1.0F / 120;
    series = ((((series * r + 1.0F / 24) * r + 1.0F / 6) * r + 0.5F) * r + 1) * r + 1;
    vec power = (vec)(((uvec)shifted + 127) << 23);
    return choose(x < -80.0F, splat(0), series * power);
}

INLINE void widen_as(enum dtype dtype, float *out, const void *data, size_t first, size_t count)
{
    size_t i = 0;
    for (; i + LANES <= count; i += LANES)
        store(out + i, load_as(dtype, data, first + i));
    for (; i < count; i++)
        out[i] = dtype_load(dtype, data, first + i);
}

/* Converts a block of the weight to floats, in rows of PANEL_DEPTH. */
INLINE void widen_rows(float *panel, const struct tensor *weight, size_t first_row, size_t rows,
                       size_t column, size_t depth)
{
    for (size_t row = 0; row < rows; row++, panel += PANEL_DEPTH) {
        size_t first = (first_row + row) * weight->columns + column;
        if (weight->dtype == DTYPE_BF16) /* the usual type gets a loop without a branch */
            widen_as(DTYPE_BF16, panel, weight->data, first, depth);
        else
            widen_as(weight->dtype, panel, weight->data, first, depth);
    }
}

/* A block of sums in registers: the inner loop of wide products and of attention. */
struct tile {
    vec sums[TILE_ROWS][TILE_VECTORS];
};

/* From memory, or from zero if `from` is null. */
INLINE void tile_start(struct tile *tile, int rows, int vectors, const float *from, size_t stride)
{
    UNROLLED (r, rows)
        UNROLLED (v, vectors)
            tile->sums[r][v] = from ? load(from + r * stride + v * LANES) : splat(0);
}

/* sums[r][v] += the sum over k < depth of scalars[r][k] * the vector at columns[v][k * step].
 * Unless `ahead` is 0, it prefetches what lies that many floats past each vector. */
INLINE void tile_add(struct tile *tile, int rows, int vectors, const float *scalars, size_t stride,
                     const float *const *columns, size_t step, size_t depth, ptrdiff_t ahead)
{
    for (size_t k = 0; k < depth; k++) {
        if (ahead)
            UNROLLED (line, (int)howmany(vectors * sizeof(vec), CACHE_LINE))
                __builtin_prefetch(columns[line * CACHE_LINE / sizeof(vec)] + k * step + ahead);
        vec loaded[TILE_VECTORS];
        UNROLLED (v, vectors)
            loaded[v] = load(columns[v] + k * step);
        UNROLLED (r, rows)
            UNROLLED (v, vectors)
                tile->sums[r][v] += scalars[r * stride + k] * loaded[v];
    }
}

/* The same, for columns that lie side by side. */
INLINE void tile_add_adjacent(struct tile *tile, int rows, int vectors, const float *scalars,
                              size_t stride, const float *first_column, size_t step, size_t depth,
                              ptrdiff_t ahead)
{
    const float *columns[TILE_VECTORS];
    UNROLLED (v, vectors)
        columns[v] = first_column + v * LANES;
    tile_add(tile, rows, vectors, scalars, stride, columns, step, depth, ahead);
}

INLINE void tile_store(const struct tile *tile, int rows, int vectors, float *to, size_t stride)
{
    UNROLLED (r, rows)
        UNROLLED (v, vectors)
            store(to + r * stride + v * LANES, tile->sums[r][v]);
}

/* Calls `function(N, ...)` with N a constant equal to `count`, which is from 1 to `max`, at most 6.
 */
#define WITH_CONSTANT(count, max, function, ...)                                                   \
    ((count) == (max)            ? function(max, __VA_ARGS__)                                      \
     : (count) == 1              ? function(1, __VA_ARGS__)                                        \
     : (count) == 2 && (max) > 2 ? function(MIN(2, max), __VA_ARGS__)                              \
     : (count) == 3 && (max) > 3 ? function(MIN(3, max), __VA_ARGS__)                              \
     : (count) == 4 && (max) > 4 ? function(MIN(4, max), __VA_ARGS__)                              \
     : (count) == 5 && (max) > 5 ? function(MIN(5, max), __VA_ARGS__)                              \
                                 : __builtin_trap())
