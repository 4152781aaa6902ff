/* attention_init and attention_run: argument checks and kernel dispatch. */
#include <initializer_list>

#include "worker/cuda/attention/kernels.cuh"
#include "worker/cuda/status.h"

using namespace attention;

namespace
{

bool valid(const attention_config &c, const attention_tensors &t)
{
    const void *const vectors[] = {t.q, t.out, t.k_cache, t.v_cache, t.plan, t.workspace};
    for (const void *pointer : vectors) {
        if (!pointer || reinterpret_cast<uintptr_t>(pointer) % 16)
            return false;
    }
    const int token = c.q_heads * c.head_dim, page = c.kv_heads * PAGE_TOKENS * c.head_dim;
    return t.page_table && t.num_pages > 0 && t.scale > 0 && t.q_stride >= token &&
           t.out_stride >= token && t.page_stride >= page &&
           (t.q_stride | t.out_stride | t.page_stride) % 8 == 0;
}

kernel_params make_params(const attention_config &c, const attention_tensors &t)
{
    kernel_params p{};
    p.q = static_cast<const bf16 *>(t.q);
    p.k = static_cast<const bf16 *>(t.k_cache);
    p.v = static_cast<const bf16 *>(t.v_cache);
    p.out = static_cast<bf16 *>(t.out);
    p.page_table = t.page_table;
    p.items = static_cast<const attention_item *>(t.plan);
    p.partial_out = static_cast<float *>(t.workspace);
    p.partial_lse = p.partial_out + size_t(attention_workspace_rows(&c)) * c.head_dim;
    p.q_stride = t.q_stride;
    p.out_stride = t.out_stride;
    p.page_stride = t.page_stride;
    p.group = c.q_heads / c.kv_heads;
    p.group_inverse = ((1u << 31) + p.group - 1) / p.group;
    p.scale_log2 = t.scale * 1.44269504f;
    return p;
}

} // namespace

int attention_init(attention_config *config, int q_heads, int kv_heads, int head_dim,
                   struct error *error)
{
    if (attention_check_heads(q_heads, kv_heads, head_dim, error))
        return -1;
    int device, sm_count, major;
    cudaError_t status;
    if ((status = cudaGetDevice(&device)) ||
        (status = cudaDeviceGetAttribute(&sm_count, cudaDevAttrMultiProcessorCount, device)) ||
        (status = cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device)) ||
        (status = init_portable(head_dim)) || (major == 9 && (status = init_hopper(head_dim))))
        return cuda_failed(status, "preparing the attention kernels", error);
    *config = {q_heads, kv_heads, head_dim, sm_count, major == 9};
    return 0;
}

int attention_run(const attention_config *config, const attention_tensors *tensors,
                  uint32_t kernels, void *cuda_stream, struct error *error)
{
    const attention_config &c = *config;
    if (!valid(c, *tensors))
        return error_set(error, "attention was given a misaligned or missing tensor");
    const auto stream = static_cast<cudaStream_t>(cuda_stream);
    kernel_params p = make_params(c, *tensors);
    for (attention_queue queue : {ATTENTION_WIDE, ATTENTION_NARROW, ATTENTION_MERGE}) {
        if (!(kernels >> queue & 1))
            continue;
        p.first_item = attention_queue_begin(&c, queue);
        cudaError_t status;
        if (queue == ATTENTION_MERGE)
            status = launch_merge(c, p, stream);
        else if (queue == ATTENTION_WIDE && c.hopper)
            status = launch_hopper(c, p, tensors->num_pages, stream);
        else
            status = launch_portable(c, queue, p, stream);
        if (cuda_failed(status, "launching attention", error))
            return -1;
    }
    return 0;
}
