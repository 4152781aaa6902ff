/* The state behind route.h, shared by the files that implement it:
 *
 *   fleet.c      workers and groups come, go and report
 *   price.c      what one request would cost on one worker
 *   choose.c     the best worker for one request
 *   rank.c       the order of held requests
 *   parking.c    those that wait for one worker
 *   schedule.c   which requests leave now, and which wait
 *   request.c    what sending a request, and its reply, change */
#pragma once

#include <stdatomic.h>

#include "cluster/ring.h"
#include "router/route/doors.h"
#include "router/route/hot.h"
#include "router/route/kin.h"
#include "router/route/parking.h"
#include "router/route/queue.h"
#include "router/route/ruler.h"
#include "router/route/slots.h"
#include "router/route/worker.h"

/* Fleets up to this size are searched whole. */
enum { CANDIDATES_MAX = 32 };

struct route_group {
    struct list link;
    bool members[ROUTE_WORKERS_MAX];
    /* The members that are up, in no order, and on the ring. */
    uint32_t serving[ROUTE_WORKERS_MAX], serving_count;
    uint64_t serves[DOORS_WORDS]; /* the same as bits */
    uint32_t member_count;
    struct ring ring;
    uint32_t turn; /* moves on with every request sent, so that ties and scans take turns */

    size_t requests; /* held or sent */
    bool retired;
    struct queue queue;
    struct hot hot;
    double strain;            /* the work held for each worker, as arrivals have lately found it */
    double usual_work;        /* a running mean over the requests that arrive */
    double new_conversations; /* its own and the others' on `serving`, as of the last count */
    double routers;           /* that total over its own part */
    uint32_t conversations_since_count;
    double answers_lost; /* the recent share of answers that the next turn did not find cached */
    double measured_tokens, measured_weight; /* decaying sums over the replies */
};

struct route {
    struct route_config config;
    struct index *index;
    struct ruler ruler;
    struct cost cost; /* of all workers together */
    struct list groups;
    struct list released;
    size_t held_count;
    bool changed;       /* since held requests were last looked at */
    int64_t turn_at_us; /* when a request will have let other routers go first for long enough */
    uint64_t choices, rounds;
    uint32_t worker_limit; /* above every number that has been used */
    struct doors doors;
    struct kin kin;
    uint64_t entered_in_choice[ROUTE_WORKERS_MAX];
    _Atomic uint32_t losses[ROUTE_WORKERS_MAX];
    _Atomic int64_t capacity_tokens[ROUTE_WORKERS_MAX];
    struct slots *slots[ROUTE_WORKERS_MAX]; /* null unless the engine keeps whole prompts */
    struct worker workers[ROUTE_WORKERS_MAX];
};

/* Call after anything that may change a worker's load or gate. */
void fleet_refresh(struct route *route, uint32_t worker, int64_t now_us);

/* Frees the group if it is retired and has no requests. */
void fleet_reap_group(struct route_group *group);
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
    uint32_t cached_blocks; /* those, and a reply that the worker wrote after them */
    uint32_t known_blocks;  /* the longest match on any worker */
    uint32_t best_blocks;   /* the most `cached_blocks` on any that it could have had */
    double prompt_tokens, cached_tokens, host_tokens;
    double pinned_tokens; /* the KV memory that it adds: a hot prefix is likely in use already */
    double hoped_tokens;  /* cached, if the index has given up on some too early */
    struct prefill prefill;
    bool is_new;     /* it matches nothing but a hot prefix */
    bool beats_idle; /* its cache there is worth more than any worker being idle */
    bool gives_way;  /* it would fit, but is late and leaves the memory to others */
    bool may_leave;
    int64_t turn_at_us; /* when it has let other routers go first for long enough */
};

/* Workers that can take a prefill now and are not reserved for a held request: a few, not all. */
struct openings {
    uint32_t workers[4];
    size_t count;
    bool crowded; /* enough requests wait already for the workers that queue */
};

/* `worker` is ROUTE_NO_WORKER if none is up and untried. */
struct choice choose(struct route *route, const struct route_request *request,
                     const struct openings *openings, int64_t now_us);
/* The most of the request's blocks that any worker of its group has cached, and why the choice fell
 * on another. Ask before the prompt is written to the index. */
uint32_t choice_best_blocks(struct route *route, const struct route_request *request,
                            const struct choice *choice, enum route_detour *detour);
struct openings choice_openings(const struct route *route, const struct route_group *group);

/* For a queued or parked request. */
void schedule_withdraw(struct route *route, struct route_request *request, int64_t now_us);
/* The lowest rank of the held requests that could take the worker next, or INFINITY. */
double schedule_best_rank(struct route *route, uint32_t worker);

void request_send(struct route *route, struct route_request *request, const struct choice *choice,
                  int64_t now_us);
