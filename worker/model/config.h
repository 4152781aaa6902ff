/* A model's shape, from config.json and generation_config.json. Plain data: copy it freely. */
#pragma once

#include "common/jread.h"

enum { MODEL_HEAD_DIM_MAX = 256, MODEL_CONTEXT_MAX = 1 << 24, MODEL_EOS_MAX = 16 };

/* Rotary position embedding, whatever its variant. Element i of a head pairs with element
 * i + head_dim / 2 and turns by the float product position * inverse_frequency[i]. */
struct rope {
    float inverse_frequency[MODEL_HEAD_DIM_MAX / 2];
    float scale; /* multiplies both the cosine and the sine */
};

struct model_config {
    const char *family; /* "llama", "qwen2" or "qwen3" */
    uint32_t vocab_size, hidden_size, intermediate_size, layers;
    uint32_t heads, kv_heads; /* heads is a multiple of kv_heads */
    uint32_t head_dim;        /* even */
    uint32_t context_tokens;
    float norm_epsilon;
    struct rope rope;

    bool qkv_bias, output_bias, mlp_bias;
    bool qk_norm; /* RMS norm of each query and key head, before RoPE */
    bool tied;    /* the output layer is the embedding matrix */

    int32_t eos[MODEL_EOS_MAX]; /* from both files, each inside the vocabulary; may be none */
    uint32_t eos_count;
};

/* Refuses, naming the setting, any model that the back ends would compute wrongly. */
int model_config_load(struct model_config *config, const char *folder, struct error *error);

/* The same for parsed files; `generation` may be null. */
int model_config_read(struct model_config *config, const struct jvalue *root,
                      const struct jvalue *generation, struct error *error);

/* Values in one token's keys and values, over all layers. */
static inline size_t model_config_kv_values(const struct model_config *config)
{
    return (size_t)2 * config->layers * config->kv_heads * config->head_dim;
}
