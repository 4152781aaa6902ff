/* The hit rate of each eviction policy, from the worker's own engine in virtual time. */
#pragma once

#include "bench/workload.h"
#include "worker/engine/engine.h"

struct eviction_setup {
    enum engine_eviction policy;
    uint32_t cache_tokens, host_tokens;
    uint32_t conversations; /* at once, in a closed loop */
    double speed;           /* the engine's, in H100s */
    /* One tenant's quota. Above 0, every prompt is marked to its end for five minutes. */
    double retention_share;
};

struct eviction_result {
    uint64_t requests, prompt_tokens, hit_tokens;
    /* Requests whose hit was within two key blocks of what the engine's marks promised on arrival.
     */
    uint64_t predicted;
};

/* Every prompt with its answer must fit in the cache. Returns 0 or -1. */
int eviction_replay(const struct workload *workload, const struct eviction_setup *setup,
                    struct eviction_result *result, struct error *error);
