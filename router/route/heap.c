#include "router/route/heap.h"

#include <stdlib.h>

int heap_reserve(struct heap *heap, uint32_t count)
{
    if (count <= heap->capacity)
        return 0;
    uint32_t capacity = MAX(MAX(count, 8), 2 * heap->capacity);
    struct heap_entry *entries = reallocarray(heap->entries, capacity, sizeof *entries);
    if (!entries)
        return -1;
    heap->entries = entries;
    heap->capacity = capacity;
    return 0;
}

static void put(struct heap *heap, uint32_t position, struct heap_entry entry)
{
    heap->entries[position] = entry;
    *entry.position = position;
}

/* Fills the hole at `position` with `entry`, moving the hole up or down as the order needs. */
static void sift(struct heap *heap, uint32_t position, struct heap_entry entry)
{
    const struct heap_entry *entries = heap->entries;
    for (; position && entry.key < entries[(position - 1) / 2].key; position = (position - 1) / 2)
        put(heap, position, entries[(position - 1) / 2]);
    for (uint32_t child; (child = 2 * position + 1) < heap->count; position = child) {
        if (child + 1 < heap->count && entries[child + 1].key < entries[child].key)
            child++;
        if (entry.key <= entries[child].key)
            break;
        put(heap, position, entries[child]);
    }
    put(heap, position, entry);
}

void heap_push(struct heap *heap, struct heap_entry entry)
{
    sift(heap, heap->count++, entry);
}

void heap_take(struct heap *heap, uint32_t position)
{
    if (position < --heap->count)
        sift(heap, position, heap->entries[heap->count]);
}

void heap_set_key(struct heap *heap, uint32_t position, double key)
{
    sift(heap, position, (struct heap_entry){key, heap->entries[position].position});
}

void heap_free(struct heap *heap)
{
    free(heap->entries);
    *heap = (struct heap){};
}
