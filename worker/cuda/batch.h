/* Packs all that the kernels need to know of a step into one block, for one transfer. Makes no CUDA
 * call. The block's parts, each aligned to 16 bytes:
 *
 *   struct batch_token [tokens]      the spans back to back
 *   int32_t [samples]                the last token of each span that samples
 *   struct attention_sequence [spans]
 *   int32_t []                       attention's page table
 *   attention's plan */
#pragma once

#include "worker/cuda/attention/attention.h"

struct batch_token {
    int32_t id;
    int32_t position; /* in its sequence */
    int32_t page;     /* where its KV goes, at slot position % PAGE_TOKENS */
};

struct batch {
    uint32_t tokens, samples;
    size_t sample_rows_at, page_table_at, plan_at; /* byte offsets */
    size_t bytes;                                  /* a multiple of 16 */
    uint32_t attention_kernels;
};

/* Enough for any step within the limits. */
size_t batch_bytes_max(const struct backend_limits *limits,
                       const struct attention_config *attention);

/* `block` holds batch_bytes_max(). The kernels trust their indices, so this refuses any token, page
 * or length that is outside the back end's limits. */
int batch_pack(struct batch *batch, void *block, const struct backend *backend,
               const struct attention_config *attention, const struct backend_span *spans,
               size_t count, struct error *error);
