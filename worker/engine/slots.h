/* The back end's free memory, a page's worth to a slot, and the copies between its two tiers.
 *
 * Copies are numbered from 1 and run in order. So a copy may use a slot at once, whatever earlier
 * copies have still to do with it; only a step must wait, until the slot's last copy is done.
 *
 *   free device slots:  [ ready | still being copied, soonest done first ]
 *                         ^ steps take here               loads take here ^
 *                           and so may a load, so as not to wait for a write-back */
#pragma once

#include "worker/model/backend.h"

constexpr uint32_t SLOT_NONE = UINT32_MAX;

enum { SLOTS_COPY_BATCH = 1024 };

struct slots {
    struct backend *backend;
    uint32_t *device_ring, device_first, device_free;
    uint32_t *host_stack, host_free;
    uint64_t *last_copy; /* by device slot */

    int64_t now_us;
    uint64_t copies_queued, copies_done;
    struct backend_copy batch[SLOTS_COPY_BATCH]; /* queued, and not yet given to the back end */
    size_t batch_count;
    bool failed;
    struct error failure;
};

/* Returns 0, or -1 when out of memory; call slots_destroy() in either case. */
int slots_init(struct slots *slots, struct backend *backend);
void slots_destroy(struct slots *slots);

/* Sets the time and learns which copies are done. */
void slots_poll(struct slots *slots, int64_t now_us);
/* Starts the queued copies. Returns 0, or -1 if the back end has ever refused any. */
int slots_flush(struct slots *slots, struct error *error);

/* How many free device slots a step may write now, counting no further than `limit`. */
uint32_t slots_ready(const struct slots *slots, uint32_t limit);
uint32_t slots_take_ready(struct slots *slots);
void slots_put_device(struct slots *slots, uint32_t slot);
void slots_put_host(struct slots *slots, uint32_t slot);

/* Each queues a copy into a free slot of the other tier, which it returns. There must be one. */
uint32_t slots_save(struct slots *slots, uint32_t device_slot);
uint32_t slots_load(struct slots *slots, uint32_t host_slot, bool into_ready);
