#include "common/jgaps.h"

#ifdef __x86_64__
#include <assert.h>
#include <immintrin.h>

#include "common/jspell.h"

enum { BLOCK_BYTES = 64 };
static_assert((int)BUF_PADDING >= (int)BLOCK_BYTES,
              "the last block is read whole, and one byte more");

__attribute__((target("avx2"))) static uint64_t bytes_equal(const char *block, char byte)
{
    const __m256i *halves = (const __m256i *)block, wanted = _mm256_set1_epi8(byte);
    uint32_t low = _mm256_movemask_epi8(_mm256_cmpeq_epi8(_mm256_loadu_si256(halves), wanted));
    uint32_t high = _mm256_movemask_epi8(_mm256_cmpeq_epi8(_mm256_loadu_si256(halves + 1), wanted));
    return (uint64_t)high << 32 | low;
}

/* Of a block's quotes that follow two backslashes, those that no backslash escapes. */
__attribute__((cold, noinline)) static uint64_t unescaped_quotes(struct str text, size_t at,
                                                                 uint64_t quotes)
{
    uint64_t kept = 0;
    for (; quotes; quotes &= quotes - 1)
        if (!jspell_is_escaped(text, at + (size_t)__builtin_ctzll(quotes)))
            kept |= quotes & -quotes;
    return kept;
}

/* False too for a quote in the padding. */
static bool is_value(struct str text, size_t closing_quote)
{
    size_t next = closing_quote + 1;
    while (next < text.len && (unsigned char)text.data[next] <= ' ')
        next++;
    return next < text.len && text.data[next] != ':';
}

/* Returns the bytes in the gaps. A long string runs from the last quote of one block to the first
 * of a later one, so the quotes in between need only be counted. */
__attribute__((target("avx2,popcnt"))) static size_t find_gaps(struct str text, size_t len_max,
                                                               struct buf *gaps)
{
    size_t cut = 0, start = 0;
    uint64_t earlier = 0; /* the backslashes of the block before */
    bool in_string = false;
    __m256i long_escapes = _mm256_setzero_si256(); /* since the block where `start` is */
    for (size_t at = 0; at < text.len; at += BLOCK_BYTES) {
        const char *block = text.data + at;
        __m256i here = jspell_long_escapes(block) | jspell_long_escapes(block + BLOCK_BYTES / 2);
        long_escapes |= here;
        uint64_t quotes = bytes_equal(block, '"'), backslashes = bytes_equal(block, '\\');
        uint64_t after_one = backslashes << 1 | earlier >> 63;
        uint64_t ends = quotes & ~after_one;
        uint64_t unsure = quotes & after_one & (backslashes << 2 | earlier >> 62);
        earlier = backslashes;
        if (!(ends | unsure))
            continue;
        if (unsure)
            ends |= unescaped_quotes(text, at, unsure);
        if (!ends)
            continue;
        size_t end = at + (size_t)__builtin_ctzll(ends);
        if (end - start > len_max && in_string && is_value(text, end)) {
            const struct jgap gap = {start - cut, end - start, !_mm256_movemask_epi8(long_escapes)};
            buf_append(gaps, &gap, sizeof gap);
            cut += gap.len;
        }
        in_string ^= __builtin_popcountll(ends) & 1;
        start = at + BLOCK_BYTES - (size_t)__builtin_clzll(ends);
        long_escapes = here;
    }
    return cut;
}
#endif

bool jgaps_cut(struct str text, [[maybe_unused]] size_t len_max, struct buf *skeleton,
               struct buf *gaps)
{
    size_t cut = 0;
    buf_clear(gaps);
#ifdef __x86_64__
    if (text.len <= UINT32_MAX && __builtin_cpu_supports("avx2"))
        cut = find_gaps(text, len_max, gaps);
#endif
    buf_clear(skeleton);
    if (gaps->failed || !cut || !buf_reserve(skeleton, text.len - cut))
        return false;
    const struct jgap *gap = (const struct jgap *)gaps->data;
    for (const struct jgap *end = gap + gaps->len / sizeof *gap; gap < end; gap++) {
        size_t kept = gap->at - skeleton->len;
        buf_append(skeleton, text.data, kept);
        text = str_skip(text, kept + gap->len);
    }
    buf_put(skeleton, text);
    return true;
}
