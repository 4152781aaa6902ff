/* What follows `is`. */
#include "worker/text/jinja/builtins.h"
#include "worker/text/jinja/operators.h"

#define TYPE(name) (1 << VALUE_##name)
#define SEQUENCES (TYPE(UNDEFINED) | TYPE(STRING) | TYPE(LIST) | TYPE(TUPLE) | TYPE(DICT))

static struct value has_type(const struct call *call)
{
    return value_bool(call->variant & (1 << call->self.type));
}

static struct value is_exactly(const struct call *call)
{
    return value_bool(call->self.type == VALUE_BOOL && call->self.integer == call->variant);
}

static struct value has_parity(const struct call *call)
{
    return value_bool((value_need_int(call->run, call->self, "halve") & 1) == call->variant);
}

static struct value compares(const struct call *call)
{
    return operator_apply(call->run, (enum operation)call->variant, call->self, call->args[0]);
}

const struct builtin jinja_tests[] = {
    {"boolean", has_type, .variant = TYPE(BOOL)},
    {"defined", has_type, .variant = ~TYPE(UNDEFINED)},
    {"float", has_type, .variant = TYPE(FLOAT)},
    {"integer", has_type, .variant = TYPE(INT)},
    {"iterable", has_type, .variant = SEQUENCES | TYPE(GENERATOR)},
    {"mapping", has_type, .variant = TYPE(DICT)},
    {"none", has_type, .variant = TYPE(NONE)},
    {"number", has_type, .variant = TYPE(BOOL) | TYPE(INT) | TYPE(FLOAT)},
    {"sequence", has_type, .variant = SEQUENCES},
    {"string", has_type, .variant = TYPE(STRING)},
    {"undefined", has_type, .variant = TYPE(UNDEFINED)},
    {"false", is_exactly, .variant = false},
    {"true", is_exactly, .variant = true},
    {"even", has_parity, .variant = 0},
    {"odd", has_parity, .variant = 1},
    {"==", compares, {"other"}, .variant = OPERATOR_EQUAL},
    {"eq", compares, {"other"}, .variant = OPERATOR_EQUAL},
    {"equalto", compares, {"other"}, .variant = OPERATOR_EQUAL},
    {"!=", compares, {"other"}, .variant = OPERATOR_NOT_EQUAL},
    {"ne", compares, {"other"}, .variant = OPERATOR_NOT_EQUAL},
    {"in", compares, {"seq"}, .variant = OPERATOR_IN},
    {},
};
