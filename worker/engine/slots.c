#include "worker/engine/slots.h"

#include <assert.h>
#include <stdlib.h>

int slots_init(struct slots *slots, struct backend *backend)
{
    uint32_t device = backend->limits.pool_pages, host = backend->limits.host_pages;
    *slots = (struct slots){
        .backend = backend,
        .device_ring = calloc(device, sizeof(*slots->device_ring)),
        .device_free = device,
        .host_stack = calloc((size_t)host + 1, sizeof(*slots->host_stack)),
        .host_free = host,
        .last_copy = calloc(device, sizeof(*slots->last_copy)),
    };
    if (!slots->device_ring || !slots->host_stack || !slots->last_copy)
        return -1;
    for (uint32_t i = 0; i < device; i++)
        slots->device_ring[i] = i;
    for (uint32_t i = 0; i < host; i++)
        slots->host_stack[i] = host - 1 - i;
    return 0;
}

void slots_destroy(struct slots *slots)
{
    free(slots->device_ring);
    free(slots->host_stack);
    free(slots->last_copy);
}

void slots_poll(struct slots *slots, int64_t now_us)
{
    slots->now_us = now_us;
    if (slots->copies_done < slots->copies_queued)
        slots->copies_done = slots->backend->copies_done(slots->backend, now_us);
}

/* A failure is kept for slots_flush(), so that eviction needs no error paths. */
static void start_batch(struct slots *slots)
{
    if (slots->batch_count && !slots->failed)
        slots->failed = slots->backend->copy(slots->backend, slots->batch, slots->batch_count,
                                             slots->now_us, &slots->failure) != 0;
    slots->batch_count = 0;
}

int slots_flush(struct slots *slots, struct error *error)
{
    start_batch(slots);
    return slots->failed ? error_set(error, "%s", slots->failure.message) : 0;
}

/* The ring's index of the free slot `offset` after the first; at most one lap. */
static uint32_t ring_index(const struct slots *slots, uint32_t offset)
{
    uint32_t size = slots->backend->limits.pool_pages, index = slots->device_first + offset;
    return index < size ? index : index - size;
}

static bool is_ready(const struct slots *slots, uint32_t slot)
{
    return slots->last_copy[slot] <= slots->copies_done;
}

uint32_t slots_ready(const struct slots *slots, uint32_t limit)
{
    uint32_t ready = MIN(limit, slots->device_free);
    while (ready && !is_ready(slots, slots->device_ring[ring_index(slots, ready - 1)]))
        ready--;
    return ready;
}

uint32_t slots_take_ready(struct slots *slots)
{
    uint32_t slot = slots->device_ring[slots->device_first];
    assert(slots->device_free && is_ready(slots, slot));
    slots->device_first = ring_index(slots, 1);
    slots->device_free--;
    return slot;
}

void slots_put_device(struct slots *slots, uint32_t slot)
{
    if (is_ready(slots, slot)) {
        slots->device_first = ring_index(slots, slots->backend->limits.pool_pages - 1);
        slots->device_ring[slots->device_first] = slot;
    } else {
        slots->last_copy[slot] = slots->copies_queued; /* which keeps the ring in order */
        slots->device_ring[ring_index(slots, slots->device_free)] = slot;
    }
    slots->device_free++;
}

void slots_put_host(struct slots *slots, uint32_t slot)
{
    slots->host_stack[slots->host_free++] = slot;
}

static void queue_copy(struct slots *slots, struct backend_copy copy)
{
    if (slots->batch_count == SLOTS_COPY_BATCH)
        start_batch(slots);
    slots->batch[slots->batch_count++] = copy;
    slots->last_copy[copy.page] = ++slots->copies_queued;
}

uint32_t slots_save(struct slots *slots, uint32_t device_slot)
{
    assert(slots->host_free);
    uint32_t host_slot = slots->host_stack[--slots->host_free];
    queue_copy(slots, (struct backend_copy){device_slot, host_slot, .to_host = true});
    return host_slot;
}

uint32_t slots_load(struct slots *slots, uint32_t host_slot, bool into_ready)
{
    assert(slots->device_free);
    uint32_t device_slot = into_ready ? slots_take_ready(slots)
                                      : slots->device_ring[ring_index(slots, --slots->device_free)];
    queue_copy(slots, (struct backend_copy){device_slot, host_slot, .to_host = false});
    return device_slot;
}
