/* Times the cuda back end on Llama-8B's shape. Each part prints a Markdown table. */
#pragma once

#include "common/error.h"

enum { KERNELS_HEADS = 32, KERNELS_KV_HEADS = 8, KERNELS_HEAD_DIM = 128 };

/* `sequences` that each bring `fresh` tokens after `cached`, of which the first `shared` are in the
 * same pages for all. */
struct kernels_batch {
    uint32_t sequences, fresh, cached, shared;
};

int kernels_time_attention(struct error *error);
int kernels_time_steps(struct error *error);

/* Of one sequence. */
uint32_t kernels_batch_pages(const struct kernels_batch *batch);

/* Fills table[sequences][kernels_batch_pages()] with scattered pages of a pool of a prime size. */
void kernels_batch_place(const struct kernels_batch *batch, uint32_t pool_pages, uint32_t *table);

/* Starts a row of a table. */
void kernels_batch_print(const struct kernels_batch *batch);
