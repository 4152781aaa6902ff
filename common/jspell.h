/* One spelling for each JSON string, so that strings can be compared without being unescaped. */
#pragma once

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "common/buf.h"

/* Takes what stands between a string's quotes, and gives the same text with only the escapes that
 * JSON demands, each in its shortest form. Most writers spell so already, and then the result is
 * `spelt` itself. Otherwise it lives in `scratch`, and is empty when out of memory. A broken escape
 * stays as it is. */
struct str jspell_shortest(struct str spelt, struct buf *scratch);

/* Whether a backslash escapes the byte at `place`. `text` begins outside any escape. */
bool jspell_is_escaped(struct str text, size_t place);

#ifdef __x86_64__
/* Marks each of 32 bytes that begins a `\u` or a `\/`, and so reads 33. A text with none is spelt
 * in the shortest way. */
__attribute__((target("avx2"))) static inline __m256i jspell_long_escapes(const char *at)
{
    __m256i first = _mm256_loadu_si256((const __m256i *)at);
    __m256i second = _mm256_loadu_si256((const __m256i *)(at + 1));
    return _mm256_cmpeq_epi8(first, _mm256_set1_epi8('\\')) &
           (_mm256_cmpeq_epi8(second, _mm256_set1_epi8('u')) |
            _mm256_cmpeq_epi8(second, _mm256_set1_epi8('/')));
}
#endif
