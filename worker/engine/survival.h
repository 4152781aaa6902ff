/* Learns how soon each group of pages comes back, and from that what a page is worth keeping.
 *
 * For every group and age it counts returns and the time that pages spent waiting at that age.
 * Their ratio is the rate of return, and pages still waiting do not bias it. A page's worth is the
 * most hits per unit of time in the cache that any choice of when to give up on it can expect: its
 * Gittins index. Until there is evidence, worth falls with age alike in all groups, which is LRU.
 */
#pragma once

#include "common/base.h"

/* Ages go in half octaves, from a millisecond to over a day. */
enum { SURVIVAL_GROUPS = 128, SURVIVAL_AGES = 56 };

/* A zeroed one knows nothing, and needs survival_update() before it is asked. */
struct survival {
    float returns[SURVIVAL_GROUPS][SURVIVAL_AGES];
    float waited_us[SURVIVAL_GROUPS][SURVIVAL_AGES];
    float worth[SURVIVAL_GROUPS][SURVIVAL_AGES]; /* at the start of each age */
};

/* Weights are in observations: pages that come and go together should share a weight of 1. */
void survival_waited(struct survival *survival, size_t group, float weight, int64_t from_age_us,
                     int64_t to_age_us);
void survival_returned(struct survival *survival, size_t group, float weight, int64_t age_us);

/* Works out the worths afresh, then multiplies the weight of all evidence so far by `decay`. */
void survival_update(struct survival *survival, float decay);

/* In hits per microsecond. */
float survival_worth(const struct survival *survival, size_t group, int64_t age_us);
