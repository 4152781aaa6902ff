/* One layer's attention, timed with events. L2 is overwritten before each run. */
#include "worker/cuda/attention/attention.h"

#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "bench/kernels/kernels.h"
#include "bench/quantile.h"
#include "common/random.h"
#include "worker/cuda/cuda.h"
#include "worker/cuda/memory.h"
#include "worker/cuda/status.h"
#include "worker/model/tensor.h"

enum {
    SEQUENCES_MAX = 64,
    TOKENS_MAX = 32768,
    POOL_PAGES = 32771,
    TOKEN_VALUES = KERNELS_HEADS * KERNELS_HEAD_DIM,
    PAGE_VALUES = 2 * KERNELS_KV_HEADS * PAGE_TOKENS * KERNELS_HEAD_DIM,
    NOISE_VALUES = 1 << 22,
    RUNS = 21,
};

constexpr size_t FLUSH_BYTES = 256 * MIB;
/* Lets the card cool, since it slows down under a sustained load. */
constexpr int64_t REST_US = 200 * MILLISECOND_US;

static const struct kernels_batch batches[] = {
    {1, 2048, 0, 0},   {1, 8192, 0, 0},  {1, 32768, 0, 0},    {1, 64, 8128, 0},
    {1, 64, 32704, 0}, {64, 1, 8191, 0}, {64, 1, 8191, 8064},
};

struct rig {
    struct memory memory;
    struct attention_config config;
    void *noise, *host_plan, *host_table;
    void *q, *out, *cache, *table, *plan, *workspace, *flush;
    size_t plan_bytes;
    cudaEvent_t start, end;
};

/* Of unit variance, as the baselines' inputs are. */
static void make_noise(uint16_t *noise)
{
    uint64_t random = 1;
    for (size_t i = 0; i < NOISE_VALUES; i++) {
        double radius = sqrt(-2 * log(1 - random_unit(&random)));
        noise[i] = bf16_from_float((float)(radius * cos(2 * M_PI * random_unit(&random))));
    }
}

static int set_up(struct rig *rig, struct error *error)
{
    const size_t noise_bytes = NOISE_VALUES * sizeof(uint16_t),
                 table_bytes = POOL_PAGES * sizeof(int32_t);
    if (cuda_probe(error) ||
        attention_init(&rig->config, KERNELS_HEADS, KERNELS_KV_HEADS, KERNELS_HEAD_DIM, error))
        return -1;
    rig->plan_bytes = attention_plan_bytes(&rig->config, SEQUENCES_MAX, TOKENS_MAX);
    if (memory_take_pinned(&rig->memory, &rig->noise, noise_bytes, "inputs", error) ||
        memory_take_pinned(&rig->memory, &rig->host_plan, rig->plan_bytes, "a plan", error) ||
        memory_take_pinned(&rig->memory, &rig->host_table, table_bytes, "a page table", error) ||
        cuda_failed(cudaEventCreate(&rig->start), "creating an event", error) ||
        cuda_failed(cudaEventCreate(&rig->end), "creating an event", error))
        return -1;
    make_noise(rig->noise);
    const struct {
        void **block;
        size_t bytes;
    } blocks[] = {
        {&rig->q, sizeof(uint16_t) * TOKENS_MAX * TOKEN_VALUES},
        {&rig->out, sizeof(uint16_t) * TOKENS_MAX * TOKEN_VALUES},
        {&rig->cache, sizeof(uint16_t) * POOL_PAGES * PAGE_VALUES},
        {&rig->table, table_bytes},
        {&rig->plan, rig->plan_bytes},
        {&rig->workspace, attention_workspace_bytes(&rig->config)},
        {&rig->flush, FLUSH_BYTES},
    };
    for (size_t i = 0; i < COUNT(blocks); i++) {
        if (memory_take_device(&rig->memory, blocks[i].block, blocks[i].bytes, "a tensor", error))
            return -1;
        for (size_t at = 0; at < blocks[i].bytes; at += noise_bytes)
            if (cuda_failed(cudaMemcpy(*blocks[i].block + at, rig->noise,
                                       MIN(noise_bytes, blocks[i].bytes - at),
                                       cudaMemcpyHostToDevice),
                            "filling a tensor", error))
                return -1;
    }
    return 0;
}

