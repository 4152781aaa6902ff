/* The kernels between the matrix products and attention. All compute in fp32.
 *
 * Pointers are the device's, aligned to 16 bytes, and `void` ones hold bf16. Each call enqueues one
 * kernel on `stream` and neither allocates nor synchronises. Row counts are at least 1. */
#pragma once

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "worker/cuda/batch.h"

/* Widths are multiples of this many values: one 16-byte access of bf16. */
enum { LAYERS_WIDTH_MULTIPLE = 8 };

/* residual[t] = table[tokens[t].id], with rows of `width`. */
cudaError_t layers_embed(float *residual, const void *table, const struct batch_token *tokens,
                         int rows, int width, cudaStream_t stream);

/* For each i, with r = picked[i]: residual[r] += delta[r]; out[i] = rms_norm(residual[r]). */
struct layers_norm {
    void *out;
    float *residual;
    const void *delta;     /* null adds nothing */
    const int32_t *picked; /* all different; null means r = i */
    bool delta_is_picked;  /* it has rows for the picked only, so delta[i] is added */
    const float *weight;
    int width;
    float epsilon;
};
cudaError_t layers_add_norm(const struct layers_norm *norm, int rows, cudaStream_t stream);

/* Norms and rotates each token's queries, in place, and its keys, into the cache; stores its values
 * there too. Skips padding. */
struct layers_rope {
    void *qkv;               /* [token][heads + 2 * kv_heads][head_dim] */
    void *k_cache, *v_cache; /* [page][kv_heads][PAGE_TOKENS][head_dim] */
    int64_t page_stride;     /* in values */
    const struct batch_token *tokens;
    const float *q_norm, *k_norm;   /* [head_dim], or both null */
    const float *inverse_frequency; /* as in struct rope, with `scale` */
    float scale, epsilon;
    int heads, kv_heads, head_dim; /* head_dim is 64 or 128 */
};
cudaError_t layers_rope_store(const struct layers_rope *rope, int rows, cudaStream_t stream);

/* out[t] = silu(gate_up[t][0]) * gate_up[t][1], with `gate_up` as [token][2][width]. */
cudaError_t layers_swiglu(void *out, const void *gate_up, int rows, int width, cudaStream_t stream);

/* Copies a multiple of 16 bytes from pinned memory. A kernel does it, since cudaMemcpyAsync()
 * would share the copy engines with the host tier, and a step could wait there behind its pages. */
cudaError_t layers_transfer(void *to, const void *from, size_t bytes, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
