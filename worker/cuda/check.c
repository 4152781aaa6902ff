#include "worker/cuda/check.h"

#include <math.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/random.h"
#include "worker/cpu/cpu.h"

enum {
    SEED = 1,
    VOCAB_SIZE = 515, /* odd, to need padding */
    SEQUENCES = 3,
    SEQUENCE_PAGES = 64,
    SEQUENCE_TOKENS = SEQUENCE_PAGES * PAGE_TOKENS,
    POOL_PAGES = (SEQUENCES + 1) * SEQUENCE_PAGES, /* room to bring one back to fresh pages */
    PAGE_SHUFFLE = 37,                             /* coprime with POOL_PAGES */
    SHARED_PAGES = 19,
    SHARED_TOKENS = SHARED_PAGES * PAGE_TOKENS,
};

constexpr int64_t COPY_TIMEOUT_US = 30 * SECOND_US;

/* Random queries and keys spread attention so evenly that a wrong page would barely show. This
 * factor on both makes each query favour fewer tokens. More would magnify rounding as well. */
constexpr float SHARPNESS = 1.25F;

/* How many new tokens each sequence brings to a step. The last starts with the first's pages. */
static const struct stage {
    const char *name;
    uint32_t counts[SEQUENCES];
    bool first_is_unfinished; /* so it does not sample */
    bool round_trip;          /* the first moves to other pages, by way of the host, beforehand */
} stages[] = {
    {.name = "prefill", .counts = {411, 37, 0}},
    {.name = "a cached suffix", .counts = {0, 0, 45}},
    {.name = "decode", .counts = {1, 1, 1}},
    {.name = "prefill beside decode", .counts = {70, 900, 1}, .first_is_unfinished = true},
    {.name = "a short chunk after a long one", .counts = {0, 20, 0}}, /* attention splits its KV */
    {.name = "a round trip through host memory", .counts = {1, 0, 0}, .round_trip = true},
};

struct sequence {
    int32_t tokens[SEQUENCE_TOKENS];
    uint32_t pages[SEQUENCE_PAGES];
    uint32_t length;
};

/* One back end's way through the stages. */
struct run {
    struct backend *backend;
    struct sequence sequences[SEQUENCES];
    uint32_t pages_taken;
    float logits[SEQUENCES][VOCAB_SIZE];
};

static uint32_t take_page(struct run *run)
{
    return run->pages_taken++ * PAGE_SHUFFLE % POOL_PAGES;
}

static void start_run(struct run *run, struct backend *backend)
{
    *run = (struct run){.backend = backend};
    uint64_t random = SEED;
    for (struct sequence *seq = run->sequences; seq < run->sequences + SEQUENCES; seq++) {
        for (size_t i = 0; i < SEQUENCE_TOKENS; i++)
            seq->tokens[i] = random_below(&random, VOCAB_SIZE);
        for (size_t i = 0; i < SEQUENCE_PAGES; i++)
            seq->pages[i] = take_page(run);
    }
    struct sequence *fork = &run->sequences[SEQUENCES - 1];
    memcpy(fork->pages, run->sequences[0].pages, SHARED_PAGES * sizeof *fork->pages);
    fork->length = SHARED_TOKENS;
}

static int move_through_host(struct run *run, struct sequence *seq, struct error *error)
{
    struct backend *backend = run->backend;
    struct backend_copy copies[2 * SEQUENCE_PAGES];
    size_t pages = howmany(seq->length, PAGE_TOKENS);
    for (size_t i = 0; i < pages; i++) {
        copies[i] = (struct backend_copy){.page = seq->pages[i], .host_page = i, .to_host = true};
        seq->pages[i] = take_page(run);
        copies[pages + i] = (struct backend_copy){.page = seq->pages[i], .host_page = i};
    }
    int64_t start_us = clock_now_us();
    if (backend->copy(backend, copies, 2 * pages, start_us, error))
        return -1;
    while (backend->copies_done(backend, clock_now_us()) < 2 * pages) {
        if (clock_now_us() - start_us > COPY_TIMEOUT_US)
            return error_set(error, "the copies did not end");
        usleep(MILLISECOND_US);
    }
    return 0;
}

