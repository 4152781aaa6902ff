#include "common/printable.h"

#include <utf8proc.h>

/* Also those that set the direction of text, which would turn the rest of a line around. */
static bool is_control(int32_t code)
{
    return utf8proc_category(code) == UTF8PROC_CATEGORY_CC || (code >= 0x202a && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
}

char *printable_copy(char *out, size_t size, struct str text)
{
    size_t len = 0;
    while (text.len) {
        int32_t code;
        ssize_t bytes = utf8proc_iterate((const uint8_t *)text.data, (ssize_t)text.len, &code);
        struct str piece = bytes < 0 || code == 0xfffe || code == 0xffff ? STR("?")
                           : is_control(code) ? STR(" ")
                                              : (struct str){text.data, (size_t)bytes};
        if (len + piece.len >= size)
            break;
        memcpy(out + len, piece.data, piece.len);
        len += piece.len;
        text = str_skip(text, (size_t)MAX(bytes, 1));
    }
    out[len] = '\0';
    return out;
}
