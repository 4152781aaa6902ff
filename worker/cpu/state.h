/* What the cpu back end's files share. */
#pragma once

#include "worker/cpu/kernels.h"
#include "worker/cpu/team.h"
#include "worker/model/model.h"

enum {
    LOGIT_ROWS = 64,      /* sequences whose logits are held at once */
    TASKS_PER_THREAD = 4, /* enough that a slow thread's last one is short */
};

/* One token of a slice. */
struct token_place {
    struct backend_span *span;
    uint32_t position; /* in its sequence */
};

/* Consecutive (token, query head) pairs of one sequence and one KV head. */
struct query_block {
    uint32_t token, kv_head; /* `token` is the slice's first of that sequence */
    uint32_t first_pair, pairs;
};

struct cpu {
    struct backend backend;
    const struct model *model;
    const struct kernels *kernels;
    struct team *team;
    uint32_t threads;

    /* [layers][kv_heads][pages], each of kv_page_floats(). */
    float *pool, *host_tier;
    uint64_t copies_done;

    /* The slice in progress: up to SLICE_TOKENS tokens of a step, of any sequences. */
    struct token_place places[SLICE_TOKENS];
    uint32_t tokens, layer;

    /* Activations, a row for each of its tokens. */
    float *residual, *normed, *change; /* hidden_size; `change` is yet to be added to `residual` */
    float *queries, *attended;         /* heads * head_dim */
    float *keys, *values;              /* kv_heads * head_dim */
    float *gate, *up;                  /* intermediate_size */
    float *turns;                      /* head_dim: RoPE's cosines and sines */
    float *packed;                     /* the widest input of a product */

    struct query_block *blocks;
    struct attention_sums *partial_sums; /* [2 * TASKS_PER_THREAD * threads] */
    struct scratch *scratch;             /* [threads] */

    /* Sequences that wait for a token, with their last hidden states. */
    struct backend_span *sampling[LOGIT_ROWS];
    uint32_t sampling_count;
    float *finals, *logits;

    void *memory; /* one mapping holds every array */
    size_t memory_bytes;
    struct sampler *samplers[]; /* [threads] */
};

/* Page 0 of one KV head of the layer in progress. */
static inline float *cpu_head_pool(const struct cpu *cpu, uint32_t kv_head)
{
    const struct model_config *config = &cpu->model->config;
    size_t head = (size_t)cpu->layer * config->kv_heads + kv_head;
    return cpu->pool + head * cpu->backend.limits.pool_pages * kv_page_floats(config->head_dim);
}
