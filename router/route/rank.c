#include "router/route/rank.h"

#include <math.h>

#include "router/route/state.h"

enum { REFRESHED_MAX = 4 };

/* Prefills this small are all alike, since they share a step. */
constexpr double SMALL_WORK = COST_CHUNK_TOKENS / 8.0;

/* A further delay matters less to one that is late already, so between these times, in chunks, its
 * cost counts for more: by the square of its lateness. */
constexpr double GIVES_WAY_FROM = 3.0;
constexpr double GIVES_WAY_UNTIL = 112.0;

/* Each wait this long divides its cost by e. It follows the wait that first come first served would
 * give: much less, and lasting overload would turn the queue into that, in which everyone is late.
 * It has a limit, which grows with the request's own work, so that nothing starves. */
constexpr double PATIENCE_PER_STRAIN = 1.5;
constexpr double PATIENCE_MIN_CHUNKS = 112.0;
constexpr double PATIENCE_PER_WORK_MAX = 20.0;

/* More than cost and lateness decide between, yet ageing still wins in the end. */
constexpr double PRIORITY_STEP = 16.0;

static double waited_work(const struct route *route, const struct route_request *request,
                          int64_t now_us)
{
    return (double)(now_us - request->ticket.arrived_us) / route->cost.us[COST_TOKEN];
}

double rank_lateness(const struct route *route, const struct route_request *request, double work,
                     int64_t now_us)
{
    return (waited_work(route, request, now_us) + work) / COST_CHUNK_TOKENS;
}

double rank_of(const struct route *route, const struct route_request *request, double work,
               int64_t now_us)
{
    double late =
        1 + MIN(rank_lateness(route, request, work, now_us), GIVES_WAY_UNTIL) / GIVES_WAY_FROM;
    double cost = SMALL_WORK + work / kin_count(&route->kin, request);
    double patience =
        MAX(MIN(PATIENCE_PER_STRAIN * request->group->strain, PATIENCE_PER_WORK_MAX * work),
            PATIENCE_MIN_CHUNKS * COST_CHUNK_TOKENS);
    return request->priority * PRIORITY_STEP + log(cost * late * late) -
           waited_work(route, request, now_us) / patience;
}

static void refresh(const struct route *route, struct route_request *request, int64_t now_us)
{
    struct ticket *ticket = &request->ticket;
    /* One of its kin has been sent. It comes first in its priority, to have its new cost found. */
    bool follows = ticket->has_kin && index_is_held(route->index, ticket->anchor);
    ticket->rank = follows ? MIN(request->priority * PRIORITY_STEP, ticket->rank)
                           : rank_of(route, request, ticket->held_work, now_us);
}

void rank_refresh(const struct route *route, struct heap *heap, int64_t now_us)
{
    if (heap->count < 2)
        return;
    for (uint32_t left = MIN(heap->count, REFRESHED_MAX); left; left--) {
        heap->cursor =
            (heap->cursor && heap->cursor <= heap->count ? heap->cursor : heap->count) - 1;
        struct route_request *request = rank_owner(heap->entries[heap->cursor]);
        refresh(route, request, now_us);
        heap_set_key(heap, heap->cursor, request->ticket.rank);
    }
}
