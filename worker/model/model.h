/* A decoder's configuration and weights, with every shape checked against the configuration. */
#pragma once

#include "worker/model/config.h"
#include "worker/model/tensor.h"

/* y = weight x + bias, with weight [outputs, inputs]. */
struct linear {
    struct tensor weight, bias;
};

struct model_layer {
    struct tensor attention_norm;
    struct linear q, k, v, o;
    struct tensor q_norm, k_norm; /* [head_dim] */
    struct tensor mlp_norm;
    struct linear gate, up, down; /* down(silu(gate x) * up x) */
};

struct model {
    struct model_config config;
    struct tensor embedding; /* [vocab_size, hidden_size] */
    struct model_layer *layers;
    struct tensor final_norm;
    struct tensor output; /* when tied, its `data` is the embedding's */
    uint64_t weight_bytes;

    struct checkpoint *checkpoint; /* private: what the tensors point into, or `generated` */
    uint16_t *generated;
};

/* Maps a Hugging Face folder's safetensors; the weights are read only when touched. After a failure
 * there is nothing to free. */
int model_load(struct model *model, const char *folder, struct error *error);

/* Touches them all, so that the first request does not wait for the disk. */
void model_preload(const struct model *model);

/* A model of that shape with seeded bf16 weights, scaled to give logits of about unit size. */
int model_generate(struct model *model, const struct model_config *config, uint64_t seed,
                   struct error *error);

/* Accepts a zeroed model. */
void model_free(struct model *model);
