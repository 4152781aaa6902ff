/* The client's end of a memif link (protocol 2.0), with one ring each way.
 *
 * DPDK's own driver costs as much as the forwarder that is being timed, and so would set the pace.
 * Here every slot has a fixed buffer, which the caller writes and reads in place. */
#pragma once

#include <stdatomic.h>

#include "common/error.h"

enum { MEMIF_SLOT_BITS = 10, MEMIF_SLOTS = 1 << MEMIF_SLOT_BITS, MEMIF_BUFFER_BYTES = 2048 };

/* The client moves `head` past the slots that it has filled, or offers to have filled, and the
 * server moves `tail` past those that it is done with. Both count on beyond the ring's size. */
struct memif_ring { /* NOLINT(*.Padding): the protocol fixes the layout */
    uint32_t cookie;
    uint16_t flags;
    _Atomic uint16_t head;
    alignas(64) _Atomic uint16_t tail;
    alignas(64) struct memif_slot {
        uint16_t flags, region;
        uint32_t len, offset, spare;
    } slots[MEMIF_SLOTS];
};

struct memif {
    struct memif_ring out, in;
    alignas(4096) uint8_t out_buffers[MEMIF_SLOTS][MEMIF_BUFFER_BYTES];
    uint8_t in_buffers[MEMIF_SLOTS][MEMIF_BUFFER_BYTES];
};

/* Connects to the server's socket, with every slot of `in` offered. The link and its memory last
 * until the process ends. Null on failure. */
struct memif *memif_connect(const char *path, struct error *error);
