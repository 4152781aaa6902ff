/* A block multiplies two bands of 8 weight rows by all tokens, and its warps share out the inputs.
 *
 * Operands go from global memory straight into mma's registers. A lane's 16 bytes are not the
 * columns that mma takes them for, but weights and tokens are shuffled alike, so the sum is right.
 * The first weights are fetched while the kernel before is still running. */
#include <cuda_bf16.h>

#include "worker/cuda/launch.cuh"
#include "worker/cuda/ptx.cuh"
#include "worker/cuda/thin.h"

using namespace ptx;

namespace
{

using bf16 = __nv_bfloat16;

constexpr int WARPS = 8;
constexpr int BAND = 8;        /* rows of weights, or tokens, that one load of a warp covers */
constexpr int LANE_INPUTS = 8; /* 16 bytes */
constexpr int LOAD_INPUTS = 32 / BAND * LANE_INPUTS;
constexpr int LOADS = 4; /* of each band, in one round */
constexpr int ROUND_INPUTS = WARPS * LOADS * LOAD_INPUTS;

struct product {
    const bf16 *weight, *bias, *x;
    void *y;
    int inputs, outputs, rows;
    thin_output output;
};

struct round_weights {
    uint4 of[2][LOADS];
};

DEVICE void store(const product &p, int token, const int (&rows)[2], float (&sums)[2])
{
#pragma unroll
    for (int band = 0; band < 2; band++) {
        if (p.bias && rows[band] < p.outputs)
            sums[band] += __bfloat162float(p.bias[rows[band]]);
    }
    if (p.output == THIN_SWIGLU) {
        static_cast<bf16 *>(p.y)[token * (p.outputs / 2) + rows[0]] = silu(sums[0]) * sums[1];
        return;
    }
#pragma unroll
    for (int band = 0; band < 2; band++) {
        if (rows[band] >= p.outputs)
            return;
        if (p.output == THIN_F32)
            static_cast<float *>(p.y)[token * p.outputs + rows[band]] = sums[band];
        else
            static_cast<bf16 *>(p.y)[token * p.outputs + rows[band]] = sums[band];
    }
}

template <int TOKEN_BANDS>
__global__ void __launch_bounds__(WARPS * 32, 2) thin_kernel(const product p)
{
    const int warp = warp_id(), line = lane_id() / 4, quarter = lane_id() % 4;
    const bool paired = p.output == THIN_SWIGLU;
    const int first_row = blockIdx.x * (paired ? BAND : 2 * BAND);
    const int band_stride = paired ? p.outputs / 2 : BAND;
    const auto weight_row = [&](int band, int row) {
        return p.weight +
               int64_t{min(first_row + band * band_stride + row, p.outputs - 1)} * p.inputs;
    };
    const bf16 *const bands[2] = {weight_row(0, line), weight_row(1, line)};
    const auto fetch = [&](int input) {
        round_weights w;
#pragma unroll
        for (int i = 0; i < LOADS; i++, input += LOAD_INPUTS) {
            w.of[0][i] = load_once_16(bands[0] + input, input < p.inputs);
            w.of[1][i] = load_once_16(bands[1] + input, input < p.inputs);
        }
        return w;
    };

    allow_next_kernel();
    const int first_input = warp * LOADS * LOAD_INPUTS + quarter * LANE_INPUTS;
    round_weights next = fetch(first_input);
    wait_for_previous_kernel();

    float sums[TOKEN_BANDS][4] = {};
    for (int round = 0; round < p.inputs; round += ROUND_INPUTS) {
        const round_weights w = next;
        next = fetch(round + ROUND_INPUTS + first_input);
#pragma unroll
        for (int t = 0; t < TOKEN_BANDS; t++) {
#pragma unroll
            for (int i = 0; i < LOADS; i++) {
                const int token = t * BAND + line, input = round + first_input + i * LOAD_INPUTS;
                uint4 x = {};
                if (token < p.rows && input < p.inputs)
                    x = *reinterpret_cast<const uint4 *>(p.x + token * p.inputs + input);
                const uint4 low = w.of[0][i], high = w.of[1][i];
                const uint32_t a[] = {low.x, high.x, low.y, high.y, low.z, high.z, low.w, high.w};
                const uint32_t b[] = {x.x, x.y, x.z, x.w};
                mma(sums[t], a, b);
                mma(sums[t], a + 4, b + 2);
            }
        }
    }

    __shared__ float parts[WARPS][2][TOKEN_BANDS * BAND][BAND];
#pragma unroll
    for (int t = 0; t < TOKEN_BANDS; t++) {
#pragma unroll
        for (int i = 0; i < 4; i++)
            parts[warp][i / 2][t * BAND + 2 * quarter + i % 2][line] = sums[t][i];
    }
    __syncthreads();
    const int token = threadIdx.x / BAND, row = threadIdx.x % BAND;
    if (token >= p.rows)
        return;
    float totals[2] = {};
#pragma unroll
    for (int w = 0; w < WARPS; w++)
        totals[0] += parts[w][0][token][row], totals[1] += parts[w][1][token][row];
    store(p, token, {first_row + row, first_row + band_stride + row}, totals);
}

} // namespace

cudaError_t thin_apply(const matmul_linear *linear, const void *x, void *y, thin_output output,
                       int rows, cudaStream_t stream)
{
    static_assert(THIN_ROWS_MAX == 2 * BAND);
    const product p = {static_cast<const bf16 *>(linear->weight),
                       static_cast<const bf16 *>(linear->bias),
                       static_cast<const bf16 *>(x),
                       y,
                       static_cast<int>(linear->inputs),
                       static_cast<int>(linear->outputs),
                       rows,
                       output};
    return launch_early(rows <= BAND ? thin_kernel<1> : thin_kernel<2>,
                        {howmany(linear->outputs, 2 * BAND), WARPS * 32}, stream, p);
}
