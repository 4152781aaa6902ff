#include "worker/cuda/forward.h"

#include <math.h>

#include "worker/cuda/attention/work.h"
#include "worker/cuda/choose.h"
#include "worker/cuda/layers.h"
#include "worker/cuda/status.h"
#include "worker/cuda/thin.h"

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
    forward->at = batch_lay_out(limits, &forward->attention);
    const struct {
        void **block;
        size_t bytes;
    } buffers[] = {
        {&forward->batch, forward->at.sequences_at},
        {&forward->attention_workspace, attention_workspace_bytes(&forward->attention)},
        {&forward->residual, sizeof(float) * limits->step_tokens_max * config->hidden_size},
        {&forward->normed, column_bytes * config->hidden_size},
        {&forward->delta, column_bytes * config->hidden_size},
        {&forward->qkv, column_bytes * qkv_width(config)},
        {&forward->attended, column_bytes * config->heads * config->head_dim},
        {&forward->gate_up, column_bytes * 2 * config->intermediate_size},
        {&forward->activated, column_bytes * config->intermediate_size},
        {&forward->logits, logits_bytes(forward, limits->step_spans_max)},
    };
    for (size_t i = 0; i < COUNT(buffers); i++)
        if (memory_take_device(memory, buffers[i].block, buffers[i].bytes, "activations", error))
            return -1;
    if (memory_take_pinned(memory, &forward->host_batch, forward->at.bytes, "a step's input",
                           error))
        return -1;
    return memory_take_pinned(memory, &forward->host_chosen,
                              limits->step_spans_max * sizeof(int32_t), "a step's output", error);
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
    graphs_free(&forward->graphs);
    matmul_free(forward->matmul);
    weights_free(&forward->weights);
    if (forward->stream)
        cudaStreamDestroy(forward->stream);
}

static int project(const struct pass *pass, const struct matmul_linear *linear, const void *x,
                   void *y, enum thin_output output, uint32_t rows)
{
    const struct forward *forward = pass->forward;
    if (rows <= THIN_ROWS_MAX)
        return cuda_failed(thin_apply(linear, x, y, output, rows, forward->stream),
                           "launching a product", pass->error);
    if (output != THIN_SWIGLU)
        return matmul_apply(forward->matmul, linear, x, y,
                            output == THIN_F32 ? MATMUL_F32 : MATMUL_BF16, rows, pass->error);
    if (matmul_apply(forward->matmul, linear, x, forward->gate_up, MATMUL_BF16, rows, pass->error))
        return -1;
    return cuda_failed(
        layers_swiglu(y, forward->gate_up, rows, linear->outputs / 2, forward->stream),
        "launching SwiGLU", pass->error);
}

/* Fills `normed`. The caller sets the fields that differ from one norm to the next. */
static int add_and_norm(const struct pass *pass, struct layers_norm norm, uint32_t rows)
{
    const struct forward *forward = pass->forward;
    norm.out = forward->normed;
    norm.residual = forward->residual;
    norm.width = forward->config->hidden_size;
    norm.epsilon = forward->config->norm_epsilon;
    return cuda_failed(layers_add_norm(&norm, rows, forward->stream), "launching a norm",
                       pass->error);
}

/* Half 0 of a layer's KV is its keys, and half 1 its values. */
static void *cache_of(const struct pass *pass, uint32_t layer, int half)
{
    size_t half_bytes = pass->pool->page_bytes / pass->forward->config->layers / 2;
    return pass->pool->data + (2 * layer + half) * half_bytes;
}

/* A layer is this, attend() and feed_forward(). The last two leave their results in `delta`, and
 * the next norm adds that to the residual. All of a step's KV is stored before any of it is read.
 */
static int store_kv(const struct pass *pass, uint32_t layer)
{
    const struct forward *forward = pass->forward;
    const struct model_config *config = forward->config;
    const struct weights_layer *weights = &forward->weights.layers[layer];
    const struct layers_norm norm = {.delta = layer ? forward->delta : nullptr,
                                     .weight = weights->attention_norm};
    const struct layers_rope rope = {.qkv = forward->qkv,
                                     .k_cache = cache_of(pass, layer, 0),
                                     .v_cache = cache_of(pass, layer, 1),
                                     .page_stride = pass->pool->page_bytes / BF16_BYTES,
                                     .tokens = forward->batch,
                                     .q_norm = weights->q_norm,
                                     .k_norm = weights->k_norm,
                                     .inverse_frequency = forward->weights.inverse_frequency,
                                     .scale = config->rope.scale,
                                     .epsilon = config->norm_epsilon,
                                     .heads = config->heads,
                                     .kv_heads = config->kv_heads,
                                     .head_dim = config->head_dim};
    uint32_t rows = pass->batch->rows;
    if (add_and_norm(pass, norm, rows) ||
        project(pass, &weights->qkv, forward->normed, forward->qkv, THIN_BF16, rows))
        return -1;
    return cuda_failed(layers_rope_store(&rope, rows, forward->stream), "launching RoPE",
                       pass->error);
}

