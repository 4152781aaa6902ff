/* What one warp does with 16 rows: load Q, mask, online softmax, store.
 *
 * mma.sync and wgmma share one accumulator layout, so both kernels use these. Register i of a lane
 * holds row lane / 4 + 8 * half_of(i), column 8 * (i / 4) + 2 * (lane % 4) + i % 2. */
#pragma once

#include <math.h>

#include "worker/cuda/attention/kernels.cuh"

namespace attention
{

DEVICE constexpr int half_of(int i)
{
    return i / 2 % 2;
}

/* Byte offset of a 16-byte chunk in a [row][D] tile, swizzled against bank conflicts. */
template <int D> DEVICE uint32_t tile_offset(int row, int chunk)
{
    return row * D * 2 + (chunk ^ (row & 7)) * 16;
}

/* Calls f(row, chunk) for this lane's share of a 16 x D tile, in coalesced order. */
template <int D, class F> DEVICE void for_each_chunk(F f)
{
    constexpr int CHUNKS = D / 8;
#pragma unroll
    for (int row = 0; row < 16; row += 32 / CHUNKS) {
        f(row + lane_id() / CHUNKS, lane_id() % CHUNKS);
    }
}

/* Starts copying rows [first, first + 16) of the item's Q to `tile`; missing rows become zeros. */
template <int D>
DEVICE void fetch_q(const kernel_params &p, const attention_item &it, int first, uint32_t tile)
{
    for_each_chunk<D>([&](int row, int chunk) {
        const bool valid = first + row < it.rows;
        const bf16 *from =
            p.q + p.row_offset<D>(it, valid ? first + row : 0, p.q_stride) + chunk * 8;
        copy_async(tile + tile_offset<D>(row, chunk), from, valid);
    });
}

/* Reads columns [16 step, 16 step + 16) of a Q tile as an A operand. */
template <int D> DEVICE void read_q(uint32_t *a, uint32_t tile, int step)
{
    load_matrices(a, tile + tile_offset<D>(lane_id() % 16, 2 * step + lane_id() / 16));
}

/* Also hides slots past the sequence's end, NaN included, since it overwrites the scores. */
struct causal_mask {
    int last[2]; /* last visible KV token of this lane's two rows, less the lane's column offset */
    int all_see; /* every row of the warp sees the tokens before this one */

    DEVICE void reset(const kernel_params &p, const attention_item &it, int first)
    {
        all_see = it.prefix + p.token(it, first) + 1;
#pragma unroll
        for (int h = 0; h < 2; h++) {
            last[h] = it.prefix + p.token(it, first + lane_id() / 4 + 8 * h) - 2 * (lane_id() % 4);
        }
    }

    /* `s` holds the scores of the 2 N tokens from `kv` on. */
    template <int N> DEVICE void apply(float (&s)[N], int kv) const
    {
        if (kv + 2 * N <= all_see)
            return;
#pragma unroll
        for (int i = 0; i < N; i++) {
            if (i / 4 * 8 + i % 2 > last[half_of(i)] - kv)
                s[i] = -INFINITY;
        }
    }
};

/* Online softmax in base 2. A row's reference follows its maximum only when that gains more than
 * SLACK, so most steps skip rescaling the output; weights stay below 2^SLACK. */
struct online_softmax {
    static constexpr float SLACK = 8;
    float reference[2];  /* starts finite, so that a fully masked row gives zeros and not NaN */
    float sum[2];        /* this lane's columns only */
    float correction[2]; /* what the last step requires of the output so far */

    DEVICE void reset()
    {
        reference[0] = reference[1] = -1e30f;
        sum[0] = sum[1] = 0;
    }

    /* Turns scores into weights, in place. */
    template <int N> DEVICE void step(float (&s)[N], float scale)
    {
#pragma unroll
        for (int h = 0; h < 2; h++) {
            float even = s[2 * h], odd = s[2 * h + 1];
#pragma unroll
            for (int i = 2 * h + 4; i < N; i += 4)
                even = fmaxf(even, s[i]), odd = fmaxf(odd, s[i + 1]);
            float top = fmaxf(even, odd);
            top = fmaxf(top, __shfl_xor_sync(ALL_LANES, top, 1));
            top = fmaxf(top, __shfl_xor_sync(ALL_LANES, top, 2)) * scale;
            const float next = top > reference[h] + SLACK ? top : reference[h];
            correction[h] = exp2_fast(reference[h] - next);
            reference[h] = next;
            sum[h] *= correction[h];
        }
#pragma unroll
        for (int i = 0; i < N; i++) {
            s[i] = exp2_fast(fmaf(s[i], scale, -reference[half_of(i)]));
            sum[half_of(i)] += s[i];
        }
    }

    template <int N> DEVICE void rescale(float (&o)[N]) const
    {
        if (__all_sync(ALL_LANES, correction[0] == 1 && correction[1] == 1))
            return;
#pragma unroll
        for (int i = 0; i < N; i++)
            o[i] *= correction[half_of(i)];
    }
};

/* Rounds weights to bf16; each four registers are the A operand for 16 tokens. */
template <int N> DEVICE void pack_weights(uint32_t (&packed)[N / 2], const float (&s)[N])
{
#pragma unroll
    for (int i = 0; i < N / 2; i++)
        packed[i] = pack_bf16(s[2 * i], s[2 * i + 1]);
}

template <int N> DEVICE void clear(float (&r)[N])
{
#pragma unroll
    for (int i = 0; i < N; i++)
        r[i] = 0;
}

/* Normalises rows [first, first + 16) and writes them to the workspace, or to `out` by way of
 * `tile`, which this warp alone may be using. */
template <int D>
DEVICE void store_rows(const kernel_params &p, const attention_item &it, int first,
                       const float (&o)[D / 2], const online_softmax &softmax, uint32_t tile)
{
    __syncwarp();
#pragma unroll
    for (int h = 0; h < 2; h++) {
        float sum = softmax.sum[h];
        sum += __shfl_xor_sync(ALL_LANES, sum, 1);
        sum += __shfl_xor_sync(ALL_LANES, sum, 2);
        const float inverse = sum == 0 ? 0 : __fdividef(1, sum);
        const int row = lane_id() / 4 + 8 * h, pair = lane_id() % 4;
        if (it.partial < 0) {
#pragma unroll
            for (int c = 0; c < D / 8; c++) {
                store_shared(tile + tile_offset<D>(row, c) + 4 * pair,
                             pack_bf16(o[4 * c + 2 * h] * inverse, o[4 * c + 2 * h + 1] * inverse));
            }
        } else if (first + row < it.rows) {
            const int at = it.partial + first + row;
            float2 *to = reinterpret_cast<float2 *>(p.partial_out + size_t(at) * D) + pair;
#pragma unroll
            for (int c = 0; c < D / 8; c++) {
                to[4 * c] = {o[4 * c + 2 * h] * inverse, o[4 * c + 2 * h + 1] * inverse};
            }
            if (pair == 0)
                p.partial_lse[at] = softmax.reference[h] + __log2f(sum);
        }
    }
    if (it.partial >= 0)
        return;
    __syncwarp();
    for_each_chunk<D>([&](int row, int chunk) {
        const uint4 value = load_shared_16(tile + tile_offset<D>(row, chunk));
        bf16 *to = p.out + p.row_offset<D>(it, first + row, p.out_stride) + chunk * 8;
        if (first + row < it.rows)
            store_global_16(to, value);
    });
    __syncwarp();
}

} // namespace attention
