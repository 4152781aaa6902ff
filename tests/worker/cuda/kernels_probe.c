/* Thin products against double precision, and sampling against the host's, on a GPU. */
#include <math.h>
#include <string.h>

#include "common/random.h"
#include "tests/support/unit.h"
#include "worker/cuda/choose.h"
#include "worker/cuda/status.h"
#include "worker/cuda/thin.h"
#include "worker/model/sample.h"
#include "worker/model/tensor.h"

#define MUST(call) CHECK(!(call), "%s", error.message)

enum { NAN_BYTE = 0xff, SAMPLED_ROWS = 120 };

static struct error error;
static struct memory memory;
static uint64_t seed = 1;

/* Pinned, so that the kernels can use it in place. Starts as NaN. */
static void *take(size_t bytes)
{
    void *block;
    MUST(memory_take_pinned(&memory, &block, bytes, "a tensor", &error));
    return memset(block, NAN_BYTE, bytes);
}

static uint16_t *take_random(size_t count, double reach)
{
    uint16_t *values = take(count * sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = bf16_from_float((float)(reach * (2 * random_unit(&seed) - 1)));
    return values;
}

static void finish(cudaError_t launched)
{
    MUST(cuda_failed(launched, "launching", &error));
    MUST(cuda_failed(cudaDeviceSynchronize(), "running", &error));
}

static double output_of(const struct matmul_linear *linear, const uint16_t *x, size_t output)
{
    const uint16_t *weight = (uint16_t *)linear->weight + output * linear->inputs;
    double sum = linear->bias ? bf16_to_float(((uint16_t *)linear->bias)[output]) : 0;
    for (size_t i = 0; i < linear->inputs; i++)
        sum += (double)bf16_to_float(weight[i]) * bf16_to_float(x[i]);
    return sum;
}

static void try_product(const struct matmul_linear *linear, enum thin_output output, size_t rows)
{
    size_t width = output == THIN_SWIGLU ? linear->outputs / 2 : linear->outputs;
    const uint16_t *x = take_random(rows * linear->inputs, 2);
    void *y = take(rows * width * (output == THIN_F32 ? sizeof(float) : sizeof(uint16_t)));
    finish(thin_apply(linear, x, y, output, (int)rows, nullptr));
    for (size_t i = 0; i < rows * width; i++) {
        const uint16_t *row = x + i / width * linear->inputs;
        double want = output_of(linear, row, i % width);
        if (output == THIN_SWIGLU)
            want *= output_of(linear, row, width + i % width) / (1 + exp(-want));
        double got = output == THIN_F32 ? ((float *)y)[i] : bf16_to_float(((uint16_t *)y)[i]);
        CHECK(fabs(got - want) <= 1e-4 + (output == THIN_F32 ? 0 : fabs(want) / 250),
              "%u x %u, output %d, value %zu: %g, not %g", linear->outputs, linear->inputs, output,
              i, got, want);
    }
}

UNIT_TEST(thin_products_match_double_precision)
{
    static const uint32_t shapes[][2] = {{8, 8}, {48, 1024}, {24, 1032}, {80, 4104}, {32, 14336}};
    static const size_t rows[] = {1, 7, 8, 9, THIN_ROWS_MAX};
    for (size_t i = 0; i < COUNT(shapes) * COUNT(rows); i++) {
        size_t outputs = shapes[i / COUNT(rows)][0], inputs = shapes[i / COUNT(rows)][1];
        const struct matmul_linear linear = {take_random(outputs * inputs, sqrt(3.0 / inputs)),
                                             i % 2 ? take_random(outputs, 1) : nullptr, outputs,
                                             inputs};
        try_product(&linear, THIN_BF16, rows[i % COUNT(rows)]);
        try_product(&linear, THIN_F32, rows[i % COUNT(rows)]);
        if (outputs % 16 == 0)
            try_product(&linear, THIN_SWIGLU, rows[i % COUNT(rows)]);
        memory_free(&memory);
    }
}

static float random_logit(size_t kind)
{
    static const float odd[] = {NAN, -INFINITY, 0.0F, -0.0F, 1, INFINITY};
    switch (kind) {
    case 0:
        return (float)(60 * random_unit(&seed) - 50);
    case 1:
        return (float)random_below(&seed, 5) - 2; /* every cut falls in a tie */
    case 2:
        return odd[random_below(&seed, 2)];
    case 3:
        return odd[random_below(&seed, COUNT(odd) - 1)];
    case 4:
        return odd[random_below(&seed, COUNT(odd))];
    default:
        return (float)(4 * random_unit(&seed) - 2);
    }
}

static struct sampling random_sampling(void)
{
    static const float temperatures[] = {0, 0.01F, 0.7F, 1, 2},
                       top_ps[] = {1, 1, 0.9F, 0.3F, 1e-6F};
    static const int32_t top_ks[] = {0, 0, 1, 2, 50, 3000, INT32_MAX};
    return (struct sampling){temperatures[random_below(&seed, COUNT(temperatures))],
                             top_ps[random_below(&seed, COUNT(top_ps))],
                             top_ks[random_below(&seed, COUNT(top_ks))], random_unit(&seed)};
}

UNIT_TEST(sampling_chooses_what_the_host_chooses)
{
    static const int vocab_sizes[] = {1, 5, 33, 515, 4099, 151665};
    for (size_t v = 0; v < COUNT(vocab_sizes); v++) {
        size_t vocab_size = vocab_sizes[v], stride = roundup(vocab_size, 4);
        float *logits = take(SAMPLED_ROWS * stride * sizeof *logits);
        struct sampling *samplings = take(SAMPLED_ROWS * sizeof *samplings);
        int32_t *chosen = take(SAMPLED_ROWS * sizeof *chosen);
        for (size_t row = 0; row < SAMPLED_ROWS; row++) {
            samplings[row] = random_sampling();
            chosen[row] = INT32_MAX;
            for (size_t i = 0; i < stride; i++) /* the padding would win if it were read */
                logits[row * stride + i] = i < vocab_size ? random_logit(row % 7) : 1000;
        }
        const struct choose_rows choice = {logits, stride, vocab_size, samplings, chosen};
        finish(choose_tokens(&choice, SAMPLED_ROWS, nullptr));

        struct sampler *sampler = sampler_new(vocab_size);
        for (size_t row = 0; row < SAMPLED_ROWS; row++) {
            const struct sampling *s = &samplings[row];
            int32_t want = sampler_choose(sampler, logits + row * stride, s);
            CHECK(chosen[row] == want, "row %zu of %zu logits at %g, p %g, k %d: %d, not %d", row,
                  vocab_size, s->temperature, s->top_p, s->top_k, chosen[row], want);
        }
        sampler_free(sampler);
        memory_free(&memory);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(thin_products_match_double_precision),
        cmocka_unit_test(sampling_chooses_what_the_host_chooses),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
