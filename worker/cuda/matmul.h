/* Matrix products through cuBLASLt, which is loaded at run time: bf16 operands, fp32 sums. */
#pragma once

#include <cuda_runtime_api.h>

#include "worker/cuda/memory.h"

/* y = weight x + bias, in bf16 on the device. */
struct matmul_linear {
    void *weight; /* [outputs][inputs] */
    void *bias;   /* [outputs], or null */
    uint32_t outputs, inputs;
};

enum matmul_output { MATMUL_BF16, MATMUL_F32 /* takes no bias */ };

struct matmul;

/* Loads the library, for the rest of the process. */
int matmul_load(struct error *error);

/* After matmul_load(). Products run on `stream`; `memory` owns their workspace. Null on failure. */
struct matmul *matmul_new(cudaStream_t stream, struct memory *memory, struct error *error);
void matmul_free(struct matmul *matmul);

/* Enqueues y[rows][outputs] from x[rows][inputs]. Every pointer is aligned to 256 bytes. */
int matmul_apply(struct matmul *matmul, const struct matmul_linear *linear, const void *x, void *y,
                 enum matmul_output output, uint32_t rows, struct error *error);
