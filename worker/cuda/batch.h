/* Packs all that the kernels need to know of a step into one block. Makes no CUDA call. Its parts
 * start at offsets that depend on the limits alone, so that a graph can serve any step:
 *
 *   struct batch_token [rows]        the spans back to back, then padding
 *   int32_t [samples]                the last token of each span that samples
 *   struct sampling [samples]
 *   attention's plan                 these four go in one transfer
 *   int32_t []                       attention's page table goes in another
 *
 * The decodes that lead a step are put in order of their pages, so that those with a common prefix
 * are neighbours. The samples stay in the order of the spans. */
#pragma once

#include "worker/cuda/attention/attention.h"

enum {
    BATCH_PADDING = -1,          /* the page of a row that holds no token */
    BATCH_PADDED_ROWS_MAX = 256, /* larger steps are not padded */
};

struct batch_token {
    int32_t id;
    int32_t position; /* in its sequence */
    int32_t page;     /* where its KV goes, at slot position % PAGE_TOKENS */
};

/* Byte offsets, each a multiple of 16. */
struct batch_layout {
    size_t sample_rows_at, samplings_at, plan_at, page_table_at;
    size_t sequences_at, order_at; /* scratch space, which stays on the host */
    size_t bytes;
};

struct batch {
    uint32_t tokens, rows, samples;
    size_t plan_bytes, page_table_bytes; /* multiples of 16 */
    uint32_t attention_kernels;
};

struct batch_layout batch_lay_out(const struct backend_limits *limits,
                                  const struct attention_config *attention);

/* Rounds a small step up to one of a few sizes. */
uint32_t batch_rows(const struct backend_limits *limits, uint32_t tokens);

/* `block` holds the layout's bytes. The kernels trust their indices, so this refuses any token,
 * page or length that is outside the back end's limits. */
int batch_pack(struct batch *batch, void *block, const struct backend *backend,
               const struct attention_config *attention, const struct backend_span *spans,
               size_t count, struct error *error);
