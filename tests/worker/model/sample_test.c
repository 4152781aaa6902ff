#include "worker/model/sample.h"

#include <math.h>
#include <stdlib.h>

#include "common/random.h"
#include "tests/support/unit.h"

enum { VOCAB = 60, DRAWS = 1000 };

static int by_falling_logit(const void *left, const void *right, void *context)
{
    const float *logits = context;
    int a = *(const int *)left, b = *(const int *)right;
    return logits[a] == logits[b] ? a - b : logits[a] < logits[b] ? 1 : -1;
}

/* The plain way: sort, and cut twice. */
static void reference(float *logits, const struct sampling *sampling, double *probabilities)
{
    int order[VOCAB], count = sampling->top_k ? MIN(sampling->top_k, VOCAB) : VOCAB, kept = 0;
    for (int i = 0; i < VOCAB; i++)
        order[i] = i;
    qsort_r(order, VOCAB, sizeof *order, by_falling_logit, logits);

    double weights[VOCAB], total = 0, mass = 0;
    for (int i = 0; i < count; i++) {
        weights[i] = exp(((double)logits[order[i]] - logits[order[0]]) / sampling->temperature);
        total += weights[i];
    }
    while (kept < count && mass < sampling->top_p * total)
        mass += weights[kept++];
    for (int i = 0; i < VOCAB; i++)
        probabilities[order[i]] = i < kept ? weights[i] / mass : 0;
}

/* Evenly spaced draws land on each token in proportion, to within one. */
UNIT_TEST(draws_follow_the_distribution)
{
    struct sampler *sampler = sampler_new(VOCAB);
    for (uint64_t seed = 0; seed < 100; seed++) {
        uint64_t random = seed;
        float logits[VOCAB];
        for (int i = 0; i < VOCAB; i++) {
            logits[i] = (float)(10 * random_unit(&random) - 7);
            logits[i] = seed % 2 ? roundf(logits[i]) : logits[i]; /* ties, and both zeros */
        }
        struct sampling sampling = {
            .temperature = (float)exp(5 * random_unit(&random) - 3),
            .top_p = seed % 3 ? (float)random_unit(&random) : 1,
            .top_k = seed % 5 ? (int32_t)random_below(&random, VOCAB + 5) : 0,
        };
        int counts[VOCAB] = {};
        for (int draw = 0; draw < DRAWS; draw++) {
            sampling.draw = (draw + 0.5) / DRAWS;
            counts[sampler_choose(sampler, logits, &sampling)]++;
        }

        double probabilities[VOCAB];
        reference(logits, &sampling, probabilities);
        for (int i = 0; i < VOCAB; i++)
            CHECK(probabilities[i] ? fabs(counts[i] - probabilities[i] * DRAWS) <= 1.01
                                   : !counts[i],
                  "seed %d: token %d drawn %d times, not %.1f", (int)seed, i, counts[i],
                  probabilities[i] * DRAWS);
    }
    sampler_free(sampler);
}

UNIT_TEST(extremes)
{
    static const struct {
        const char *name;
        float logits[4];
        struct sampling sampling;
        int32_t want;
    } cases[] = {
        {"greedy takes the first of equals", {1, 3, 3, 2}, {0, 1, 0, 0.9}, 1},
        {"greedy passes over NaN", {NAN, -5, NAN, -6}, {0, 1, 0, 0}, 1},
        {"a draw passes over NaN", {NAN, -INFINITY, 0, NAN}, {1, 0.9F, 3, 0}, 2},
        {"the last draw", {0, 0, -INFINITY, NAN}, {1, 1, 0, 1 - 0x1p-53}, 1},
        {"nothing to choose", {NAN, NAN, -INFINITY, NAN}, {1, 1, 0, 0.5}, -1},
        {"infinity wins", {0, 5, INFINITY, 1}, {1, 1, 0, 0}, 2},
        {"top_p of 0", {1, 2, 3, 2}, {1, 0, 0, 0}, 2},
        {"tiny top_p", {1, 2, 3, 2}, {1, 1e-30F, 0, 0.99}, 2},
        {"tiny temperature", {1, 2, 3, 2}, {1e-44F, 1, 0, 0}, 2},
        {"huge temperature keeps the order", {1, 2, 3, 2}, {1e30F, 1, 1, 0}, 2},
        {"logits far apart", {-3e38F, 3e38F, 0, 0}, {1, 1, 0, 0}, 1},
    };
    struct sampler *sampler = sampler_new(4);
    for (size_t i = 0; i < COUNT(cases); i++)
        CHECK(sampler_choose(sampler, cases[i].logits, &cases[i].sampling) == cases[i].want, "%s",
              cases[i].name);
    sampler_free(sampler);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(draws_follow_the_distribution),
        cmocka_unit_test(extremes),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
