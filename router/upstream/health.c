#include "router/upstream/health.h"

enum { EJECTION_FACTOR_MAX = 10 };

void health_probed(struct health *health, enum probe_result result)
{
    health->misses = result == PROBE_PASSED ? 0 : health->misses + 1;
    if (result == PROBE_PASSED)
        health->passing = true;
    else if (result == PROBE_UNREACHABLE || health->misses >= HEALTH_MISSES_MAX)
        health->passing = false;
}

void health_served(struct health *health, int64_t now_us)
{
    health->faults = 0;
    if (!health_ejected(health, now_us))
        health->ejections = 0;
}

bool health_faulted(struct health *health, int64_t now_us)
{
    return !health_ejected(health, now_us) && ++health->faults >= HEALTH_FAULTS_MAX;
}

void health_eject(struct health *health, int64_t base_us, int64_t now_us)
{
    health->faults = 0;
    health->ejections = MIN(health->ejections + 1, (unsigned)EJECTION_FACTOR_MAX);
    health->ejected_until_us = now_us + base_us * health->ejections;
}
