#include "common/jspell.h"

#include <utf8proc.h>

enum {
    STRIDE_BYTES = 32,
    UNIT_BYTES = 6,
    SURROGATE_HIGH = 0xd800,
    SURROGATE_LOW = 0xdc00,
    SURROGATE_SPAN = 0x400
};

static inline unsigned char is_needless_escape(const char *at)
{
    return (at[0] == '\\') & ((at[1] == 'u') | (at[1] == '/'));
}

/* This reads every byte of every prompt, so it branches on none, in a shape that compilers turn
 * into vector code. */
__attribute__((always_inline)) static inline bool scan_strides(struct str spelt)
{
    const char *last = spelt.data + spelt.len - STRIDE_BYTES - 1;
    unsigned char found[STRIDE_BYTES], any = 0;
    for (size_t i = 0; i < STRIDE_BYTES; i++)
        found[i] = is_needless_escape(last + i);
    for (const char *at = spelt.data; at < last; at += STRIDE_BYTES)
        for (size_t i = 0; i < STRIDE_BYTES; i++)
            found[i] |= is_needless_escape(at + i);
    for (size_t i = 0; i < STRIDE_BYTES; i++)
        any |= found[i];
    return any;
}

#ifdef __x86_64__
__attribute__((target("avx2"))) static bool scan_strides_avx2(struct str spelt)
{
    return scan_strides(spelt);
}
#endif

static bool may_be_longer(struct str spelt)
{
    if (spelt.len <= STRIDE_BYTES)
        return spelt.len && memchr(spelt.data, '\\', spelt.len);
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2"))
        return scan_strides_avx2(spelt);
#endif
    return scan_strides(spelt);
}

/* The value of a \uXXXX at the start, or -1. */
static int32_t read_unit(struct str text)
{
    if (text.len < UNIT_BYTES || text.data[0] != '\\' || text.data[1] != 'u')
        return -1;
    int32_t unit = 0;
    bool broken = false;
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
    if (!may_be_longer(spelt))
        return spelt;
    buf_clear(scratch);
    char *out = buf_reserve(scratch, spelt.len);
    if (!out)
        return STR("");
    while (spelt.len) {
        if (spelt.data[0] == '\\') {
            spelt = str_skip(spelt, respell_escape(spelt, &out));
            continue;
        }
        const char *escape = memchr(spelt.data, '\\', spelt.len);
        size_t plain = escape ? (size_t)(escape - spelt.data) : spelt.len;
        out = mempcpy(out, spelt.data, plain);
        spelt = str_skip(spelt, plain);
    }
    return (struct str){scratch->data, (size_t)(out - scratch->data)};
}
