#include "worker/model/model.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/random.h"
#include "worker/model/checkpoint.h"

enum { NAME_BYTES = 96 };

/* One pass over the tensors that a configuration calls for. The first failure ends it. */
struct walk {
    /* Gives `tensor`, whose shape is set, its data. */
    int (*fill)(struct walk *walk, const char *name, struct tensor *tensor);
    struct model *model;
    struct error *error;
    char prefix[NAME_BYTES / 2];
    int result;
    uint64_t random;
};

static void walk_tensor(struct walk *walk, const char *module, const char *kind,
                        struct tensor *tensor, uint32_t rows, uint32_t columns)
{
    if (walk->result)
        return;
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "%s%s.%s", walk->prefix, module, kind);
    *tensor = (struct tensor){.dtype = DTYPE_BF16, .rows = rows, .columns = columns};
    walk->result = walk->fill(walk, name, tensor);
    walk->model->weight_bytes += tensor_bytes(tensor);
}

static void walk_linear(struct walk *walk, const char *module, struct linear *linear,
                        uint32_t outputs, uint32_t inputs, bool biased)
{
    walk_tensor(walk, module, "weight", &linear->weight, outputs, inputs);
    if (biased)
        walk_tensor(walk, module, "bias", &linear->bias, 1, outputs);
}

static void walk_layer(struct walk *walk, struct model_layer *layer)
{
    const struct model_config *config = &walk->model->config;
    uint32_t hidden = config->hidden_size, inner = config->intermediate_size;
    uint32_t queries = config->heads * config->head_dim, keys = config->kv_heads * config->head_dim;

    walk_tensor(walk, "input_layernorm", "weight", &layer->attention_norm, 1, hidden);
    walk_linear(walk, "self_attn.q_proj", &layer->q, queries, hidden, config->qkv_bias);
    walk_linear(walk, "self_attn.k_proj", &layer->k, keys, hidden, config->qkv_bias);
    walk_linear(walk, "self_attn.v_proj", &layer->v, keys, hidden, config->qkv_bias);
    walk_linear(walk, "self_attn.o_proj", &layer->o, hidden, queries, config->output_bias);
    if (config->qk_norm) {
        walk_tensor(walk, "self_attn.q_norm", "weight", &layer->q_norm, 1, config->head_dim);
        walk_tensor(walk, "self_attn.k_norm", "weight", &layer->k_norm, 1, config->head_dim);
    }
    walk_tensor(walk, "post_attention_layernorm", "weight", &layer->mlp_norm, 1, hidden);
    walk_linear(walk, "mlp.gate_proj", &layer->gate, inner, hidden, config->mlp_bias);
    walk_linear(walk, "mlp.up_proj", &layer->up, inner, hidden, config->mlp_bias);
    walk_linear(walk, "mlp.down_proj", &layer->down, hidden, inner, config->mlp_bias);
}

static int walk_model(struct walk *walk, bool tied)
{
    struct model *model = walk->model;
    uint32_t vocab = model->config.vocab_size, hidden = model->config.hidden_size;
    model->layers = model->layers ?: calloc(model->config.layers, sizeof *model->layers);
    if (!model->layers)
        return error_set(walk->error, "out of memory");
    model->weight_bytes = 0;

    walk_tensor(walk, "model.embed_tokens", "weight", &model->embedding, vocab, hidden);
    walk_tensor(walk, "model.norm", "weight", &model->final_norm, 1, hidden);
    model->output = model->embedding;
    if (!tied)
        walk_tensor(walk, "lm_head", "weight", &model->output, vocab, hidden);
    for (uint32_t i = 0; i < model->config.layers; i++) {
        snprintf(walk->prefix, sizeof walk->prefix, "model.layers.%u.", i);
        walk_layer(walk, &model->layers[i]);
    }
    return walk->result;
}

static int fill_from_checkpoint(struct walk *walk, const char *name, struct tensor *tensor)
{
    const struct tensor *stored = checkpoint_take(walk->model->checkpoint, name);
    if (!stored)
        return error_set(walk->error, "tensor %s is missing", name);
    if (stored->rows != tensor->rows || stored->columns != tensor->columns)
        return error_set(walk->error, "tensor %s is %u x %u, but config.json makes it %u x %u",
                         name, stored->rows, stored->columns, tensor->rows, tensor->columns);
    *tensor = *stored;
    return 0;
}

static int load_weights(struct model *model, const char *folder, struct error *error)
{
    model->checkpoint = checkpoint_open(folder, error);
    if (!model->checkpoint)
        return -1;
    /* As in `transformers`, a stored output layer wins over tie_word_embeddings. */
    model->config.tied &= !checkpoint_take(model->checkpoint, "lm_head.weight");
    struct walk walk = {.fill = fill_from_checkpoint, .model = model, .error = error};
    if (walk_model(&walk, model->config.tied))
        return -1;

    /* Early Llama checkpoints store RoPE's table, which the configuration determines. */
    for (uint32_t i = 0; i < model->config.layers; i++) {
        char name[NAME_BYTES];
        snprintf(name, sizeof name, "model.layers.%u.self_attn.rotary_emb.inv_freq", i);
        checkpoint_take(model->checkpoint, name);
    }
    const char *leftover = checkpoint_leftover(model->checkpoint);
    if (leftover)
        return error_set(error, "tensor %s is not part of the %s model that config.json describes",
                         leftover, model->config.family);
    return 0;
}

int model_load(struct model *model, const char *folder, struct error *error)
{
    *model = (struct model){};
    if (!model_config_load(&model->config, folder, error) && !load_weights(model, folder, error))
        return 0;
    model_free(model);
    return -1;
}

void model_preload(const struct model *model)
{
    if (model->checkpoint)
        checkpoint_preload(model->checkpoint);
}

/* Before there is memory to fill, a walk only counts. */
static int fill_at_random(struct walk *walk, const char *name, struct tensor *tensor)
{
    if (!walk->model->generated)
        return 0;
    uint16_t *values = walk->model->generated + walk->model->weight_bytes / sizeof *values;
    double mean = strstr(name, "norm") ? 1 : 0;
    double reach = tensor->rows == 1 ? 0.5 : sqrt(3.0 / tensor->columns);
    for (size_t i = 0; i < tensor_count(tensor); i++)
        values[i] = bf16_from_float((float)(mean + reach * (2 * random_unit(&walk->random) - 1)));
    tensor->data = values;
    return 0;
}

int model_generate(struct model *model, const struct model_config *config, uint64_t seed,
                   struct error *error)
{
    *model = (struct model){.config = *config};
    struct walk count = {.fill = fill_at_random, .model = model, .error = error, .random = seed};
    struct walk fill = count;
    if (walk_model(&count, config->tied))
        return -1;
    /* NOLINTNEXTLINE(*.UnixAPI): the walk has counted the bytes */
    model->generated = malloc(model->weight_bytes);
    if (model->generated)
        return walk_model(&fill, config->tied);
    model_free(model);
    return error_set(error, "out of memory");
}

void model_free(struct model *model)
{
    checkpoint_free(model->checkpoint);
    free(model->generated);
    free(model->layers);
    *model = (struct model){};
}
