#include <stdio.h>

#include "bench/kernels/kernels.h"
#include "worker/model/backend.h"

enum { PAGE_SHUFFLE = 7919 };

uint32_t kernels_batch_pages(const struct kernels_batch *batch)
{
    return howmany(batch->cached + batch->fresh, PAGE_TOKENS);
}

void kernels_batch_place(const struct kernels_batch *batch, uint32_t pool_pages, uint32_t *table)
{
    uint32_t pages = kernels_batch_pages(batch), *next = table;
    uint64_t taken = 0;
    for (uint32_t sequence = 0; sequence < batch->sequences; sequence++) {
        for (uint32_t page = 0; page < pages; page++) {
            bool shared = sequence && page < batch->shared / PAGE_TOKENS;
            *next++ = shared ? table[page] : taken++ * PAGE_SHUFFLE % pool_pages;
        }
    }
}

void kernels_batch_print(const struct kernels_batch *batch)
{
    printf("| %u | %u | %u | %u |", batch->sequences, batch->fresh, batch->cached, batch->shared);
}
