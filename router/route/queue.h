/* One group's held requests.
 *
 * Each tenant has a lane, in order of rank, and the lane that has had the least work done goes
 * next. A request stays a member of its lane while it is out of the heap, to be looked at or
 * parked. */
#pragma once

#include "router/route/rank.h"

/* With more tenants than this waiting at once, some share a lane. */
enum { QUEUE_LANES = 64 };

struct lane {
    uint64_t tenant;
    uint32_t members;
    double served_work;
    struct heap heap;
};

/* A zeroed queue is empty. */
struct queue {
    struct lane lanes[QUEUE_LANES];
    uint32_t lanes_used;      /* those from here on have no members */
    uint32_t members, queued; /* all, and those in the heaps */
    double work;              /* of the members */
};

/* Makes the request a member, not yet queued. Returns 0, or -1 when out of memory. */
int queue_join(struct queue *queue, struct route_request *request);
void queue_set_work(struct queue *queue, struct route_request *request, double work);
/* For a member that is not queued. If it is `served`, its work counts against its tenant. */
void queue_leave(struct queue *queue, struct route_request *request, bool served);

void queue_put(struct queue *queue, struct route_request *request);
void queue_take(struct queue *queue, struct route_request *request);
/* The heap of the lane that goes next; null if none is queued. */
struct heap *queue_next_lane(struct queue *queue);

/* Whether the member's tenant has more than an equal share of `places`. */
bool queue_over_share(const struct queue *queue, const struct route_request *request,
                      size_t places);
void queue_free(struct queue *queue);
