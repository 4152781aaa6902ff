/* Sampling on the device, by the rules of sampler_choose(). The two agree unless a draw falls
 * within the rounding of expf() from a token's edge. */
#pragma once

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "worker/model/backend.h"

struct choose_rows {
    const float *logits; /* [rows][stride], aligned to 16 bytes */
    int stride;          /* a multiple of 4 */
    int vocab_size;
    const struct sampling *samplings; /* [rows] */
    int32_t *chosen;                  /* [rows]; may be pinned host memory */
};

/* Enqueues one kernel. */
cudaError_t choose_tokens(const struct choose_rows *choice, int rows, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
