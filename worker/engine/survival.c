#include "worker/engine/survival.h"

#include <math.h>

enum { AGE_UNIT_SHIFT = 10 }; /* about a millisecond */

/* Each estimate starts from a broader one, which counts for this many returns. */
#define POOLED_PRIOR_RETURNS 0.1F
#define GROUP_PRIOR_RETURNS 3.0F
#define AGE_PRIOR_RETURNS 8.0F
/* The broadest: this share of waiting pages returns at each age. */
#define PRIOR_RETURN_SHARE 0.02F

/* Ages start at 0, 1, 2, 3, 4, 6, 8, 12, 16... units. */
static int64_t age_start_us(size_t age)
{
    int64_t units = age < 2 ? (int64_t)age : (int64_t)(2 + age % 2) << (age / 2 - 1);
    return units << AGE_UNIT_SHIFT;
}

static float age_length_us(size_t age)
{
    return (float)(age_start_us(age + 1) - age_start_us(age));
}

static size_t age_of(int64_t age_us)
{
    uint64_t units = (uint64_t)age_us >> AGE_UNIT_SHIFT;
    if (units < 2)
        return units;
    size_t octave = 63 - (size_t)__builtin_clzll(units);
    return MIN(2 * octave + (units >> (octave - 1) & 1), SURVIVAL_AGES - 1);
}

void survival_waited(struct survival *survival, size_t group, float weight, int64_t from_age_us,
                     int64_t to_age_us)
{
    size_t age = age_of(from_age_us);
    for (size_t last = age_of(to_age_us); age < last; age++) {
        survival->waited_us[group][age] += weight * (float)(age_start_us(age + 1) - from_age_us);
        from_age_us = age_start_us(age + 1);
    }
    survival->waited_us[group][age] += weight * (float)(to_age_us - from_age_us);
}

void survival_returned(struct survival *survival, size_t group, float weight, int64_t age_us)
{
    survival->returns[group][age_of(age_us)] += weight;
}

/* The mean of a rate's gamma posterior. */
static float estimate(float returns, float waited_us, float prior_rate, float prior_returns)
{
    return (returns + prior_returns) / (waited_us + prior_returns / prior_rate);
}

static void pooled_rates(const struct survival *survival, float *rates)
{
    for (size_t age = 0; age < SURVIVAL_AGES; age++) {
        float returns = 0, waited_us = 0;
        for (size_t group = 0; group < SURVIVAL_GROUPS; group++) {
            returns += survival->returns[group][age];
            waited_us += survival->waited_us[group][age];
        }
        rates[age] = estimate(returns, waited_us, PRIOR_RETURN_SHARE / age_length_us(age),
                              POOLED_PRIOR_RETURNS);
    }
}

/* A group is taken for a multiple of the pool, except at ages where it has shown otherwise. */
static void group_rates(const struct survival *survival, size_t group, const float *pooled,
                        float *rates)
{
    const float *returns = survival->returns[group], *waited_us = survival->waited_us[group];
    float seen = 0, expected = 0;
    for (size_t age = 0; age < SURVIVAL_AGES; age++) {
        seen += returns[age];
        expected += waited_us[age] * pooled[age];
    }
    float multiple = estimate(seen, expected, 1, GROUP_PRIOR_RETURNS);
    for (size_t age = 0; age < SURVIVAL_AGES; age++)
        rates[age] =
            estimate(returns[age], waited_us[age], multiple * pooled[age], AGE_PRIOR_RETURNS);
}

/* The best time to give up is the start of the first later age that is worth less, so the spans of
 * ages kept together form a stack, built from the oldest down. */
static void set_worths(const float *rates, float *worth)
{
    struct span {
        float hits, kept_us, unreturned; /* for a page that reaches the span's start */
    } stack[SURVIVAL_AGES];
    size_t depth = 0;
    for (size_t age = SURVIVAL_AGES; age-- > 0;) {
        float hits = -expm1f(-rates[age] * age_length_us(age));
        struct span span = {hits, hits / rates[age], 1 - hits};
        while (depth &&
               stack[depth - 1].hits / stack[depth - 1].kept_us > span.hits / span.kept_us) {
            const struct span *next = &stack[--depth];
            span.hits += span.unreturned * next->hits;
            span.kept_us += span.unreturned * next->kept_us;
            span.unreturned *= next->unreturned;
        }
        stack[depth++] = span;
        worth[age] = span.hits / span.kept_us;
    }
}

void survival_update(struct survival *survival, float decay)
{
    float pooled[SURVIVAL_AGES], rates[SURVIVAL_AGES];
    pooled_rates(survival, pooled);
    for (size_t group = 0; group < SURVIVAL_GROUPS; group++) {
        group_rates(survival, group, pooled, rates);
        set_worths(rates, survival->worth[group]);
        for (size_t age = 0; age < SURVIVAL_AGES; age++) {
            survival->returns[group][age] *= decay;
            survival->waited_us[group][age] *= decay;
        }
    }
}

float survival_worth(const struct survival *survival, size_t group, int64_t age_us)
{
    const float *worth = survival->worth[group];
    size_t age = age_of(age_us);
    if (age == SURVIVAL_AGES - 1)
        return worth[age];
    float along = (float)(age_us - age_start_us(age)) / age_length_us(age);
    return worth[age] + along * (worth[age + 1] - worth[age]);
}
