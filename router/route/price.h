/* What a request would cost on each worker that is considered for it, and whether it may go there.
 *
 * Scores are in work: tokens at the start of a prompt, on a worker of the fleet's usual speed. */
#pragma once

#include "router/route/state.h"

struct candidate {
    struct choice choice;
    double score;
    double decode_work; /* a part of the score */
};

struct contest {
    struct route *route;
    const struct route_request *request;
    int64_t now_us;
    double tokens_per_weight;
    struct hot_prefix hot;
    double hot_backlog_work; /* the least on a worker that holds it */
    bool crowded;
    uint32_t guess, known_blocks, best_blocks, hot_copies;
    size_t count;
    struct candidate *candidates;
};

/* Once every candidate is priced. */
static inline bool contest_is_new(const struct contest *contest)
{
    return contest->known_blocks <= contest->hot.blocks;
}

static inline bool is_open_in_round(const struct route *route, uint32_t number)
{
    return doors_is_open(&route->doors, number) &&
           route->workers[number].reserved_in_round != route->rounds;
}

/* Fills in all but what the candidates decide together. */
struct choice price_on(struct contest *contest, uint32_t worker);

/* Scores every candidate. Those from `first` on are new, and have only their worker. */
void price_candidates(struct contest *contest, size_t first);

/* Whether its cache makes it better than an idle worker that lacks that. */
bool price_beats_idle(const struct contest *contest, const struct candidate *chosen);
