/* Decides what becomes of each frame, and rewrites it in place. No I/O, allocation or lock. */
#pragma once

#include "router/director/neighbour.h"
#include "router/director/plan.h"

enum { PACKET_BURST = 32 };

/* One lane writes these, and any thread reads them. */
struct packet_counts {
    _Atomic uint64_t outcomes[OUTCOME_COUNT];
    _Atomic uint64_t untracked; /* packets whose flow found no room in the table */
    _Atomic uint64_t opened[FLOWS_BACKENDS];
};

/* For a counter's one writer, which has no need of a locked instruction. */
static inline void packet_count(_Atomic uint64_t *counter, uint64_t more)
{
    uint64_t value = atomic_load_explicit(counter, memory_order_relaxed);
    atomic_store_explicit(counter, value + more, memory_order_relaxed);
}

struct packet_context {
    struct site site;
    struct flows flows; /* a copy, whose entries are shared */
    const struct plan *plan;
    uint32_t now_s;
    struct packet_counts *counts;
};

struct packet_burst {
    struct frame frames[PACKET_BURST];
    size_t count;

    /* Results. */
    uint32_t dropped; /* bit N is set if frame N is not to be sent */
    bool has_answers; /* only an answer's length may have changed */
    struct sighting sightings[PACKET_BURST];
    size_t sighting_count;
};

void packet_steer(const struct packet_context *context, struct packet_burst *burst);
