#include "worker/cuda/gpu.h"

#include <stdlib.h>

#include "common/clock.h"
#include "worker/cuda/budget.h"
#include "worker/cuda/host_tier.h"
#include "worker/cuda/status.h"

struct gpu {
    struct backend backend;
    struct memory memory;
    struct forward forward;
    struct forward_pool pool;
    struct host_tier tier;

    /* copies_done() cannot fail, so the next step() or copy() reports what it met. */
    bool tier_failed;
    struct error tier_error;
};

static struct gpu *gpu_of(struct backend *backend)
{
    return CONTAINER_OF(backend, struct gpu, backend);
}

static int advance_tier(struct gpu *gpu, struct error *error)
{
    if (!gpu->tier_failed && host_tier_advance(&gpu->tier, &gpu->tier_error) == 0)
        return 0;
    gpu->tier_failed = true;
    *error = gpu->tier_error;
    return -1;
}

static int hand_out(const struct forward *forward, struct backend_span *spans, size_t count,
                    struct error *error)
{
    const int32_t *chosen = forward->host_chosen;
    uint32_t row = 0;
    for (struct backend_span *span = spans; span < spans + count; span++) {
        if (!span->sampling)
            continue;
        span->sampled = chosen[row];
        if (span->sampled < 0)
            return error_set(error, "the GPU computed logits that are all NaN");
        if (span->logits && forward_fetch_logits(forward, row, span->logits, error))
            return -1;
        row++;
    }
    return 0;
}

static int gpu_step(struct backend *backend, struct backend_span *spans, size_t count,
                    int64_t *elapsed_us, struct error *error)
{
    struct gpu *gpu = gpu_of(backend);
    struct forward *forward = &gpu->forward;
    int64_t start_us = clock_now_us();
    struct batch batch;
    if (advance_tier(gpu, error) ||
        batch_pack(&batch, forward->host_batch, backend, &forward->attention, spans, count,
                   error) ||
        (count && forward_run(forward, &batch, &gpu->pool, error)) ||
        hand_out(forward, spans, count, error))
        return -1;
    *elapsed_us = clock_now_us() - start_us;
    return 0;
}

static int gpu_copy(struct backend *backend, const struct backend_copy *copies, size_t count,
                    int64_t, struct error *error)
{
    struct gpu *gpu = gpu_of(backend);
    if (host_tier_add(&gpu->tier, copies, count, error))
        return -1;
    return advance_tier(gpu, error);
}

/* After a failure all count as done, or the engine would wait for ever. No step will read them. */
static uint64_t gpu_copies_done(struct backend *backend, int64_t)
{
    struct gpu *gpu = gpu_of(backend);
    struct error kept_for_later;
    return advance_tier(gpu, &kept_for_later) ? gpu->tier.copies_added : gpu->tier.copies_done;
}

static void gpu_free(struct backend *backend)
{
    struct gpu *gpu = gpu_of(backend);
    cudaDeviceSynchronize(); /* copies, or the rest of a failed step, may be under way */
    host_tier_free(&gpu->tier);
    forward_free(&gpu->forward);
    memory_free(&gpu->memory);
    free(gpu);
}

/* Comes last of the device's allocations, since it may take all that is left. */
static int take_pool(struct gpu *gpu, const struct model_config *config, struct error *error)
{
    struct backend_limits *limits = &gpu->backend.limits;
    size_t page_bytes = model_config_kv_values(config) * PAGE_TOKENS * dtype_bytes(DTYPE_BF16);
    struct budget budget = {.held_bytes = gpu->memory.device_bytes,
                            .share = limits->memory_share,
                            .page_bytes = page_bytes};
    if (limits->pool_pages == 0 &&
        (cuda_failed(cudaMemGetInfo(&budget.free_bytes, &budget.total_bytes),
                     "measuring GPU memory", error) ||
         budget_pool_pages(&budget, &limits->pool_pages, error)))
        return -1;
    gpu->pool = (struct forward_pool){.page_bytes = page_bytes, .pages = limits->pool_pages};
    return memory_take_device(&gpu->memory, &gpu->pool.data, limits->pool_pages * page_bytes,
                              "the KV cache (--kv-cache-tokens)", error);
}

static int set_up(struct gpu *gpu, const struct model *model, struct error *error)
{
    const struct backend_limits *limits = &gpu->backend.limits;
    if (forward_init(&gpu->forward, model, limits, &gpu->memory, error) ||
        take_pool(gpu, &model->config, error) ||
        forward_record(&gpu->forward, limits, &gpu->pool, error))
        return -1;
    return host_tier_init(&gpu->tier, &gpu->pool, limits->host_pages, &gpu->memory, error);
}

struct backend *gpu_open(const struct model *model, const struct backend_limits *limits,
                         struct error *error)
{
    struct gpu *gpu = calloc(1, sizeof *gpu);
    if (!gpu) {
        error_set(error, "out of memory");
        return nullptr;
    }
    gpu->backend = (struct backend){.name = "cuda",
                                    .limits = *limits,
                                    .vocab_size = model->config.vocab_size,
                                    .step = gpu_step,
                                    .copy = gpu_copy,
                                    .copies_done = gpu_copies_done,
                                    .free = gpu_free};
    if (set_up(gpu, model, error) == 0)
        return &gpu->backend;
    gpu_free(&gpu->backend);
    return nullptr;
}
