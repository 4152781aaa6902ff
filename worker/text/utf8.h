/* Steps through text that is known to be UTF-8, and checks text that is not. */
#pragma once

#include "common/str.h"

static inline bool utf8_continues(char byte)
{
    return (byte & 0xc0) == 0x80;
}

/* The character at `*at`, which moves past it. */
static inline int32_t utf8_next(struct str text, size_t *at)
{
    uint8_t lead = (uint8_t)text.data[(*at)++];
    if (lead < 0x80)
        return lead;
    int32_t code = lead & (lead < 0xe0 ? 0x1f : lead < 0xf0 ? 0x0f : 0x07);
    for (int more = 3; more && *at < text.len && utf8_continues(text.data[*at]); more--)
        code = code << 6 | (text.data[(*at)++] & 0x3f);
    return code;
}

/* The character that ends at `*at`, which moves to its start. */
static inline int32_t utf8_previous(struct str text, size_t *at)
{
    do
        --*at;
    while (*at && utf8_continues(text.data[*at]));
    size_t start = *at;
    return utf8_next(text, &start);
}

size_t utf8_count(struct str text);
bool utf8_is_valid(struct str text);

/* Unicode's White_Space property. */
bool utf8_is_space(int32_t code);

enum utf8_scan { UTF8_WHOLE, UTF8_UNFINISHED, UTF8_INVALID };

/* Judges the first character of `bytes`, which is not empty, and sets `*len` to how many bytes
 * belong to it. For an invalid one that is the longest start of a valid one, or else 1. */
enum utf8_scan utf8_scan(struct str bytes, size_t *len);
