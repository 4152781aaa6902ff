#include "worker/serve/stop.h"

void stop_set_free(struct stop_set *set)
{
    while (set->count)
        buf_free(&set->strings[--set->count]);
}

static bool begins_any(const struct stop_set *set, struct str tail)
{
    for (size_t i = 0; i < set->count; i++)
        if (tail.len < set->strings[i].len && !memcmp(tail.data, set->strings[i].data, tail.len))
            return true;
    return false;
}

size_t stop_scan(const struct stop_set *set, struct str text, bool *found)
{
    size_t first = text.len;
    for (size_t i = 0; i < set->count && text.len; i++) {
        const char *match = memmem(text.data, text.len, set->strings[i].data, set->strings[i].len);
        if (match)
            first = MIN(first, (size_t)(match - text.data));
    }
    *found = first < text.len;
    if (*found)
        return first;

    size_t safe = 0;
    while (safe < text.len && !begins_any(set, str_skip(text, safe)))
        safe++;
    return safe;
}

struct str stop_at(const struct stop_set *set, struct str text)
{
    for (size_t i = 0; i < set->count; i++) {
        struct str stop = buf_str(&set->strings[i]);
        if (str_equal(stop, (struct str){text.data, MIN(text.len, stop.len)}))
            return stop;
    }
    return (struct str){};
}
