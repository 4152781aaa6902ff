#include "worker/cuda/forward.h"

#include <math.h>

#include "worker/cuda/layers.h"
#include "worker/cuda/status.h"

enum { BF16_BYTES = 2 };

/* One run's arguments. */
struct pass {
    struct forward *forward;
    const struct batch *batch;
    const struct forward_pool *pool;
    struct error *error;
};

static size_t qkv_width(const struct model_config *config)
{
    return (size_t)(config->heads + 2 * config->kv_heads) * config->head_dim;
}

static size_t logits_bytes(const struct forward *forward, size_t rows)
{
    return rows * forward->weights.output.outputs * sizeof(float);
}

static int take_buffers(struct forward *forward, const struct backend_limits *limits,
                        struct memory *memory, struct error *error)
{
    const struct model_config *config = forward->config;
    size_t column_bytes = (size_t)limits->step_tokens_max * BF16_BYTES;
    size_t batch_bytes = batch_bytes_max(limits, &forward->attention);
    size_t all_logits_bytes = logits_bytes(forward, limits->step_spans_max);
    const struct {
        void **block;
        size_t bytes;
    } buffers[] = {
        {&forward->batch, batch_bytes},
        {&forward->attention_workspace, attention_workspace_bytes(&forward->attention)},
        {&forward->residual, sizeof(float) * limits->step_tokens_max * config->hidden_size},
        {&forward->normed, column_bytes * config->hidden_size},
        {&forward->delta, column_bytes * config->hidden_size},
        {&forward->qkv, column_bytes * qkv_width(config)},
        {&forward->attended, column_bytes * config->heads * config->head_dim},
        {&forward->gate_up, column_bytes * 2 * config->intermediate_size},
        {&forward->activated, column_bytes * config->intermediate_size},
        {&forward->logits, all_logits_bytes},
    };
    for (size_t i = 0; i < COUNT(buffers); i++)
        if (memory_take_device(memory, buffers[i].block, buffers[i].bytes, "activations", error))
            return -1;
    if (memory_take_pinned(memory, &forward->host_batch, batch_bytes, "a step's input", error))
        return -1;
    return memory_take_pinned(memory, &forward->host_logits, all_logits_bytes, "logits", error);
}

int forward_init(struct forward *forward, const struct model *model,
                 const struct backend_limits *limits, struct memory *memory, struct error *error)
{
    const struct model_config *config = forward->config = &model->config;
    if (attention_init(&forward->attention, config->heads, config->kv_heads, config->head_dim,
                       error) ||
        cuda_failed(cudaStreamCreateWithFlags(&forward->stream, cudaStreamNonBlocking),
                    "creating a stream", error))
        return -1;
    forward->matmul = matmul_new(forward->stream, memory, error);
    if (!forward->matmul || weights_upload(&forward->weights, model, memory, error))
        return -1;
    return take_buffers(forward, limits, memory, error);
}

void forward_free(struct forward *forward)
{
    matmul_free(forward->matmul);
    weights_free(&forward->weights);
    if (forward->stream)
        cudaStreamDestroy(forward->stream);
}

static int project(const struct pass *pass, const struct matmul_linear *linear, const void *x,
                   void *y)
{
    return matmul_apply(pass->forward->matmul, linear, x, y, MATMUL_BF16, pass->batch->tokens,
                        pass->error);
}

/* Fills `normed`: from every token, or from those that sample if their rows are `picked`. */
static int add_and_norm(const struct pass *pass, const void *delta, const float *weight,
                        const int32_t *picked)
{
    const struct forward *forward = pass->forward;
    const struct layers_norm norm = {.out = forward->normed,
                                     .residual = forward->residual,
                                     .delta = delta,
                                     .picked = picked,
                                     .weight = weight,
                                     .width = forward->config->hidden_size,
                                     .epsilon = forward->config->norm_epsilon};
    uint32_t rows = picked ? pass->batch->samples : pass->batch->tokens;
    return cuda_failed(layers_add_norm(&norm, rows, forward->stream), "launching a norm",
                       pass->error);
}

