/* The start-up check, with the cpu back end standing in for a GPU, sound or faulty. */
#include <math.h>
#include <stdlib.h>

#include "tests/support/unit.h"
#include "worker/cpu/cpu.h"
#include "worker/cuda/check.h"
#include "worker/model/rope.h"

enum fault {
    SOUND,
    ONE_NAN,
    NO_LOGITS,
    WRONG_BIAS,
    WRONG_Q_NORM,
    WRONG_ROPE,
    WRONG_CACHED_PAGE,
    DECODE_OFF_BY_ONE,
    COPIES_REVERSED,
    STEP_FAILS,
    OPEN_FAILS,
};

static enum fault fault;
static struct backend honest; /* the stand-in's own operations */
static struct model altered;
static struct model_layer altered_layers[8];

static int faulty_step(struct backend *backend, struct backend_span *spans, size_t count,
                       int64_t *elapsed_us, struct error *error)
{
    if (fault == STEP_FAILS)
        return error_set(error, "an illegal address");
    struct backend_span *span = &spans[0];
    uint32_t pages[64];
    if (fault == WRONG_CACHED_PAGE && span->cached) {
        memcpy(pages, span->pages,
               howmany(span->cached + span->count, PAGE_TOKENS) * sizeof *pages);
        pages[3] = pages[4];
        span->pages = pages;
    }
    if (fault == DECODE_OFF_BY_ONE && span->count == 1)
        span->cached--;
    if (fault == NO_LOGITS)
        span->logits = nullptr;
    int result = honest.step(backend, spans, count, elapsed_us, error);
    if (fault == ONE_NAN)
        span->logits[backend->vocab_size - 1] = NAN;
    span->pages = nullptr;
    return result;
}

static int faulty_copy(struct backend *backend, const struct backend_copy *copies, size_t count,
                       int64_t now_us, struct error *error)
{
    for (size_t i = 0; i < count; i++)
        if (honest.copy(backend, &copies[fault == COPIES_REVERSED ? count - 1 - i : i], 1, now_us,
                        error))
            return -1;
    return 0;
}

static struct backend *open_faulty(const struct model *model, const struct backend_limits *limits,
                                   struct error *error)
{
    if (fault == OPEN_FAILS) {
        error_set(error, "no kernel image");
        return nullptr;
    }
    altered = *model;
    altered.layers =
        memcpy(altered_layers, model->layers, model->config.layers * sizeof *altered_layers);
    if (fault == WRONG_ROPE)
        rope_init(&altered.config.rope, model->config.head_dim, 20000);
    if (fault == WRONG_BIAS)
        altered_layers[0].v.bias = altered_layers[0].k.bias;
    if (fault == WRONG_Q_NORM)
        altered_layers[0].q_norm = altered_layers[1].q_norm;
    struct backend *backend = cpu_open(&altered, limits, 1, error);
    CHECK(backend, "%s", error->message);
    honest = *backend;
    backend->step = faulty_step;
    backend->copy = faulty_copy;
    return backend;
}

static int check_with(enum fault chosen, double *worst, struct error *error)
{
    struct model_config config = {.family = "qwen3",
                                  .heads = 4,
                                  .kv_heads = 2,
                                  .head_dim = 64,
                                  .norm_epsilon = 1e-6F,
                                  .qkv_bias = true,
                                  .qk_norm = true};
    rope_init(&config.rope, config.head_dim, 10000);
    fault = chosen;
    return check_against_cpu(&config, open_faulty, worst, error);
}

UNIT_TEST(the_cpu_agrees_with_itself)
{
    double worst = NAN;
    struct error error;
    CHECK(!check_with(SOUND, &worst, &error), "%s", error.message);
    assert_true(worst < 1e-4);
}

UNIT_TEST(each_fault_is_caught_at_the_first_stage_that_meets_it)
{
    static const struct {
        enum fault fault;
        const char *want;
    } cases[] = {
        {ONE_NAN, "prefill: logits differ"},
        {NO_LOGITS, "prefill: logits differ"},
        {WRONG_BIAS, "prefill: logits differ"},
        {WRONG_Q_NORM, "prefill: logits differ"},
        {WRONG_ROPE, "prefill: logits differ"},
        {WRONG_CACHED_PAGE, "a cached suffix: logits differ"},
        {DECODE_OFF_BY_ONE, "decode: logits differ"},
        {COPIES_REVERSED, "a round trip through host memory: "},
        {STEP_FAILS, "prefill: an illegal address"},
        {OPEN_FAILS, "no kernel image"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        double worst;
        struct error error;
        CHECK(check_with(cases[i].fault, &worst, &error), "case %zu passed, at %g", i, worst);
        CHECK(strstr(error.message, cases[i].want) == error.message, "case %zu: %s", i,
              error.message);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_cpu_agrees_with_itself),
        cmocka_unit_test(each_fault_is_caught_at_the_first_stage_that_meets_it),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
