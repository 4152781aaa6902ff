/* What one lane has seen. Only that lane writes; the admin port reads and sums. */
#pragma once

#include <stdatomic.h>

#include "proto/api.h"

enum { HISTOGRAM_BOUNDS = 15, COUNTERS_CLIENT_LEFT = 499, COUNTERS_STATUS_END = 600 };

extern const int64_t histogram_bounds_ms[HISTOGRAM_BOUNDS];

typedef _Atomic uint64_t counter;

struct histogram {
    counter buckets[HISTOGRAM_BOUNDS + 1]; /* not cumulative */
    counter sum_us;
};

struct counters {
    counter replies[API_COUNT][COUNTERS_STATUS_END];
    counter unreadable_bodies, retries;
    struct histogram first_token, held;
};

/* With one writer, no locked instruction is needed. */
static inline void counter_add(counter *total, uint64_t amount)
{
    uint64_t before = atomic_load_explicit(total, memory_order_relaxed);
    atomic_store_explicit(total, before + amount, memory_order_relaxed);
}

void counters_count_reply(struct counters *counters, enum api api, int status);
void histogram_add(struct histogram *histogram, int64_t duration_us);
