/* The clock, for the I/O edges. Modules that decide take `now_us` as an argument instead. */
#pragma once

#include <time.h>

#include "common/base.h"

static inline int64_t clock_read_us(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * SECOND_US + now.tv_nsec / 1000;
}

static inline int64_t clock_now_us(void)
{
    return clock_read_us(CLOCK_MONOTONIC);
}

static inline int64_t clock_unix_us(void)
{
    return clock_read_us(CLOCK_REALTIME);
}
