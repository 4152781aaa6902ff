/* Causal attention over a paged KV cache: bf16 in and out, fp32 softmax, ragged batches.
 *
 * Once per model: attention_init(). Once per step: attention_plan() on the host, then copy the plan
 * to the device. Once per layer: attention_run(). Each returns 0, or -1 with the cause in `error`.
 *
 * The first kv_len slots of a sequence must be finite; later ones may hold anything, NaN included.
 * Page numbers are not checked. Sequences may share pages, and neighbours that decode then read a
 * long common prefix together. */
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

#include "worker/model/backend.h"

enum { ATTENTION_GROUP_MAX = 128 }; /* query heads per KV head */

struct attention_config {
    int32_t q_heads, kv_heads, head_dim;
    int32_t sm_count;
    bool hopper; /* clear it to use the portable kernel only */
};

/* The last q_len of a sequence's kv_len tokens are new; their K and V are already in the cache. */
struct attention_sequence {
    int32_t q_len; /* 1 <= q_len <= kv_len */
    int32_t kv_len;
    int32_t page_begin; /* where its ceil(kv_len / 16) entries start in the page table */
    int32_t same_pages; /* how many of them, from the first on, equal the previous sequence's */
};

struct attention_plan_info {
    size_t bytes;     /* how much of the plan to copy to the device */
    uint32_t kernels; /* bit set of the kernels that have work */
};

/* Device pointers, 16-byte aligned. Strides count elements and are multiples of 8. */
struct attention_tensors {
    const void *q;       /* [token][q_heads][head_dim], the sequences back to back */
    void *out;           /* same shape */
    const void *k_cache; /* [page][kv_heads][16][head_dim] */
    const void *v_cache; /* same shape */
    const int32_t *page_table;
    const void *plan;
    void *workspace;     /* attention_workspace_bytes(), one per stream; needs no initialisation */
    int64_t q_stride;    /* between tokens of q */
    int64_t out_stride;  /* between tokens of out */
    int64_t page_stride; /* between pages of either cache */
    int32_t num_pages;
    float scale; /* positive; usually 1 / sqrt(head_dim) */
};

/* Refuses a head shape that the kernels are not built for. Makes no CUDA call. */
int attention_check_heads(int q_heads, int kv_heads, int head_dim, struct error *error);

/* Fills `config` for the current device and prepares the kernels there. */
int attention_init(struct attention_config *config, int q_heads, int kv_heads, int head_dim,
                   struct error *error);

/* Upper bounds, so that both buffers can be allocated once. */
size_t attention_plan_bytes(const struct attention_config *config, int max_sequences,
                            int max_q_tokens);
size_t attention_workspace_bytes(const struct attention_config *config);

/* Writes the batch's schedule to host memory. Makes no CUDA call. */
int attention_plan(const struct attention_config *config,
                   const struct attention_sequence *sequences, int count, void *plan,
                   size_t capacity, struct attention_plan_info *info, struct error *error);

/* Enqueues the work on `stream` (a cudaStream_t) without allocating or synchronising. */
int attention_run(const struct attention_config *config, const struct attention_tensors *tensors,
                  uint32_t kernels, void *stream, struct error *error);

#ifdef __cplusplus
}
#endif
