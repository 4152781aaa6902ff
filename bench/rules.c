#include "bench/rules.h"

#include "bench/peers.h"
#include "bench/routers.h"

const char *const rule_names[RULE_COUNT + 1] = {
    "warmpath",     "round-robin", "least-load",   "smg",     "llm-d-chart",
    "llm-d-guides", "dynamo",      "dynamo-queue", "lmetric", "kubeai",
};

/* The rules are our policies and then the peers, each in their own order. */
enum { FIRST_PEER = ROUTE_LEAST_LOAD + 1 };

bool rule_is_shipped_default(int rule)
{
    return rule >= FIRST_PEER + PEER_SMG && rule <= FIRST_PEER + PEER_DYNAMO;
}

struct balancer *rule_start(int rule, const struct balancer_setup *setup)
{
    return rule < FIRST_PEER ? routers_new(setup, rule) : peer_new(setup, rule - FIRST_PEER);
}
