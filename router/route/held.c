#include "router/route/held.h"

#include <stdlib.h>

int held_reserve(struct held *held)
{
    if (held->count < held->capacity)
        return 0;
    uint32_t capacity = MAX(64, 2 * held->capacity);
    struct held_entry *entries = reallocarray(held->entries, capacity, sizeof *entries);
    if (!entries)
        return -1;
    held->entries = entries;
    held->capacity = capacity;
    return 0;
}

static void put(struct held *held, uint32_t position, struct held_entry entry)
{
    held->entries[position] = entry;
    entry.request->ticket.held_position = position;
}

/* Fills the hole at `position` with `entry`, moving the hole up or down as the order needs. */
static void sift(struct held *held, uint32_t position, struct held_entry entry)
{
    const struct held_entry *entries = held->entries;
    for (; position && entry.rank < entries[(position - 1) / 2].rank; position = (position - 1) / 2)
        put(held, position, entries[(position - 1) / 2]);
    for (uint32_t child; (child = 2 * position + 1) < held->count; position = child) {
        if (child + 1 < held->count && entries[child + 1].rank < entries[child].rank)
            child++;
        if (entry.rank <= entries[child].rank)
            break;
        put(held, position, entries[child]);
    }
    put(held, position, entry);
}

void held_push(struct held *held, struct held_entry entry)
{
    sift(held, held->count++, entry);
}

struct held_entry held_take(struct held *held, uint32_t position)
{
    struct held_entry taken = held->entries[position];
    if (position < --held->count)
        sift(held, position, held->entries[held->count]);
    return taken;
}

void held_free(struct held *held)
{
    free(held->entries);
    *held = (struct held){0};
}
