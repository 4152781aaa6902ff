/* What this process may use of its machine, which in a container is less than the machine has. */
#pragma once

#include "common/base.h"

/* Physical memory, or the tightest limit of this cgroup and those above it (v1 or v2). */
uint64_t host_memory_limit_bytes(void);

/* Cores in the affinity mask, or the cgroup's CPU quota rounded up if that is fewer. */
uint32_t host_cores(void);
