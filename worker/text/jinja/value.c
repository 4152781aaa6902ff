#include "worker/text/jinja/value.h"

#include <xxhash.h>

#include "worker/text/utf8.h"

struct value value_collection(struct run *run, enum value_type type)
{
    return (struct value){.type = type, .items = run_alloc(run, 1, sizeof(struct collection))};
}

static void *regrow(struct run *run, const void *old, size_t count, size_t capacity, size_t size)
{
    void *grown = run_alloc(run, capacity, size);
    return count ? memcpy(grown, old, count * size) : grown;
}

static void reserve(struct run *run, struct collection *items, size_t capacity, bool keyed)
{
    items->values = regrow(run, items->values, items->count, capacity, sizeof *items->values);
    if (keyed)
        items->keys = regrow(run, items->keys, items->count, capacity, sizeof *items->keys);
    items->capacity = capacity;
}

static size_t push(struct run *run, struct collection *items, struct value value, bool keyed)
{
    run_charge(run, 1);
    if (items->count == items->capacity)
        reserve(run, items, MAX(2 * items->capacity, (size_t)2), keyed);
    items->values[items->count] = value;
    return items->count++;
}

void collection_push(struct run *run, struct collection *items, struct value value)
{
    push(run, items, value, false);
}

void collection_push_keyed(struct run *run, struct collection *items, struct str key,
                           struct value value)
{
    size_t index = push(run, items, value, true);
    items->keys[index] = key;
}

static bool same_text(struct run *run, struct str a, struct str b)
{
    run_charge_bytes(run, a.len == b.len ? a.len : 0);
    return str_equal(a, b);
}

struct value *collection_find(struct run *run, const struct collection *items, struct str key)
{
    for (size_t i = 0; i < items->count; i++)
        if (same_text(run, items->keys[i], key))
            return &items->values[i];
    return nullptr;
}

void collection_set(struct run *run, struct collection *items, struct str key, struct value value)
{
    struct value *found = collection_find(run, items, key);
    if (found)
        *found = value;
    else
        collection_push_keyed(run, items, key, value);
}

/* Python reads a number as an integer, of any length, unless it has a point or an exponent. */
static struct value number_from_json(struct run *run, const struct jvalue *json)
{
    struct value number = value_float(json->number);
    for (size_t i = 0; i < json->text.len; i++)
        if (strchr(".eE", json->text.data[i]))
            return number;
    int64_t integer;
    if (jvalue_int(json, &integer))
        return value_int(integer);
    number.text = run_copy(run, json->text);
    return number;
}

/* A repeated key keeps its first place and its last value. A table finds them in linear time. */
static struct value dict_from_json(struct run *run, const struct jvalue *json, bool copy)
{
    struct value dict = value_collection(run, VALUE_DICT);
    struct collection *items = dict.items;
    reserve(run, items, json->count, true);
    size_t slot_count = 2 * json->count;
    uint32_t *slots = run_alloc(run, slot_count, sizeof *slots); /* index + 1 */
    JVALUE_EACH (member, json) {
        struct value value = value_from_json(run, member, copy);
        size_t at = XXH3_64bits(member->key.data, member->key.len) % slot_count;
        while (slots[at] && !same_text(run, items->keys[slots[at] - 1], member->key))
            at = (at + 1) % slot_count;
        if (slots[at]) {
            items->values[slots[at] - 1] = value;
        } else {
            collection_push_keyed(run, items, copy ? run_copy(run, member->key) : member->key,
                                  value);
            slots[at] = (uint32_t)items->count;
        }
    }
    return dict;
}

struct value value_from_json(struct run *run, const struct jvalue *json, bool copy)
{
    switch (json->type) {
    case JVALUE_NULL:
        return value_none();
    case JVALUE_FALSE:
    case JVALUE_TRUE:
        return value_bool(json->type == JVALUE_TRUE);
    case JVALUE_NUMBER:
        return number_from_json(run, json);
    case JVALUE_STRING:
        return value_string(copy ? run_copy(run, json->text) : json->text);
    case JVALUE_OBJECT:
        return dict_from_json(run, json, copy);
    case JVALUE_ARRAY:
        break;
    }
    struct value list = value_collection(run, VALUE_LIST);
    reserve(run, list.items, json->count, false);
    JVALUE_EACH (element, json)
        collection_push(run, list.items, value_from_json(run, element, copy));
    return list;
}

