#include "worker/cuda/budget.h"

constexpr double DEFAULT_SHARE = 0.9;

/* For the CUDA context, and the kernels that cuBLASLt loads as it meets new shapes. */
constexpr size_t RESERVE_BYTES = 1024 * MIB;

/* The engine keeps a record of each page, so a tiny model must not get tens of millions. */
constexpr size_t PAGES_MAX = (size_t)1 << 20;

static size_t less_or_zero(size_t amount, size_t taken)
{
    return amount > taken ? amount - taken : 0;
}

int budget_pool_pages(const struct budget *budget, uint32_t *pages, struct error *error)
{
    double share = budget->share > 0 ? budget->share : DEFAULT_SHARE;
    size_t allowed = less_or_zero((size_t)(share * budget->total_bytes), budget->held_bytes);
    size_t room = less_or_zero(MIN(allowed, budget->free_bytes), RESERVE_BYTES);
    *pages = MIN(room / budget->page_bytes, PAGES_MAX);
    if (*pages)
        return 0;
    return error_set(error,
                     "no GPU memory is left for the KV cache: the model takes %zu MiB and CUDA "
                     "%zu MiB, --gpu-memory-share %g allows %.0f MiB, and %zu MiB are free",
                     budget->held_bytes / MIB, RESERVE_BYTES / MIB, share,
                     share * budget->total_bytes / MIB, budget->free_bytes / MIB);
}
