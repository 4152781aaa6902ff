/* Whole steps as the engine sees them, from the spans to the tokens, beside the timing device's. */
#include <stdio.h>

#include "bench/kernels/kernels.h"
#include "bench/quantile.h"
#include "common/clock.h"
#include "common/random.h"
#include "worker/cuda/cuda.h"
#include "worker/model/model.h"
#include "worker/model/rope.h"
#include "worker/timing/timing.h"

enum {
    LAYERS = 32,
    SEQUENCES_MAX = 256,
    STEP_TOKENS = 2048,
    STEP_PAGES = STEP_TOKENS / PAGE_TOKENS,
    POOL_PAGES = 8209,
    TABLE_PAGES = 32768,
    COPIED_PAGES = 512,
    RUNS = 15,
};

static const struct sampling greedy = {.top_p = 1};
static const struct sampling nucleus = {.temperature = 0.7F, .top_p = 0.9F, .draw = 0.5};

static const struct step {
    struct kernels_batch batch;
    const struct sampling *sampling;
} steps[] = {
    {{1, 1, 2047, 0}, &greedy},     {{1, 1, 2047, 0}, &nucleus},    {{1, 1, 32767, 0}, &greedy},
    {{8, 1, 2047, 0}, &greedy},     {{16, 1, 2047, 0}, &greedy},    {{32, 1, 2047, 0}, &greedy},
    {{64, 1, 2047, 0}, &greedy},    {{64, 1, 2047, 0}, &nucleus},   {{256, 1, 511, 0}, &greedy},
    {{64, 1, 8191, 8064}, &greedy}, {{1, 6, 3104, 0}, &greedy},     {{1, 64, 8128, 0}, &greedy},
    {{1, 256, 0, 0}, &greedy},      {{1, 512, 0, 0}, &greedy},      {{1, 2048, 0, 0}, &greedy},
    {{1, 2048, 6144, 0}, &greedy},  {{1, 2048, 30720, 0}, &greedy},
};

static const struct backend_limits limits = {.pool_pages = POOL_PAGES,
                                             .host_pages = COPIED_PAGES,
                                             .step_tokens_max = STEP_TOKENS,
                                             .step_spans_max = SEQUENCES_MAX,
                                             .context_tokens = 32768};

/* Every layer is a copy, on the device, of the one that is generated. */
static struct backend *open_cuda(struct error *error)
{
    struct model_config config = {.family = "llama",
                                  .vocab_size = 128256,
                                  .hidden_size = 4096,
                                  .intermediate_size = 14336,
                                  .layers = 1,
                                  .heads = KERNELS_HEADS,
                                  .kv_heads = KERNELS_KV_HEADS,
                                  .head_dim = KERNELS_HEAD_DIM,
                                  .context_tokens = limits.context_tokens,
                                  .norm_epsilon = 1e-5F,
                                  .tied = true};
    rope_init(&config.rope, config.head_dim, 5e5);
    struct model generated;
    if (cuda_probe(error) || model_generate(&generated, &config, 1, error))
        return nullptr;
    struct model_layer layers[LAYERS];
    for (size_t i = 0; i < LAYERS; i++)
        layers[i] = generated.layers[0];
    static struct model model; /* the back end keeps its configuration */
    model = generated;
    model.config.layers = LAYERS;
    model.layers = layers;
    struct backend *backend = cuda_backend_open(&model, &limits, error);
    model = (struct model){.config = model.config};
    model_free(&generated);
    return backend;
}