struct value value_substring(struct value string, struct str part)
{
    size_t cut = string.text.len - (size_t)(part.data - string.text.data) - part.len;
    string.mark_tail = MIN(string.mark_tail - MIN(string.mark_tail, cut), part.len);
    string.text = part;
    return string;
}

bool value_truth(struct value value)
{
    switch (value.type) {
    case VALUE_UNDEFINED:
    case VALUE_NONE:
        return false;
    case VALUE_BOOL:
    case VALUE_INT:
    case VALUE_FLOAT:
        return value_real(value) != 0;
    case VALUE_STRING:
        return value.text.len;
    case VALUE_LIST:
    case VALUE_TUPLE:
    case VALUE_DICT:
        return value.items->count;
    default:
        return true;
    }
}

static bool same_items(struct run *run, const struct collection *a, const struct collection *b)
{
    run_enter(run);
    bool same = a->count == b->count;
    for (size_t i = 0; same && i < a->count; i++) {
        const struct value *other = a->keys ? collection_find(run, b, a->keys[i]) : &b->values[i];
        same = other && value_equal(run, a->values[i], *other);
    }
    run_leave(run);
    return same;
}

bool value_equal(struct run *run, struct value a, struct value b)
{
    run_charge(run, 1);
    if (value_is_int(a) && value_is_int(b))
        return a.integer == b.integer;
    if (value_is_number(a) && value_is_number(b))
        return value_real(a) == value_real(b);
    if (a.type != b.type)
        return false;
    switch (a.type) {
    case VALUE_STRING:
        return same_text(run, a.text, b.text);
    case VALUE_LIST:
    case VALUE_TUPLE:
    case VALUE_DICT:
        return same_items(run, a.items, b.items);
    case VALUE_GENERATOR:
    case VALUE_NAMESPACE:
        return a.items == b.items;
    default:
        return value_is_absent(a);
    }
}

const struct collection *value_elements(struct run *run, struct value value)
{
    if (value_is_series(value))
        return value.items;
    struct collection *elements = value_collection(run, VALUE_LIST).items;
    if (value.type == VALUE_STRING && !value.is_markup) {
        for (size_t start = 0, end = 0; start < value.text.len; start = end) {
            utf8_next(value.text, &end);
            collection_push(run, elements,
                            value_string((struct str){value.text.data + start, end - start}));
        }
    } else if (value.type == VALUE_DICT) {
        for (size_t i = 0; i < value.items->count; i++)
            collection_push(run, elements, value_string(value.items->keys[i]));
    } else if (value.type != VALUE_UNDEFINED) {
        value_fail(run, value, "loop over");
    }
    return elements;
}

struct value value_pairs(struct run *run, struct value dict, enum value_type type)
{
    if (dict.type != VALUE_DICT)
        value_fail(run, dict, "take the items of");
    struct value pairs = value_collection(run, type);
    for (size_t i = 0; i < dict.items->count; i++) {
        struct value pair = value_collection(run, VALUE_TUPLE);
        collection_push(run, pair.items, value_string(dict.items->keys[i]));
        collection_push(run, pair.items, dict.items->values[i]);
        collection_push(run, pairs.items, pair);
    }
    return pairs;
}

void value_fail(struct run *run, struct value value, const char *use)
{
    static const char *const names[] = {
        [VALUE_NONE] = "null",       [VALUE_BOOL] = "a boolean",
        [VALUE_INT] = "an integer",  [VALUE_FLOAT] = "a float",
        [VALUE_STRING] = "a string", [VALUE_LIST] = "a list",
        [VALUE_TUPLE] = "a tuple",   [VALUE_GENERATOR] = "a generator",
        [VALUE_DICT] = "an object",  [VALUE_NAMESPACE] = "a namespace",
        [VALUE_MACRO] = "a macro",   [VALUE_METHOD] = "a method",
    };
    if (value.type == VALUE_UNDEFINED)
        run_fail(run, "cannot %s `%.*s`, which is undefined", use, STR_FMT(value.text));
    run_fail(run, "cannot %s %s", use,
             value.is_markup ? "the result of `safe`" : names[value.type]);
}

struct str value_need_string(struct run *run, struct value value, const char *use)
{
    if (value.type != VALUE_STRING || value.is_markup)
        value_fail(run, value, use);
    run_charge_bytes(run, value.text.len);
    return value.text;
}

int64_t value_need_int(struct run *run, struct value value, const char *use)
{
    if (!value_is_int(value))
        value_fail(run, value, use);
    return value.integer;
}
