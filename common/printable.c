#include "common/printable.h"

#include <utf8proc.h>

char *printable_copy(char *out, size_t size, struct str text)
{
    size_t len = 0;
    while (text.len) {
        int32_t code;
        ssize_t bytes = utf8proc_iterate((const uint8_t *)text.data, (ssize_t)text.len, &code);
        struct str piece = bytes < 0 || code == 0xfffe || code == 0xffff ? STR("?")
                           : utf8proc_category(code) == UTF8PROC_CATEGORY_CC
                               ? STR(" ")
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
