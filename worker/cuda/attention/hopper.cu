/* Attention for sm_90a: one persistent block per SM, 128 rows by 128 KV tokens per step.
 *
 * Two producer warps stream K and V into rings, one TMA copy per page. Two consumer warpgroups own
 * 64 rows each and keep Q in registers. A consumer issues S = Q K[j] and O += P V[j - 1] together
 * and runs the softmax of S under them; the warpgroups take turns at the tensor cores. The pipeline
 * does not drain between items: an item's first Q K goes out with the previous item's last P V. */
#include <cudaTypedefs.h>

#include "worker/cuda/attention/ptx_sm90.cuh"
#include "worker/cuda/attention/rows.cuh"

namespace attention
{
namespace
{

constexpr int TILE = ATTENTION_HOPPER_TILE;
constexpr int TILE_PAGES = TILE / PAGE_TOKENS;
constexpr int STAGES = 3;
constexpr int CONSUMER_WARPS = ATTENTION_WIDE_ROWS / 16;
constexpr int THREADS = 32 * (4 + CONSUMER_WARPS);

/* K and V tiles are [8-token group][64-column half][8][64], 128-byte swizzled. With the halves
 * inside the group, one box covers a whole page and wgmma still sees evenly spaced groups. */
constexpr int ATOM_BYTES = 8 * 64 * 2;

/* Shared memory: K ring, V ring, rows, barriers. */
template <int D> struct shared_layout {
    static constexpr int GROUP_BYTES = 8 * D * 2;
    static constexpr int PAGE_BYTES = PAGE_TOKENS * D * 2;
    static constexpr int TILE_BYTES = TILE * D * 2;
    static constexpr int ROWS = 2 * STAGES * TILE_BYTES; /* each warp's next Q, or its output */
    static constexpr int BARRIERS = ROWS + ATTENTION_WIDE_ROWS * D * 2;
    static constexpr int BYTES = BARRIERS + 2 * STAGES * 16;
};

/* One side's position in the K ring (which = 0) or the V ring (which = 1). */
template <int D> struct tile_ring {
    using L = shared_layout<D>;
    uint32_t tiles, barriers;
    int stage = 0, phase = 0;

    DEVICE tile_ring(uint32_t shared, int which)
        : tiles(shared + which * STAGES * L::TILE_BYTES),
          barriers(shared + L::BARRIERS + which * STAGES * 16)
    {
    }

    DEVICE uint32_t tile() const
    {
        return tiles + stage * L::TILE_BYTES;
    }

    DEVICE uint32_t full() const
    {
        return barriers + stage * 16;
    }

    DEVICE uint32_t empty() const
    {
        return full() + 8;
    }

    DEVICE void advance()
    {
        if (++stage == STAGES)
            stage = 0, phase ^= 1;
    }

    DEVICE void wait_full() const
    {
        mbarrier_wait(full(), phase);
    }
    /* Waits for the stage after this one. For `zero`, see consumer::step. */
    DEVICE void wait_next_full(int zero) const
    {
        tile_ring next = *this;
        next.advance();
        mbarrier_wait(next.full(), next.phase + zero);
    }

    DEVICE void wait_empty() const
    {
        mbarrier_wait(empty(), phase ^ 1);
    }

    DEVICE void release()
    {
        if (lane_id() == 0)
            mbarrier_arrive(empty());
        advance();
    }
};

/* Copies a sequence's partly filled last page of V by hand, with zeros in the unused slots: their
 * weights are zero, but zero times NaN is not. */
template <int D> DEVICE void copy_last_page(const bf16 *from, int tokens, uint32_t to)
{
#pragma unroll 1
    for (int i = lane_id(); i < PAGE_TOKENS * D / 8; i += 32) {
        const int row = i / (D / 8), chunk = i % (D / 8);
        const uint32_t atom = to + row / 8 * shared_layout<D>::GROUP_BYTES + chunk / 8 * ATOM_BYTES;
        copy_async(atom + tile_offset<64>(row % 8, chunk % 8), from + 8 * i, row < tokens);
    }
    copy_commit();
    copy_wait<0>();
    fence_async_proxy();
    __syncwarp();
}

/* One warp; lane i fetches page i of each tile. Pages past the end are -1, which TMA zero-fills. */
template <int D>
DEVICE void produce(const kernel_params &p, attention_item it, const CUtensorMap *map,
                    tile_ring<D> ring, bool is_v)
{
    using L = shared_layout<D>;
    const int lane = lane_id(), lane_kv = lane % TILE_PAGES * PAGE_TOKENS;
    for (;;) {
        int page = p.page(it, it.kv_begin + lane_kv);
        const attention_item next =
            p.item(it.next); /* early: the consumers then find it in cache */
        for (int kv = it.kv_begin; kv < it.kv_end; kv += TILE) {
            const int next_page = p.page(it, kv + TILE + lane_kv), left = it.kv_end - kv;
            const int by_hand = is_v && left < TILE && left % PAGE_TOKENS ? left / PAGE_TOKENS : -1;
            ring.wait_empty();
            if (lane < TILE_PAGES && lane != by_hand) {
                tma_load(ring.tile() + lane * L::PAGE_BYTES, map, 2 * it.kv_head, page,
                         ring.full());
            }
            if (by_hand >= 0) {
                const int last = __shfl_sync(ALL_LANES, page, by_hand);
                copy_last_page<D>(p.v + last * p.page_stride + it.kv_head * PAGE_TOKENS * D,
                                  left % PAGE_TOKENS, ring.tile() + by_hand * L::PAGE_BYTES);
            }
            if (lane == 0) {
                mbarrier_arrive_expect(ring.full(),
                                       L::TILE_BYTES - (by_hand >= 0 ? L::PAGE_BYTES : 0));
            }
            __syncwarp();
            ring.advance();
            page = next_page;
        }
        if (!it.next)
            return;
        it = next;
    }
}

template <int D> struct consumer {
    using L = shared_layout<D>;
    const kernel_params &p;
    tile_ring<D> k, v;
    const int warpgroup, first_row;
    const uint32_t rows_tile;
    uint32_t q[D / 4], weights[TILE / 4];
    float s[TILE / 2], o[D / 2];
    online_softmax softmax;
    causal_mask mask;

    DEVICE consumer(const kernel_params &p, uint32_t shared, int warp)
        : p(p), k(shared, 0), v(shared, 1), warpgroup(warp / 4), first_row(16 * warp),
          rows_tile(shared + L::ROWS + first_row * D * 2)
    {
    }

    /* Barriers 1 and 2 make the warpgroups issue their GEMMs alternately. */
    DEVICE void wait_turn() const
    {
        named_barrier_sync(1 + warpgroup, 32 * CONSUMER_WARPS);
    }

    DEVICE void pass_turn() const
    {
        named_barrier_arrive(2 - warpgroup, 32 * CONSUMER_WARPS);
    }

    /* rows_tile cycles: the next Q lands, moves to registers, then the last output leaves. */
    DEVICE void prefetch_q(const attention_item &it) const
    {
        __syncwarp();
        fetch_q<D>(p, it, first_row, rows_tile);
        copy_commit();
    }

    DEVICE void begin_item(const attention_item &it)
    {
        mask.reset(p, it, first_row);
        softmax.reset();
        copy_wait<0>();
        __syncwarp();
#pragma unroll
        for (int step = 0; step < D / 16; step++)
            read_q<D>(&q[4 * step], rows_tile, step);
        pin(q);
    }

    DEVICE void issue_qk()
    {
        const uint64_t keys = matrix_descriptor(k.tile(), 16, L::GROUP_BYTES);
        wgmma_fence();
#pragma unroll
        for (int step = 0; step < D / 16; step++) {
            wgmma<0>(s, &q[4 * step], keys + (step / 4 * ATOM_BYTES + step % 4 * 32) / 16,
                     step > 0);
        }
        wgmma_commit();
    }

    DEVICE void issue_pv()
    {
        const uint64_t values = matrix_descriptor(v.tile(), ATOM_BYTES, L::GROUP_BYTES);
        wgmma_fence();
#pragma unroll
        for (int page = 0; page < TILE_PAGES; page++) {
            wgmma<1>(o, &weights[4 * page], values + page * L::PAGE_BYTES / 16, true);
        }
        wgmma_commit();
    }

    template <int PENDING> DEVICE void finish_qk(int kv)
    {
        wgmma_wait<PENDING>();
        pin(s);
        k.release();
        mask.apply(s, kv);
        softmax.step(s, p.scale_log2);
        pin(s);
    }

    DEVICE void finish_pv()
    {
        wgmma_wait<0>();
        pin(o);
        pin(weights);
        v.release();
    }

    /* Scores the tile at `kv` while accumulating the tile before it. */
    DEVICE void step(int kv)
    {
        pin(o);
        pin(weights);
        k.wait_full();
        wait_turn();
        issue_qk();
        issue_pv();
        pass_turn();
        finish_qk<1>(kv);
        /* Left alone, ptxas puts the wait for P V above the softmax and undoes the overlap. So the
         * next step's wait for V goes between them, with a zero that depends on every weight. */
        v.wait_next_full(softmax.sum[0] + softmax.sum[1] < 0);
        finish_pv();
        pack_weights(weights, s);
    }

    /* A finished item is read again for its store: keeping it would cost registers. */
    DEVICE void run(attention_item it, int index)
    {
        if (warpgroup == 1)
            pass_turn();
        prefetch_q(it);
        begin_item(it);
        k.wait_full();
        wait_turn();
        issue_qk();
        pass_turn();
        finish_qk<0>(it.kv_begin);
        pack_weights(weights, s);
        v.wait_full();
        for (;;) {
            if (it.next)
                prefetch_q(p.item(it.next));
            clear(o);
            for (int kv = it.kv_begin + TILE; kv < it.kv_end; kv += TILE) {
                step(kv);
                softmax.rescale(o);
            }
            if (!it.next)
                break;
            const online_softmax finished = softmax;
            const int finished_index = index;
            it = p.item(index = it.next);
            begin_item(it);
            step(it.kv_begin);
            store_rows<D>(p, p.item(finished_index), first_row, o, finished, rows_tile);
        }
        pin(o);
        pin(weights);
        wait_turn();
        issue_pv();
        if (warpgroup == 0)
            pass_turn();
        finish_pv();
        store_rows<D>(p, p.item(index), first_row, o, softmax, rows_tile);
    }
};

template <int D>
__global__ void __launch_bounds__(THREADS, 1)
    hopper_kernel(const __grid_constant__ kernel_params p,
                  const __grid_constant__ CUtensorMap k_map,
                  const __grid_constant__ CUtensorMap v_map)
{
    extern __shared__ __align__(1024) char shared_bytes[];
    const uint32_t shared = shared_address(shared_bytes);
    const int warp = warp_id(), index = p.first_item + blockIdx.x;
    const CUtensorMap *map = warp == 0 ? &k_map : &v_map;
    const attention_item it = p.item(index);
    allow_next_kernel();
    if (warp < 2 && lane_id() == 0) {
        prefetch_tensor_map(map);
        tile_ring<D> ring(shared, warp);
        for (int i = 0; i < STAGES; i++, ring.advance()) {
            mbarrier_init(ring.full(), 1);
            mbarrier_init(ring.empty(), CONSUMER_WARPS);
        }
        fence_async_proxy();
    }
    __syncthreads();
    wait_for_previous_kernel();
    if (!it.rows)
        return;

    if (warp < 4) {
        shrink_registers<24>();
        if (warp < 2)
            produce<D>(p, it, map, tile_ring<D>(shared, warp), warp == 1);
    } else {
        grow_registers<240>();
        consumer<D>(p, shared, warp - 4).run(it, index);
    }
}

PFN_cuTensorMapEncodeTiled_v12000 encode_tensor_map;

/* The cache as (64 columns, 8 tokens, column half, token group of any head, page), so that one box
 * is one page. */
bool make_map(CUtensorMap *map, const attention_config &c, const bf16 *cache, int64_t page_stride,
              int num_pages)
{
    const cuuint32_t d = c.head_dim;
    const cuuint64_t sizes[] = {64, 8, d / 64, 2u * c.kv_heads, cuuint64_t(num_pages)};
    const cuuint64_t byte_strides[] = {2 * d, 128, 16 * d, cuuint64_t(2 * page_stride)};
    const cuuint32_t box[] = {64, 8, d / 64, 2, 1}, steps[] = {1, 1, 1, 1, 1};
    return encode_tensor_map(map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 5, const_cast<bf16 *>(cache),
                             sizes, byte_strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                             CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
                             CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) == CUDA_SUCCESS;
}

auto kernel_for(int head_dim)
{
    return head_dim == 64 ? hopper_kernel<64> : hopper_kernel<128>;
}
int shared_for(int head_dim)
{
    return head_dim == 64 ? shared_layout<64>::BYTES : shared_layout<128>::BYTES;
}

} // namespace

cudaError_t init_hopper(int head_dim)
{
    const cudaError_t error = cudaGetDriverEntryPointByVersion(
        "cuTensorMapEncodeTiled", reinterpret_cast<void **>(&encode_tensor_map), 12000,
        cudaEnableDefault);
    if (error || !encode_tensor_map)
        return cudaErrorNotSupported;
    return cudaFuncSetAttribute(kernel_for(head_dim), cudaFuncAttributeMaxDynamicSharedMemorySize,
                                shared_for(head_dim));
}

cudaError_t launch_hopper(const attention_config &c, const kernel_params &p, int num_pages,
                          cudaStream_t stream)
{
    CUtensorMap k_map, v_map;
    if (!make_map(&k_map, c, p.k, p.page_stride, num_pages) ||
        !make_map(&v_map, c, p.v, p.page_stride, num_pages)) {
        return cudaErrorInvalidValue;
    }
    const unsigned blocks = attention_queue_blocks(&c, ATTENTION_WIDE);
    return launch_early(kernel_for(c.head_dim), {blocks, THREADS, size_t(shared_for(c.head_dim))},
                        stream, p, k_map, v_map);
}

} // namespace attention
