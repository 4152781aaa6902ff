/* Reference: the cpu back end. With few rows these kernels are bound by latency, so a thread takes
 * one chunk where it can, and fetches what is constant before the previous kernel has ended. */
#include <cuda_bf16.h>

#include "worker/cuda/launch.cuh"
#include "worker/cuda/layers.h"
#include "worker/cuda/ptx.cuh"

using namespace ptx;

namespace
{

using bf16 = __nv_bfloat16;

constexpr int WARP = 32;
constexpr int THREADS = 256;
constexpr int ROW_THREADS_MAX = 512;
constexpr int CHUNK = LAYERS_WIDTH_MULTIPLE;
constexpr size_t TRANSFER_BLOCKS_MAX = 128;

/* Consecutive values that a thread loads or stores at once. */
template <class T> struct alignas(16) chunk {
    T at[CHUNK];
};

template <class T> __device__ chunk<T> *row_of(void *matrix, int row, int width)
{
    return static_cast<chunk<T> *>(matrix) + int64_t{row} * (width / CHUNK);
}

template <class T> __device__ const chunk<T> *row_of(const void *matrix, int row, int width)
{
    return row_of<T>(const_cast<void *>(matrix), row, width);
}

__device__ chunk<float> widen(const chunk<bf16> narrow)
{
    chunk<float> wide;
    for (int i = 0; i < CHUNK; i++)
        wide.at[i] = __bfloat162float(narrow.at[i]);
    return wide;
}

__device__ chunk<bf16> narrow(const chunk<float> &wide)
{
    chunk<bf16> rounded;
    for (int i = 0; i < CHUNK; i++)
        rounded.at[i] = __float2bfloat16(wide.at[i]);
    return rounded;
}

__device__ float sum_of_squares(const chunk<float> &x)
{
    float sum = 0;
    for (int i = 0; i < CHUNK; i++)
        sum += x.at[i] * x.at[i];
    return sum;
}

__device__ chunk<float> scaled(chunk<float> x, float factor, const chunk<float> weight)
{
    for (int i = 0; i < CHUNK; i++)
        x.at[i] *= factor * weight.at[i];
    return x;
}

/* Each run of LANES lanes gets its total. */
template <int LANES> __device__ float lanes_sum(float value)
{
    for (int distance = LANES / 2; distance; distance /= 2)
        value += __shfl_xor_sync(ALL_LANES, value, distance);
    return value;
}

/* Every thread gets the total. At most one call per kernel. */
__device__ float block_sum(float value)
{
    __shared__ float sums[ROW_THREADS_MAX / WARP];
    value = lanes_sum<WARP>(value);
    if (lane_id() == 0)
        sums[threadIdx.x / WARP] = value;
    __syncthreads();
    return lanes_sum<WARP>(lane_id() < blockDim.x / WARP ? sums[lane_id()] : 0);
}

__global__ void embed_kernel(float *residual, const void *table, const batch_token *tokens,
                             int width)
{
    const chunk<bf16> *from = row_of<bf16>(table, tokens[blockIdx.x].id, width);
    chunk<float> *to = row_of<float>(residual, blockIdx.x, width);
    for (int c = threadIdx.x; c < width / CHUNK; c += THREADS)
        to[c] = widen(from[c]);
}

/* One block per row. A thread keeps its first chunk in registers, and reads back any others. */
__global__ void __launch_bounds__(ROW_THREADS_MAX) add_norm_kernel(const layers_norm p)
{
    const int row = p.picked ? p.picked[blockIdx.x] : blockIdx.x;
    const int chunks = p.width / CHUNK, own = threadIdx.x;
    chunk<float> *residual = row_of<float>(p.residual, row, p.width);
    const chunk<bf16> *delta = row_of<bf16>(p.delta, p.delta_is_picked ? blockIdx.x : row, p.width);
    const chunk<float> *weights = row_of<float>(p.weight, 0, p.width);
    chunk<bf16> *out = row_of<bf16>(p.out, blockIdx.x, p.width);
    const auto add = [&](int c) {
        chunk<float> x = residual[c];
        if (p.delta) {
            const chunk<float> added = widen(delta[c]);
            for (int i = 0; i < CHUNK; i++)
                x.at[i] += added.at[i];
            residual[c] = x;
        }
        return x;
    };
    allow_next_kernel();
    const chunk<float> weight = weights[min(own, chunks - 1)];
    wait_for_previous_kernel();

    const chunk<float> first = own < chunks ? add(own) : chunk<float>{};
    float squares = sum_of_squares(first);
    for (int c = own + blockDim.x; c < chunks; c += blockDim.x)
        squares += sum_of_squares(add(c));
    const float inverse_rms = rsqrtf(block_sum(squares) / p.width + p.epsilon);
    if (own < chunks)
        out[own] = narrow(scaled(first, inverse_rms, weight));
    for (int c = own + blockDim.x; c < chunks; c += blockDim.x)
        out[c] = narrow(scaled(residual[c], inverse_rms, weights[c]));
}

/* One block per token. A thread takes a chunk from each half of a head: the pairs that turn
 * together. */
template <int D>
__global__ void __launch_bounds__(ROW_THREADS_MAX) rope_store_kernel(const layers_rope p)
{
    constexpr int LANES = D / 2 / CHUNK; /* of one head */
    __shared__ float sines[D / 2], cosines[D / 2];
    const int all_heads = p.heads + 2 * p.kv_heads, lane = threadIdx.x % LANES;
    const batch_token token = p.tokens[blockIdx.x];
    allow_next_kernel();
    /* Not the fast intrinsics: they lose all accuracy at the angles of a long context. */
    for (int i = threadIdx.x; i < D / 2; i += blockDim.x)
        sincosf(token.position * p.inverse_frequency[i], &sines[i], &cosines[i]);
    __syncthreads();
    wait_for_previous_kernel();
    if (token.page == BATCH_PADDING)
        return;

    for (int first = 0; first < all_heads; first += blockDim.x / LANES) {
        const int head = first + threadIdx.x / LANES;
        const bool is_query = head < p.heads, is_value = head >= p.heads + p.kv_heads;
        chunk<bf16> *to = row_of<bf16>(p.qkv, blockIdx.x * all_heads + head, D);
        chunk<float> low = {}, high = {};
        if (head < all_heads)
            low = widen(to[lane]), high = widen(to[LANES + lane]);
        if (p.q_norm) {
            const float squares = lanes_sum<LANES>(sum_of_squares(low) + sum_of_squares(high));
            const float inverse_rms = rsqrtf(squares / D + p.epsilon);
            const chunk<float> *weights = row_of<float>(is_query ? p.q_norm : p.k_norm, 0, D);
            if (!is_value) {
                low = scaled(low, inverse_rms, weights[lane]);
                high = scaled(high, inverse_rms, weights[LANES + lane]);
            }
        }
        if (!is_value) {
            for (int i = 0; i < CHUNK; i++) {
                const float x = low.at[i] * p.scale, y = high.at[i] * p.scale;
                const float sine = sines[lane * CHUNK + i], cosine = cosines[lane * CHUNK + i];
                low.at[i] = x * cosine - y * sine;
                high.at[i] = y * cosine + x * sine;
            }
        }
        if (!is_query) {
            const int kv_head = (head - p.heads) % p.kv_heads;
            bf16 *page =
                static_cast<bf16 *>(is_value ? p.v_cache : p.k_cache) + token.page * p.page_stride;
            to = row_of<bf16>(page, kv_head * PAGE_TOKENS + token.position % PAGE_TOKENS, D);
        }
        if (head < all_heads)
            to[lane] = narrow(low), to[LANES + lane] = narrow(high);
    }
}

/* One thread per chunk. */
__global__ void swiglu_kernel(void *out, const void *gate_up, int width, int row_blocks)
{
    const int row = blockIdx.x / row_blocks, c = blockIdx.x % row_blocks * THREADS + threadIdx.x;
    allow_next_kernel();
    wait_for_previous_kernel();
    if (c >= width / CHUNK)
        return;
    const chunk<float> gate = widen(row_of<bf16>(gate_up, 2 * row, width)[c]);
    chunk<float> up = widen(row_of<bf16>(gate_up, 2 * row + 1, width)[c]);
    for (int i = 0; i < CHUNK; i++)
        up.at[i] *= silu(gate.at[i]);
    row_of<bf16>(out, row, width)[c] = narrow(up);
}

/* A block of one thread for each of a row's `tasks`, as far as that goes. */
launch_shape block_per_row(int rows, int tasks)
{
    return {unsigned(rows), unsigned(MIN(roundup(tasks, WARP), ROW_THREADS_MAX))};
}

__global__ void transfer_kernel(uint4 *to, const uint4 *from, size_t count)
{
    for (size_t i = blockIdx.x * THREADS + threadIdx.x; i < count; i += gridDim.x * THREADS)
        to[i] = from[i];
}

} // namespace

