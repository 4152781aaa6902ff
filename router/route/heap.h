/* A binary heap, lowest key first. An entry points to the field in which its owner keeps its
 * position, and so to its owner. */
#pragma once

#include "common/base.h"

struct heap_entry {
    double key;
    uint32_t *position;
};

/* A zeroed heap is empty. */
struct heap {
    struct heap_entry *entries;
    uint32_t count, capacity;
    uint32_t cursor; /* for whoever goes through the entries a few at a time */
};

/* Makes room for `count` in all. Returns 0, or -1 when out of memory. */
int heap_reserve(struct heap *heap, uint32_t count);
/* There must be room. */
void heap_push(struct heap *heap, struct heap_entry entry);
/* The first is at position 0. */
void heap_take(struct heap *heap, uint32_t position);
void heap_set_key(struct heap *heap, uint32_t position, double key);
void heap_free(struct heap *heap);
