/* Turns the CUDA runtime's results into our errors. */
#pragma once

#include <cuda_runtime_api.h>

#include "common/error.h"

/* 0 on success; otherwise -1, with what we were `doing` and the runtime's reason in `error`. */
static inline int cuda_failed(cudaError_t status, const char *doing, struct error *error)
{
    if (status == cudaSuccess)
        return 0;
    error_set(error, "%s: %s (%s)", doing, cudaGetErrorString(status), cudaGetErrorName(status));
    return -1;
}
