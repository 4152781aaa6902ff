/* A binary heap of held requests, lowest rank first. */
#pragma once

#include "router/route/route.h"

struct heap_entry {
    double rank;
    struct route_request *request;
};

/* A zeroed heap is empty. */
struct heap {
    struct heap_entry *entries;
    uint32_t count, capacity;
};

/* Makes room for `count` in all. Returns 0, or -1 when out of memory. */
int heap_reserve(struct heap *heap, uint32_t count);
/* There must be room. */
void heap_push(struct heap *heap, struct heap_entry entry);
/* Takes out the entry at a request's `heap_position`. The first is at 0. */
void heap_take(struct heap *heap, uint32_t position);
void heap_free(struct heap *heap);
