/* The state behind route.h, shared by the files that implement it:
 *
 *   fleet.c      workers and groups come, go and report
 *   choose.c     the best worker for one request
 *   schedule.c   which requests leave now, and which wait
 *   request.c    what sending a request, and its reply, change */
#pragma once

#include "cluster/ring.h"
#include "router/route/held.h"
#include "router/route/hot.h"
#include "router/route/worker.h"

struct route_group {
    struct list link;
    bool members[ROUTE_WORKERS_MAX];
    /* The members that are up, in no order, and on the ring. */
    uint32_t serving[ROUTE_WORKERS_MAX], serving_count;
    struct ring ring;
    uint32_t turn; /* moves on with every request sent, so that ties and scans take turns */

    struct held held;
    int64_t wake_us;
    struct hot hot;
    double new_conversations; /* its own and the others' on `serving`, as of the last count */
    uint32_t conversations_since_count;
    double measured_tokens, measured_weight; /* decaying sums over the replies */
};

struct route {
    struct route_config config;
    struct index *index;
    struct cost cost; /* of all workers together */
    struct list groups;
    struct list released;
    size_t held_count;
    bool changed; /* since held requests were last looked at */
    uint64_t choices, rounds;
    /* worker_opens_at_us() of each, kept apart so that a large fleet is quick to scan. */
    int64_t opens_at_us[ROUTE_WORKERS_MAX];
    struct worker workers[ROUTE_WORKERS_MAX];
};

/* Call after anything that may change a worker's load or gate. */
static inline void fleet_refresh(struct route *route, uint32_t worker)
{
    route->opens_at_us[worker] = worker_opens_at_us(&route->workers[worker]);
    route->changed = true;
}

void fleet_count_conversation(struct route *route, struct route_group *group, uint32_t worker);

static inline double group_tokens_per_weight(const struct route_group *group, const struct key *key)
{
    return key->token_ids ? 1.0 / KEY_TOKEN_WEIGHT
                          : group->measured_tokens / group->measured_weight;
}

/* What a request would cost on one worker. */
struct choice {
    uint32_t worker;
    uint32_t matched_blocks;
    uint32_t known_blocks; /* the longest match on any worker */
    double prompt_tokens, cached_tokens, host_tokens;
    double pinned_tokens; /* the KV memory that it adds: a hot prefix is likely in use already */
    struct prefill prefill;
    bool is_new; /* it matches nothing but a hot prefix */
    bool may_leave;
};

/* Workers that can take a prefill now and are not promised to a held request: a few, not all. */
struct openings {
    uint32_t workers[4];
    size_t count;
};

/* `worker` is ROUTE_NO_WORKER if none is up and untried. */
struct choice choose(struct route *route, const struct route_request *request,
                     const struct openings *openings, int64_t now_us);
/* Makes later choices of this round count the request against its worker. */
void choice_book(struct route *route, const struct choice *choice, int64_t now_us);
struct openings choice_openings(const struct route *route, const struct route_group *group,
                                int64_t now_us);

void request_send(struct route *route, struct route_request *request, const struct choice *choice,
                  int64_t now_us);
