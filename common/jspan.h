/* Where values stand in the text that they were borrowed from, for edits that keep its bytes. */
#pragma once

#include "common/jread.h"

/* The opening brace of an object that has members. */
static inline const char *jspan_start(const struct jvalue *object)
{
    const char *start = jvalue_first(object)->source;
    while (*start != '{')
        start--;
    return start;
}

/* The text of `object`, which has members, from brace to brace. `limit` is past its end, with no
 * other '}' in between. */
static inline struct str jspan_object(const struct jvalue *object, const char *limit)
{
    const char *start = jspan_start(object);
    while (limit[-1] != '}')
        limit--;
    return (struct str){start, (size_t)(limit - start)};
}

/* The text of `member` up to the next one, so with its comma; or up to the closing brace of
 * `object`, whose own text is `text`. */
static inline struct str jspan_member(const struct jvalue *object, struct str text,
                                      const struct jvalue *member)
{
    const struct jvalue *next = jvalue_next(object, member);
    const char *end = next ? next->source : text.data + text.len - 1;
    return (struct str){member->source, (size_t)(end - member->source)};
}

/* The text of a member's value, an object with members. */
static inline struct str jspan_inner(const struct jvalue *object, struct str text,
                                     const struct jvalue *member)
{
    struct str whole = jspan_member(object, text, member);
    return jspan_object(member, whole.data + whole.len);
}
