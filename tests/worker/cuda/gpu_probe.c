/* The whole back end, on a GPU. With --present it only says whether there is one. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/random.h"
#include "tests/support/unit.h"
#include "worker/cuda/cuda.h"
#include "worker/model/model.h"
#include "worker/model/rope.h"

enum { VOCAB_SIZE = 1001, PROMPT_PAGES = 40, PROMPT_TOKENS = PROMPT_PAGES * PAGE_TOKENS };

static const struct backend_limits limits = {.memory_share = 0.2,
                                             .host_pages = PROMPT_PAGES,
                                             .step_tokens_max = PROMPT_TOKENS,
                                             .step_spans_max = 4,
                                             .context_tokens = 4096};

static void generate(struct model *model, struct model_config config)
{
    config.vocab_size = VOCAB_SIZE;
    config.hidden_size = 2056; /* more than a block's threads take in one pass */
    config.intermediate_size = 136;
    config.layers = 2;
    config.context_tokens = limits.context_tokens;
    config.norm_epsilon = 1e-6F;
    rope_init(&config.rope, config.head_dim, 1e6);
    struct error error;
    CHECK(!model_generate(model, &config, 7, &error), "%s", error.message);
}

UNIT_TEST(each_family_passes_the_start_up_check)
{
    static const struct model_config shapes[] = {
        {.family = "llama", .heads = 32, .kv_heads = 8, .head_dim = 128},
        {.family = "llama", .heads = 9, .kv_heads = 3, .head_dim = 64, .tied = true},
        {.family = "llama",
         .heads = 8,
         .kv_heads = 8,
         .head_dim = 64,
         .qkv_bias = true,
         .output_bias = true,
         .mlp_bias = true},
        {.family = "qwen2", .heads = 28, .kv_heads = 4, .head_dim = 128, .qkv_bias = true},
        {.family = "qwen3", .heads = 16, .kv_heads = 8, .head_dim = 128, .qk_norm = true},
    };
    for (size_t i = 0; i < COUNT(shapes); i++) {
        struct model model;
        struct error error;
        generate(&model, shapes[i]);
        struct backend *backend = cuda_backend_open(&model, &limits, &error);
        CHECK(backend, "shape %zu: %s", i, error.message);
        backend->free(backend);
        model_free(&model);
    }
}

static void step(struct backend *backend, struct backend_span span)
{
    int64_t elapsed_us;
    struct error error;
    CHECK(!backend->step(backend, &span, 1, &elapsed_us, &error), "%s", error.message);
}

/* Each hop moves the prompt's pages to new ones through the same host pages, so order matters. */
static uint64_t start_hops(struct backend *backend, uint32_t *pages, int hops)
{
    for (int hop = 0; hop < hops; hop++) {
        struct backend_copy copies[2 * PROMPT_PAGES];
        for (uint32_t i = 0; i < PROMPT_PAGES; i++) {
            uint32_t host_page = (i + hop) % PROMPT_PAGES;
            copies[i] = (struct backend_copy){pages[i], host_page, true};
            pages[i] -= PROMPT_PAGES;
            copies[PROMPT_PAGES + i] = (struct backend_copy){pages[i], host_page, false};
        }
        struct error error;
        CHECK(!backend->copy(backend, copies, COUNT(copies), 0, &error), "%s", error.message);
    }
    return (uint64_t)hops * 2 * PROMPT_PAGES;
}

UNIT_TEST(pages_at_the_end_of_the_pool_survive_thousands_of_copies_beside_steps)
{
    static const struct sampling greedy = {.top_p = 1};
    struct model model;
    struct error error;
    generate(&model,
             (struct model_config){.family = "llama", .heads = 4, .kv_heads = 2, .head_dim = 128});
    struct backend *backend = cuda_backend_open(&model, &limits, &error);
    CHECK(backend, "%s", error.message);

    int32_t tokens[PROMPT_TOKENS];
    uint32_t pages[PROMPT_PAGES + 1] = {[PROMPT_PAGES] = 0}, other_page = 1;
    uint64_t random = 1;
    for (size_t i = 0; i < PROMPT_TOKENS; i++)
        tokens[i] = random_below(&random, VOCAB_SIZE);
    for (uint32_t i = 0; i < PROMPT_PAGES; i++)
        pages[i] = backend->limits.pool_pages - 1 - i;
    step(backend, (struct backend_span){.tokens = tokens, .count = PROMPT_TOKENS, .pages = pages});

    float before[VOCAB_SIZE], after[VOCAB_SIZE];
    struct backend_span next = {tokens, 1, PROMPT_TOKENS, pages, &greedy, .logits = before};
    step(backend, next);
    uint64_t copies = start_hops(backend, pages, 50);
    for (int64_t start_us = clock_now_us(); backend->copies_done(backend, 0) < copies;) {
        CHECK(clock_now_us() - start_us < 60 * SECOND_US, "the copies did not end");
        step(backend, (struct backend_span){.tokens = tokens, .count = 1, .pages = &other_page});
    }
    next.logits = after;
    step(backend, next);
    assert_memory_equal(before, after, sizeof before);
    backend->free(backend);
    model_free(&model);
}

UNIT_TEST(a_pool_larger_than_the_card_is_an_error)
{
    struct model model;
    struct error error;
    generate(&model,
             (struct model_config){.family = "llama", .heads = 2, .kv_heads = 2, .head_dim = 64});
    struct backend_limits greedy = limits;
    greedy.pool_pages = 1 << 30;
    assert_null(cuda_backend_open(&model, &greedy, &error));
    CHECK(strstr(error.message, "--kv-cache-tokens"), "%s", error.message);
    model_free(&model);
}

int main(int argc, char **argv)
{
    struct error why;
    if (cuda_probe(&why)) {
        fprintf(stderr, "No usable GPU: %s\n", why.message);
        return 1;
    }
    if (argc > 1 && !strcmp(argv[1], "--present"))
        return 0;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_family_passes_the_start_up_check),
        cmocka_unit_test(pages_at_the_end_of_the_pool_survive_thousands_of_copies_beside_steps),
        cmocka_unit_test(a_pool_larger_than_the_card_is_an_error),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
