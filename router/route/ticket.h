/* What the scheduler remembers about one request. Only router/route/ looks inside. */
#pragma once

#include "router/route/backlog.h"
#include "router/route/index.h"

enum ticket_state {
    TICKET_NONE,
    TICKET_HELD,
    TICKET_SENT,
    TICKET_ANSWERING, /* its first token has come */
    TICKET_STRANDED,  /* it was held, and no worker is left for it */
};

struct ticket {
    enum ticket_state state;
    int64_t arrived_us, sent_us;
    uint32_t held_position;
    struct list released; /* in the route's list until route_next() returns it */

    struct backlog_item item;
    uint32_t matched_blocks; /* on its worker, before it was sent */
    uint32_t incarnation;    /* of its worker */
    double host_tokens;
    int64_t pinned_tokens;
    struct index_question question;
    double backlog_us; /* ahead of it when it was sent */
    double unseen_us;  /* the part of that whose end this router will not see */
    struct cost_sample sample;
};
