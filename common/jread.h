/* Reads JSON with simdjson into a flat tree. (Jansson, which owns the prefix `json_`, writes it.)
 *
 *   {"a": [1, 2], "b": "x"}   ->   object | a: array | 1 | 2 | b: string
 *                          span:     5         3       1   1       1
 *
 * Members keep their order, and numbers their spelling. Every accessor takes nullptr for a missing
 * value, so lookups chain without checks. */
#pragma once

#include "common/buf.h"

enum { JREAD_DEPTH_MAX = 128, JREAD_VALUES_MAX = 4 * 1024 * 1024, JREAD_SKIM_BYTES = 256 };

enum jvalue_type : uint8_t {
    JVALUE_NULL,
    JVALUE_FALSE,
    JVALUE_TRUE,
    JVALUE_NUMBER,
    JVALUE_STRING,
    JVALUE_ARRAY,
    JVALUE_OBJECT,
};

struct jvalue {
    enum jvalue_type type;
    bool is_shortest; /* `spelt` is known to need no jspell_shortest() */
    uint32_t span;    /* this value and all inside it */
    union {
        double number;
        size_t count; /* of an array's or object's children */
    };
    struct str key;     /* of an object's member */
    const char *source; /* where a member begins in the document: at its key's quote */
    struct str text;    /* a string, unescaped; a number, as spelt */
    struct str spelt;   /* a string, as it stands between its quotes */
};

/* One thread at a time. Each parse ends the life of the values before it. */
struct jreader;

struct jreader *jreader_new(void);
void jreader_free(struct jreader *reader);

/* Each returns the root, an object or an array, or null with `error` set. A leading BOM is skipped.
 * `borrow` copies nothing: the values point into `text`, which must outlive them. */
const struct jvalue *jreader_borrow(struct jreader *reader, const struct buf *text,
                                    struct error *error);
const struct jvalue *jreader_parse(struct jreader *reader, struct str text, struct error *error);
/* As `borrow`, for routing: a string value spelt in over JREAD_SKIM_BYTES keeps its escapes in
 * `text`, and may not be checked for UTF-8 or control bytes. Those would be most of the work. */
const struct jvalue *jreader_skim(struct jreader *reader, const struct buf *text,
                                  struct error *error);
const struct jvalue *jreader_load(struct jreader *reader, const char *path, struct error *error);

/* Whether the last document had a string with a broken escape, such as a lone surrogate. Its `text`
 * is left as spelt: good enough to route by, but not to give a model. */
bool jreader_saw_broken_escape(const struct jreader *reader);

/* Whether the last document failed for want of memory, and so may be sound. */
bool jreader_lacked_memory(const struct jreader *reader);

/* A value takes 72 bytes and may be spelt in two. Until the next jreader_trim(), memory for values
 * past what that keeps is asked of `grant`, and a document fails if it is refused. */
void jreader_meter(struct jreader *reader, bool (*grant)(void *context, size_t bytes),
                   void *context);

/* Ends the values' life, and gives back the memory of an unusually large document. */
void jreader_trim(struct jreader *reader);

/* Over the children of an array or object; over nothing for any other value. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `child` is a declarator */
#define JVALUE_EACH(child, parent)                                                                 \
    for (const struct jvalue *child##_parent = (parent), *child = jvalue_first(child##_parent);    \
         (child); (child) = jvalue_next(child##_parent, (child)))
/* NOLINTEND(bugprone-macro-parentheses) */

static inline bool jvalue_is(const struct jvalue *value, enum jvalue_type type)
{
    return value && value->type == type;
}

static inline const struct jvalue *jvalue_first(const struct jvalue *parent)
{
    return parent && parent->span > 1 ? parent + 1 : nullptr;
}

static inline const struct jvalue *jvalue_next(const struct jvalue *parent,
                                               const struct jvalue *child)
{
    return child + child->span < parent + parent->span ? child + child->span : nullptr;
}

/* nullptr if the member is missing or null. Of duplicates the last counts, as in the engines. */
static inline const struct jvalue *jvalue_get(const struct jvalue *object, const char *key)
{
    const struct jvalue *found = nullptr;
    struct str wanted = str_from(key);
    JVALUE_EACH (member, jvalue_is(object, JVALUE_OBJECT) ? object : nullptr)
        if (str_equal(member->key, wanted))
            found = member;
    return jvalue_is(found, JVALUE_NULL) ? nullptr : found;
}

/* {nullptr, 0} unless it is a string. */
static inline struct str jvalue_text(const struct jvalue *value)
{
    struct str none = {nullptr, 0};
    return jvalue_is(value, JVALUE_STRING) ? value->text : none;
}

static inline double jvalue_number(const struct jvalue *value, double otherwise)
{
    return jvalue_is(value, JVALUE_NUMBER) ? value->number : otherwise;
}

/* False, with `out` untouched, unless it is a whole number that fits. */
bool jvalue_int(const struct jvalue *value, int64_t *out);
