/* Hold and bind late.
 *
 * A request that is sent to a busy engine waits there behind whatever came first, however long. So
 * it waits here instead, where cheap requests can pass dear ones and the choice of worker stays
 * open. While any worker is open, a round goes through the held requests in order, and each
 *
 *   - leaves for its best worker, if that one is open and has the memory; or
 *   - is parked until that worker opens, and books its cost there, so that others route around; or
 *   - stays queued, and keeps those behind it from taking the memory that it waits for. */
#include "router/route/state.h"

enum {
    /* A round ends once this many stay queued, so its cost does not grow with the queue. */
    WAITERS_MAX = 8,
    /* The first few that another worker could serve stay queued, free to take the next that opens.
     */
    FREE_WAITERS_MAX = 2,
    USUAL_WORK_REQUESTS = 128,
    /* For each worker: longer than a burst, so that only lasting overload counts in full. */
    STRAIN_REQUESTS = 96,
};

/* ---- Order ---- */

/* Fifty seconds of waiting make up for one more of prefill. Much faster, and a long burst would
 * turn the queue into first come first served, in which everyone is late. */
#define AGEING 0.02
/* A step in priority counts as a prompt this long: more than cost decides, yet ageing still wins in
 * the end. */
#define PRIORITY_STEP_TOKENS 131072.0
/* A first token is prompt within the time of this many chunks: about 2 s for an 8B model on an
 * H100. A request that is past that anyway should not make others miss it too, so its cost counts
 * twice, and past twice that time, three times. */
#define PROMPT_CHUNKS 45.0
#define LATENESS_MAX 2.0

/* Ranks the request by cost less AGEING times its wait. The part that all share is left out, so a
 * rank holds as time passes. Returns whether it has become later than it was. */
static bool rank(const struct route *route, struct route_request *request, int64_t now_us)
{
    struct ticket *ticket = &request->ticket;
    double own_us = ticket->held_work * route->cost.us[COST_TOKEN];
    double first_token_us = (double)(now_us - ticket->arrived_us) + own_us;
    int lateness =
        (int)MIN(first_token_us / (PROMPT_CHUNKS * cost_chunk_us(&route->cost)), LATENESS_MAX);
    bool later = lateness > ticket->lateness;
    ticket->lateness = MAX(lateness, ticket->lateness);

    double step_us = cost_us(&route->cost, prefill_between(0, PRIORITY_STEP_TOKENS));
    ticket->rank = request->priority * step_us + own_us * (1 + ticket->lateness) +
                   AGEING * (double)ticket->arrived_us;
    return later;
}

static void reprice(const struct route *route, struct route_request *request,
                    const struct choice *choice, int64_t now_us)
{
    queue_set_work(&request->group->queue, request, cost_work(&route->cost, choice->prefill));
    rank(route, request, now_us);
}

/* ---- Parking ---- */

static void park(struct route *route, struct route_request *request, uint32_t number)
{
    struct worker *worker = &route->workers[number];
    if (!worker->listed)
        route->awaited[route->awaited_count++] = number;
    worker->listed = true;
    worker->parked_work += request->ticket.held_work;
    list_append(&worker->parked, &request->ticket.link);
    request->ticket.state = TICKET_PARKED;
    request->ticket.parked_on = number;
}

static void unpark(struct route *route, struct route_request *request)
{
    struct worker *worker = &route->workers[request->ticket.parked_on];
    list_remove(&request->ticket.link);
    worker->parked_work =
        list_empty(&worker->parked) ? 0 : worker->parked_work - request->ticket.held_work;
    request->ticket.state = TICKET_QUEUED;
    queue_put(&request->group->queue, request);
    route->changed = true;
}

void schedule_unpark_all(struct route *route, uint32_t worker)
{
    LIST_EACH (link, &route->workers[worker].parked)
        unpark(route, CONTAINER_OF(link, struct route_request, ticket.link));
}

static void unpark_for_open_workers(struct route *route, int64_t now_us)
{
    for (uint32_t i = route->awaited_count; i--;) {
        uint32_t number = route->awaited[i];
        if (route->opens_at_us[number] > now_us)
            continue;
        schedule_unpark_all(route, number);
        route->workers[number].listed = false;
        route->awaited[i] = route->awaited[--route->awaited_count];
    }
}

/* ---- Rounds ---- */

static void release(struct route *route, struct route_request *request, const struct choice *choice,
                    int64_t now_us)
{
    queue_leave(&request->group->queue, request, true);
    route->held_count--;
    list_append(&route->released, &request->ticket.link);
    if (choice->worker != ROUTE_NO_WORKER) {
        request_send(route, request, choice, now_us);
    } else {
        request->worker = ROUTE_NO_WORKER;
        request->ticket.state = TICKET_STRANDED;
    }
}

/* Returns whether the request, which is out of the heap, must be put back. */
static bool consider(struct route *route, struct route_request *request,
                     const struct choice *choice, size_t waiters, int64_t now_us)
{
    if (choice->may_leave || choice->worker == ROUTE_NO_WORKER) {
        release(route, request, choice, now_us);
        return false;
    }
    if (route->opens_at_us[choice->worker] <= now_us) {
        route->workers[choice->worker].reserved_in_round = route->rounds;
        if (choice->turn_at_us > now_us)
            route->wake_us = MIN(route->wake_us, choice->turn_at_us);
    } else if (choice->beats_idle || waiters >= FREE_WAITERS_MAX) {
        park(route, request, choice->worker);
        return false;
    }
    return true;
}

