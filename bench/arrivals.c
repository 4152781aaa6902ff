#include "bench/arrivals.h"

#include <math.h>
#include <stdlib.h>

/* A closed loop's first conversations start spread over this long. */
constexpr int64_t RAMP_US = 60 * SECOND_US;
/* For a trace that is played whole: beyond this it is one burst. */
constexpr double LOAD_MAX = 1024.0;

struct arrival {
    int64_t at_us;
    size_t request;
};

/* Moves a steady arrival time to where it falls in bursts. */
static double in_bursts_s(double steady_s)
{
    double busy = BURST_LENGTH_S * BURST_FACTOR, total = BURST_PERIOD_S - BURST_LENGTH_S + busy;
    double period_start_s = floor(steady_s / BURST_PERIOD_S) * BURST_PERIOD_S;
    double traffic = (steady_s - period_start_s) * total / BURST_PERIOD_S;
    double in_burst = MIN(MAX(traffic - BURST_START_S, 0), busy);
    return period_start_s + traffic - in_burst + in_burst / BURST_FACTOR;
}

static int64_t at_speed_us(const struct arrivals *arrivals, double us)
{
    return (int64_t)MIN(us / arrivals->pace.speed, 0x1p62);
}

static void find_earliest(struct arrivals *arrivals)
{
    arrivals->earliest = 0;
    for (size_t i = 1; i < arrivals->due_count; i++)
        if (arrivals->due[i].at_us < arrivals->due[arrivals->earliest].at_us)
            arrivals->earliest = i;
}

static void schedule(struct arrivals *arrivals, size_t request, int64_t at_us)
{
    if (!arrivals->due_count || at_us < arrivals->due[arrivals->earliest].at_us)
        arrivals->earliest = arrivals->due_count;
    arrivals->due[arrivals->due_count++] = (struct arrival){at_us, request};
}

static bool continues(const struct workload *workload, size_t request)
{
    return request < workload->request_count && !workload->requests[request].opens;
}

static void open_conversation(struct arrivals *arrivals, int64_t at_us)
{
    /* The load would fall from here on, and flatter the result. */
    if (arrivals->next == arrivals->workload->request_count) {
        arrivals->end_us = MIN(arrivals->end_us, MAX(at_us, at_speed_us(arrivals, 2 * RAMP_US)));
        return;
    }
    schedule(arrivals, arrivals->next++, at_us);
    while (continues(arrivals->workload, arrivals->next))
        arrivals->next++;
}

int arrivals_init(struct arrivals *arrivals, const struct workload *workload, struct pace pace)
{
    *arrivals = (struct arrivals){.workload = workload, .pace = pace, .end_us = INT64_MAX};
    if (workload->duration_us)
        arrivals->end_us = at_speed_us(arrivals, (double)workload->duration_us);
    if (!workload->closed_loop)
        return 0;
    size_t at_once = (size_t)MAX(MIN(round(pace.load), arrivals_load_max(workload)), 1);
    arrivals->due = calloc(at_once, sizeof *arrivals->due);
    if (!arrivals->due)
        return -1;
    for (size_t i = 0; i < at_once; i++)
        open_conversation(arrivals, at_speed_us(arrivals, (double)(RAMP_US * i) / (double)at_once));
    return 0;
}

void arrivals_free(struct arrivals *arrivals)
{
    free(arrivals->due);
}

int64_t arrivals_due_us(const struct arrivals *arrivals)
{
    const struct workload *workload = arrivals->workload;
    int64_t due_us = INT64_MAX;
    if (workload->closed_loop && arrivals->due_count) {
        due_us = arrivals->due[arrivals->earliest].at_us;
    } else if (!workload->closed_loop && arrivals->next < workload->request_count) {
        double at_s =
            (double)workload->requests[arrivals->next].at_us / SECOND_US / arrivals->pace.load;
        due_us = at_speed_us(arrivals, (workload->bursts ? in_bursts_s(at_s) : at_s) * SECOND_US);
    }
    return due_us < arrivals->end_us ? due_us : INT64_MAX;
}

size_t arrivals_take(struct arrivals *arrivals)
{
    if (!arrivals->workload->closed_loop)
        return arrivals->next++;
    size_t request = arrivals->due[arrivals->earliest].request;
    arrivals->due[arrivals->earliest] = arrivals->due[--arrivals->due_count];
    find_earliest(arrivals);
    return request;
}

void arrivals_answered(struct arrivals *arrivals, size_t request, int64_t now_us)
{
    const struct workload *workload = arrivals->workload;
    if (!workload->closed_loop)
        return;
    if (continues(workload, request + 1))
        schedule(arrivals, request + 1,
                 now_us + at_speed_us(arrivals, (double)workload->requests[request + 1].at_us));
    else
        open_conversation(arrivals, now_us);
}

double arrivals_load_max(const struct workload *workload)
{
    size_t count = workload->request_count, conversations = 0;
    for (size_t i = 0; i < count; i++)
        conversations += workload->requests[i].opens;
    if (workload->closed_loop)
        return (double)conversations;
    if (!workload->duration_us || !count)
        return LOAD_MAX;
    /* Its last requests are only the late turns of earlier conversations. */
    int64_t last_us = workload->requests[count * 9 / 10].at_us;
    return (double)last_us / (double)workload->duration_us;
}
