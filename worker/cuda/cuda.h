/* The cuda back end: one GPU, bf16 with fp32 accumulation. It exists where the build defines
 * WARMPATH_CUDA, and this header needs nothing from the CUDA toolkit. */
#pragma once

#include "worker/model/backend.h"

struct model;

/* Returns 0 if there is a GPU to use. Otherwise `why` names what is lacking: a driver, a device, a
 * card recent enough, or cuBLASLt. This alone may send `--device auto` to the CPU. */
int cuda_probe(struct error *why);

/* Checks the kernels against the cpu back end, then copies the model to the GPU. `model` must
 * outlive the result, which the caller frees through its free(). Null on any failure. */
struct backend *cuda_backend_open(const struct model *model, const struct backend_limits *limits,
                                  struct error *error);
