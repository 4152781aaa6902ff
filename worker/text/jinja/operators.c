#include "worker/text/jinja/operators.h"

#include "worker/text/jinja/print.h"
#include "worker/text/jinja/pystr.h"

static struct value join_strings(struct run *run, struct value a, struct value b)
{
    run_charge_bytes(run, a.text.len + b.text.len);
    char *data = run_alloc(run, a.text.len + b.text.len, 1);
    memcpy(mempcpy(data, a.text.data, a.text.len), b.text.data, b.text.len);
    struct value joined = value_string((struct str){data, a.text.len + b.text.len});
    joined.mark = b.mark ? b.mark : a.mark;
    joined.mark_tail = b.mark ? b.mark_tail : a.mark_tail + b.text.len;
    return joined;
}

static struct value join_series(struct run *run, struct value a, struct value b)
{
    struct value joined = value_collection(run, a.type);
    for (size_t i = 0; i < a.items->count; i++)
        collection_push(run, joined.items, a.items->values[i]);
    for (size_t i = 0; i < b.items->count; i++)
        collection_push(run, joined.items, b.items->values[i]);
    return joined;
}

static struct value repeat_string(struct run *run, struct str text, int64_t times)
{
    size_t start = run->out->len;
    for (; times > 0 && text.len; times--)
        run_write(run, text);
    return value_string(run_take(run, start));
}

static int64_t integer_arithmetic(struct run *run, enum operation operation, int64_t a, int64_t b)
{
    __int128 result;
    if (operation == OPERATOR_ADD) {
        result = (__int128)a + b;
    } else if (operation == OPERATOR_SUBTRACT) {
        result = (__int128)a - b;
    } else if (operation == OPERATOR_MULTIPLY) {
        result = (__int128)a * b;
    } else {
        if (!b)
            run_fail(run, "division by zero");
        /* Python rounds down where C rounds towards zero. */
        __int128 quotient = (__int128)a / b - ((__int128)a % b && (a < 0) != (b < 0));
        result = operation == OPERATOR_MODULO ? a - quotient * b : quotient;
    }
    if (result < INT64_MIN || result > INT64_MAX)
        run_fail(run, "an integer does not fit in 64 bits");
    return (int64_t)result;
}

static double float_arithmetic(struct run *run, enum operation operation, double a, double b)
{
    switch (operation) {
    case OPERATOR_ADD:
        return a + b;
    case OPERATOR_SUBTRACT:
        return a - b;
    case OPERATOR_MULTIPLY:
        return a * b;
    case OPERATOR_DIVIDE:
        if (b == 0)
            run_fail(run, "division by zero");
        return a / b;
    default:
        run_fail(run, "`//` and `%%` are supported only for integers");
    }
}

static struct value arithmetic(struct run *run, enum operation operation, struct value a,
                               struct value b)
{
    if (operation == OPERATOR_ADD && a.type == VALUE_STRING) {
        if (b.type != VALUE_STRING || a.is_markup || b.is_markup)
            value_fail(run, a.is_markup ? a : b, "add a string and");
        return join_strings(run, a, b);
    }
    if (operation == OPERATOR_ADD && a.type == b.type &&
        (a.type == VALUE_LIST || a.type == VALUE_TUPLE))
        return join_series(run, a, b);
    if (operation == OPERATOR_MULTIPLY && a.type == VALUE_STRING)
        return repeat_string(run, value_need_string(run, a, "multiply"),
                             value_need_int(run, b, "multiply a string by"));
    if (!value_is_number(a) || !value_is_number(b))
        value_fail(run, value_is_number(a) ? b : a, "do arithmetic on");
    if (value_is_int(a) && value_is_int(b) && operation != OPERATOR_DIVIDE)
        return value_int(integer_arithmetic(run, operation, a.integer, b.integer));
    return value_float(float_arithmetic(run, operation, value_real(a), value_real(b)));
}

static int order(struct run *run, struct value a, struct value b)
{
    if (value_is_int(a) && value_is_int(b))
        return (a.integer > b.integer) - (a.integer < b.integer);
    if (value_is_number(a) && value_is_number(b))
        return (value_real(a) > value_real(b)) - (value_real(a) < value_real(b));
    if (value_is_number(a))
        value_fail(run, b, "compare a number with");
    struct str text = value_need_string(run, a, "compare");
    return pystr_order(text, value_need_string(run, b, "compare a string with"));
}

