/* What the control thread tells the lanes, and how it gets to them without a lock.
 *
 * There are two plans. Lanes read the newer; the control thread rewrites the older once every lane
 * has moved on from it. Neither side ever waits. */
#pragma once

#include "router/director/flows.h"
#include "router/director/maglev.h"

enum { LANES_MAX = 64, CACHE_LINE_BYTES = 64 };

struct plan {
    /* Of every backend that a flow may have, including those that have left. */
    struct mac macs[FLOWS_BACKENDS];
    bool takes_flows[FLOWS_BACKENDS]; /* it is in the table */
    struct maglev table;
    bool holds_vip; /* it answers ARP and neighbour discovery for the VIP */
};

/* Its first plan has no backends. */
struct plans {
    struct plan pair[2];
    size_t lane_count;
    _Atomic uint64_t version;
    struct {
        alignas(CACHE_LINE_BYTES) _Atomic uint64_t version;
    } taken[LANES_MAX];
};

void plans_init(struct plans *plans, size_t lane_count);

/* For the control thread: the plan to write in full, or null while some lane may still read it. */
struct plan *plans_draft(struct plans *plans);
void plans_publish(struct plans *plans);

/* For a lane, which must keep calling: the plan is borrowed until its next call. */
static inline const struct plan *plans_take(struct plans *plans, size_t lane)
{
    uint64_t version = atomic_load_explicit(&plans->version, memory_order_acquire);
    atomic_store_explicit(&plans->taken[lane].version, version, memory_order_release);
    return &plans->pair[version % 2];
}
