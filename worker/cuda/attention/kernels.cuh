/* What every kernel receives, and the host entry points of each kernel file. */
#pragma once

#include <cuda_bf16.h>
#include <cuda_runtime.h>

#include "worker/cuda/attention/work.h"
#include "worker/cuda/launch.cuh"
#include "worker/cuda/ptx.cuh"

namespace attention
{

using namespace ptx;
using bf16 = __nv_bfloat16;

struct kernel_params {
    const bf16 *q, *k, *v;
    bf16 *out;
    const int32_t *page_table;
    const attention_item *items;
    float *partial_out, *partial_lse;
    int64_t q_stride, out_stride, page_stride;
    int first_item; /* of block 0 of this launch */
    int group;
    uint32_t group_inverse; /* ceil(2^31 / group) */
    float scale_log2;

    __device__ attention_item item(int index) const
    {
        const int4 *from = reinterpret_cast<const int4 *>(items + index);
        const int4 a = __ldg(from), b = __ldg(from + 1), c = __ldg(from + 2);
        return {a.x, a.y, a.z, a.w, {{b.x, b.y, b.z, b.w}}, c.x, c.y, c.z, c.w};
    }

    /* The page that holds token `kv` of the item's sequence, or -1 past the item's end. */
    __device__ int page(const attention_item &it, int kv) const
    {
        return kv < it.kv_end ? __ldg(page_table + it.page_begin + kv / PAGE_TOKENS) : -1;
    }

    /* Which of its sequence's new tokens the item's row belongs to. */
    __device__ int token(const attention_item &it, int row) const
    {
        return __umulhi(2 * (it.row_begin + row), group_inverse);
    }

    /* Element offset of the item's row in q or out. */
    template <int D>
    __device__ int64_t row_offset(const attention_item &it, int row, int64_t stride) const
    {
        const int t = token(it, row);
        return (it.q_begin + t) * stride +
               ((it.kv_head - t) * group + it.row_begin + row) * int64_t{D};
    }
};

cudaError_t init_portable(int head_dim);
cudaError_t init_hopper(int head_dim);
cudaError_t launch_portable(const attention_config &c, attention_queue queue,
                            const kernel_params &p, cudaStream_t stream);
cudaError_t launch_hopper(const attention_config &c, const kernel_params &p, int num_pages,
                          cudaStream_t stream);
cudaError_t launch_merge(const attention_config &c, const kernel_params &p, cudaStream_t stream);

} // namespace attention
