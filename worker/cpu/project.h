/* Matrix products, shared out over the team. */
#pragma once

#include "worker/cpu/state.h"

struct projection {
    const struct linear *linear;
    float *output; /* [tokens, the weight's rows] */
};

/* Applies each of `count` linear layers to the same input, as one job. */
void cpu_project(struct cpu *cpu, const float *input, uint32_t tokens,
                 const struct projection *projections, size_t count);
