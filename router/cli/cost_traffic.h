/* Recorded requests, and what a provider's prompt cache would charge for them.
 *
 * The cache has no limit of size. Each prompt of at least the minimum length reads its longest
 * prefix that was used within the TTL, if that too is long enough, and writes the rest. That is the
 * best that marks could do while caching every prompt. */
#pragma once

#include "proto/body_log.h"
#include "router/insight/prices.h"

/* The price of a model's tokens, or null with `error` set. */
typedef const struct price *cost_pricer(const void *context, struct str model, struct error *error);

/* Zero it and fill in the first three. Prompts are paths in a tree of blocks. */
struct cost_traffic {
    cost_pricer *pricer;
    const void *pricer_context;
    int64_t interval_us; /* between the requests of a log without times */

    size_t request_count;
    bool estimated; /* from bodies, so prompt tokens follow from bytes */
    bool untimed;

    struct buf blocks, requests;
    uint32_t *slots; /* blocks by hash, with open addressing; 0 is free */
    size_t slot_count;
};

/* `path` is a trace (proto/trace_file.h) or a log of bodies (proto/body_log.h). */
int cost_traffic_load(struct cost_traffic *traffic, const char *path, struct error *error);
int cost_traffic_parse(struct cost_traffic *traffic, struct str text, struct error *error);
void cost_traffic_free(struct cost_traffic *traffic);

constexpr int64_t COST_TTL_SHORT_US = 300 * SECOND_US;

struct cost_scenario {
    int64_t
        ttl_us; /* up to COST_TTL_SHORT_US writes have the 5-minute price, and then the hour's */
    int64_t prefix_tokens_min;

    /* Results, from zero. */
    struct token_counts tokens;
    struct bill bill;
};

void cost_traffic_play(struct cost_traffic *traffic, struct cost_scenario *scenario);
