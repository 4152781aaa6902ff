#include "router/route/gate.h"

/* An engine may be ending one long prefill and starting the next with nothing waiting, so it takes
 * three to show a queue. */
enum { PROBE_PREFILLS = 3 };

void gate_report(struct gate *gate, int64_t waiting, uint32_t unanswered, bool overdue)
{
    if (waiting > 0) {
        gate->queues = true;
        gate->allowance = MIN(gate->allowance, unanswered) / 2;
        gate->doubts = 0;
        return;
    }
    bool allowance_used = gate->allowance >= PROBE_PREFILLS && unanswered >= gate->allowance;
    gate->doubts =
        allowance_used || (overdue && unanswered >= gate->allowance) ? gate->doubts + 1 : 0;
    /* One report may have been written before the requests arrived. */
    if (gate->doubts > 1)
        gate->allowance = MAX(PROBE_PREFILLS, (gate->doubts > 2 ? 4 : 2) * unanswered);
}

void gate_first_token(struct gate *gate, double late_us, double backlog_us)
{
    if (late_us > backlog_us / 2)
        *gate = (struct gate){.queues = true};
    else if (late_us < backlog_us / 4)
        gate->queues = false;
}

void gate_idle(struct gate *gate, bool reports)
{
    *gate = (struct gate){gate->queues && reports, MAX(gate->allowance, PROBE_PREFILLS), 0};
}
