/* A template's values, which behave as Python's do. They borrow from the run's arena, the template
 * or the request, and only a namespace ever changes. */
#pragma once

#include "common/jread.h"
#include "worker/text/jinja/run.h"

enum value_type {
    VALUE_UNDEFINED,
    VALUE_NONE,
    VALUE_BOOL,
    VALUE_INT,
    VALUE_FLOAT,
    VALUE_STRING,
    VALUE_LIST,
    VALUE_TUPLE,
    VALUE_GENERATOR, /* what `select` and the like give: true even when empty */
    VALUE_DICT,
    VALUE_NAMESPACE,
    VALUE_MACRO,
    VALUE_METHOD, /* named but not called, as `schema.items` is */
};

struct value {
    enum value_type type : 8;
    /* From `safe`. Python escapes HTML in what is added to such a string, which we do not, so it
     * may only be output, tested and joined with `~`. */
    bool is_markup : 1;
    /* A string can carry a mark, from 1, on a place `mark_tail` bytes before its end. The mark
     * follows it through `+` and trimming, and when it is output mark_ends[mark - 1] gets the
     * place.
     */
    uint32_t mark;
    union {
        size_t mark_tail;
        int64_t integer; /* also of a bool */
        double real;
    };
    union {
        /* Of a string. Of an undefined value, the name that was missing. Of a float, its digits if
         * it is really an integer too long for 64 bits. */
        struct str text;
        struct collection *items;
        const struct macro *macro;
    };
};

struct collection {
    struct value *values;
    struct str *keys; /* of a dict, a namespace or named arguments */
    size_t count, capacity;
};

static inline struct value value_undefined(struct str name)
{
    return (struct value){.type = VALUE_UNDEFINED, .text = name};
}

static inline struct value value_none(void)
{
    return (struct value){.type = VALUE_NONE};
}

static inline struct value value_bool(bool truth)
{
    return (struct value){.type = VALUE_BOOL, .integer = truth};
}

static inline struct value value_int(int64_t integer)
{
    return (struct value){.type = VALUE_INT, .integer = integer};
}

static inline struct value value_float(double real)
{
    return (struct value){.type = VALUE_FLOAT, .real = real};
}

static inline struct value value_string(struct str text)
{
    return (struct value){.type = VALUE_STRING, .text = text.data ? text : STR("")};
}

static inline bool value_is_int(struct value value)
{
    return value.type == VALUE_BOOL || value.type == VALUE_INT;
}

static inline bool value_is_number(struct value value)
{
    return value_is_int(value) || value.type == VALUE_FLOAT;
}

static inline double value_real(struct value number)
{
    return number.type == VALUE_FLOAT ? number.real : (double)number.integer;
}

/* Whether it holds values without keys. */
static inline bool value_is_series(struct value value)
{
    return value.type >= VALUE_LIST && value.type <= VALUE_GENERATOR;
}

/* Whether an optional argument was left out, or is none. */
static inline bool value_is_absent(struct value value)
{
    return value.type <= VALUE_NONE;
}

/* An empty one of a type from VALUE_LIST to VALUE_NAMESPACE. */
struct value value_collection(struct run *run, enum value_type type);
void collection_push(struct run *run, struct collection *items, struct value value);
/* Adds a member without looking for one with its key. */
void collection_push_keyed(struct run *run, struct collection *items, struct str key,
                           struct value value);
void collection_set(struct run *run, struct collection *items, struct str key, struct value value);
/* Null if there is none. */
struct value *collection_find(struct run *run, const struct collection *items, struct str key);

/* Copies the strings if `copy`, and borrows them otherwise. */
struct value value_from_json(struct run *run, const struct jvalue *json, bool copy);

/* `part` lies inside `string`, and inherits its mark. */
struct value value_substring(struct value string, struct str part);

bool value_truth(struct value value);
bool value_equal(struct run *run, struct value a, struct value b);
/* What a loop over it visits: a string's characters, a dict's keys, nothing for undefined. */
const struct collection *value_elements(struct run *run, struct value value);
/* A dict's (key, value) tuples, as a collection of `type`. */
struct value value_pairs(struct run *run, struct value dict, enum value_type type);

/* Each fails unless the value is of that kind. `use` completes "cannot ...". */
struct str value_need_string(struct run *run, struct value value, const char *use);
int64_t value_need_int(struct run *run, struct value value, const char *use);
[[noreturn]] void value_fail(struct run *run, struct value value, const char *use);
