/* Which workers can take a prefill now, and when the others will. No call scans the fleet. */
#pragma once

#include "router/route/heap.h"
#include "router/route/route.h"

enum { DOORS_WORDS = ROUTE_WORKERS_MAX / 64 };

/* In a zeroed one, all are shut until further notice. */
struct doors {
    uint64_t open[DOORS_WORDS]; /* a bit for each worker */
    struct heap timers;         /* of those that will open by themselves */
    struct door {
        int64_t opened_us;
        uint32_t position;
        bool timed;
    } doors[ROUTE_WORKERS_MAX];
};

/* Returns 0, or -1 when out of memory. */
int doors_init(struct doors *doors);
void doors_free(struct doors *doors);

static inline bool doors_is_open(const struct doors *doors, uint32_t worker)
{
    return doors->open[worker / 64] >> (worker % 64) & 1;
}

/* The worker is open from `at_us` on, which may be INT64_MAX. Returns whether that opened it. */
bool doors_set(struct doors *doors, uint32_t worker, int64_t at_us, int64_t now_us);
/* Opens a worker whose time has come and returns it, or ROUTE_NO_WORKER. */
uint32_t doors_open_due(struct doors *doors, int64_t now_us);
/* When the next one's time comes; INT64_MAX if never. */
int64_t doors_next_us(const struct doors *doors);