cudaError_t layers_embed(float *residual, const void *table, const batch_token *tokens, int rows,
                         int width, cudaStream_t stream)
{
    embed_kernel<<<rows, THREADS, 0, stream>>>(residual, table, tokens, width);
    return cudaGetLastError();
}

cudaError_t layers_add_norm(const layers_norm *norm, int rows, cudaStream_t stream)
{
    return launch_early(add_norm_kernel, block_per_row(rows, norm->width / CHUNK), stream, *norm);
}

cudaError_t layers_rope_store(const layers_rope *rope, int rows, cudaStream_t stream)
{
    const auto kernel = rope->head_dim == 64 ? rope_store_kernel<64> : rope_store_kernel<128>;
    const int tasks = (rope->heads + 2 * rope->kv_heads) * rope->head_dim / (2 * CHUNK);
    return launch_early(kernel, block_per_row(rows, tasks), stream, *rope);
}

cudaError_t layers_swiglu(void *out, const void *gate_up, int rows, int width, cudaStream_t stream)
{
    const int row_blocks = howmany(width / CHUNK, THREADS);
    return launch_early(swiglu_kernel, {unsigned(rows * row_blocks), THREADS}, stream, out, gate_up,
                        width, row_blocks);
}

cudaError_t layers_transfer(void *to, const void *from, size_t bytes, cudaStream_t stream)
{
    const size_t count = bytes / sizeof(uint4);
    const int blocks = MIN(howmany(count, THREADS), TRANSFER_BLOCKS_MAX);
    transfer_kernel<<<blocks, THREADS, 0, stream>>>(static_cast<uint4 *>(to),
                                                    static_cast<const uint4 *>(from), count);
    return cudaGetLastError();
}
