/* Compares a back end with the cpu's, on a small seeded model. Makes no CUDA call itself. */
#pragma once

#include "worker/model/backend.h"
#include "worker/model/model.h"

/* On |logits - reference| / |reference|, for each row of logits. Rounding to bf16 accounts for
 * about 0.02; one wrong page among twenty, for about 0.12. */
constexpr double CHECK_TOLERANCE = 0.06;

typedef struct backend *check_open_fn(const struct model *model,
                                      const struct backend_limits *limits, struct error *error);

/* The seeded model has the heads, biases, norms and RoPE of `config`. Covers prefill, a suffix
 * after shared pages, decode, mixed and split steps and a round trip through the host tier. Sets
 * `worst` to the largest difference seen, or fails and names the case. */
int check_against_cpu(const struct model_config *config, check_open_fn *open, double *worst,
                      struct error *error);
