/* What the lanes and the control thread have in common. */
#pragma once

#include "router/director/packet.h"

struct lane_counts {
    alignas(CACHE_LINE_BYTES) struct packet_counts packets;
    _Atomic uint64_t unsent; /* the device had no room for them */
};

struct shared {
    struct plans plans;
    struct lane_counts counts[LANES_MAX];
    struct site site;
    struct flows flows;
    _Atomic uint32_t now_s; /* the control thread keeps it, so that lanes read no clock */
    atomic_bool is_stopping;
};
