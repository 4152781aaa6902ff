/* When each request of a workload is due. Times count from the start of the run. It has no clock,
 * so it plays in real and in virtual time alike. */
#pragma once

#include "bench/workload.h"

/* In bursts, this part of each period is BURST_FACTOR times as busy as the rest. The mean rate does
 * not change. */
enum { BURST_PERIOD_S = 60, BURST_START_S = 25, BURST_LENGTH_S = 10, BURST_FACTOR = 4 };

struct pace {
    /* Open loop: times the workload's own rate. Closed loop: conversations at once. */
    double load;
    /* The engines' speed against an H100's. It divides every time, of bursts and pauses too, so
     * that the same run can be played faster or slower. */
    double speed;
};

struct arrivals {
    const struct workload *workload;
    struct pace pace;
    size_t next;         /* the first request, or conversation, that has not begun */
    struct arrival *due; /* closed loop: one for each conversation that is pausing */
    size_t due_count, earliest;
    int64_t end_us;
};

/* Borrows the workload. Returns 0, or -1 when out of memory. */
int arrivals_init(struct arrivals *arrivals, const struct workload *workload, struct pace pace);
void arrivals_free(struct arrivals *arrivals);

/* INT64_MAX if there is none, though in a closed loop an answer may bring more. */
int64_t arrivals_due_us(const struct arrivals *arrivals);
/* Takes the request that is due first, and returns its number. */
size_t arrivals_take(struct arrivals *arrivals);
/* Call when a request has ended, however it did. */
void arrivals_answered(struct arrivals *arrivals, size_t request, int64_t now_us);

/* The highest load at which the workload lasts for its duration, or has conversations to start. */
double arrivals_load_max(const struct workload *workload);
