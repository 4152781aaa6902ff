/* Arithmetic, comparison and look-up, with Python's meanings. */
#pragma once

#include "worker/text/jinja/value.h"

enum operation {
    OPERATOR_ADD,
    OPERATOR_SUBTRACT,
    OPERATOR_MULTIPLY,
    OPERATOR_DIVIDE,
    OPERATOR_FLOOR_DIVIDE,
    OPERATOR_MODULO,
    OPERATOR_CONCAT,
    OPERATOR_EQUAL,
    OPERATOR_NOT_EQUAL,
    OPERATOR_LESS,
    OPERATOR_LESS_EQUAL,
    OPERATOR_GREATER,
    OPERATOR_GREATER_EQUAL,
    OPERATOR_IN,
    OPERATOR_NOT_IN,
};

struct value operator_apply(struct run *run, enum operation operation, struct value a,
                            struct value b);

/* `object.name` and `object[key]`. What is missing is undefined. */
struct value operator_attribute(struct run *run, struct value object, struct str name);
struct value operator_item(struct run *run, struct value object, struct value key);
/* `bounds` are start, stop and step, each of which may be absent. */
struct value operator_slice(struct run *run, struct value object, const struct value bounds[3]);
