/* Any processor: vectors of 4 floats, which are NEON on arm64 and SSE2 on x86-64. Wide products go
 * to OpenBLAS, which has tuned kernels for each of those processors. */
#include "worker/cpu/kernels.h"

#include <cblas.h>
#include <pthread.h>

#define TARGET
#define LANES 4
#ifdef __aarch64__
#define TILE_VECTORS 4 /* it has 32 registers */
#else
#define TILE_VECTORS 2
#endif

typedef uint16_t halves __attribute__((vector_size(2 * LANES), aligned(1), may_alias));
#define LOAD_BF16(at) (__builtin_convertvector(*(const halves *)(at), uvec) << 16)
#define LOAD_F16(at)                                                                               \
    ((vec){dtype_load(DTYPE_F16, at, 0), dtype_load(DTYPE_F16, at, 1),                             \
           dtype_load(DTYPE_F16, at, 2), dtype_load(DTYPE_F16, at, 3)})

#include "worker/cpu/simd/attend.h"
#include "worker/cpu/simd/narrow.h"
#include "worker/cpu/simd/rows.h"

/* The team already has a thread on every core. */
static void keep_blas_on_calling_thread(void)
{
    openblas_set_num_threads(1);
}

static void multiply_with_blas(const struct product *product, struct scratch *scratch)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, keep_blas_on_calling_thread);

    const struct tensor *weight = product->weight;
    for (uint32_t column = 0; column < weight->columns; column += PANEL_DEPTH) {
        uint32_t depth = MIN((uint32_t)PANEL_DEPTH, weight->columns - column);
        widen_rows(scratch->panel, weight, product->first_row, product->rows, column, depth);
        cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, (int)product->tokens,
                    (int)product->rows, (int)depth, 1, product->input + column,
                    (int)weight->columns, scratch->panel, PANEL_DEPTH, column ? 1 : 0,
                    product->output + product->first_row, (int)weight->rows);
    }
}

const struct kernels kernels_portable = {
    .name = "OpenBLAS",
    .multiply_narrow = multiply_narrow,
    .multiply_wide = multiply_with_blas,
    .wide_tokens = 8,
    .tile_tokens = 1,
    .attend = attend,
    ROW_KERNELS,
};
