/* Methods of strings and dicts. */
#include "worker/text/jinja/builtins.h"
#include "worker/text/jinja/pystr.h"
#include "worker/text/utf8.h"

static struct str self_text(const struct call *call)
{
    return value_need_string(call->run, call->self, "call a string method on");
}

static struct value strip(const struct call *call)
{
    struct str text = self_text(call), chars = {};
    if (!value_is_absent(call->args[0]))
        chars = value_need_string(call->run, call->args[0], "strip");
    run_charge_bytes(call->run, text.len * chars.len);
    return value_substring(call->self, pystr_strip(text, chars, (enum strip_sides)call->variant));
}

/* The variant is true for the end. A tuple offers several affixes. */
static struct value has_affix(const struct call *call)
{
    struct str text = self_text(call);
    bool several = call->args[0].type == VALUE_TUPLE;
    const struct value *affixes = several ? call->args[0].items->values : call->args;
    for (size_t i = 0; i < (several ? call->args[0].items->count : 1); i++) {
        struct str affix = value_need_string(call->run, affixes[i], "match a string with");
        if (affix.len <= text.len &&
            !memcmp(text.data + (call->variant ? text.len - affix.len : 0), affix.data, affix.len))
            return value_bool(true);
    }
    return value_bool(false);
}

/* How many times to split or replace; negative for no limit. */
static int64_t times_max(const struct call *call, size_t index)
{
    struct value given = call->args[index];
    return value_is_absent(given) ? -1 : value_need_int(call->run, given, "count with");
}

static struct value split_on_spaces(const struct call *call)
{
    struct value parts = value_collection(call->run, VALUE_LIST);
    struct str rest = self_text(call);
    for (int64_t left = times_max(call, 1);; left -= left > 0) {
        rest = pystr_strip(rest, (struct str){}, STRIP_LEFT);
        if (!rest.len)
            return parts;
        struct str word = {rest.data, left ? 0 : rest.len};
        for (size_t at = word.len; at < rest.len && !pystr_is_space(utf8_next(rest, &at));)
            word.len = at;
        collection_push(call->run, parts.items, value_substring(call->self, word));
        rest = str_skip(rest, word.len);
    }
}

static struct value split_on(const struct call *call, struct value separator, int64_t left)
{
    struct str rest = self_text(call);
    struct str needle = value_need_string(call->run, separator, "search a string for");
    if (!needle.len)
        run_fail(call->run, "cannot split on, or replace, an empty string");
    struct value parts = value_collection(call->run, VALUE_LIST);
    for (size_t at; left && (at = pystr_find(rest, needle)) != SIZE_MAX; left -= left > 0) {
        collection_push(call->run, parts.items,
                        value_substring(call->self, (struct str){rest.data, at}));
        rest = str_skip(rest, at + needle.len);
    }
    collection_push(call->run, parts.items, value_substring(call->self, rest));
    return parts;
}

static struct value split(const struct call *call)
{
    return value_is_absent(call->args[0]) ? split_on_spaces(call)
                                          : split_on(call, call->args[0], times_max(call, 1));
}

static struct value join_with(struct run *run, struct str separator, const struct collection *parts)
{
    size_t start = run->out->len;
    for (size_t i = 0; i < parts->count; i++) {
        if (i)
            run_write(run, separator);
        run_write(run, value_need_string(run, parts->values[i], "join"));
    }
    return value_string(run_take(run, start));
}

static struct value join(const struct call *call)
{
    return join_with(call->run, self_text(call), value_elements(call->run, call->args[0]));
}

static struct value replace(const struct call *call)
{
    struct str replacement = value_need_string(call->run, call->args[1], "replace with");
    struct value result =
        join_with(call->run, replacement, split_on(call, call->args[0], times_max(call, 2)).items);
    result.mark = call->self.mark;
    return result;
}

static const struct collection *self_members(const struct call *call)
{
    if (call->self.type != VALUE_DICT)
        value_fail(call->run, call->self, "call a dict method on");
    return call->self.items;
}

static struct value get(const struct call *call)
{
    const struct collection *members = self_members(call);
    struct value key = call->args[0];
    const struct value *found =
        key.type == VALUE_STRING ? collection_find(call->run, members, key.text) : nullptr;
    return found ? *found : call->given->count > 1 ? call->args[1] : value_none();
}

static struct value items(const struct call *call)
{
    return value_pairs(call->run, call->self, VALUE_LIST);
}

/* The variant is true for keys. */
static struct value keys_or_values(const struct call *call)
{
    const struct collection *members = self_members(call);
    struct value list = value_collection(call->run, VALUE_LIST);
    for (size_t i = 0; i < members->count; i++)
        collection_push(call->run, list.items,
                        call->variant ? value_string(members->keys[i]) : members->values[i]);
    return list;
}

const struct builtin jinja_methods[] = {
    {"endswith", has_affix, {"suffix"}, .variant = true},
    {"startswith", has_affix, {"prefix"}, .variant = false},
    {"lstrip", strip, {"chars"}, .variant = STRIP_LEFT},
    {"rstrip", strip, {"chars"}, .variant = STRIP_RIGHT},
    {"strip", strip, {"chars"}, .variant = STRIP_BOTH},
    {"join", join, .parameters = {"iterable"}},
    {"replace", replace, .parameters = {"old", "new", "count"}},
    {"split", split, .parameters = {"sep", "maxsplit"}},
    {"get", get, .parameters = {"key", "default"}},
    {"items", .function = items},
    {"keys", keys_or_values, .variant = true},
    {"values", keys_or_values, .variant = false},
    {},
};
