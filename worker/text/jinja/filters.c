/* What follows `|`. */
#include "worker/text/jinja/builtins.h"
#include "worker/text/jinja/operators.h"
#include "worker/text/jinja/print.h"
#include "worker/text/utf8.h"

enum { SELECT_REJECTS = 1, SELECT_BY_ATTRIBUTE = 2 };

static struct value or_default(const struct call *call)
{
    bool missing =
        value_truth(call->args[1]) ? !value_truth(call->self) : call->self.type == VALUE_UNDEFINED;
    return !missing ? call->self : call->given->count ? call->args[0] : value_string(STR(""));
}

/* The variant is true for the last. */
static struct value first_or_last(const struct call *call)
{
    const struct collection *elements = value_elements(call->run, call->self);
    return elements->count ? elements->values[call->variant ? elements->count - 1 : 0]
                           : value_undefined(STR("an element"));
}

static struct value length(const struct call *call)
{
    struct value self = call->self;
    if (self.type == VALUE_STRING)
        return value_int((int64_t)utf8_count(value_need_string(call->run, self, "measure")));
    if (self.type == VALUE_LIST || self.type == VALUE_TUPLE || self.type == VALUE_DICT)
        return value_int((int64_t)self.items->count);
    if (self.type != VALUE_UNDEFINED)
        value_fail(call->run, self, "take the length of");
    return value_int(0);
}

/* The variant is true to reverse it. */
static struct value list(const struct call *call)
{
    if (call->variant && call->self.type == VALUE_STRING)
        return operator_slice(call->run, call->self, (struct value[3]){[2] = value_int(-1)});
    const struct collection *elements = value_elements(call->run, call->self);
    struct value copy = value_collection(call->run, call->variant ? VALUE_GENERATOR : VALUE_LIST);
    for (size_t i = 0; i < elements->count; i++)
        collection_push(call->run, copy.items,
                        elements->values[call->variant ? elements->count - 1 - i : i]);
    return copy;
}

static struct value items(const struct call *call)
{
    return call->self.type == VALUE_UNDEFINED ? value_collection(call->run, VALUE_GENERATOR)
                                              : value_pairs(call->run, call->self, VALUE_GENERATOR);
}

static struct value join(const struct call *call)
{
    const struct collection *elements = value_elements(call->run, call->self);
    size_t start = call->run->out->len;
    for (size_t i = 0; i < elements->count; i++) {
        run_charge(call->run, 1);
        if (i)
            print_text(call->run, call->args[0]);
        print_text(call->run, elements->values[i]);
    }
    return value_string(run_take(call->run, start));
}

static struct value string(const struct call *call)
{
    return print_to_string(call->run, call->self);
}

static struct value safe(const struct call *call)
{
    struct value text = string(call);
    text.is_markup = true;
    return text;
}

static struct value call_string_method(const struct call *call, struct str name)
{
    return builtin_call(call->run, builtin_find(jinja_methods, name), string(call), call->given);
}

static struct value trim(const struct call *call)
{
    return call_string_method(call, STR("strip"));
}

static struct value replace(const struct call *call)
{
    return call_string_method(call, STR("replace"));
}

/* As `transformers` defines it: json.dumps(), not Jinja's own filter, which escapes HTML. */
static struct value tojson(const struct call *call)
{
    struct run *run = call->run;
    struct value indent = call->args[1], separators = call->args[2];
    struct json_style style = {
        .item_separator = value_is_absent(indent) ? STR(", ") : STR(","),
        .key_separator = STR(": "),
        .indented = !value_is_absent(indent),
        .ensure_ascii = value_truth(call->args[0]),
        .sort_keys = value_truth(call->args[3]),
    };
    if (value_is_int(indent))
        indent = operator_apply(run, OPERATOR_MULTIPLY, value_string(STR(" ")), indent);
    if (style.indented)
        style.indent = value_need_string(run, indent, "indent with");
    if (!value_is_absent(separators)) {
        style.item_separator =
            value_need_string(run, operator_item(run, separators, value_int(0)), "separate with");
        style.key_separator =
            value_need_string(run, operator_item(run, separators, value_int(1)), "separate with");
    }
    size_t start = run->out->len;
    print_json(run, call->self, &style);
    struct value json = value_string(run_take(run, start));
    json.mark = call->self.mark;
    return json;
}

