/* The filters, tests, methods and functions that a template may use. */
#pragma once

#include "worker/text/jinja/value.h"

enum { BUILTIN_PARAMETERS_MAX = 4 };

struct call {
    struct run *run;
    struct value self; /* what is filtered or tested, or the method's object */
    struct value args[BUILTIN_PARAMETERS_MAX]; /* by parameter; undefined if left out */
    const struct collection *given;            /* as written; a positional one has an empty key */
    int variant;
};

struct builtin {
    const char *name;
    struct value (*function)(const struct call *call);
    const char *parameters[BUILTIN_PARAMETERS_MAX];
    int variant;   /* tells apart the builtins that share a function */
    bool variadic; /* it reads `given` instead of `args` */
};

/* Each ends with a zeroed entry. */
extern const struct builtin jinja_filters[], jinja_tests[], jinja_methods[], jinja_functions[];

/* Null if there is none. */
const struct builtin *builtin_find(const struct builtin *table, struct str name);
/* Fails, naming it, if there is none. */
const struct builtin *builtin_need(struct run *run, const struct builtin *table, struct str name);
/* Which parameter takes the argument at `position`, whose key is `key`. Fails if none does. */
size_t builtin_parameter(struct run *run, const struct builtin *builtin, size_t position,
                         struct str key);
struct value builtin_call(struct run *run, const struct builtin *builtin, struct value self,
                          const struct collection *given);

/* Some filters take the name of a test or of another filter as an argument. Returns the table in
 * which to find it, with its position, or null. */
const struct builtin *filter_delegates(const struct builtin *filter, size_t *position);
