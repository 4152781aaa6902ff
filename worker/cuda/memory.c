/* Every block is an allocation of its own, so that compute-sanitizer sees an overrun. */
#include "worker/cuda/memory.h"

#include "worker/cuda/status.h"

static int take(struct buf *blocks, cudaError_t (*allocate)(void **, size_t), void **block,
                size_t bytes, const char *what, struct error *error)
{
    if (!buf_reserve(blocks, sizeof *block))
        return error_set(error, "out of memory");
    if (cuda_failed(allocate(block, bytes), what, error))
        return -1;
    buf_append(blocks, block, sizeof *block);
    return 0;
}

int memory_take_device(struct memory *memory, void **block, size_t bytes, const char *what,
                       struct error *error)
{
    if (take(&memory->device, cudaMalloc, block, bytes, what, error))
        return error_wrap(error, "cannot get %zu MiB of GPU memory, holding %zu MiB",
                          howmany(bytes, MIB), memory->device_bytes / MIB);
    memory->device_bytes += bytes;
    return 0;
}

int memory_take_pinned(struct memory *memory, void **block, size_t bytes, const char *what,
                       struct error *error)
{
    if (take(&memory->pinned, cudaMallocHost, block, bytes, what, error))
        return error_wrap(error, "cannot pin %zu MiB of host memory", howmany(bytes, MIB));
    return 0;
}

static void release_all(struct buf *blocks, cudaError_t (*release)(void *))
{
    void **block = (void **)blocks->data;
    for (size_t i = 0; i < blocks->len / sizeof *block; i++)
        release(block[i]);
    buf_free(blocks);
}

void memory_free(struct memory *memory)
{
    release_all(&memory->device, cudaFree);
    release_all(&memory->pinned, cudaFreeHost);
    memory->device_bytes = 0;
}
