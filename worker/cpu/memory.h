/* Sizes the cpu back end's KV pool, and finds room for it and for all its other arrays. */
#pragma once

#include "worker/cpu/state.h"

/* Sets `pool_pages` if it is 0. Fails if the KV asked for cannot fit in `memory_limit_bytes`. */
int cpu_memory_plan(struct backend_limits *limits, const struct model *model,
                    uint64_t memory_limit_bytes, struct error *error);

/* Sets every array of `cpu`, zeroed. The system provides the memory only as it is first used. */
int cpu_memory_map(struct cpu *cpu, struct error *error);
void cpu_memory_unmap(struct cpu *cpu);
