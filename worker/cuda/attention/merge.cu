/* Combines the partial results of split KV ranges, in a fixed order. The kernel is bound by
 * latency, so a warp loads many parts at once: of one row, or of several rows if each has few. */
#include <math.h>

#include "worker/cuda/attention/kernels.cuh"

namespace attention
{
namespace
{

constexpr int WARPS = ATTENTION_MERGE_ROWS;

/* Four columns of one row. */
struct weighted_average {
    float4 o = {};
    float reference = -1e30f, sum = 0;

    template <int N> DEVICE void add(const float4 (&part)[N], const float (&lse)[N])
    {
        float next = reference;
#pragma unroll
        for (int i = 0; i < N; i++)
            next = fmaxf(next, lse[i]);
        const float c = exp2_fast(reference - next);
        reference = next;
        sum *= c;
        o = {o.x * c, o.y * c, o.z * c, o.w * c};
#pragma unroll
        for (int i = 0; i < N; i++) {
            const float w = exp2_fast(lse[i] - reference);
            sum += w;
            o = {o.x + w * part[i].x, o.y + w * part[i].y, o.z + w * part[i].z,
                 o.w + w * part[i].w};
        }
    }

    DEVICE uint2 packed() const
    {
        const float c = __fdividef(1, sum);
        return {pack_bf16(o.x * c, o.y * c), pack_bf16(o.z * c, o.w * c)};
    }
};

/* Merges rows first_row + r * WARPS for r < ROWS, PARTS parts at a time. */
template <int D, int ROWS, int PARTS>
DEVICE void merge_rows(const kernel_params &p, const attention_item &it, int first_row, int column)
{
    if (first_row >= it.rows || column >= D)
        return;
    weighted_average average[ROWS];
    const int parts = it.parts + it.shared.parts;
#pragma unroll 1
    for (int first = 0; first < parts; first += PARTS) {
        float4 part[ROWS][PARTS];
        float lse[ROWS][PARTS];
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
#pragma unroll
            for (int i = 0; i < PARTS; i++) {
                const int row = first_row + r * WARPS;
                const int shared = first + i - it.parts;
                const unsigned at =
                    row + (shared < 0 ? it.partial + (first + i) * it.part_stride
                                      : it.shared.partial + shared * it.shared.part_stride);
                const bool valid = first + i < parts && row < it.rows;
                const float4 *from =
                    reinterpret_cast<const float4 *>(p.partial_out + (at * D + column));
                part[r][i] = valid ? __ldcg(from) : float4{};
                lse[r][i] = valid ? __ldcg(p.partial_lse + at) : -INFINITY;
            }
        }
#pragma unroll
        for (int r = 0; r < ROWS; r++)
            average[r].add(part[r], lse[r]);
    }
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
        const int row = first_row + r * WARPS;
        bf16 *to = p.out + p.row_offset<D>(it, row, p.out_stride) + column;
        if (row < it.rows)
            *reinterpret_cast<uint2 *>(to) = average[r].packed();
    }
}

template <int D>
__global__ void __launch_bounds__(WARPS * 32, 1) merge_kernel(const kernel_params p)
{
    const int row = warp_id(), column = 4 * lane_id();
    attention_item it = p.item(p.first_item + blockIdx.x);
    allow_next_kernel();
    wait_for_previous_kernel();
    for (;;) {
        const attention_item next = p.item(it.next);
        if (it.rows > WARPS) {
            merge_rows<D, ATTENTION_MERGE_ROWS_FEW_PARTS / WARPS, 2>(p, it, row, column);
        } else if (it.parts + it.shared.parts <= 8) {
            merge_rows<D, 1, 8>(p, it, row, column);
        } else {
            merge_rows<D, 1, 16>(p, it, row, column);
        }
        if (!it.next)
            return;
        it = next;
    }
}

} // namespace

cudaError_t launch_merge(const attention_config &c, const kernel_params &p, cudaStream_t stream)
{
    const unsigned blocks = attention_queue_blocks(&c, ATTENTION_MERGE);
    return launch_early(c.head_dim == 64 ? merge_kernel<64> : merge_kernel<128>,
                        {blocks, WARPS * 32}, stream, p);
}

} // namespace attention
