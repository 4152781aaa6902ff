/* Whether requests may be held back from a worker. Holding must never idle one.
 *
 * A late first token is not always a queue: hidden reasoning, buffered tool calls and remote APIs
 * look the same. So nothing is held for a worker until it has been seen to queue, and from then on
 * every sign that it could take more widens its allowance, until it shows a queue again. */
#pragma once

#include "common/base.h"

/* A zeroed gate holds nothing back. */
struct gate {
    bool queues;
    uint32_t allowance; /* prefills that may be unanswered at once, whatever they cost */
    uint32_t doubts;    /* reports in a row that left it in doubt whether holding is right */
};

static inline bool gate_lets_through(const struct gate *gate, uint32_t unanswered)
{
    return !gate->queues || unanswered < gate->allowance;
}

/* The engine has said how many requests wait in it. `overdue` means that the oldest unanswered
 * prefill has taken far longer than its cost. */
void gate_report(struct gate *gate, int64_t waiting, uint32_t unanswered, bool overdue);

/* For an engine that says nothing: a first token came `late_us` after it would have on an idle
 * worker, and a queue would have made that `backlog_us`. */
void gate_first_token(struct gate *gate, double late_us, double backlog_us);

/* The worker has run out of requests, so what it showed before must be shown again. */
void gate_idle(struct gate *gate, bool reports);