/* `path` is member names joined by dots. */
static struct value follow_path(struct run *run, struct value value, struct value path)
{
    struct str rest = value_need_string(run, path, "name an attribute with");
    do
        value = operator_item(run, value, value_string(str_cut(&rest, '.')));
    while (rest.len);
    return value;
}

/* Applies the builtin that the argument at `position` names, with the arguments after it. */
static struct value delegate(const struct call *call, const struct builtin *table, size_t position,
                             struct value value)
{
    const struct collection *given = call->given;
    struct str name = value_need_string(call->run, given->values[position], "name a builtin with");
    struct collection rest = {.values = given->values + position + 1,
                              .keys = given->keys + position + 1,
                              .count = given->count - position - 1};
    return builtin_call(call->run, builtin_need(call->run, table, name), value, &rest);
}

/* These two take any false value, none included, for an empty list. */
static const struct collection *elements_if_any(const struct call *call)
{
    return value_elements(call->run, value_truth(call->self) ? call->self : (struct value){});
}

static struct value select_elements(const struct call *call)
{
    size_t test_position = call->variant & SELECT_BY_ATTRIBUTE ? 1 : 0;
    if (call->given->count < test_position)
        run_fail(call->run, "`selectattr` and `rejectattr` need an attribute");
    const struct collection *elements = elements_if_any(call);
    struct value kept = value_collection(call->run, VALUE_GENERATOR);
    for (size_t i = 0; i < elements->count; i++) {
        struct value verdict = elements->values[i];
        run_charge(call->run, 1);
        if (test_position)
            verdict = follow_path(call->run, verdict, call->given->values[0]);
        if (call->given->count > test_position)
            verdict = delegate(call, jinja_tests, test_position, verdict);
        if (value_truth(verdict) != (call->variant & SELECT_REJECTS))
            collection_push(call->run, kept.items, elements->values[i]);
    }
    return kept;
}

static struct value map_element(const struct call *call, struct value element)
{
    if (call->given->count && !call->given->keys[0].len)
        return delegate(call, jinja_filters, 0, element);
    const struct value *path = collection_find(call->run, call->given, STR("attribute"));
    const struct value *fallback = collection_find(call->run, call->given, STR("default"));
    if (!path)
        run_fail(call->run, "`map` needs a filter or an attribute");
    struct value found = follow_path(call->run, element, *path);
    return found.type == VALUE_UNDEFINED && fallback && !value_is_absent(*fallback) ? *fallback
                                                                                    : found;
}

static struct value map(const struct call *call)
{
    const struct collection *elements = elements_if_any(call);
    struct value mapped = value_collection(call->run, VALUE_GENERATOR);
    for (size_t i = 0; i < elements->count; i++)
        collection_push(call->run, mapped.items, map_element(call, elements->values[i]));
    return mapped;
}

const struct builtin *filter_delegates(const struct builtin *filter, size_t *position)
{
    *position = filter->variant & SELECT_BY_ATTRIBUTE ? 1 : 0;
    return filter->function == map               ? jinja_filters
           : filter->function == select_elements ? jinja_tests
                                                 : nullptr;
}

const struct builtin jinja_filters[] = {
    {"count", .function = length},
    {"d", or_default, .parameters = {"default_value", "boolean"}},
    {"default", or_default, .parameters = {"default_value", "boolean"}},
    {"first", first_or_last, .variant = false},
    {"items", .function = items},
    {"join", join, .parameters = {"d"}},
    {"last", first_or_last, .variant = true},
    {"length", .function = length},
    {"list", list, .variant = false},
    {"map", map, .variadic = true},
    {"reject", select_elements, .variant = SELECT_REJECTS, .variadic = true},
    {"rejectattr", select_elements, .variant = SELECT_REJECTS | SELECT_BY_ATTRIBUTE,
     .variadic = true},
    {"replace", replace, .parameters = {"old", "new", "count"}},
    {"reverse", list, .variant = true},
    {"safe", .function = safe},
    {"select", select_elements, .variadic = true},
    {"selectattr", select_elements, .variant = SELECT_BY_ATTRIBUTE, .variadic = true},
    {"string", .function = string},
    {"tojson", tojson, .parameters = {"ensure_ascii", "indent", "separators", "sort_keys"}},
    {"trim", trim, .parameters = {"chars"}},
    {},
};
