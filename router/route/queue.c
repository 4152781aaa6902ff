#include "router/route/queue.h"

/* The lane that has had the least done, of those with a request queued. */
static struct lane *neediest(struct queue *queue)
{
    struct lane *best = nullptr;
    for (struct lane *lane = queue->lanes; lane < queue->lanes + queue->lanes_used; lane++)
        if (lane->heap.count && (!best || lane->served_work < best->served_work))
            best = lane;
    return best;
}

static uint32_t lane_of(const struct queue *queue, uint64_t tenant)
{
    uint32_t vacant = queue->lanes_used;
    for (uint32_t i = 0; i < queue->lanes_used; i++) {
        if (queue->lanes[i].members && queue->lanes[i].tenant == tenant)
            return i;
        vacant = queue->lanes[i].members ? vacant : MIN(vacant, i);
    }
    return vacant < QUEUE_LANES ? vacant : tenant % QUEUE_LANES;
}

int queue_join(struct queue *queue, struct route_request *request)
{
    uint32_t number = lane_of(queue, request->tenant);
    struct lane *lane = &queue->lanes[number];
    if (heap_reserve(&lane->heap, lane->members + 1))
        return -1;
    if (!lane->members++)
        lane->tenant = request->tenant;
    /* A tenant saves up no credit while it asks for nothing. */
    const struct lane *next = neediest(queue);
    if (!lane->heap.count && next)
        lane->served_work =
            lane->members == 1 ? next->served_work : MAX(lane->served_work, next->served_work);
    queue->lanes_used = MAX(queue->lanes_used, number + 1);
    queue->members++;
    request->ticket.lane = number;
    return 0;
}

void queue_set_work(struct queue *queue, struct route_request *request, double work)
{
    queue->work += work - request->ticket.held_work;
    request->ticket.held_work = work;
}

void queue_leave(struct queue *queue, struct route_request *request, bool served)
{
    struct lane *lane = &queue->lanes[request->ticket.lane];
    lane->members--;
    lane->served_work += served ? request->ticket.held_work + 1 : 0;
    queue->work = --queue->members ? queue->work - request->ticket.held_work : 0;
    while (queue->lanes_used && !queue->lanes[queue->lanes_used - 1].members)
        queue->lanes_used--;
}

void queue_put(struct queue *queue, struct route_request *request)
{
    heap_push(&queue->lanes[request->ticket.lane].heap, rank_entry(request));
    queue->queued++;
}

void queue_take(struct queue *queue, struct route_request *request)
{
    heap_take(&queue->lanes[request->ticket.lane].heap, request->ticket.heap_position);
    queue->queued--;
}

struct heap *queue_next_lane(struct queue *queue)
{
    struct lane *lane = neediest(queue);
    return lane ? &lane->heap : nullptr;
}

bool queue_over_share(const struct queue *queue, const struct route_request *request, size_t places)
{
    size_t tenants = 0;
    for (uint32_t i = 0; i < queue->lanes_used; i++)
        tenants += queue->lanes[i].members > 0;
    return queue->lanes[request->ticket.lane].members * tenants > places;
}

void queue_free(struct queue *queue)
{
    for (size_t i = 0; i < QUEUE_LANES; i++)
        heap_free(&queue->lanes[i].heap);
}
