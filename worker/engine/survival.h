/* Learns how soon cached pages come back, and from that what a page is worth keeping.
 *
 * The model is proportional hazards. Each kind of page has a base rate of return at every age, and
 * each of a page's traits multiplies it. Both are fitted to recent observations, in which pages
 * that are still waiting count too. Pages of one kind with about the same multiple form a group.
 *
 * A page's worth is the most hits per unit of time in the cache that any choice of when to give up
 * on it can expect: its Gittins index. Until there is evidence, worth falls with age alike for all
 * pages, which is LRU. */
#pragma once

#include "common/base.h"

enum {
    SURVIVAL_KINDS = 4,
    SURVIVAL_TRAITS = 5,
    SURVIVAL_LEVELS = 32, /* of a trait */
    SURVIVAL_GRADES = 32,
    SURVIVAL_GROUPS = SURVIVAL_KINDS * SURVIVAL_GRADES,
    SURVIVAL_AGES = 56, /* in half octaves, from a millisecond to over a day */
};

struct survival_traits {
    uint8_t kind;
    uint8_t levels[SURVIVAL_TRAITS];
};

/* Pages that began to wait together. Their shares add up to at most 1. */
struct survival_observation {
    int64_t since_us;
    float waiting, returned;
    float returned_after_us; /* the mean */
    struct survival_traits traits;
    float weight; /* in the fit; 1 on average */
};

struct survival {
    float base_rates[SURVIVAL_KINDS][SURVIVAL_AGES]; /* per microsecond */
    float multiples[SURVIVAL_KINDS][SURVIVAL_TRAITS][SURVIVAL_LEVELS];
    float worths[SURVIVAL_GROUPS][SURVIVAL_AGES]; /* at the start of each age */
};

void survival_init(struct survival *survival);

/* One round of fitting, which starts from the last one's result. */
void survival_fit(struct survival *survival, const struct survival_observation *observations,
                  size_t count, int64_t now_us);

uint8_t survival_group(const struct survival *survival, const struct survival_traits *traits);
/* Only the order of worths means anything. */
float survival_worth(const struct survival *survival, uint8_t group, int64_t age_us);

/* 0, 1, 2, 3, 4, 6, 8, 12, 16... start ranks 0, 1, 2... */
static inline unsigned survival_half_octave(uint64_t value)
{
    if (value < 2)
        return (unsigned)value;
    unsigned octave = 63 - (unsigned)__builtin_clzll(value);
    return 2 * octave + (unsigned)(value >> (octave - 1) & 1);
}
