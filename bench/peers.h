/* Other routers' default rules, re-implemented as balancers.
 *
 * They are given more than they have live: every cache's exact contents, prompts that are still on
 * their way into one, and the engines' figures without a scrape's delay. The exception is SMG,
 * whose rule is built on a tree that never learns of evictions. Ties are random. */
#pragma once

#include "bench/balancer.h"

enum peer {
    PEER_SMG, /* also the SGLang and vLLM routers */
    PEER_LLMD_CHART,
    PEER_LLMD_GUIDES,
    PEER_DYNAMO,
    PEER_DYNAMO_QUEUE,
    PEER_LMETRIC,
    PEER_KUBEAI,
};

/* Null when out of memory. */
struct balancer *peer_new(const struct balancer_setup *setup, enum peer peer);
