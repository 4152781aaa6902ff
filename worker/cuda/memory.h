/* Owns a back end's device and pinned memory, all of which lives until the back end is freed. */
#pragma once

#include "common/buf.h"

/* A zeroed one is empty. */
struct memory {
    struct buf device, pinned; /* of void * */
    size_t device_bytes;
};

/* Each sets `*block` to uninitialised memory aligned to 256 bytes; `what` names it in an error.
 * Kernels can read and write pinned memory at the address that the host uses. */
int memory_take_device(struct memory *memory, void **block, size_t bytes, const char *what,
                       struct error *error);
int memory_take_pinned(struct memory *memory, void **block, size_t bytes, const char *what,
                       struct error *error);

void memory_free(struct memory *memory);
