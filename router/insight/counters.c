#include "router/insight/counters.h"

const int64_t histogram_bounds_ms[HISTOGRAM_BOUNDS] = {
    5, 10, 25, 50, 100, 250, 500, 1000, 2000, 5000, 10000, 20000, 40000, 80000, 160000};

void counters_count_reply(struct counters *counters, enum api api, int status)
{
    counter_add(&counters->replies[api][MIN(status, COUNTERS_STATUS_END - 1)], 1);
}

void histogram_add(struct histogram *histogram, int64_t duration_us)
{
    size_t bucket = 0;
    while (bucket < HISTOGRAM_BOUNDS && duration_us > histogram_bounds_ms[bucket] * MILLISECOND_US)
        bucket++;
    counter_add(&histogram->buckets[bucket], 1);
    counter_add(&histogram->sum_us, (uint64_t)duration_us);
}
