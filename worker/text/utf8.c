#include "worker/text/utf8.h"

#include <utf8proc.h>

size_t utf8_count(struct str text)
{
    size_t count = 0;
    for (size_t i = 0; i < text.len; i++)
        count += !utf8_continues(text.data[i]);
    return count;
}

/* The ranges are those of table 3-7 of the Unicode standard. */
enum utf8_scan utf8_scan(struct str bytes, size_t *len)
{
    uint8_t lead = (uint8_t)bytes.data[0];
    *len = 1;
    if (lead < 0x80)
        return UTF8_WHOLE;
    if (lead < 0xc2 || lead > 0xf4)
        return UTF8_INVALID;

    size_t whole = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
    uint8_t low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    uint8_t high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    for (; *len < whole; ++*len, low = 0x80, high = 0xbf) {
        if (*len == bytes.len)
            return UTF8_UNFINISHED;
        uint8_t byte = (uint8_t)bytes.data[*len];
        if (byte < low || byte > high)
            return UTF8_INVALID;
    }
    return UTF8_WHOLE;
}

bool utf8_is_valid(struct str text)
{
    for (size_t at = 0, len; at < text.len; at += len)
        if (utf8_scan(str_skip(text, at), &len) != UTF8_WHOLE)
            return false;
    return true;
}

bool utf8_is_space(int32_t code)
{
    if (code < 0xa0)
        return code == ' ' || (code >= '\t' && code <= '\r') || code == 0x85;
    utf8proc_category_t category = utf8proc_category(code);
    return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}
