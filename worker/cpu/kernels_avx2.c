/* x86-64 with AVX2: 16 registers of 8 floats. */
#include "worker/cpu/kernels.h"

#ifdef __x86_64__
#include <immintrin.h>

#define TARGET __attribute__((target("avx2,fma,f16c")))
#define LANES 8
#define TILE_VECTORS 2
#define ZIP_LOW 0, 8, 1, 9, 2, 10, 3, 11
#define ZIP_HIGH 4, 12, 5, 13, 6, 14, 7, 15
#define LOAD_BF16(at) _mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128(at)), 16)
#define LOAD_F16(at) _mm256_cvtph_ps(_mm_loadu_si128(at))

#include "worker/cpu/simd/attend.h"
#include "worker/cpu/simd/narrow.h"
#include "worker/cpu/simd/rows.h"
#include "worker/cpu/simd/wide.h"

const struct kernels kernels_avx2 = {
    .name = "AVX2",
    .multiply_narrow = multiply_narrow,
    .multiply_wide = multiply_wide,
    .wide_tokens = 17,
    .pack = pack,
    .tile_tokens = TILE_TOKENS,
    .attend = attend,
    ROW_KERNELS,
};
#endif
