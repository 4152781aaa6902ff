/* Large tables that requests read and write at random. */
#pragma once

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "common/base.h"

/* Zeroed now and on huge pages, since page faults and TLB misses would otherwise outweigh the work.
 * Release it with free(). Null when out of memory. */
static inline void *resident_alloc(size_t bytes)
{
    void *memory;
    if (posix_memalign(&memory, 2 * MIB, bytes))
        return nullptr;
    madvise(memory, bytes, MADV_HUGEPAGE);
    return memset(memory, 0, bytes);
}

/* Starts to load what will be wanted soon. It need not exist. */
static inline void resident_prefetch(const void *memory, size_t bytes)
{
    for (size_t offset = 0; offset < bytes; offset += 64)
        __builtin_prefetch((const char *)memory + offset, 1, 2);
}
