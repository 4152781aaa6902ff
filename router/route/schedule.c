/* Hold and bind late.
 *
 * A request that is sent to a busy engine waits there behind whatever came first, however long. So
 * it waits here instead, where cheap requests can pass dear ones and the choice of worker stays
 * open. While any worker is open, a round goes through the held requests in order, and each
 *
 *   - leaves for its best worker, if that one is open and has the memory; or
 *   - is parked on the worker that has its cache, and books its cost there, so that others route
 *     around; or
 *   - stays queued, free to take the next that opens, and keeps those behind it from taking the
 * memory that it waits for. */
#include "router/route/state.h"

enum {
    /* A round ends once this many stay queued, so its cost does not grow with the queue. */
    WAITERS_MAX = 4,
    USUAL_WORK_REQUESTS = 128,
    /* For each worker: longer than a burst, so that only lasting overload counts in full. */
    STRAIN_REQUESTS = 80,
};

/* The other routers are taken to hold this share of what this one does, for as much traffic. Less
 * than all, since one that is unlucky for a while must not take the whole fleet for overloaded. */
constexpr double OTHERS_HOLD = 0.5;

static void reprice(struct route *route, struct route_request *request, const struct choice *choice,
                    int64_t now_us)
{
    double work = cost_work(&route->cost, choice->prefill);
    queue_set_work(&request->group->queue, request, work);
    kin_join(&route->kin, request, choice->known_blocks);
    request->ticket.rank = rank_of(route, request, work, now_us);
}

static void open_due_workers(struct route *route, int64_t now_us)
{
    for (uint32_t worker; (worker = doors_open_due(&route->doors, now_us)) != ROUTE_NO_WORKER;) {
        parking_call_first(route, worker, now_us);
        route->changed = true;
    }
}

/* Returns false if it is to stay in the queue. */
static bool park(struct route *route, struct route_request *request, const struct choice *choice)
{
    return choice->beats_idle && !doors_is_open(&route->doors, choice->worker) &&
           !parking_add(route, request, choice->worker);
}

static void await_turn(struct route *route, const struct choice *choice, int64_t now_us)
{
    if (choice->turn_at_us > now_us)
        route->turn_at_us = MIN(route->turn_at_us, choice->turn_at_us);
}

/* ---- Rounds ---- */

static void release(struct route *route, struct route_request *request, const struct choice *choice,
                    int64_t now_us)
{
    kin_leave(&route->kin, request);
    queue_leave(&request->group->queue, request, true);
    route->held_count--;
    list_append(&route->released, &request->ticket.link);
    if (choice->worker != ROUTE_NO_WORKER) {
        request_send(route, request, choice, now_us);
    } else {
        request->worker = ROUTE_NO_WORKER;
        request->ticket.state = TICKET_STRANDED;
    }
    /* While no worker is open, the next could only be parked again. */
    if (request->ticket.called && choice_openings(route, request->group).count)
        parking_call_next(route, request, now_us);
}

/* Returns whether the request, which is out of the heap, must be put back. */
static bool consider(struct route *route, struct route_request *request,
                     const struct choice *choice, int64_t now_us)
{
    if (choice->may_leave || choice->worker == ROUTE_NO_WORKER) {
        release(route, request, choice, now_us);
        return false;
    }
    if (doors_is_open(&route->doors, choice->worker) && !choice->gives_way)
        route->workers[choice->worker].reserved_in_round = route->rounds;
    await_turn(route, choice, now_us);
    /* If it is for the same worker again, those behind it may as well stay where they are. */
    if (choice->worker != request->ticket.parked_on)
        parking_call_next(route, request, now_us);
    return !park(route, request, choice);
}

/* Another has taken the worker that called it. In a large fleet many may have been passed so, and
 * they go back unexamined. */
static bool repark(struct route *route, struct route_request *request)
{
    const struct ticket *ticket = &request->ticket;
    struct route_group *group = request->group;
    uint32_t worker = ticket->parked_on;
    if (!ticket->called || !ticket->was_open || group->serving_count <= CANDIDATES_MAX ||
        !group->members[worker] || !route->workers[worker].up ||
        doors_is_open(&route->doors, worker))
        return false;
    queue_take(&group->queue, request);
    if (!parking_add(route, request, worker))
        return true;
    queue_put(&group->queue, request);
    return false;
}