/* From `qkv` to `attended`. All of a step's KV is stored before any of it is read. */
static int attend(const struct pass *pass, uint32_t layer)
{
    const struct forward *forward = pass->forward;
    const struct model_config *config = forward->config;
    size_t layer_bytes = pass->pool->page_bytes / config->layers;
    void *keys = pass->pool->data + layer * layer_bytes, *values = keys + layer_bytes / 2;
    const struct layers_rope rope = {.qkv = forward->qkv,
                                     .k_cache = keys,
                                     .v_cache = values,
                                     .page_stride = pass->pool->page_bytes / BF16_BYTES,
                                     .tokens = forward->batch,
                                     .q_norm = forward->weights.layers[layer].q_norm,
                                     .k_norm = forward->weights.layers[layer].k_norm,
                                     .inverse_frequency = forward->weights.inverse_frequency,
                                     .scale = config->rope.scale,
                                     .epsilon = config->norm_epsilon,
                                     .heads = config->heads,
                                     .kv_heads = config->kv_heads,
                                     .head_dim = config->head_dim};
    const struct attention_tensors tensors = {.q = forward->qkv,
                                              .out = forward->attended,
                                              .k_cache = keys,
                                              .v_cache = values,
                                              .page_table =
                                                  forward->batch + pass->batch->page_table_at,
                                              .plan = forward->batch + pass->batch->plan_at,
                                              .workspace = forward->attention_workspace,
                                              .q_stride = qkv_width(config),
                                              .out_stride = config->heads * config->head_dim,
                                              .page_stride = rope.page_stride,
                                              .num_pages = pass->pool->pages,
                                              .scale = 1 / sqrtf(config->head_dim)};
    if (cuda_failed(layers_rope_store(&rope, pass->batch->tokens, forward->stream),
                    "launching RoPE", pass->error))
        return -1;
    return attention_run(&forward->attention, &tensors, pass->batch->attention_kernels,
                         forward->stream, pass->error);
}

/* Each half of a layer leaves its result in `delta`, and the next norm adds it to the residual. */
static int run_layer(const struct pass *pass, uint32_t layer)
{
    const struct forward *forward = pass->forward;
    const struct weights_layer *weights = &forward->weights.layers[layer];
    if (add_and_norm(pass, layer ? forward->delta : NULL, weights->attention_norm, NULL) ||
        project(pass, &weights->qkv, forward->normed, forward->qkv) || attend(pass, layer) ||
        project(pass, &weights->o, forward->attended, forward->delta))
        return -1;
    if (add_and_norm(pass, forward->delta, weights->mlp_norm, NULL) ||
        project(pass, &weights->gate_up, forward->normed, forward->gate_up) ||
        cuda_failed(layers_swiglu(forward->activated, forward->gate_up, pass->batch->tokens,
                                  forward->config->intermediate_size, forward->stream),
                    "launching SwiGLU", pass->error))
        return -1;
    return project(pass, &weights->down, forward->activated, forward->delta);
}

static int fetch_logits(const struct pass *pass)
{
    const struct forward *forward = pass->forward;
    if (add_and_norm(pass, forward->delta, forward->weights.final_norm,
                     forward->batch + pass->batch->sample_rows_at) ||
        matmul_apply(forward->matmul, &forward->weights.output, forward->normed, forward->logits,
                     MATMUL_F32, pass->batch->samples, pass->error))
        return -1;
    return cuda_failed(layers_transfer(forward->host_logits, forward->logits,
                                       logits_bytes(forward, pass->batch->samples),
                                       forward->stream),
                       "fetching logits", pass->error);
}

int forward_run(struct forward *forward, const struct batch *batch, const struct forward_pool *pool,
                struct error *error)
{
    const struct pass pass = {forward, batch, pool, error};
    if (cuda_failed(
            layers_transfer(forward->batch, forward->host_batch, batch->bytes, forward->stream),
            "sending a step", error) ||
        cuda_failed(layers_embed(forward->residual, forward->weights.embedding.weight,
                                 forward->batch, batch->tokens, forward->config->hidden_size,
                                 forward->stream),
                    "launching the embedding", error))
        return -1;
    for (uint32_t layer = 0; layer < forward->config->layers; layer++)
        if (run_layer(&pass, layer))
            return -1;
    if (batch->samples && fetch_logits(&pass))
        return -1;
    return cuda_failed(cudaStreamSynchronize(forward->stream), "running a step", error);
}

const float *forward_logits(const struct forward *forward, uint32_t row)
{
    return forward->host_logits + logits_bytes(forward, row);
}
