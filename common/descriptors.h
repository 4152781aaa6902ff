/* The limit on open files, whose usual soft value of 1,024 is too few connections. */
#pragma once

#include <sys/resource.h>

/* Raises it as far as the hard limit, and returns what it then is. */
static inline rlim_t descriptors_raise_limit(void)
{
    struct rlimit limit = {};
    getrlimit(RLIMIT_NOFILE, &limit);
    struct rlimit raised = {limit.rlim_max, limit.rlim_max};
    return setrlimit(RLIMIT_NOFILE, &raised) ? limit.rlim_cur : raised.rlim_cur;
}
