#include "worker/text/jinja/builtins.h"

const struct builtin *builtin_find(const struct builtin *table, struct str name)
{
    for (; table->name; table++)
        if (str_is(name, table->name))
            return table;
    return nullptr;
}

const struct builtin *builtin_need(struct run *run, const struct builtin *table, struct str name)
{
    const struct builtin *builtin = builtin_find(table, name);
    if (!builtin)
        run_fail(run, "the %s `%.*s` is not supported",
                 table == jinja_filters   ? "filter"
                 : table == jinja_tests   ? "test"
                 : table == jinja_methods ? "method"
                                          : "function",
                 STR_FMT(name));
    return builtin;
}

size_t builtin_parameter(struct run *run, const struct builtin *builtin, size_t position,
                         struct str key)
{
    for (size_t i = 0; i < BUILTIN_PARAMETERS_MAX && builtin->parameters[i]; i++)
        if (key.len ? str_is(key, builtin->parameters[i]) : i == position)
            return i;
    if (key.len)
        run_fail(run, "the argument `%.*s` of `%s` is not supported", STR_FMT(key), builtin->name);
    run_fail(run, "argument %zu of `%s` is not supported", position + 1, builtin->name);
}

struct value builtin_call(struct run *run, const struct builtin *builtin, struct value self,
                          const struct collection *given)
{
    struct call call = {.run = run, .self = self, .given = given, .variant = builtin->variant};
    for (size_t i = 0; !builtin->variadic && i < given->count; i++)
        call.args[builtin_parameter(run, builtin, i, given->keys[i])] = given->values[i];
    run_enter(run);
    struct value result = builtin->function(&call);
    run_leave(run);
    return result;
}
