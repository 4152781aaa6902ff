/* A model's weights on the device. Matrices are bf16, whatever the checkpoint holds. */
#pragma once

#include "worker/cuda/matmul.h"
#include "worker/model/model.h"

/* `void` vectors are fp32. */
struct weights_layer {
    void *attention_norm, *mlp_norm;
    void *q_norm, *k_norm;        /* null if the model has none */
    struct matmul_linear qkv, o;  /* q, k and v stacked in that order */
    struct matmul_linear gate_up; /* likewise */
    struct matmul_linear down;
};

/* The vocabulary is padded with zero rows to a multiple of 8, to align rows of logits. */
struct weights {
    struct matmul_linear embedding, output; /* one matrix when tied */
    struct weights_layer *layers;
    void *final_norm, *inverse_frequency;
};

/* Returns when all is on the device, where `memory` owns it. Call weights_free() even after a
 * failure. */
int weights_upload(struct weights *weights, const struct model *model, struct memory *memory,
                   struct error *error);
void weights_free(struct weights *weights);