static int attend(const struct pass *pass, uint32_t layer)
{
    const struct forward *forward = pass->forward;
    const struct model_config *config = forward->config;
    const struct attention_tensors tensors = {.q = forward->qkv,
                                              .out = forward->attended,
                                              .k_cache = cache_of(pass, layer, 0),
                                              .v_cache = cache_of(pass, layer, 1),
                                              .page_table =
                                                  forward->batch + forward->at.page_table_at,
                                              .plan = forward->batch + forward->at.plan_at,
                                              .workspace = forward->attention_workspace,
                                              .q_stride = qkv_width(config),
                                              .out_stride = config->heads * config->head_dim,
                                              .page_stride = pass->pool->page_bytes / BF16_BYTES,
                                              .num_pages = pass->pool->pages,
                                              .scale = 1 / sqrtf(config->head_dim)};
    if (attention_run(&forward->attention, &tensors, pass->batch->attention_kernels,
                      forward->stream, pass->error))
        return -1;
    return project(pass, &forward->weights.layers[layer].o, forward->attended, forward->delta,
                   THIN_BF16, pass->batch->rows);
}

/* For all rows, or for those `picked`. */
static int feed_forward(const struct pass *pass, uint32_t layer, const int32_t *picked,
                        uint32_t rows)
{
    const struct forward *forward = pass->forward;
    const struct weights_layer *weights = &forward->weights.layers[layer];
    const struct layers_norm norm = {
        .delta = forward->delta, .picked = picked, .weight = weights->mlp_norm};
    if (add_and_norm(pass, norm, rows) ||
        project(pass, &weights->gate_up, forward->normed, forward->activated, THIN_SWIGLU, rows))
        return -1;
    return project(pass, &weights->down, forward->activated, forward->delta, THIN_BF16, rows);
}

/* All that a step must do if nothing samples: it ends when the last layer's KV is stored. */
static int fill_cache(const void *context)
{
    const struct pass *pass = context;
    const struct forward *forward = pass->forward;
    uint32_t rows = pass->batch->rows, last = forward->config->layers - 1;
    if (cuda_failed(layers_embed(forward->residual, forward->weights.embedding.weight,
                                 forward->batch, rows, forward->config->hidden_size,
                                 forward->stream),
                    "launching the embedding", pass->error))
        return -1;
    for (uint32_t layer = 0; layer < last; layer++)
        if (store_kv(pass, layer) || attend(pass, layer) ||
            feed_forward(pass, layer, nullptr, rows))
            return -1;
    return store_kv(pass, last);
}

/* The rest, which after attention takes only the rows that sample. */
static int sample(const struct pass *pass)
{
    const struct forward *forward = pass->forward;
    const struct matmul_linear *output = &forward->weights.output;
    uint32_t rows = pass->batch->samples, last = forward->config->layers - 1;
    const struct layers_norm norm = {.delta = forward->delta,
                                     .picked = forward->batch + forward->at.sample_rows_at,
                                     .delta_is_picked = true,
                                     .weight = forward->weights.final_norm};
    const struct choose_rows choice = {.logits = forward->logits,
                                       .stride = output->outputs,
                                       .vocab_size = forward->config->vocab_size,
                                       .samplings = forward->batch + forward->at.samplings_at,
                                       .chosen = forward->host_chosen};
    if (attend(pass, last) || feed_forward(pass, last, norm.picked, rows) ||
        add_and_norm(pass, norm, rows) ||
        project(pass, output, forward->normed, forward->logits, THIN_F32, rows))
        return -1;
    return cuda_failed(choose_tokens(&choice, rows, forward->stream), "launching sampling",
                       pass->error);
}

/* A graph always has the merge kernel, which ends at once when it has no work. */
static uint64_t graph_key(const struct batch *batch)
{
    return (uint64_t)batch->rows << 32 | batch->attention_kernels | 1U << ATTENTION_MERGE;
}

int forward_record(struct forward *forward, const struct backend_limits *limits,
                   const struct forward_pool *pool, struct error *error)
{
    uint32_t rows_max = MIN(limits->step_tokens_max, BATCH_PADDED_ROWS_MAX);
    for (uint32_t rows = 0; rows < rows_max;) {
        rows = batch_rows(limits, rows + 1);
        for (uint32_t kernels = 1; kernels < 1U << ATTENTION_MERGE; kernels++) {
            const struct batch batch = {.rows = rows,
                                        .attention_kernels = kernels | 1U << ATTENTION_MERGE};
            const struct pass pass = {forward, &batch, pool, error};
            if (graphs_record(&forward->graphs, graph_key(&batch), forward->stream, fill_cache,
                              &pass, error))
                return -1;
        }
    }
    return 0;
}

static int send(const struct forward *forward, size_t at, size_t bytes, struct error *error)
{
    return cuda_failed(
        layers_transfer(forward->batch + at, forward->host_batch + at, bytes, forward->stream),
        "sending a step", error);
}

int forward_run(struct forward *forward, const struct batch *batch, const struct forward_pool *pool,
                struct error *error)
{
    const struct pass pass = {forward, batch, pool, error};
    if (send(forward, 0, forward->at.plan_at + batch->plan_bytes, error) ||
        send(forward, forward->at.page_table_at, batch->page_table_bytes, error))
        return -1;
    cudaGraphExec_t graph = graphs_find(&forward->graphs, graph_key(batch));
    if (graph ? cuda_failed(cudaGraphLaunch(graph, forward->stream), "launching a graph", error)
              : fill_cache(&pass))
        return -1;
    if (batch->samples && sample(&pass))
        return -1;
    return cuda_failed(cudaStreamSynchronize(forward->stream), "running a step", error);
}

int forward_fetch_logits(const struct forward *forward, uint32_t row, float *logits,
                         struct error *error)
{
    return cuda_failed(cudaMemcpy(logits, forward->logits + logits_bytes(forward, row),
                                  forward->config->vocab_size * sizeof *logits,
                                  cudaMemcpyDeviceToHost),
                       "fetching logits", error);
}
