/* Pages in pinned host memory, and their copies to and from the pool, on a stream of their own.
 *
 *   waiting ──► in a wave, on the stream ──► done
 *
 * Once the driver's queue is full, enqueueing blocks. So only a few waves are on the stream at
 * once, each ended by an event, and host_tier_advance() sends more as those pass.
 *
 * The stream never waits for the steps' stream, nor that for this one: a step has ended before any
 * copy of its pages is asked for, and the engine leaves a page alone until its copy is done. */
#pragma once

#include "worker/cuda/forward.h"

enum { HOST_TIER_WAVES = 8 };

struct host_tier {
    const struct forward_pool *pool;
    void *data;
    uint32_t pages;
    cudaStream_t stream;

    struct buf waiting; /* of struct backend_copy, oldest first */
    struct host_tier_wave {
        cudaEvent_t end;
        size_t copies;
    } waves[HOST_TIER_WAVES]; /* a ring */
    uint64_t waves_sent, waves_done;
    uint64_t copies_added, copies_done;
};

/* Takes a zeroed struct. `pool` and `memory` must outlive it. Call host_tier_free() even after a
 * failure. */
int host_tier_init(struct host_tier *tier, const struct forward_pool *pool, uint32_t pages,
                   struct memory *memory, struct error *error);
void host_tier_free(struct host_tier *tier);

int host_tier_add(struct host_tier *tier, const struct backend_copy *copies, size_t count,
                  struct error *error);

/* Updates `copies_done` and sends waiting copies. Never blocks. */
int host_tier_advance(struct host_tier *tier, struct error *error);