static bool samples(const struct stage *stage, size_t sequence)
{
    return stage->counts[sequence] && !(sequence == 0 && stage->first_is_unfinished);
}

static int run_stage(struct run *run, const struct stage *stage, struct error *error)
{
    static const struct sampling greedy = {.top_p = 1};
    if (stage->round_trip && move_through_host(run, &run->sequences[0], error))
        return -1;
    struct backend_span spans[SEQUENCES];
    size_t count = 0;
    for (size_t i = 0; i < SEQUENCES; i++) {
        struct sequence *seq = &run->sequences[i];
        if (!stage->counts[i])
            continue;
        for (size_t token = 0; token < VOCAB_SIZE; token++)
            run->logits[i][token] = NAN; /* a logit that is never written must not pass */
        spans[count++] = (struct backend_span){.tokens = seq->tokens + seq->length,
                                               .count = stage->counts[i],
                                               .cached = seq->length,
                                               .pages = seq->pages,
                                               .sampling = samples(stage, i) ? &greedy : nullptr,
                                               .logits = run->logits[i]};
        seq->length += stage->counts[i];
    }
    int64_t elapsed_us;
    return run->backend->step(run->backend, spans, count, &elapsed_us, error);
}

static double relative_difference(const float *logits, const float *reference)
{
    double differences = 0, squares = 0;
    for (size_t i = 0; i < VOCAB_SIZE; i++) {
        double difference = (double)logits[i] - reference[i];
        differences += difference * difference;
        squares += (double)reference[i] * reference[i];
    }
    return sqrt(differences / squares);
}

static int compare(struct backend *tested, struct backend *cpu, double *worst, struct error *error)
{
    struct run ours, reference;
    start_run(&ours, tested);
    start_run(&reference, cpu);
    *worst = 0;
    for (const struct stage *stage = stages; stage < stages + COUNT(stages); stage++) {
        if (run_stage(&ours, stage, error) || run_stage(&reference, stage, error))
            return error_wrap(error, "%s", stage->name);
        for (size_t i = 0; i < SEQUENCES; i++) {
            if (!samples(stage, i))
                continue;
            double difference = relative_difference(ours.logits[i], reference.logits[i]);
            if (!(difference <= CHECK_TOLERANCE)) /* written so that NaN fails */
                return error_set(error, "%s: logits differ from the CPU's by %.3g, over %g",
                                 stage->name, difference, CHECK_TOLERANCE);
            *worst = MAX(*worst, difference);
        }
    }
    return 0;
}

int check_against_cpu(const struct model_config *config, check_open_fn *open, double *worst,
                      struct error *error)
{
    static const struct backend_limits limits = {.pool_pages = POOL_PAGES,
                                                 .host_pages = SEQUENCE_PAGES,
                                                 .step_tokens_max = SEQUENCE_TOKENS,
                                                 .step_spans_max = SEQUENCES,
                                                 .context_tokens = SEQUENCE_TOKENS};
    struct model_config small = *config;
    small.vocab_size = VOCAB_SIZE;
    small.hidden_size = 256;
    small.intermediate_size = 384;
    small.layers = 2; /* the second sees what the first made of every token, not only the last */
    small.context_tokens = SEQUENCE_TOKENS;
    small.rope.scale = SHARPNESS;
    small.eos_count = 0;
    struct model model;
    if (model_generate(&model, &small, SEED, error))
        return -1;

    struct backend *tested = open(&model, &limits, error);
    struct backend *cpu = tested ? cpu_open(&model, &limits, 1, error) : nullptr;
    int result = cpu ? compare(tested, cpu, worst, error) : -1;
    if (cpu)
        cpu->free(cpu);
    if (tested)
        tested->free(tested);
    model_free(&model);
    return result;
}
