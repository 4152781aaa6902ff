/* How much of a card's memory becomes the KV pool. Makes no CUDA call. */
#pragma once

#include "common/error.h"

struct budget {
    size_t total_bytes, free_bytes; /* the card's, now */
    size_t held_bytes;              /* this worker's weights and buffers */
    double share;                   /* of the total that this worker may use; 0 for the default */
    size_t page_bytes;
};

/* The share is of the total and not of what is free, so workers that divide a card get equal pools
 * in whatever order they start. Fails if no page fits. */
int budget_pool_pages(const struct budget *budget, uint32_t *pages, struct error *error);
