#include "router/route/parking.h"

#include <math.h>
#include <stdlib.h>

#include "router/route/state.h"

/* It lasts while it has a request. */
struct bay {
    struct list link;
    const struct route_group *group;
    uint32_t lane;
    struct heap heap;
};

static struct bay *bay_of(struct list *link)
{
    return CONTAINER_OF(link, struct bay, link);
}

static struct bay *find_bay(struct worker *worker, const struct route_request *request)
{
    LIST_EACH (link, &worker->bays)
        if (bay_of(link)->group == request->group && bay_of(link)->lane == request->ticket.lane)
            return bay_of(link);
    return nullptr;
}

static void free_bay(struct bay *bay)
{
    list_remove(&bay->link);
    heap_free(&bay->heap);
    free(bay);
}

static struct bay *add_bay(struct worker *worker, const struct route_request *request)
{
    struct bay *bay = malloc(sizeof *bay);
    if (!bay)
        return nullptr;
    *bay = (struct bay){.group = request->group, .lane = request->ticket.lane};
    list_append(&worker->bays, &bay->link);
    if (!heap_reserve(&bay->heap, 1))
        return bay;
    free_bay(bay);
    return nullptr;
}

int parking_add(struct route *route, struct route_request *request, uint32_t number)
{
    struct worker *worker = &route->workers[number];
    struct bay *bay = find_bay(worker, request);
    bay = bay ? bay : add_bay(worker, request);
    if (!bay || heap_reserve(&bay->heap, bay->heap.count + 1))
        return -1;
    heap_push(&bay->heap, rank_entry(request));
    worker->parked_work += request->ticket.held_work;
    request->ticket.state = TICKET_PARKED;
    request->ticket.parked_on = number;
    request->ticket.called = false;
    return 0;
}

void parking_remove(struct route *route, struct route_request *request)
{
    struct worker *worker = &route->workers[request->ticket.parked_on];
    struct bay *bay = find_bay(worker, request);
    heap_take(&bay->heap, request->ticket.heap_position);
    if (!bay->heap.count)
        free_bay(bay);
    worker->parked_work =
        list_empty(&worker->bays) ? 0 : worker->parked_work - request->ticket.held_work;
    request->ticket.state = TICKET_QUEUED;
    queue_put(&request->group->queue, request);
    route->changed = true;
}

static void call(struct route *route, struct bay *bay, int64_t now_us)
{
    rank_refresh(route, &bay->heap, now_us);
    struct route_request *request = rank_owner(bay->heap.entries[0]);
    parking_remove(route, request);
    request->ticket.called = true;
    request->ticket.was_open = doors_is_open(&route->doors, request->ticket.parked_on);
}

void parking_call_first(struct route *route, uint32_t worker, int64_t now_us)
{
    LIST_EACH (link, &route->workers[worker].bays)
        call(route, bay_of(link), now_us);
}

void parking_call_next(struct route *route, struct route_request *request, int64_t now_us)
{
    struct ticket *ticket = &request->ticket;
    struct bay *bay =
        ticket->called ? find_bay(&route->workers[ticket->parked_on], request) : nullptr;
    ticket->called = false;
    if (bay)
        call(route, bay, now_us);
}

void parking_call_all(struct route *route, uint32_t worker)
{
    const struct list *bays = &route->workers[worker].bays;
    while (!list_empty(bays)) {
        const struct heap *heap = &bay_of(bays->next)->heap;
        parking_remove(route, rank_owner(heap->entries[heap->count - 1]));
    }
}

double parking_best_rank(const struct route *route, uint32_t worker)
{
    double best = INFINITY;
    LIST_EACH (link, &route->workers[worker].bays)
        best = MIN(best, bay_of(link)->heap.entries[0].key);
    return best;
}

void parking_free(struct route *route, uint32_t worker)
{
    LIST_EACH (link, &route->workers[worker].bays)
        free_bay(bay_of(link));
}