/* Takes out the first in order. One that has become late is put back first, further down. */
static struct route_request *take_first(const struct route *route, struct queue *queue,
                                        int64_t now_us)
{
    for (;;) {
        struct route_request *request = queue_first(queue);
        queue_take(queue, request);
        if (!rank(route, request, now_us))
            return request;
        queue_put(queue, request);
    }
}

static void run_round(struct route *route, struct route_group *group, int64_t now_us)
{
    struct route_request *waiters[WAITERS_MAX];
    size_t count = 0;
    while (group->queue.queued && count < WAITERS_MAX) {
        struct openings openings = choice_openings(route, group, now_us);
        if (!openings.count && group->serving_count)
            break;
        struct route_request *request = take_first(route, &group->queue, now_us);
        struct choice choice = choose(route, request, &openings, now_us);
        reprice(route, request, &choice, now_us);
        if (consider(route, request, &choice, count, now_us))
            waiters[count++] = request;
    }
    while (count)
        queue_put(&group->queue, waiters[--count]);
    route->rounds++; /* which ends the reservations */
}

static int64_t next_opening_us(const struct route *route, int64_t now_us)
{
    int64_t next_us = INT64_MAX;
    for (uint32_t i = 0; i < route->worker_limit; i++)
        if (route->opens_at_us[i] < next_us && route->opens_at_us[i] > now_us)
            next_us = route->opens_at_us[i];
    return next_us;
}

struct route_request *route_next(struct route *route, int64_t now_us)
{
    if (list_empty(&route->released) && route->held_count &&
        (route->changed || route->wake_us <= now_us)) {
        unpark_for_open_workers(route, now_us);
        if (route->wake_us <= now_us)
            route->wake_us = next_opening_us(route, now_us);
        LIST_EACH (link, &route->groups)
            run_round(route, CONTAINER_OF(link, struct route_group, link), now_us);
        route->changed = false;
    }
    if (list_empty(&route->released))
        return NULL;
    struct list *link = route->released.next;
    list_remove(link);
    return CONTAINER_OF(link, struct route_request, ticket.link);
}

int64_t route_wake_us(const struct route *route)
{
    return route->held_count ? route->wake_us : INT64_MAX;
}

size_t route_held(const struct route *route)
{
    return route->held_count;
}

/* ---- Arriving and giving up ---- */

void schedule_withdraw(struct route *route, struct route_request *request)
{
    if (request->ticket.state == TICKET_PARKED)
        unpark(route, request);
    queue_take(&request->group->queue, request);
    queue_leave(&request->group->queue, request, false);
    request->ticket.state = TICKET_NONE;
    route->held_count--;
    route->changed = true;
}

/* A tenant or model that is within its share may overdraw, so that one flood does not shut out all.
 */
static bool is_one_too_many(const struct route *route, const struct route_request *request)
{
    size_t places = route->config.held_max;
    return route->held_count > places &&
           (route->held_count - places > places ||
            queue_over_share(&request->group->queue, request, places));
}

static enum route_decision hold(struct route *route, struct route_request *request,
                                const struct choice *choice, int64_t now_us)
{
    struct queue *queue = &request->group->queue;
    if (queue_join(queue, request))
        return ROUTE_FULL;
    route->held_count++;
    reprice(route, request, choice, now_us);
    if (choice->beats_idle && route->opens_at_us[choice->worker] > now_us) {
        park(route, request, choice->worker);
    } else {
        request->ticket.state = TICKET_QUEUED;
        queue_put(queue, request);
        route->changed = true;
        /* With none ahead of it, a round would only repeat the choice. */
        if (queue->queued > 1)
            run_round(route, request->group, now_us);
    }

    if (request->ticket.state == TICKET_SENT) {
        list_remove(&request->ticket.link);
        return ROUTE_SENT;
    }
    if (!is_one_too_many(route, request))
        return ROUTE_HELD;
    schedule_withdraw(route, request);
    return ROUTE_FULL;
}

static void note_arrival(struct route_group *group, double work)
{
    group->usual_work += (1 + work - group->usual_work) / USUAL_WORK_REQUESTS;
    /* The other routers are taken to hold as much for their traffic as this one does. */
    double share = MAX(group->routers, 1) / group->serving_count;
    group->strain += (group->queue.work * share - group->strain) * MIN(share / STRAIN_REQUESTS, 1);
}

enum route_decision route_submit(struct route *route, struct route_request *request, int64_t now_us)
{
    /* A retry keeps the age that it has earned. */
    request->ticket =
        (struct ticket){.arrived_us = request->tries ? request->ticket.arrived_us : now_us};
    list_init(&request->ticket.link);
    unpark_for_open_workers(route, now_us);

    struct openings openings = choice_openings(route, request->group, now_us);
    struct choice choice = choose(route, request, &openings, now_us);
    if (choice.worker == ROUTE_NO_WORKER)
        return ROUTE_UNSERVED;
    if (request->prefills)
        note_arrival(request->group, cost_work(&route->cost, choice.prefill));
    enum route_decision decision = ROUTE_SENT;
    if (!choice.may_leave ||
        (request->prefills && !request->pinned && request->group->queue.queued))
        decision = hold(route, request, &choice, now_us);
    else
        request_send(route, request, &choice, now_us);
    request->group->requests += decision != ROUTE_FULL;
    return decision;
}
