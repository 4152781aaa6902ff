/* One block per row, except in the transfer. Reference: the cpu back end. */
#include <cuda_bf16.h>

#include "worker/cuda/layers.h"

namespace
{

using bf16 = __nv_bfloat16;

constexpr int WARP = 32;
constexpr int THREADS = 256;
constexpr int WARPS = THREADS / WARP;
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

/* Every lane gets the total. */
__device__ float warp_sum(float value)
{
    for (int distance = WARP / 2; distance; distance /= 2)
        value += __shfl_xor_sync(0xffffffffu, value, distance);
    return value;
}

/* Every thread gets the total. At most one call per kernel. */
__device__ float block_sum(float value)
{
    __shared__ float sums[WARPS];
    value = warp_sum(value);
    if (threadIdx.x % WARP == 0)
        sums[threadIdx.x / WARP] = value;
    __syncthreads();
    float total = 0;
    for (int warp = 0; warp < WARPS; warp++)
        total += sums[warp];
    return total;
}

__global__ void embed_kernel(float *residual, const void *table, const batch_token *tokens,
                             int width)
{
    const chunk<bf16> *from = row_of<bf16>(table, tokens[blockIdx.x].id, width);
    chunk<float> *to = row_of<float>(residual, blockIdx.x, width);
    for (int c = threadIdx.x; c < width / CHUNK; c += THREADS) {
        const chunk<bf16> narrow = from[c];
        chunk<float> wide;
        for (int i = 0; i < CHUNK; i++)
            wide.at[i] = __bfloat162float(narrow.at[i]);
        to[c] = wide;
    }
}

/* In the second pass a thread reads back only what it wrote itself. */
__global__ void add_norm_kernel(const layers_norm p)
{
    const int row = p.picked ? p.picked[blockIdx.x] : blockIdx.x;
    chunk<float> *residual = row_of<float>(p.residual, row, p.width);
    float squares = 0;
    for (int c = threadIdx.x; c < p.width / CHUNK; c += THREADS) {
        chunk<float> x = residual[c];
        if (p.delta) {
            const chunk<bf16> delta = row_of<bf16>(p.delta, row, p.width)[c];
            for (int i = 0; i < CHUNK; i++)
                x.at[i] += __bfloat162float(delta.at[i]);
            residual[c] = x;
        }
        for (int i = 0; i < CHUNK; i++)
            squares += x.at[i] * x.at[i];
    }
    const float inverse_rms = rsqrtf(block_sum(squares) / p.width + p.epsilon);
    for (int c = threadIdx.x; c < p.width / CHUNK; c += THREADS) {
        const chunk<float> x = residual[c], weight = row_of<float>(p.weight, 0, p.width)[c];
        chunk<bf16> normed;
        for (int i = 0; i < CHUNK; i++)
            normed.at[i] = __float2bfloat16(x.at[i] * inverse_rms * weight.at[i]);
        row_of<bf16>(p.out, blockIdx.x, p.width)[c] = normed;
    }
}

/* A warp takes a head at a time. A lane's value i is the head's lane + WARP * i, so it holds both
 * members of each pair that turns together: i and i + PAIRS. */
template <int D> __global__ void rope_store_kernel(const layers_rope p)
{
    constexpr int VALUES = D / WARP, PAIRS = VALUES / 2;
    const int lane = threadIdx.x % WARP, all_heads = p.heads + 2 * p.kv_heads;
    const batch_token token = p.tokens[blockIdx.x];

    /* Not the fast intrinsics: they lose all accuracy at the angles of a long context. */
    float sine[PAIRS], cosine[PAIRS];
    for (int i = 0; i < PAIRS; i++)
        sincosf(token.position * p.inverse_frequency[lane + WARP * i], &sine[i], &cosine[i]);

    for (int head = threadIdx.x / WARP; head < all_heads; head += WARPS) {
        const bool is_query = head < p.heads, is_value = head >= p.heads + p.kv_heads;
        bf16 *from = static_cast<bf16 *>(p.qkv) + (int64_t{blockIdx.x} * all_heads + head) * D;
        float x[VALUES], squares = 0;
        for (int i = 0; i < VALUES; i++) {
            x[i] = __bfloat162float(from[lane + WARP * i]);
            squares += x[i] * x[i];
        }
        if (!is_value && p.q_norm) {
            const float *weight = is_query ? p.q_norm : p.k_norm;
            const float inverse_rms = rsqrtf(warp_sum(squares) / D + p.epsilon);
            for (int i = 0; i < VALUES; i++)
                x[i] *= inverse_rms * weight[lane + WARP * i];
        }
        if (!is_value) {
            for (int i = 0; i < PAIRS; i++) {
                const float first = x[i] * p.scale, second = x[i + PAIRS] * p.scale;
                x[i] = first * cosine[i] - second * sine[i];
                x[i + PAIRS] = second * cosine[i] + first * sine[i];
            }
        }
        bf16 *to = from;
        if (!is_query) {
            const int kv_head = (head - p.heads) % p.kv_heads;
            to = static_cast<bf16 *>(is_value ? p.v_cache : p.k_cache) +
                 token.page * p.page_stride +
                 (kv_head * PAGE_TOKENS + token.position % PAGE_TOKENS) * D;
        }
        for (int i = 0; i < VALUES; i++)
            to[lane + WARP * i] = __float2bfloat16(x[i]);
    }
}

__global__ void swiglu_kernel(void *out, const void *gate_up, int width)
{
    const chunk<bf16> *gates = row_of<bf16>(gate_up, 2 * blockIdx.x, width);
    const chunk<bf16> *ups = gates + width / CHUNK;
    for (int c = threadIdx.x; c < width / CHUNK; c += THREADS) {
        const chunk<bf16> gate = gates[c], up = ups[c];
        chunk<bf16> product;
        for (int i = 0; i < CHUNK; i++) {
            const float g = __bfloat162float(gate.at[i]);
            product.at[i] = __float2bfloat16(g / (1 + expf(-g)) * __bfloat162float(up.at[i]));
        }
        row_of<bf16>(out, blockIdx.x, width)[c] = product;
    }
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
    add_norm_kernel<<<rows, THREADS, 0, stream>>>(*norm);
    return cudaGetLastError();
}

cudaError_t layers_rope_store(const layers_rope *rope, int rows, cudaStream_t stream)
{
    const auto kernel = rope->head_dim == 64 ? rope_store_kernel<64> : rope_store_kernel<128>;
    kernel<<<rows, THREADS, 0, stream>>>(*rope);
    return cudaGetLastError();
}

cudaError_t layers_swiglu(void *out, const void *gate_up, int rows, int width, cudaStream_t stream)
{
    swiglu_kernel<<<rows, THREADS, 0, stream>>>(out, gate_up, width);
    return cudaGetLastError();
}

cudaError_t layers_transfer(void *to, const void *from, size_t bytes, cudaStream_t stream)
{
    const size_t count = bytes / sizeof(uint4);
    const int blocks = MIN(howmany(count, THREADS), TRANSFER_BLOCKS_MAX);
    transfer_kernel<<<blocks, THREADS, 0, stream>>>(static_cast<uint4 *>(to),
                                                    static_cast<const uint4 *>(from), count);
    return cudaGetLastError();
}