static void run_round(struct route *route, struct route_group *group, int64_t now_us)
{
    struct route_request *waiters[WAITERS_MAX];
    size_t count = 0;
    while (group->queue.queued && count < WAITERS_MAX) {
        struct openings openings = choice_openings(route, group);
        if (!openings.count && group->serving_count)
            break;
        openings.crowded = count + 1 == WAITERS_MAX;
        struct heap *lane = queue_next_lane(&group->queue);
        if (repark(route, rank_owner(lane->entries[0])))
            continue;
        rank_refresh(route, lane, now_us);
        struct route_request *request = rank_owner(lane->entries[0]);
        queue_take(&group->queue, request);
        index_prefetch_key(route->index, request->key);
        struct choice choice = choose(route, request, &openings, now_us);
        reprice(route, request, &choice, now_us);
        if (consider(route, request, &choice, now_us))
            waiters[count++] = request;
    }
    while (count)
        queue_put(&group->queue, waiters[--count]);
    route->rounds++; /* which ends the reservations */
}

struct route_request *route_next(struct route *route, int64_t now_us)
{
    if (route->held_count)
        open_due_workers(route, now_us);
    if (list_empty(&route->released) && route->held_count &&
        (route->changed || route->turn_at_us <= now_us)) {
        route->turn_at_us = INT64_MAX;
        LIST_EACH (link, &route->groups)
            run_round(route, CONTAINER_OF(link, struct route_group, link), now_us);
        route->changed = false;
    }
    if (list_empty(&route->released))
        return nullptr;
    struct list *link = route->released.next;
    list_remove(link);
    return CONTAINER_OF(link, struct route_request, ticket.link);
}

int64_t route_wake_us(const struct route *route)
{
    return route->held_count ? MIN(doors_next_us(&route->doors), route->turn_at_us) : INT64_MAX;
}

size_t route_held(const struct route *route)
{
    return route->held_count;
}

double schedule_best_rank(struct route *route, uint32_t worker)
{
    double best = parking_best_rank(route, worker);
    LIST_EACH (link, &route->groups) {
        struct route_group *group = CONTAINER_OF(link, struct route_group, link);
        if (group->queue.queued && group->members[worker])
            best = MIN(best, queue_next_lane(&group->queue)->entries[0].key);
    }
    return best;
}

/* ---- Arriving and giving up ---- */

void schedule_withdraw(struct route *route, struct route_request *request, int64_t now_us)
{
    if (request->ticket.state == TICKET_PARKED)
        parking_remove(route, request);
    parking_call_next(route, request, now_us);
    queue_take(&request->group->queue, request);
    kin_leave(&route->kin, request);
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
    if (!park(route, request, choice)) {
        request->ticket.state = TICKET_QUEUED;
        queue_put(queue, request);
        if (choice->may_leave)
            run_round(route, request->group, now_us);
        else
            await_turn(route, choice, now_us);
    }

    if (request->ticket.state == TICKET_SENT) {
        list_remove(&request->ticket.link);
        return ROUTE_SENT;
    }
    if (!is_one_too_many(route, request))
        return ROUTE_HELD;
    schedule_withdraw(route, request, now_us);
    return ROUTE_FULL;
}

static void note_arrival(struct route_group *group, double work)
{
    group->usual_work += (1 + work - group->usual_work) / USUAL_WORK_REQUESTS;
    double others = MAX(group->routers - 1, 0), share = (1 + others) / group->serving_count;
    double held = group->queue.work * (1 + OTHERS_HOLD * others) / group->serving_count;
    group->strain += (held - group->strain) * MIN(share / STRAIN_REQUESTS, 1);
}

void route_prefetch(const struct route *route, const struct key *key)
{
    index_prefetch_key(route->index, key);
    ruler_prefetch(&route->ruler, key);
}

enum route_decision route_submit(struct route *route, struct route_request *request, int64_t now_us)
{
    /* A retry keeps the age that it has earned. */
    request->ticket =
        (struct ticket){.arrived_us = request->tries ? request->ticket.arrived_us : now_us};
    list_init(&request->ticket.link);
    open_due_workers(route, now_us);

    struct openings openings = choice_openings(route, request->group);
    struct choice choice = choose(route, request, &openings, now_us);
    if (choice.worker == ROUTE_NO_WORKER)
        return ROUTE_UNSERVED;
    if (request->prefills) {
        note_arrival(request->group, cost_work(&route->cost, choice.prefill));
        /* Now, so that a crowd on a new prefix has it copied while the first of them is held. */
        request->ticket.branches =
            hot_observe(&request->group->hot, request->key, choice.known_blocks);
    }
    enum route_decision decision = ROUTE_SENT;
    if (!choice.may_leave ||
        (request->prefills && !request->pinned && request->group->queue.queued))
        decision = hold(route, request, &choice, now_us);
    else
        request_send(route, request, &choice, now_us);
    request->group->requests += decision != ROUTE_FULL;
    return decision;
}
