#include "worker/text/jinja/pystr.h"

#include "worker/text/utf8.h"

bool pystr_is_space(int32_t code)
{
    return (code >= 0x1c && code <= 0x1f) || utf8_is_space(code);
}

static bool is_among(int32_t code, struct str chars)
{
    if (!chars.data)
        return pystr_is_space(code);
    for (size_t at = 0; at < chars.len;)
        if (utf8_next(chars, &at) == code)
            return true;
    return false;
}

struct str pystr_strip(struct str text, struct str chars, enum strip_sides sides)
{
    if (sides & STRIP_LEFT)
        for (size_t at = 0; text.len && is_among(utf8_next(text, &at), chars); at = 0)
            text = str_skip(text, at);
    if (sides & STRIP_RIGHT)
        for (size_t at = text.len; at && is_among(utf8_previous(text, &at), chars);)
            text.len = at;
    return text;
}

size_t pystr_find(struct str text, struct str needle)
{
    const char *found = memmem(text.data, text.len, needle.data, needle.len);
    return found ? (size_t)(found - text.data) : SIZE_MAX;
}

int pystr_order(struct str a, struct str b)
{
    int order = memcmp(a.data, b.data, MIN(a.len, b.len));
    return order ? order : (a.len > b.len) - (a.len < b.len);
}
