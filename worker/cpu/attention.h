/* A layer's attention for the slice in progress, shared out over the team. */
#pragma once

#include "worker/cpu/state.h"

/* From `queries` and the pool, which already holds the slice's keys and values, to `attended`. */
void cpu_attend(struct cpu *cpu);
