/* Plays a workload in virtual time, through a balancer and the worker's real engine on its timing
 * back end. The same scenario always gives the same results. Runs share nothing, so any number may
 * go on at once. */
#pragma once

#include "bench/balancer.h"

struct scenario {
    const struct workload *workload; /* its prompts and answers must fit a worker's KV cache */
    struct fleet fleet;
    int rule; /* see rules.h */
    struct pace pace;
    uint64_t seed;
};

/* The caller frees the results. Returns 0, or -1 with none. */
int sim_run(const struct scenario *scenario, struct results *results, struct error *error);
