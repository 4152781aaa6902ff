#include "common/jspell.h"

#include <utf8proc.h>

enum {
    STRIDE_BYTES = 32,
    UNIT_BYTES = 6,
    SURROGATE_HIGH = 0xd800,
    SURROGATE_LOW = 0xdc00,
    SURROGATE_SPAN = 0x400
};

/* These give the place of the first `\u` or `\/`, or the length. */
static size_t find_by_backslashes(struct str text)
{
    const char *end = text.data + text.len;
    for (const char *at = text.data; at < end && (at = memchr(at, '\\', (size_t)(end - at))); at++)
        if (at + 1 < end && (at[1] == 'u' || at[1] == '/'))
            return (size_t)(at - text.data);
    return text.len;
}

#ifdef __x86_64__
/* Unlike memchr, this does not stop at each line break. */
__attribute__((target("avx2"))) static size_t find_by_strides(struct str text)
{
    size_t last = text.len - STRIDE_BYTES - 1;
    unsigned found;
    for (size_t at = 0; at < last; at += STRIDE_BYTES)
        if ((found = _mm256_movemask_epi8(jspell_long_escapes(text.data + at))))
            return at + (size_t)__builtin_ctz(found);
    found = _mm256_movemask_epi8(jspell_long_escapes(text.data + last));
    return found ? last + (size_t)__builtin_ctz(found) : text.len;
}
#endif

static size_t find_long_escape(struct str text)
{
#ifdef __x86_64__
    if (text.len > STRIDE_BYTES && __builtin_cpu_supports("avx2"))
        return find_by_strides(text);
#endif
    return text.len ? find_by_backslashes(text) : 0;
}

bool jspell_is_escaped(struct str text, size_t place)
{
    size_t start = place;
    while (start && text.data[start - 1] == '\\')
        start--;
    return (place - start) % 2;
}

/* The value of a \uXXXX at the start, or -1. */
static int32_t read_unit(struct str text)
{
    if (text.len < UNIT_BYTES || text.data[0] != '\\' || text.data[1] != 'u')
        return -1;
    int32_t unit = 0;
    bool broken = false;
#pragma GCC unroll 4
    for (size_t i = 2; i < UNIT_BYTES; i++) {
        unsigned byte = (unsigned char)text.data[i];
        broken |= (byte - '0' > 9) & ((byte | 0x20) - 'a' > 5);
        unit = unit * 16 + (int32_t)((byte & 15) + 9 * (byte >> 6));
    }
    return broken ? -1 : unit;
}

static bool is_half(int32_t unit, int32_t half)
{
    return unit >= half && unit < half + SURROGATE_SPAN;
}

/* Writes the escape that `text` begins with, never any longer. Returns the bytes that it read. */
static size_t respell_escape(struct str text, char **out)
{
    static const char letters[] = {['\b'] = 'b', ['\t'] = 't', ['\n'] = 'n', ['\f'] = 'f',
                                   ['\r'] = 'r', ['"'] = '"',  ['\\'] = '\\'};
    int32_t code = read_unit(text), low = -1;
    if (code < 0) {
        size_t len = MIN(text.len, (size_t)2);
        if (text.data[len - 1] != '/')
            *(*out)++ = '\\';
        if (len == 2)
            *(*out)++ = text.data[1];
        return len;
    }
    if (is_half(code, SURROGATE_HIGH))
        low = read_unit(str_skip(text, UNIT_BYTES));
    bool paired = is_half(low, SURROGATE_LOW);
    if (paired)
        code = 0x10000 + (code - SURROGATE_HIGH) * SURROGATE_SPAN + low - SURROGATE_LOW;

    if (code < (int32_t)sizeof letters && letters[code]) {
        *(*out)++ = '\\';
        *(*out)++ = letters[code];
    } else if (code < ' ' || is_half(code, SURROGATE_HIGH) || is_half(code, SURROGATE_LOW)) {
        *(*out)++ = '\\';
        for (size_t i = 1; i < UNIT_BYTES; i++)
            *(*out)++ = (char)(text.data[i] | 0x20); /* lower case */
    } else {
        *out += utf8proc_encode_char(code, (utf8proc_uint8_t *)*out);
    }
    return paired ? 2 * UNIT_BYTES : UNIT_BYTES;
}

struct str jspell_shortest(struct str spelt, struct buf *scratch)
{
    size_t plain = find_long_escape(spelt);
    if (plain == spelt.len)
        return spelt;
    buf_clear(scratch);
    char *out = buf_reserve(scratch, spelt.len);
    if (!out)
        return STR("");
    for (; spelt.len; plain = find_long_escape(spelt)) {
        plain += plain < spelt.len && jspell_is_escaped(spelt, plain);
        out = mempcpy(out, spelt.data, plain);
        spelt = str_skip(spelt, plain);
        /* In some scripts every letter is an escape. */
        while (spelt.len && spelt.data[0] == '\\')
            spelt = str_skip(spelt, respell_escape(spelt, &out));
    }
    return (struct str){scratch->data, (size_t)(out - scratch->data)};
}
