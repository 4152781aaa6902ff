/* The rows of a comparison: our policies and the peers' rules. */
#pragma once

#include "bench/balancer.h"

enum { RULE_OURS = 0, RULE_COUNT = 10 };

/* Ending in null. A rule is an index into these. */
extern const char *const rule_names[];

/* Whether it is what a leading cache-aware router does as it ships. */
bool rule_is_shipped_default(int rule);
/* Null when out of memory. */
struct balancer *rule_start(int rule, const struct balancer_setup *setup);
