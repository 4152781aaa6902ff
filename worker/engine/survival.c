#include "worker/engine/survival.h"

#include <math.h>

enum { AGE_UNIT_SHIFT = 10 }; /* about a millisecond */
enum { GRADES_AN_OCTAVE = 4, GRADE_OF_ONE = 20 };

/* A trait's multiple starts from 1, and that guess counts for this many returns. */
constexpr float TRAIT_PRIOR_RETURNS = 10.0F;
/* The share of waiting pages that returns at an age starts from a little under the last age's, and
 * that guess counts for this many waits. */
constexpr float BASE_PRIOR_WAITS = 25.0F;
constexpr float RETURN_SHARE_DECAY = 0.5F;
constexpr float FIRST_RETURN_SHARE = 0.01F;
constexpr float RETURN_SHARE_MIN = 1e-3F;
/* Traffic shifts faster than it is learnt, so worth leans a little towards LRU. */
constexpr float RECENCY_POWER = 0.15F;

/* ---- Ages ---- */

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
    return MIN(survival_half_octave((uint64_t)age_us >> AGE_UNIT_SHIFT), SURVIVAL_AGES - 1);
}

/* ---- Fitting ---- */

static float multiple_of(const struct survival *survival, const struct survival_traits *traits)
{
    float multiple = 1;
    for (size_t trait = 0; trait < SURVIVAL_TRAITS; trait++)
        multiple *= survival->multiples[traits->kind][trait][traits->levels[trait]];
    return multiple;
}

/* Waits are counted where they end; each has passed through all younger ages. */
struct age_counts {
    float returns, ended, waited_us;
};

static struct age_counts *count_wait(struct age_counts *ages, float weight, int64_t wait_us)
{
    size_t age = age_of(wait_us);
    ages[age].ended += weight;
    ages[age].waited_us += weight * (float)(wait_us - age_start_us(age));
    return &ages[age];
}

static void fit_base_rates(struct survival *survival, const struct survival_observation *all,
                           size_t count, int64_t now_us)
{
    struct age_counts counts[SURVIVAL_KINDS][SURVIVAL_AGES] = {};
    for (const struct survival_observation *seen = all; seen < all + count; seen++) {
        struct age_counts *ages = counts[seen->traits.kind];
        float weight = seen->weight * multiple_of(survival, &seen->traits);
        count_wait(ages, weight * seen->waiting, now_us - seen->since_us);
        count_wait(ages, weight * seen->returned, (int64_t)seen->returned_after_us)->returns +=
            seen->weight * seen->returned;
    }
    for (size_t kind = 0; kind < SURVIVAL_KINDS; kind++) {
        struct age_counts *ages = counts[kind];
        float passed = 0;
        for (size_t age = SURVIVAL_AGES; age-- > 0;) {
            ages[age].waited_us += passed * age_length_us(age);
            passed += ages[age].ended;
        }
        float share = FIRST_RETURN_SHARE;
        for (size_t age = 0; age < SURVIVAL_AGES; age++) {
            float guess = MAX(share * RETURN_SHARE_DECAY, RETURN_SHARE_MIN);
            share = (ages[age].returns + BASE_PRIOR_WAITS * guess) /
                    (ages[age].waited_us / age_length_us(age) + BASE_PRIOR_WAITS);
            survival->base_rates[kind][age] = share / age_length_us(age);
        }
    }
}

/* The returns that one kind's base rates predict for a wait, from those up to each age's start. */
static float predicted(const float *rates, const float *by_age, int64_t wait_us)
{
    size_t age = age_of(wait_us);
    return by_age[age] + rates[age] * (float)(wait_us - age_start_us(age));
}

struct level_counts {
    float returns, predicted; /* predicted without this trait's multiple */
};

