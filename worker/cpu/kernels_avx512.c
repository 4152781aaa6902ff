/* x86-64 with AVX-512: 32 registers of 16 floats. */
#include "worker/cpu/kernels.h"

#ifdef __x86_64__
#include <immintrin.h>

#define TARGET __attribute__((target("avx512f,fma")))
#define LANES 16
#define TILE_VECTORS 4
#define ZIP_LOW 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define ZIP_HIGH 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
#define LOAD_BF16(at) _mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_si256(at)), 16)
#define LOAD_F16(at) _mm512_cvtph_ps(_mm256_loadu_si256(at))

#include "worker/cpu/simd/attend.h"
#include "worker/cpu/simd/narrow.h"
#include "worker/cpu/simd/rows.h"
#include "worker/cpu/simd/wide.h"

const struct kernels kernels_avx512 = {
    .name = "AVX-512",
    .multiply_narrow = multiply_narrow,
    .multiply_wide = multiply_wide,
    .wide_tokens = 17,
    .pack = pack,
    .tile_tokens = TILE_TOKENS,
    .attend = attend,
    ROW_KERNELS,
};
#endif
