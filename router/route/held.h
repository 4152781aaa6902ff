/* A binary heap of held requests, lowest rank first. */
#pragma once

#include "router/route/route.h"

struct held_entry {
    double rank;
    struct route_request *request;
};

/* A zeroed heap is empty. */
struct held {
    struct held_entry *entries;
    uint32_t count, capacity;
};

/* Makes room for one more. Returns 0, or -1 when out of memory. */
int held_reserve(struct held *held);
/* There must be room; taking an entry out leaves room to put it back. */
void held_push(struct held *held, struct held_entry entry);
/* Takes out the entry at a request's `held_position`. The first is at 0. */
struct held_entry held_take(struct held *held, uint32_t position);
void held_free(struct held *held);