static bool contains(struct run *run, struct value whole, struct value part)
{
    if (whole.type == VALUE_STRING) {
        run_charge_bytes(run, whole.text.len);
        return pystr_find(whole.text, value_need_string(run, part, "search a string for")) !=
               SIZE_MAX;
    }
    if (whole.type == VALUE_DICT)
        return part.type == VALUE_STRING && collection_find(run, whole.items, part.text);
    const struct collection *elements = value_elements(run, whole);
    for (size_t i = 0; i < elements->count; i++)
        if (value_equal(run, elements->values[i], part))
            return true;
    return false;
}

struct value operator_apply(struct run *run, enum operation operation, struct value a,
                            struct value b)
{
    switch (operation) {
    case OPERATOR_CONCAT:
        return join_strings(run, print_to_string(run, a), print_to_string(run, b));
    case OPERATOR_EQUAL:
        return value_bool(value_equal(run, a, b));
    case OPERATOR_NOT_EQUAL:
        return value_bool(!value_equal(run, a, b));
    case OPERATOR_LESS:
        return value_bool(order(run, a, b) < 0);
    case OPERATOR_LESS_EQUAL:
        return value_bool(order(run, a, b) <= 0);
    case OPERATOR_GREATER:
        return value_bool(order(run, a, b) > 0);
    case OPERATOR_GREATER_EQUAL:
        return value_bool(order(run, a, b) >= 0);
    case OPERATOR_IN:
        return value_bool(contains(run, b, a));
    case OPERATOR_NOT_IN:
        return value_bool(!contains(run, b, a));
    default:
        return arithmetic(run, operation, a, b);
    }
}

/* Jinja finds a dict's methods as well as its members: first for `.name`, last for `[name]`. */
static bool names_method(struct value object, struct str name)
{
    return object.type == VALUE_DICT && (str_is(name, "items") || str_is(name, "keys") ||
                                         str_is(name, "values") || str_is(name, "get"));
}

struct value operator_attribute(struct run *run, struct value object, struct str name)
{
    if (names_method(object, name))
        return (struct value){.type = VALUE_METHOD};
    return operator_item(run, object, value_string(name));
}

static bool is_indexed(struct value value)
{
    return value.type >= VALUE_STRING && value.type <= VALUE_TUPLE;
}

struct value operator_item(struct run *run, struct value object, struct value key)
{
    if (object.type == VALUE_UNDEFINED)
        value_fail(run, object, "look inside");
    if (key.type == VALUE_STRING) {
        bool keyed = object.type == VALUE_DICT || object.type == VALUE_NAMESPACE;
        const struct value *found = keyed ? collection_find(run, object.items, key.text) : nullptr;
        if (found)
            return *found;
        return names_method(object, key.text) ? (struct value){.type = VALUE_METHOD}
                                              : value_undefined(key.text);
    }
    if (value_is_int(key) && is_indexed(object)) {
        const struct collection *elements = value_elements(run, object);
        int64_t index = key.integer + (key.integer < 0 ? (int64_t)elements->count : 0);
        if (index >= 0 && (size_t)index < elements->count)
            return elements->values[index];
    }
    return value_undefined(STR("an element"));
}

/* Going backwards, -1 is the place before the first element. */
static int64_t slice_bound(struct run *run, struct value bound, int64_t count, bool backwards,
                           int64_t otherwise)
{
    if (value_is_absent(bound))
        return otherwise;
    int64_t index = value_need_int(run, bound, "slice with");
    if (index < 0)
        index += count;
    return MAX(MIN(index, count - backwards), -(int64_t)backwards);
}

struct value operator_slice(struct run *run, struct value object, const struct value bounds[3])
{
    if (!is_indexed(object))
        value_fail(run, object, "slice");
    const struct collection *elements = value_elements(run, object);
    int64_t count = (int64_t)elements->count;
    int64_t step = value_is_absent(bounds[2]) ? 1 : value_need_int(run, bounds[2], "slice with");
    if (!step)
        run_fail(run, "a slice's step is zero");
    step = MAX(MIN(step, count + 1), -count - 1);
    bool backwards = step < 0;
    int64_t at = slice_bound(run, bounds[0], count, backwards, backwards ? count - 1 : 0);
    int64_t stop = slice_bound(run, bounds[1], count, backwards, backwards ? -1 : count);

    bool is_string = object.type == VALUE_STRING;
    struct value series = value_collection(run, is_string ? VALUE_LIST : object.type);
    size_t start = run->out->len;
    for (; backwards ? at > stop : at < stop; at += step) {
        if (is_string)
            run_write(run, elements->values[at].text);
        else
            collection_push(run, series.items, elements->values[at]);
    }
    return is_string ? value_string(run_take(run, start)) : series;
}
