/* Hold and bind late.
 *
 * A request that is sent to a busy engine waits there behind whatever came first, however long. So
 * it waits here instead, where cheap requests can pass dear ones and the choice of worker stays
 * open. A round goes through the held requests in order while any worker is open. Each leaves, or
 * books its cost against the worker that it waits for, so that those behind it route around. */
#include "router/route/state.h"

/* A round ends once this many have chosen to wait, so its cost does not grow with the queue. */
enum { WAITERS_MAX = 16 };

/* Waiting ten seconds makes up for one second more of prefill. */
#define AGEING 0.1
/* A step in priority counts as a prompt this long: more than cost decides, yet ageing still wins in
 * the end. */
#define PRIORITY_STEP_TOKENS 131072.0

/* Cost less AGEING times the wait. The part that all share is left out, so ranks do not change. */
static double rank(const struct route *route, const struct route_request *request,
                   const struct choice *choice)
{
    double step_us = cost_us(&route->cost, prefill_between(0, PRIORITY_STEP_TOKENS));
    return request->priority * step_us + cost_us(&route->cost, choice->prefill) +
           AGEING * (double)request->ticket.arrived_us;
}

static void release(struct route *route, struct route_request *request, const struct choice *choice,
                    int64_t now_us)
{
    route->held_count--;
    list_append(&route->released, &request->ticket.released);
    if (choice->worker != ROUTE_NO_WORKER) {
        request_send(route, request, choice, now_us);
    } else {
        request->worker = ROUTE_NO_WORKER;
        request->ticket.state = TICKET_STRANDED;
    }
}

static int64_t next_opening_us(const struct route *route, const struct route_group *group,
                               int64_t now_us)
{
    int64_t next_us = INT64_MAX;
    for (uint32_t i = 0; i < group->serving_count; i++) {
        int64_t at_us = route->opens_at_us[group->serving[i]];
        next_us = MIN(next_us, at_us > now_us ? at_us : INT64_MAX);
    }
    return next_us;
}

static void run_round(struct route *route, struct route_group *group, int64_t now_us)
{
    struct held_entry waiters[WAITERS_MAX];
    size_t count = 0;
    while (group->held.count && count < WAITERS_MAX) {
        struct openings openings = choice_openings(route, group, now_us);
        if (!openings.count && group->serving_count)
            break;
        struct route_request *request = held_take(&group->held, 0).request;
        struct choice choice = choose(route, request, &openings, now_us);
        if (choice.may_leave || choice.worker == ROUTE_NO_WORKER) {
            release(route, request, &choice, now_us);
        } else {
            choice_book(route, &choice, now_us);
            waiters[count++] = (struct held_entry){rank(route, request, &choice), request};
        }
    }
    while (count)
        held_push(&group->held, waiters[--count]);
    route->rounds++; /* which ends the bookings */
    group->wake_us = group->held.count ? next_opening_us(route, group, now_us) : INT64_MAX;
}

static enum route_decision hold(struct route *route, struct route_request *request,
                                const struct choice *choice, int64_t now_us)
{
    struct route_group *group = request->group;
    if (held_reserve(&group->held))
        return ROUTE_FULL;
    request->ticket.state = TICKET_HELD;
    held_push(&group->held, (struct held_entry){rank(route, request, choice), request});
    route->held_count++;
    run_round(route, group, now_us);

    if (request->ticket.state == TICKET_SENT) {
        list_remove(&request->ticket.released);
        return ROUTE_SENT;
    }
    if (route->held_count <= route->config.held_max)
        return ROUTE_HELD;
    route_finish(route, request, &(struct route_result){.outcome = ROUTE_CANCELLED}, now_us);
    return ROUTE_FULL;
}

enum route_decision route_submit(struct route *route, struct route_request *request, int64_t now_us)
{
    /* A retry keeps the age that it has earned. */
    request->ticket =
        (struct ticket){.arrived_us = request->tries ? request->ticket.arrived_us : now_us};
    list_init(&request->ticket.released);

    struct openings openings = choice_openings(route, request->group, now_us);
    struct choice choice = choose(route, request, &openings, now_us);
    if (choice.worker == ROUTE_NO_WORKER)
        return ROUTE_UNSERVED;
    if (!choice.may_leave || (request->prefills && request->group->held.count))
        return hold(route, request, &choice, now_us);
    request_send(route, request, &choice, now_us);
    return ROUTE_SENT;
}

struct route_request *route_next(struct route *route, int64_t now_us)
{
    if (list_empty(&route->released) && route->held_count) {
        LIST_EACH (link, &route->groups) {
            struct route_group *group = CONTAINER_OF(link, struct route_group, link);
            if (group->held.count && (route->changed || group->wake_us <= now_us))
                run_round(route, group, now_us);
        }
        route->changed = false;
    }
    if (list_empty(&route->released))
        return NULL;
    struct list *link = route->released.next;
    list_remove(link);
    return CONTAINER_OF(link, struct route_request, ticket.released);
}

int64_t route_wake_us(const struct route *route)
{
    int64_t wake_us = INT64_MAX;
    LIST_EACH (link, &route->groups) {
        const struct route_group *group = CONTAINER_OF(link, struct route_group, link);
        if (group->held.count)
            wake_us = MIN(wake_us, group->wake_us);
    }
    return wake_us;
}

size_t route_held(const struct route *route)
{
    return route->held_count;
}
