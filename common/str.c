#include "common/str.h"

#include <ctype.h>

struct str str_trim(struct str text)
{
    while (text.len && isspace((unsigned char)text.data[0]))
        text = str_skip(text, 1);
    while (text.len && isspace((unsigned char)text.data[text.len - 1]))
        text.len--;
    return text;
}

struct str str_cut(struct str *rest, char separator)
{
    const char *found = rest->len ? memchr(rest->data, separator, rest->len) : nullptr;
    struct str head = {rest->data, found ? (size_t)(found - rest->data) : rest->len};
    *rest = str_skip(*rest, head.len + (found != nullptr));
    return head;
}

struct str str_clip(struct str text, size_t len_max)
{
    if (text.len <= len_max)
        return text;
    text.len = len_max;
    while (text.len && (text.data[text.len] & 0xc0) == 0x80)
        text.len--;
    return text;
}

bool str_contains(struct str text, const char *needle)
{
    return text.len && memmem(text.data, text.len, needle, strlen(needle));
}
