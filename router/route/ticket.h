/* What the scheduler remembers about one request. Only router/route/ looks inside. */
#pragma once

#include "router/route/backlog.h"
#include "router/route/index.h"

enum ticket_state {
    TICKET_NONE,
    TICKET_QUEUED,
    TICKET_PARKED, /* held for one worker */
    TICKET_SENT,
    TICKET_ANSWERING, /* its first token has come */
    TICKET_STRANDED,  /* it was held, and no worker is left for it */
};

struct ticket {
    enum ticket_state state;
    int64_t arrived_us, sent_us;
    /* Among a worker's parked requests; then among the route's released ones, until route_next()
     * returns it; and `flight` among the worker's in flight. */
    struct list link, flight;

    double rank, held_work;
    int lateness;
    uint32_t lane, heap_position, parked_on;

    struct backlog_item item;
    uint32_t matched_blocks; /* on its worker, before it was sent */
    uint32_t incarnation;    /* of its worker */
    bool hopes_for_more;     /* blocks after those may be there too, so a hit cannot measure them */
    double tokens_per_weight; /* by which it was written to the index */
    double host_tokens;
    int64_t pinned_tokens;
    struct index_question question;
    double backlog_us; /* ahead of it when it was sent */
    double unseen_us;  /* the part of that whose end this router will not see */
    struct cost_sample sample;
};
