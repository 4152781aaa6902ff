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
    /* Among the route's released requests, until route_next() returns it; and among its worker's in
     * flight. */
    struct list link, flight;

    double rank, held_work;
    uint32_t lane, heap_position, parked_on;
    uint64_t anchor; /* by which it has joined its kin */
    bool has_kin;
    bool branches; /* it is one of several continuations of a prefix */
    bool called;   /* back from there, with others perhaps still behind it */
    bool was_open; /* that worker, when it called */

    struct backlog_item item;
    uint32_t matched_blocks; /* on its worker, before it was sent */
    uint32_t epoch;          /* of its write to the index */
    uint32_t incarnation;    /* of its worker */
    bool hopes_for_more;     /* blocks after those may be there too, so a hit cannot measure them */
    double tokens_per_weight; /* by which it was written to the index */
    double host_tokens;
    int64_t pinned_tokens;
    struct index_question question;
    uint64_t slots_call; /* its number in its worker's slots, or 0 */
    double backlog_us;   /* ahead of it when it was sent */
    double unseen_us;    /* the part of that whose end this router will not see */
    struct cost_sample sample;
};
