/* Matrix products of a few rows, whose time is that of reading the weights once. */
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

#include "worker/cuda/matmul.h"

enum { THIN_ROWS_MAX = 16 };

enum thin_output {
    THIN_BF16,
    THIN_F32,
    THIN_SWIGLU, /* bf16 and half as wide: silu(first half of the outputs) * second half */
};

/* Enqueues y from x[rows][inputs]. The layer's sizes, and y's width, are multiples of 8. */
cudaError_t thin_apply(const struct matmul_linear *linear, const void *x, void *y,
                       enum thin_output output, int rows, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
