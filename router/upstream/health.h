/* Whether one worker should get requests, from its probes and from how its requests end. No I/O. */
#pragma once

#include "common/base.h"

enum {
    HEALTH_MISSES_MAX = 3, /* probes in a row that fail, while the port stays open */
    HEALTH_FAULTS_MAX = 5, /* requests in a row that fail by the worker's own fault */
};

/* A zeroed one has not passed a probe yet. */
struct health {
    bool passing;
    unsigned misses, faults, ejections;
    int64_t ejected_until_us;
};

enum probe_result {
    PROBE_PASSED,
    PROBE_FAILED,      /* a bad answer, or none */
    PROBE_UNREACHABLE, /* no connection: there is no need to ask again */
};

void health_probed(struct health *health, enum probe_result result);
void health_served(struct health *health, int64_t now_us);
/* Returns whether the worker now deserves ejection. */
bool health_faulted(struct health *health, int64_t now_us);
/* Each ejection in a row lasts longer, up to ten times `base_us`. */
void health_eject(struct health *health, int64_t base_us, int64_t now_us);

static inline bool health_ejected(const struct health *health, int64_t now_us)
{
    return now_us < health->ejected_until_us;
}