/* One trait at a time, given the others, or two that go together would both claim one effect. */
static void fit_trait(struct survival *survival, size_t trait,
                      const struct survival_observation *all, size_t count, int64_t now_us)
{
    float by_age[SURVIVAL_KINDS][SURVIVAL_AGES] = {};
    for (size_t kind = 0; kind < SURVIVAL_KINDS; kind++)
        for (size_t age = 0; age + 1 < SURVIVAL_AGES; age++)
            by_age[kind][age + 1] =
                by_age[kind][age] + survival->base_rates[kind][age] * age_length_us(age);

    struct level_counts counts[SURVIVAL_KINDS][SURVIVAL_LEVELS] = {};
    for (const struct survival_observation *seen = all; seen < all + count; seen++) {
        size_t kind = seen->traits.kind, level = seen->traits.levels[trait];
        const float *rates = survival->base_rates[kind];
        float base =
            seen->waiting * predicted(rates, by_age[kind], now_us - seen->since_us) +
            seen->returned * predicted(rates, by_age[kind], (int64_t)seen->returned_after_us);
        counts[kind][level].returns += seen->weight * seen->returned;
        counts[kind][level].predicted += seen->weight * base *
                                         multiple_of(survival, &seen->traits) /
                                         survival->multiples[kind][trait][level];
    }
    for (size_t kind = 0; kind < SURVIVAL_KINDS; kind++)
        for (size_t level = 0; level < SURVIVAL_LEVELS; level++)
            survival->multiples[kind][trait][level] =
                (counts[kind][level].returns + TRAIT_PRIOR_RETURNS) /
                (counts[kind][level].predicted + TRAIT_PRIOR_RETURNS);
}

/* ---- Worth ---- */

/* Of a run of ages, for a page that reaches its start. */
struct prospect {
    float hits, kept_us, unreturned;
};

static float worth_of(struct prospect prospect)
{
    return prospect.hits / prospect.kept_us;
}

/* The best time to give up is the first later age that is worth less. So the runs of ages that are
 * kept together form a stack, built from the oldest down. */
static void set_worths(float *worths, const float *base_rates, float multiple)
{
    struct prospect later[SURVIVAL_AGES];
    size_t depth = 0;
    for (size_t age = SURVIVAL_AGES; age-- > 0;) {
        float rate = base_rates[age] * multiple, hits = -expm1f(-rate * age_length_us(age));
        struct prospect run = {hits, hits / rate, 1 - hits};
        while (depth && worth_of(later[depth - 1]) > worth_of(run)) {
            struct prospect next = later[--depth];
            run.hits += run.unreturned * next.hits;
            run.kept_us += run.unreturned * next.kept_us;
            run.unreturned *= next.unreturned;
        }
        later[depth++] = run;
        worths[age] = worth_of(run) * powf((float)age_start_us(age + 1), -RECENCY_POWER);
    }
}

void survival_fit(struct survival *survival, const struct survival_observation *observations,
                  size_t count, int64_t now_us)
{
    fit_base_rates(survival, observations, count, now_us);
    for (size_t trait = 0; trait < SURVIVAL_TRAITS; trait++)
        fit_trait(survival, trait, observations, count, now_us);
    for (int group = 0; group < SURVIVAL_GROUPS; group++)
        set_worths(survival->worths[group], survival->base_rates[group / SURVIVAL_GRADES],
                   exp2f((float)(group % SURVIVAL_GRADES - GRADE_OF_ONE) / GRADES_AN_OCTAVE));
}

void survival_init(struct survival *survival)
{
    static const struct survival_observation none;
    survival_fit(survival, &none, 0, 0);
}

uint8_t survival_group(const struct survival *survival, const struct survival_traits *traits)
{
    long grade = GRADE_OF_ONE + lrintf(GRADES_AN_OCTAVE * log2f(multiple_of(survival, traits)));
    return traits->kind * SURVIVAL_GRADES + MAX(0, MIN(grade, SURVIVAL_GRADES - 1));
}

float survival_worth(const struct survival *survival, uint8_t group, int64_t age_us)
{
    const float *worths = survival->worths[group];
    size_t age = age_of(age_us);
    if (age == SURVIVAL_AGES - 1) /* it goes on falling, or such a page could stay for ever */
        return worths[age] * (float)age_start_us(age) / (float)age_us;
    float along = (float)(age_us - age_start_us(age)) / age_length_us(age);
    return worths[age] + along * (worths[age + 1] - worths[age]);
}
