#include "worker/cpu/kernels.h"

const struct kernels *kernels_supported(size_t index)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f") && index-- == 0)
        return &kernels_avx512;
    /* Every processor with these two also has F16C. */
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && index-- == 0)
        return &kernels_avx2;
#endif
    return index == 0 ? &kernels_portable : nullptr;
}