static int plan(struct rig *rig, const struct kernels_batch *batch, uint32_t *kernels,
                struct error *error)
{
    uint32_t pages = kernels_batch_pages(batch);
    struct attention_sequence sequences[SEQUENCES_MAX];
    for (uint32_t i = 0; i < batch->sequences; i++)
        sequences[i] = (struct attention_sequence){batch->fresh, batch->cached + batch->fresh,
                                                   i * pages, batch->shared / PAGE_TOKENS};
    kernels_batch_place(batch, POOL_PAGES, rig->host_table);
    struct attention_plan_info info;
    if (attention_plan(&rig->config, sequences, batch->sequences, rig->host_plan, rig->plan_bytes,
                       &info, error) ||
        cuda_failed(cudaMemcpy(rig->plan, rig->host_plan, info.bytes, cudaMemcpyHostToDevice),
                    "sending a plan", error))
        return -1;
    *kernels = info.kernels;
    return cuda_failed(cudaMemcpy(rig->table, rig->host_table,
                                  sizeof(int32_t) * batch->sequences * pages,
                                  cudaMemcpyHostToDevice),
                       "sending a page table", error);
}

static int time_once(const struct rig *rig, uint32_t kernels, double *us, struct error *error)
{
    const struct attention_tensors tensors = {.q = rig->q,
                                              .out = rig->out,
                                              .k_cache = rig->cache,
                                              .v_cache = (uint16_t *)rig->cache + PAGE_VALUES / 2,
                                              .page_table = rig->table,
                                              .plan = rig->plan,
                                              .workspace = rig->workspace,
                                              .q_stride = TOKEN_VALUES,
                                              .out_stride = TOKEN_VALUES,
                                              .page_stride = PAGE_VALUES,
                                              .num_pages = POOL_PAGES,
                                              .scale = 1 / sqrtf(KERNELS_HEAD_DIM)};
    float ms;
    if (cuda_failed(cudaMemsetAsync(rig->flush, 0, FLUSH_BYTES, nullptr), "flushing L2", error) ||
        cuda_failed(cudaEventRecord(rig->start, nullptr), "timing", error) ||
        attention_run(&rig->config, &tensors, kernels, nullptr, error) ||
        cuda_failed(cudaEventRecord(rig->end, nullptr), "timing", error) ||
        cuda_failed(cudaEventSynchronize(rig->end), "running attention", error) ||
        cuda_failed(cudaEventElapsedTime(&ms, rig->start, rig->end), "timing", error))
        return -1;
    *us = (double)ms * MILLISECOND_US;
    return 0;
}

static int time_batch(struct rig *rig, const struct kernels_batch *batch, struct error *error)
{
    uint32_t kernels;
    double runs_us[RUNS];
    if (plan(rig, batch, &kernels, error))
        return -1;
    usleep(REST_US);
    for (size_t run = 0; run < RUNS; run++)
        if (time_once(rig, kernels, &runs_us[run], error))
            return -1;
    quantile_sort(runs_us, RUNS);

    double us = quantile_of(runs_us, RUNS, 0.5), sequences = batch->sequences;
    double pairs = sequences * batch->fresh * (batch->cached + batch->fresh / 2.0);
    double kv_tokens = batch->shared + sequences * (batch->cached + batch->fresh - batch->shared);
    double values =
        kv_tokens * PAGE_VALUES / PAGE_TOKENS + sequences * batch->fresh * 2 * TOKEN_VALUES;
    kernels_batch_print(batch);
    printf(" %.1f | %.0f | %.2f |\n", us, pairs * 4 * TOKEN_VALUES / us / 1e6,
           values * sizeof(uint16_t) / us / 1e6);
    return 0;
}

int kernels_time_attention(struct error *error)
{
    struct rig rig = {};
    int failed = set_up(&rig, error);
    if (!failed)
        puts("| Sequences | New tokens | Cached | Shared | Attention, us | TFLOP/s | TB/s |\n"
             "|---|---|---|---|---|---|---|");
    for (size_t i = 0; i < COUNT(batches) && !failed; i++)
        failed = time_batch(&rig, &batches[i], error);
    if (!failed)
        putchar('\n');
    if (rig.start)
        cudaEventDestroy(rig.start);
    if (rig.end)
        cudaEventDestroy(rig.end);
    memory_free(&rig.memory);
    return failed;
}
