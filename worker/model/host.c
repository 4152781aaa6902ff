#include "worker/model/host.h"

#include <math.h>
#include <uv.h>

#include "worker/model/cgroup.h"

uint64_t host_memory_limit_bytes(void)
{
    return (uint64_t)fmin((double)uv_get_total_memory(), cgroup_read_limits("").memory_bytes);
}

uint32_t host_cores(void)
{
    return (uint32_t)fmin(uv_available_parallelism(), ceil(cgroup_read_limits("").cores));
}
