#include "worker/cpu/cpu.h"

#include <math.h>

#include "common/random.h"
#include "tests/support/unit.h"
#include "worker/cpu/memory.h"
#include "worker/model/rope.h"

enum { VOCAB = 100, TOKENS = 530, PAGES = howmany(TOKENS, PAGE_TOKENS) };

static struct model small_model(void)
{
    struct model_config config = {
        .vocab_size = VOCAB,
        .hidden_size = 32,
        .intermediate_size = 56,
        .layers = 2,
        .heads = 2,
        .kv_heads = 1,
        .head_dim = 16,
        .norm_epsilon = 1e-5F,
        .qkv_bias = true,
        .qk_norm = true,
    };
    rope_init(&config.rope, config.head_dim, 10000);
    struct model model;
    struct error error;
    CHECK(!model_generate(&model, &config, 1, &error), "%s", error.message);
    return model;
}

/* Runs a seeded sequence in random chunks, or whole for seed 0, and ends with one decode. The pool
 * starts full of NaN, as a sequence that overflowed would leave it. */
static void run(const struct model *model, const struct kernels *kernels, uint32_t threads,
                uint64_t seed, float *logits)
{
    int32_t tokens[TOKENS];
    uint32_t pages[PAGES];
    uint64_t random = 0;
    for (uint32_t i = 0; i < TOKENS; i++) {
        tokens[i] = (int32_t)random_below(&random, VOCAB);
        pages[i / PAGE_TOKENS] = PAGES - 1 - i / PAGE_TOKENS;
    }
    struct error error;
    struct backend_limits limits = {.pool_pages = PAGES};
    struct backend *backend = cpu_open_with(kernels, model, &limits, threads, &error);
    CHECK(backend, "%s", error.message);
    memset(CONTAINER_OF(backend, struct cpu, backend)->pool, 0xff,
           PAGES * cpu_page_bytes(&model->config));

    struct sampling greedy = {.top_p = 1};
    struct backend_span span = {.pages = pages, .sampling = &greedy, .logits = logits};
    for (random = seed; span.cached < TOKENS; span.cached += span.count) {
        uint32_t wanted =
            seed ? 1 + (uint32_t)random_below(&random, 1U << span.cached % 8) : TOKENS;
        span.count = MAX(MIN(wanted, TOKENS - 1 - span.cached), 1U);
        span.tokens = tokens + span.cached;
        int64_t elapsed_us;
        CHECK(!backend->step(backend, &span, 1, &elapsed_us, &error), "%s", error.message);
    }
    backend->free(backend);
}

UNIT_TEST(kernels_threads_and_chunks_agree)
{
    struct model model = small_model();
    float want[VOCAB], got[VOCAB];
    run(&model, kernels_supported(0), 1, 0, want);
    for (uint32_t i = 0; kernels_supported(i); i++) {
        run(&model, kernels_supported(i), 4, i + 1, got);
        for (int token = 0; token < VOCAB; token++)
            CHECK(fabsf(got[token] - want[token]) <= 1e-4F, "%s: logit %d is %g, not %g",
                  kernels_supported(i)->name, token, got[token], want[token]);
    }
    model_free(&model);
}

UNIT_TEST(the_pool_fits_the_memory_limit)
{
    static const struct {
        const char *name;
        uint32_t limit_mib, pool_pages, host_pages, context_tokens;
        uint32_t granted; /* 0 is a refusal */
    } cases[] = {
        {"a quarter of what is left", 1400, 0, 0, 8192, 100},
        {"no more than 4 GiB", 900000, 0, 0, 8192, 4096},
        {"unless one context needs it", 900000, 0, 0, 131072, 8192},
        {"as asked", 1400, 300, 100, 8192, 300},
        {"too much with the host tier", 1400, 300, 101, 8192, 0},
        {"weights that do not fit", 999, 0, 0, 8192, 0},
    };
    struct model model = {.config = {.layers = 8, .kv_heads = 8, .head_dim = 128},
                          .weight_bytes = 1000 * MIB};
    assert_int_equal(cpu_page_bytes(&model.config), MIB);
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct error error;
        struct backend_limits limits = {.pool_pages = cases[i].pool_pages,
                                        .host_pages = cases[i].host_pages,
                                        .context_tokens = cases[i].context_tokens};
        bool refused = cpu_memory_plan(&limits, &model, cases[i].limit_mib * MIB, &error);
        CHECK((refused ? 0 : limits.pool_pages) == cases[i].granted, "%s", cases[i].name);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(kernels_threads_and_chunks_agree),
        cmocka_unit_test(the_pool_fits_the_memory_limit),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
