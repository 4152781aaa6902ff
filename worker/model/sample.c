/* Probabilities are whole numbers here, so sums are exact whatever their order, and each cut is a
 * radix selection instead of a sort. */
#include "worker/model/sample.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS };

struct candidate {
    uint64_t mass;
    uint32_t rank; /* orders as the logits do */
    int32_t token;
};

struct sampler {
    uint32_t vocab_size, count;
    struct candidate candidates[]; /* in order of id */
};

struct sampler *sampler_new(uint32_t vocab_size)
{
    struct sampler *sampler = malloc(sizeof *sampler + vocab_size * sizeof(struct candidate));
    if (sampler)
        sampler->vocab_size = vocab_size;
    return sampler;
}

void sampler_free(struct sampler *sampler)
{
    free(sampler);
}

static int32_t find_likeliest(const float *logits, uint32_t count)
{
    int32_t best = -1;
    float highest = -INFINITY;
    for (uint32_t i = 0; i < count; i++) {
        /* Rare, and a predicted branch does not wait for the comparison before it. */
        if (__builtin_expect_with_probability(logits[i] > highest, true, 0.001)) {
            highest = logits[i];
            best = (int32_t)i;
        }
    }
    return best;
}

static uint32_t rank_of(float logit)
{
    uint32_t bits;
    logit += 0.0F; /* makes -0 equal to 0 */
    memcpy(&bits, &logit, sizeof bits);
    return bits >> 31 ? ~bits : bits | UINT32_C(1) << 31;
}

/* Returns their total mass. */
static uint64_t gather(struct sampler *sampler, const float *logits, float highest,
                       float temperature)
{
    uint64_t total = 0;
    uint32_t count = 0;
    for (uint32_t i = 0; i < sampler->vocab_size; i++) {
        float exponent = (logits[i] - highest) / temperature;
        if (exponent > SAMPLE_EXPONENT_MIN) { /* false for NaN */
            uint64_t mass = (uint64_t)(int64_t)(expf(exponent) * SAMPLE_MASS_ONE);
            sampler->candidates[count++] = (struct candidate){mass, rank_of(logits[i]), (int32_t)i};
            total += mass;
        }
    }
    sampler->count = count;
    return total;
}

/* Keeps the fewest likeliest candidates whose mass, or else whose number, reaches `quota`, which
 * all of them together must. Returns their total mass. */
static uint64_t keep_likeliest(struct sampler *sampler, uint64_t quota, bool by_mass)
{
    const struct candidate *end = sampler->candidates + sampler->count;
    uint32_t lowest = 0, settled = 0; /* the last one's rank, and the bits of it that are known */
    for (int shift = 32 - DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        uint64_t sums[DIGITS] = {};
        for (const struct candidate *next = sampler->candidates; next < end; next++)
            if ((next->rank & settled) == lowest)
                sums[(next->rank >> shift) % DIGITS] += by_mass ? next->mass : 1;
        uint32_t digit = DIGITS - 1;
        for (; digit && sums[digit] < quota; digit--)
            quota -= sums[digit];
        lowest |= digit << shift;
        settled |= (uint32_t)(DIGITS - 1) << shift;
    }

    uint64_t total = 0;
    uint32_t count = 0;
    for (const struct candidate *next = sampler->candidates; next < end; next++) {
        if (next->rank < lowest || (next->rank == lowest && !quota))
            continue;
        if (next->rank == lowest)
            quota -= MIN(quota, by_mass ? next->mass : 1);
        total += next->mass;
        sampler->candidates[count++] = *next;
    }
    sampler->count = count;
    return total;
}

int32_t sampler_choose(struct sampler *sampler, const float *logits,
                       const struct sampling *sampling)
{
    int32_t best = find_likeliest(logits, sampler->vocab_size);
    if (best < 0 || isinf(logits[best]) || !(sampling->temperature > 0) || !(sampling->top_p > 0))
        return best;

    uint64_t total = gather(sampler, logits, logits[best], sampling->temperature);
    if (sampling->top_k > 0 && (uint32_t)sampling->top_k < sampler->count)
        total = keep_likeliest(sampler, (uint64_t)sampling->top_k, false);
    if (sampling->top_p < 1)
        total = keep_likeliest(sampler, (uint64_t)ceil((double)total * sampling->top_p), true);

    uint64_t point = (uint64_t)(sampling->draw * (double)total);
    for (uint32_t i = 0; i < sampler->count; i++) {
        if (point < sampler->candidates[i].mass)
            return sampler->candidates[i].token;
        point -= sampler->candidates[i].mass;
    }
    return best; /* a draw that rounded up to 1 */
}
