/* The forward pass, on one stream. The residual is fp32 and the other activations are bf16. */
#pragma once

#include "worker/cuda/batch.h"
#include "worker/cuda/graphs.h"
#include "worker/cuda/weights.h"

/* KV as [page][layer][K, V][kv_head][PAGE_TOKENS][head_dim], so that a page moves in one copy. */
struct forward_pool {
    void *data;
    size_t page_bytes;
    uint32_t pages;
};

struct forward {
    const struct model_config *config;
    struct attention_config attention;
    struct weights weights;
    struct matmul *matmul;
    cudaStream_t stream;
    struct graphs graphs;
    struct batch_layout at;

    /* Pinned. The caller packs a batch into the first, and finds an int32_t token for each span
     * that samples in the second: -1 if its logits were all NaN. */
    void *host_batch, *host_chosen;

    /* On the device. From `residual` to `activated`, each has a row per token. */
    void *batch, *attention_workspace;
    void *residual, *normed, *delta, *qkv, *attended, *gate_up, *activated;
    void *logits;
};

/* Takes a zeroed struct. `model` and `memory` must outlive it. Call forward_free() even after a
 * failure. */
int forward_init(struct forward *forward, const struct model *model,
                 const struct backend_limits *limits, struct memory *memory, struct error *error);
void forward_free(struct forward *forward);

/* Records graphs for the small steps, which are tied to this pool from then on. */
int forward_record(struct forward *forward, const struct backend_limits *limits,
                   const struct forward_pool *pool, struct error *error);

/* Runs the batch in `host_batch`, of at least one token, and waits for its end. */
int forward_run(struct forward *forward, const struct batch *batch, const struct forward_pool *pool,
                struct error *error);

/* Copies the last run's logits for the `row`th of the spans that sample to the host. */
int forward_fetch_logits(const struct forward *forward, uint32_t row, float *logits,
                         struct error *error);
