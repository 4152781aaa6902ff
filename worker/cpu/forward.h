/* The decoder's layers, for one slice of tokens. */
#pragma once

#include "worker/cpu/state.h"

/* Runs `places` through every layer, writing their KV to the pool. Leaves in `normed` the input of
 * the output layer. */
void cpu_forward(struct cpu *cpu);
