#include "worker/cuda/host_tier.h"

#include "worker/cuda/status.h"

enum { WAVE_COPIES_MAX = 64 };

int host_tier_init(struct host_tier *tier, const struct forward_pool *pool, uint32_t pages,
                   struct memory *memory, struct error *error)
{
    tier->pool = pool;
    tier->pages = pages;
    if (pages == 0)
        return 0;
    if (memory_take_pinned(memory, &tier->data, pages * pool->page_bytes,
                           "the host tier (--host-cache-mib)", error) ||
        cuda_failed(cudaStreamCreateWithFlags(&tier->stream, cudaStreamNonBlocking),
                    "creating a stream", error))
        return -1;
    for (size_t i = 0; i < HOST_TIER_WAVES; i++)
        if (cuda_failed(cudaEventCreateWithFlags(&tier->waves[i].end, cudaEventDisableTiming),
                        "creating an event", error))
            return -1;
    return 0;
}

void host_tier_free(struct host_tier *tier)
{
    for (size_t i = 0; i < HOST_TIER_WAVES; i++)
        if (tier->waves[i].end)
            cudaEventDestroy(tier->waves[i].end);
    if (tier->stream)
        cudaStreamDestroy(tier->stream);
    buf_free(&tier->waiting);
}

int host_tier_add(struct host_tier *tier, const struct backend_copy *copies, size_t count,
                  struct error *error)
{
    for (size_t i = 0; i < count; i++)
        if (copies[i].page >= tier->pool->pages || copies[i].host_page >= tier->pages)
            return error_set(error, "cannot copy between page %u of %u and host page %u of %u",
                             copies[i].page, tier->pool->pages, copies[i].host_page, tier->pages);
    buf_append(&tier->waiting, copies, count * sizeof *copies);
    if (tier->waiting.failed)
        return error_set(error, "out of memory for page copies");
    tier->copies_added += count;
    return 0;
}

static int retire_waves(struct host_tier *tier, struct error *error)
{
    for (; tier->waves_done < tier->waves_sent; tier->waves_done++) {
        const struct host_tier_wave *wave = &tier->waves[tier->waves_done % HOST_TIER_WAVES];
        cudaError_t status = cudaEventQuery(wave->end);
        if (status == cudaErrorNotReady) {
            cudaGetLastError(); /* so that the next launch cannot take it for its own failure */
            return 0;
        }
        if (cuda_failed(status, "copying pages", error))
            return -1;
        tier->copies_done += wave->copies;
    }
    return 0;
}

static cudaError_t send_copy(const struct host_tier *tier, const struct backend_copy *copy)
{
    size_t bytes = tier->pool->page_bytes;
    void *device = tier->pool->data + copy->page * bytes;
    void *host = tier->data + copy->host_page * bytes;
    if (copy->to_host)
        return cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, tier->stream);
    return cudaMemcpyAsync(device, host, bytes, cudaMemcpyHostToDevice, tier->stream);
}

int host_tier_advance(struct host_tier *tier, struct error *error)
{
    if (retire_waves(tier, error))
        return -1;
    const struct backend_copy *waiting = (const struct backend_copy *)tier->waiting.data;
    size_t count = tier->waiting.len / sizeof *waiting, sent = 0;
    while (sent < count && tier->waves_sent - tier->waves_done < HOST_TIER_WAVES) {
        struct host_tier_wave *wave = &tier->waves[tier->waves_sent++ % HOST_TIER_WAVES];
        wave->copies = MIN(count - sent, WAVE_COPIES_MAX);
        for (size_t i = 0; i < wave->copies; i++)
            if (cuda_failed(send_copy(tier, &waiting[sent++]), "copying a page", error))
                return -1;
        if (cuda_failed(cudaEventRecord(wave->end, tier->stream), "copying pages", error))
            return -1;
    }
    if (sent)
        buf_consume(&tier->waiting, sent * sizeof *waiting);
    return 0;
}
