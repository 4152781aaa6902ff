/* Borrowed bytes with a length. Not NUL-terminated. */
#pragma once

#include <string.h>
#include <strings.h>

#include "common/base.h"

struct str {
    const char *data;
    size_t len;
};

#define STR(literal) ((struct str){"" literal, sizeof(literal) - 1})
/* The arguments of "%.*s". */
#define STR_FMT(text) (int)(text).len, (text).data ? (text).data : ""

static inline struct str str_from(const char *text)
{
    return (struct str){text, text ? strlen(text) : 0};
}

static inline bool str_equal(struct str a, struct str b)
{
    return a.len == b.len && (a.len == 0 || memcmp(a.data, b.data, a.len) == 0);
}

/* By bytes, as memcmp() orders them; a prefix comes first. */
static inline int str_compare(struct str a, struct str b)
{
    int order = a.len && b.len ? memcmp(a.data, b.data, MIN(a.len, b.len)) : 0;
    return order ? order : (a.len > b.len) - (a.len < b.len);
}

static inline bool str_is(struct str text, const char *other)
{
    return str_equal(text, str_from(other));
}

static inline bool str_is_nocase(struct str text, const char *other)
{
    return text.len == strlen(other) && (!text.len || !strncasecmp(text.data, other, text.len));
}

static inline bool str_starts(struct str text, const char *prefix)
{
    size_t len = strlen(prefix);
    return text.len >= len && (!len || memcmp(text.data, prefix, len) == 0);
}

/* What follows the first `count` bytes, which must exist. */
static inline struct str str_skip(struct str text, size_t count)
{
    /* NOLINTNEXTLINE(*.NullPointerArithm): only an empty text has no data */
    return count ? (struct str){text.data + count, text.len - count} : text;
}

static inline struct str str_without_bom(struct str text)
{
    return str_skip(text, str_starts(text, "\xef\xbb\xbf") ? 3 : 0);
}

/* Without leading and trailing ASCII white space. */
struct str str_trim(struct str text);

/* Returns what precedes the first `separator`, or all, and leaves in `rest` what follows it. */
struct str str_cut(struct str *rest, char separator);

/* At most `len_max` bytes, ending on a UTF-8 character boundary. */
struct str str_clip(struct str text, size_t len_max);

bool str_contains(struct str text, const char *needle);
