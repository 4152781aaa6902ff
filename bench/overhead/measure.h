/* The measurements of the overhead benchmark: one round of one kind, on one proxy. */
#pragma once

#include "bench/overhead/driver.h"
#include "bench/overhead/proxy.h"

enum { MEASURE_FIGURES_MAX = 4 };

struct rig {
    uv_loop_t loop;
    struct stub stub;
    struct driver driver;
    cpu_set_t proxy_cores;
    int64_t round_us;
    int64_t per_second; /* for measure_latency(); 0 for half of the proxy's highest */
    size_t streams;     /* for measure_memory() */
};

/* Each uses the bodies that the driver has, and returns 0, or -1 with the driver's error set. */
typedef int measure_fn(struct rig *rig, struct proxy *proxy, double figures[MEASURE_FIGURES_MAX]);

/* CPU µs for a request. */
measure_fn measure_request;
/* Of Warmpath's router only: the same, and the µs of it under the scheduler's lock. */
measure_fn measure_lock;
/* CPU µs for a token event. */
measure_fn measure_token;
/* The µs that it adds at P50 and P99; the P99 without it, which shows how noisy the machine is;
 * and the requests a second. */
measure_fn measure_latency;
/* KiB for an open stream. It restarts the proxy, whose freed memory would otherwise hide that. */
measure_fn measure_memory;

/* Starts the proxy afresh, and waits until requests get through. */
int measure_restart(struct rig *rig, struct proxy *proxy);
