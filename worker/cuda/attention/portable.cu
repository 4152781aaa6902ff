/* Attention with mma.sync and cp.async, for sm_80 and later. Four warps walk 64-token tiles, and
 * warp w fetches page w of each.
 *   Wide (prefill): each warp owns 32 of 128 rows and reads the whole tile.
 *   Narrow (decode): all warps share 16 rows and each reads only the page it fetched, so the loop
 *   has no block barrier; the four results are combined at the end. */
#include "worker/cuda/attention/rows.cuh"

namespace attention
{
namespace
{

constexpr int WARPS = 4;
constexpr int TILE = ATTENTION_PORTABLE_TILE;
static_assert(TILE == WARPS * PAGE_TOKENS);

template <int D, bool NARROW> struct block_shape {
    static constexpr int BANDS = NARROW ? 1 : 2;     /* 16-row bands per warp */
    static constexpr int PAGES = NARROW ? 1 : WARPS; /* pages a warp reads per tile */
    static constexpr int STAGES = NARROW ? 3 : 2;
    static constexpr int PAGE_BYTES = PAGE_TOKENS * D * 2;     /* also the size of one band of Q */
    static constexpr int STAGE_BYTES = 2 * WARPS * PAGE_BYTES; /* K pages, then V pages */
    static constexpr int RING_BYTES = STAGES * STAGE_BYTES;
    /* Narrow moves Q to registers through the ring, which keeps it under sm_86's 99 KB. */
    static constexpr int SHARED_BYTES = RING_BYTES + (NARROW ? 0 : WARPS * BANDS * PAGE_BYTES);
};

/* Starts copying one page of K and of V. Slots past the item's end become zeros. */
template <int D>
DEVICE void fetch_page(const kernel_params &p, const attention_item &it, int page, int kv,
                       uint32_t to)
{
    const int64_t base = max(page, 0) * p.page_stride + it.kv_head * PAGE_TOKENS * D;
    for_each_chunk<D>([&](int row, int chunk) {
        const int64_t from = base + row * D + chunk * 8;
        const uint32_t k_to = to + tile_offset<D>(row, chunk);
        copy_async(k_to, p.k + from, kv + row < it.kv_end);
        copy_async(k_to + TILE * D * 2, p.v + from, kv + row < it.kv_end);
    });
}

/* Folds the other warps' results for the same rows into warp 0's. */
template <int N>
DEVICE void combine_warps(float (&o)[N], online_softmax &softmax, float *scratch, int warp)
{
    const auto slot = [&](int w, int i) -> float & {
        return scratch[(w * (N + 4) + i) * 32 + lane_id()];
    };
    __syncthreads();
    if (warp > 0) {
#pragma unroll
        for (int i = 0; i < N; i++)
            slot(warp, i) = o[i];
#pragma unroll
        for (int h = 0; h < 2; h++) {
            slot(warp, N + h) = softmax.reference[h];
            slot(warp, N + 2 + h) = softmax.sum[h];
        }
    }
    __syncthreads();
    if (warp > 0)
        return;
    for (int w = 1; w < WARPS; w++) {
        float ours[2], theirs[2];
#pragma unroll
        for (int h = 0; h < 2; h++) {
            const float reference = fmaxf(softmax.reference[h], slot(w, N + h));
            ours[h] = exp2_fast(softmax.reference[h] - reference);
            theirs[h] = exp2_fast(slot(w, N + h) - reference);
            softmax.reference[h] = reference;
            softmax.sum[h] = softmax.sum[h] * ours[h] + slot(w, N + 2 + h) * theirs[h];
        }
#pragma unroll
        for (int i = 0; i < N; i++)
            o[i] = o[i] * ours[half_of(i)] + slot(w, i) * theirs[half_of(i)];
    }
}

template <int D, bool NARROW>
DEVICE void attend(const kernel_params &p, const attention_item &it, char *shared)
{
    using S = block_shape<D, NARROW>;
    const int warp = warp_id(), lane = lane_id();
    const int first_row = NARROW ? 0 : warp * S::BANDS * 16;
    const int first_page = NARROW ? warp : 0;
    const uint32_t ring = shared_address(shared), own_page = ring + warp * S::PAGE_BYTES;
    const uint32_t q_tile = NARROW ? own_page + (S::STAGES - 1) * S::STAGE_BYTES
                                   : ring + S::RING_BYTES + first_row * D * 2;

    /* Page numbers are read a tile ahead of the copies that need them. */
    int fetch_kv = it.kv_begin + warp * PAGE_TOKENS, fetch_stage = 0, page = p.page(it, fetch_kv);
    const auto fetch_next_tile = [&] {
        const int next_page = p.page(it, fetch_kv + TILE);
        if (fetch_kv - warp * PAGE_TOKENS < it.kv_end) {
            fetch_page<D>(p, it, page, fetch_kv, own_page + fetch_stage * S::STAGE_BYTES);
        }
        copy_commit();
        page = next_page;
        fetch_kv += TILE;
        fetch_stage = (fetch_stage + 1) % S::STAGES;
    };

    float o[S::BANDS][D / 2];
    online_softmax softmax[S::BANDS];
    causal_mask mask[S::BANDS];
#pragma unroll
    for (int b = 0; b < S::BANDS; b++) {
        fetch_q<D>(p, it, first_row + 16 * b, q_tile + b * S::PAGE_BYTES);
        clear(o[b]);
        softmax[b].reset();
        mask[b].reset(p, it, first_row + 16 * b);
    }
    copy_commit();
#pragma unroll
    for (int i = 0; i < S::STAGES - 1; i++)
        fetch_next_tile();

    uint32_t q[S::BANDS][D / 16][4]; /* stays in registers only when narrow */
    if (NARROW) {
        copy_wait<S::STAGES - 1>();
        __syncwarp();
#pragma unroll
        for (int step = 0; step < D / 16; step++)
            read_q<D>(q[0][step], q_tile, step);
    }

    for (int kv = it.kv_begin, stage = 0; kv < it.kv_end; kv += TILE) {
        copy_wait<S::STAGES - 2>();
        NARROW ? __syncwarp() : __syncthreads();
        fetch_next_tile();
        const uint32_t k = ring + stage * S::STAGE_BYTES + first_page * S::PAGE_BYTES;
        const uint32_t v = k + WARPS * S::PAGE_BYTES;
        stage = (stage + 1) % S::STAGES;

        float s[S::BANDS][8 * S::PAGES] = {};
#pragma unroll
        for (int step = 0; step < D / 16; step++) {
#pragma unroll
            for (int b = 0; b < S::BANDS; b++) {
                if (!NARROW)
                    read_q<D>(q[b][step], q_tile + b * S::PAGE_BYTES, step);
            }
#pragma unroll
            for (int n = 0; n < S::PAGES; n++) {
                uint32_t keys[4];
                load_matrices(
                    keys, k + n * S::PAGE_BYTES +
                              tile_offset<D>(lane / 16 * 8 + lane % 8, 2 * step + lane / 8 % 2));
#pragma unroll
                for (int b = 0; b < S::BANDS; b++) {
                    mma(&s[b][8 * n], q[b][step], keys);
                    mma(&s[b][8 * n + 4], q[b][step], keys + 2);
                }
            }
        }

        uint32_t weights[S::BANDS][4 * S::PAGES];
#pragma unroll
        for (int b = 0; b < S::BANDS; b++) {
            mask[b].apply(s[b], kv + first_page * PAGE_TOKENS);
            softmax[b].step(s[b], p.scale_log2);
            softmax[b].rescale(o[b]);
            pack_weights(weights[b], s[b]);
        }

#pragma unroll
        for (int n = 0; n < S::PAGES; n++) {
#pragma unroll
            for (int step = 0; step < D / 16; step++) {
                uint32_t values[4];
                load_matrices_transposed(values,
                                         v + n * S::PAGE_BYTES +
                                             tile_offset<D>(lane % 16, 2 * step + lane / 16));
#pragma unroll
                for (int b = 0; b < S::BANDS; b++) {
                    mma(&o[b][8 * step], &weights[b][4 * n], values);
                    mma(&o[b][8 * step + 4], &weights[b][4 * n], values + 2);
                }
            }
        }
    }

    if (NARROW) {
        combine_warps(o[0], softmax[0], reinterpret_cast<float *>(shared), warp);
        /* Warp 0's part of the scratch area is unused and large enough to stage the output. */
        if (warp == 0)
            store_rows<D>(p, it, 0, o[0], softmax[0], ring);
    } else {
#pragma unroll
        for (int b = 0; b < S::BANDS; b++) {
            store_rows<D>(p, it, first_row + 16 * b, o[b], softmax[b], q_tile);
        }
    }
}

template <int D, bool NARROW>
__global__ void __launch_bounds__(WARPS * 32, 2) portable_kernel(const kernel_params p)
{
    extern __shared__ __align__(128) char shared[];
    allow_next_kernel();
    attention_item it = p.item(p.first_item + blockIdx.x);
    wait_for_previous_kernel();
    for (; it.rows; it = p.item(it.next)) {
        attend<D, NARROW>(p, it, shared);
        if (!it.next)
            break;
        __syncthreads();
    }
}

struct kernel_variant {
    void (*kernel)(kernel_params);
    int shared_bytes;
};

template <int D, bool NARROW> kernel_variant variant()
{
    return {portable_kernel<D, NARROW>, block_shape<D, NARROW>::SHARED_BYTES};
}

kernel_variant variant(int head_dim, attention_queue queue)
{
    if (queue == ATTENTION_NARROW)
        return head_dim == 64 ? variant<64, true>() : variant<128, true>();
    return head_dim == 64 ? variant<64, false>() : variant<128, false>();
}

} // namespace

cudaError_t init_portable(int head_dim)
{
    for (attention_queue queue : {ATTENTION_WIDE, ATTENTION_NARROW}) {
        const kernel_variant v = variant(head_dim, queue);
        const cudaError_t error = cudaFuncSetAttribute(
            v.kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, v.shared_bytes);
        if (error)
            return error;
    }
    return cudaSuccess;
}

cudaError_t launch_portable(const attention_config &c, attention_queue queue,
                            const kernel_params &p, cudaStream_t stream)
{
    const kernel_variant v = variant(c.head_dim, queue);
    const unsigned blocks = attention_queue_blocks(&c, queue);
    return launch_early(v.kernel, {blocks, WARPS * 32, size_t(v.shared_bytes)}, stream, p);
}

} // namespace attention