static int run_step(struct backend *backend, const struct step *step, const uint32_t *table,
                    double *ms, struct error *error)
{
    static uint64_t random = 1;
    int32_t tokens[STEP_TOKENS];
    struct backend_span spans[SEQUENCES_MAX];
    const struct kernels_batch *batch = &step->batch;
    for (size_t i = 0; i < STEP_TOKENS; i++)
        tokens[i] = (int32_t)random_below(&random, backend->vocab_size);
    for (uint32_t i = 0; i < batch->sequences; i++)
        spans[i] = (struct backend_span){.tokens = tokens + i * batch->fresh,
                                         .count = batch->fresh,
                                         .cached = batch->cached,
                                         .pages = table + i * kernels_batch_pages(batch),
                                         .sampling = step->sampling};
    int64_t elapsed_us = 0;
    int failed = backend->step(backend, spans, batch->sequences, &elapsed_us, error);
    *ms = (double)elapsed_us / MILLISECOND_US;
    return failed;
}

/* With real KV: zeros would draw less power, and so run faster. */
static int fill_pool(struct backend *cuda, struct error *error)
{
    static const struct step prefill = {.batch = {1, STEP_TOKENS, 0, 0}};
    for (uint32_t first = 0; first < POOL_PAGES; first += STEP_PAGES) {
        uint32_t table[STEP_PAGES];
        for (uint32_t i = 0; i < STEP_PAGES; i++)
            table[i] = (first + i) % POOL_PAGES;
        double ms;
        if (run_step(cuda, &prefill, table, &ms, error))
            return -1;
    }
    return 0;
}

static int time_step(struct backend *cuda, struct backend *timing, const struct step *step,
                     struct error *error)
{
    static uint32_t table[TABLE_PAGES];
    kernels_batch_place(&step->batch, POOL_PAGES, table);
    double runs_ms[RUNS], modelled_ms;
    for (size_t run = 0; run < RUNS; run++)
        if (run_step(cuda, step, table, &runs_ms[run], error))
            return -1;
    if (run_step(timing, step, table, &modelled_ms, error))
        return -1;
    quantile_sort(runs_ms, RUNS);
    double ms = quantile_of(runs_ms, RUNS, 0.5);
    kernels_batch_print(&step->batch);
    printf(" %s | %.2f | %.2f | %+.0f%% |\n", step->sampling == &greedy ? "greedy" : "top-p", ms,
           modelled_ms, 100 * (modelled_ms / ms - 1));
    return 0;
}

static int time_copies(struct backend *backend, bool to_host, struct error *error)
{
    struct backend_copy copies[COPIED_PAGES];
    for (uint32_t i = 0; i < COPIED_PAGES; i++)
        copies[i] = (struct backend_copy){i, i, to_host};
    int64_t start_us = clock_now_us();
    uint64_t before = backend->copies_done(backend, start_us);
    if (backend->copy(backend, copies, COPIED_PAGES, start_us, error))
        return -1;
    while (backend->copies_done(backend, clock_now_us()) < before + COPIED_PAGES)
        continue;
    printf("%s: %d tokens %s the host tier in %.1f ms\n", backend->name, COPIED_PAGES * PAGE_TOKENS,
           to_host ? "to" : "from", (double)(clock_now_us() - start_us) / MILLISECOND_US);
    return 0;
}

static int compare(struct backend *cuda, struct backend *timing, struct error *error)
{
    if (fill_pool(cuda, error))
        return -1;
    puts("| Sequences | New tokens | Cached | Shared | Sampling | Step, ms | Modelled | Off by |\n"
         "|---|---|---|---|---|---|---|---|");
    for (size_t i = 0; i < COUNT(steps); i++)
        if (time_step(cuda, timing, &steps[i], error))
            return -1;
    putchar('\n');
    if (time_copies(cuda, true, error) || time_copies(cuda, false, error))
        return -1;
    return time_copies(timing, false, error);
}

int kernels_time_steps(struct error *error)
{
    struct backend *cuda = open_cuda(error);
    if (!cuda)
        return -1;
    struct backend *timing = timing_new(&limits, 1);
    int failed = timing ? compare(cuda, timing, error) : error_set(error, "out of memory");
    if (timing)
        timing->free(timing);
    cuda->free(cuda);
    return failed;
}
