/* The order of held requests. The lowest rank goes first.
 *
 *   rank |      .--.
 *        |    /      \         A request starts at the logarithm of its work. As it waits it first
 *        |   /         \       gives way to those that can still be prompt, and then, past what the
 *        |  '            \     fleet's backlog explains, it passes ever more of them.
 *        +-------------------- wait
 *
 * Ranks do not depend on an engine's speed, so those of different routers compare. */
#pragma once

#include "router/route/heap.h"
#include "router/route/route.h"

static inline struct route_request *rank_owner(struct heap_entry entry)
{
    return CONTAINER_OF(entry.position, struct route_request, ticket.heap_position);
}

static inline struct heap_entry rank_entry(struct route_request *request)
{
    return (struct heap_entry){request->ticket.rank, &request->ticket.heap_position};
}

/* How long after its arrival its first token would come if it left now, in chunks. */
double rank_lateness(const struct route *route, const struct route_request *request, double work,
                     int64_t now_us);

double rank_of(const struct route *route, const struct route_request *request, double work,
               int64_t now_us);

/* Ranks change as time passes, and a heap keeps them as they were. This brings the next few up to
 * date, so that the cost of a decision does not grow with the heap. */
void rank_refresh(const struct route *route, struct heap *heap, int64_t now_us);
