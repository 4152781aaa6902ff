#include "worker/timing/timing.h"

#include <math.h>
#include <stdlib.h>

#include "common/random.h"

/* Fitted to one H100 (80 GB): 32 layers, 32 query and 8 KV heads of 128. */
constexpr double WEIGHTS_READ_US = 5900.0; /* the floor of a step's matrix products */
constexpr double PRODUCTS_FIXED_US = 2000.0;
constexpr double PRODUCTS_TOKEN_US = 19.6;
constexpr double PREFILL_PAIR_US = 524288 / 550e6;   /* FLOP a query-key pair, at 550 TFLOP/s */
constexpr double DECODE_CONTEXT_US = 131072 / 2.8e6; /* bytes a token of context, at 2.8 TB/s */
constexpr double COPY_PAGE_US = TIMING_PAGE_BYTES / 48e3; /* at 48 GB/s */

constexpr double SHARED_CONTEXT_COST =
    0.035; /* of a prefix that another decode of the step reads too */

enum { FAMILY_SLOTS = 256 };

struct timing {
    struct backend backend;
    double slowness;
    uint64_t copies_started;
    double copies_end_us; /* copies run back to back, and the last one ends here */
};

/* The tokens that a decode has in common with the last one that started on the same page. Equal
 * pages imply equal pages before them. */
static uint64_t shared_tokens(const struct backend_span **families, const struct backend_span *span)
{
    const struct backend_span **slot = &families[span->pages[0] % FAMILY_SLOTS], *other = *slot;
    *slot = span;
    if (!other || other->pages[0] != span->pages[0])
        return 0;
    uint32_t same = 0, most = MIN(span->cached, other->cached) / PAGE_TOKENS;
    while (same < most) {
        uint32_t middle = (same + most) / 2;
        if (span->pages[middle] == other->pages[middle])
            same = middle + 1;
        else
            most = middle;
    }
    return (uint64_t)same * PAGE_TOKENS;
}

static int timing_step(struct backend *backend, struct backend_span *spans, size_t count,
                       int64_t *elapsed_us, struct error *)
{
    const struct backend_span *families[FAMILY_SLOTS] = {};
    uint64_t tokens = 0;
    double prefill_pairs = 0, decode_context = 0;
    for (struct backend_span *span = spans; span < spans + count; span++) {
        uint64_t length = (uint64_t)span->cached + span->count;
        tokens += span->count;
        if (span->count == 1)
            decode_context += length - (1 - SHARED_CONTEXT_COST) * shared_tokens(families, span);
        else
            prefill_pairs += span->count * (span->cached + span->count / 2.0);
        uint64_t state = length << 32 | (uint32_t)span->tokens[span->count - 1];
        span->sampled = TIMING_TOKEN_FIRST +
                        (int32_t)random_below(&state, TIMING_TOKEN_LAST - TIMING_TOKEN_FIRST + 1);
    }
    double step_us = MAX(WEIGHTS_READ_US, PRODUCTS_FIXED_US + PRODUCTS_TOKEN_US * tokens) +
                     PREFILL_PAIR_US * prefill_pairs + DECODE_CONTEXT_US * decode_context;
    *elapsed_us = (int64_t)ceil(step_us * CONTAINER_OF(backend, struct timing, backend)->slowness);
    return 0;
}

static int timing_copy(struct backend *backend, const struct backend_copy *, size_t count,
                       int64_t now_us, struct error *)
{
    struct timing *timing = CONTAINER_OF(backend, struct timing, backend);
    timing->copies_started += count;
    timing->copies_end_us =
        MAX(timing->copies_end_us, (double)now_us) + count * COPY_PAGE_US * timing->slowness;
    return 0;
}

static uint64_t timing_copies_done(struct backend *backend, int64_t now_us)
{
    struct timing *timing = CONTAINER_OF(backend, struct timing, backend);
    double left_us = timing->copies_end_us - now_us;
    if (left_us <= 0)
        return timing->copies_started;
    uint64_t left = (uint64_t)ceil(left_us / (COPY_PAGE_US * timing->slowness));
    return timing->copies_started - MIN(left, timing->copies_started);
}

static void timing_free(struct backend *backend)
{
    free(CONTAINER_OF(backend, struct timing, backend));
}

struct backend *timing_new(const struct backend_limits *limits, double speed)
{
    struct timing *timing = calloc(1, sizeof(*timing));
    if (!timing)
        return nullptr;
    timing->slowness = 1 / speed;
    timing->backend = (struct backend){
        .name = "timing",
        .limits = *limits,
        .vocab_size = (uint32_t)INT32_MAX + 1,
        .step = timing_step,
        .copy = timing_copy,
        .copies_done = timing_copies_done,
        .free = timing_free,
    };
    if (!limits->pool_pages)
        timing->backend.limits.pool_pages = TIMING_POOL_TOKENS / PAGE_TOKENS;
    return &timing->backend;
}
