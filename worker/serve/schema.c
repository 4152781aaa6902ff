#include "worker/serve/schema.h"

#include <math.h>

#include "worker/text/utf8.h"

/* References can make a small schema loop, or branch without end. */
enum { STEPS_MAX = 1000000, DEPTH_MAX = 4 * JREAD_DEPTH_MAX };

/* A keyword is applied to a value, within the schema that has it. */
struct check {
    const struct jvalue *root, *schema;
    size_t *steps;
    unsigned depth;
};

static bool accepts(struct check check, const struct jvalue *schema, const struct jvalue *value);

static bool spend(struct check check, size_t steps)
{
    *check.steps += steps;
    return *check.steps <= STEPS_MAX;
}

/* Unlike jvalue_get(), this finds a null. */
static const struct jvalue *member_of(struct check check, const struct jvalue *object,
                                      struct str key)
{
    const struct jvalue *found = nullptr;
    if (jvalue_is(object, JVALUE_OBJECT) && spend(check, object->count))
        JVALUE_EACH (member, object)
            if (str_equal(member->key, key))
                found = member;
    return found;
}

static bool is_equal(struct check check, const struct jvalue *a, const struct jvalue *b)
{
    if (!b || a->type != b->type || a->span != b->span || !spend(check, 1))
        return false;
    if (a->type == JVALUE_NUMBER)
        return a->number == b->number;
    if (a->type == JVALUE_STRING)
        return str_equal(a->text, b->text);
    const struct jvalue *beside = jvalue_first(b);
    JVALUE_EACH (child, a) {
        if (!is_equal(check, child,
                      a->type == JVALUE_ARRAY ? beside : member_of(check, b, child->key)))
            return false;
        beside = beside ? jvalue_next(b, beside) : nullptr;
    }
    return true;
}

/* ---- Keywords. As in the standard, one that is about another type of value accepts it. ---- */

typedef bool keyword_fn(struct check check, const struct jvalue *rule, const struct jvalue *value);

static bool passes_any(struct check check, keyword_fn *test, const struct jvalue *rules,
                       const struct jvalue *value)
{
    JVALUE_EACH (rule, rules)
        if (spend(check, 1) && test(check, rule, value))
            return true;
    return false;
}

static bool has_type(struct check check, const struct jvalue *rule, const struct jvalue *value)
{
    static const char *const names[] = {
        [JVALUE_NULL] = "null",     [JVALUE_FALSE] = "boolean", [JVALUE_TRUE] = "boolean",
        [JVALUE_NUMBER] = "number", [JVALUE_STRING] = "string", [JVALUE_ARRAY] = "array",
        [JVALUE_OBJECT] = "object",
    };
    if (rule->type == JVALUE_ARRAY)
        return passes_any(check, has_type, rule, value);
    if (str_is(jvalue_text(rule), "integer"))
        return value->type == JVALUE_NUMBER && value->number == trunc(value->number);
    return str_is(jvalue_text(rule), names[value->type]);
}

static bool is_listed(struct check check, const struct jvalue *rule, const struct jvalue *value)
{
    return passes_any(check, is_equal, rule, value);
}

static bool fits_any(struct check check, const struct jvalue *rule, const struct jvalue *value)
{
    return passes_any(check, accepts, rule, value);
}

static bool fits_all(struct check check, const struct jvalue *rule, const struct jvalue *value)
{
    JVALUE_EACH (schema, rule)
        if (!accepts(check, schema, value))
            return false;
    return true;
}

/* Of an object, and not of another type of value. */
static const struct jvalue *if_object(const struct jvalue *value)
{
    return value->type == JVALUE_OBJECT ? value : nullptr;
}

static bool properties_fit(struct check check, const struct jvalue *rule,
                           const struct jvalue *value)
{
    JVALUE_EACH (member, if_object(value)) {
        const struct jvalue *schema = member_of(check, rule, member->key);
        if (schema && !accepts(check, schema, member))
            return false;
    }
    return true;
}

static bool other_properties_fit(struct check check, const struct jvalue *rule,
                                 const struct jvalue *value)
{
    const struct jvalue *named = member_of(check, check.schema, STR("properties"));
    JVALUE_EACH (member, if_object(value))
        if (!member_of(check, named, member->key) && !accepts(check, rule, member))
            return false;
    return true;
}

static bool has_required(struct check check, const struct jvalue *rule, const struct jvalue *value)
{
    JVALUE_EACH (name, rule)
        if (!spend(check, 1) || (if_object(value) && !member_of(check, value, jvalue_text(name))))
            return false;
    return true;
}

static bool items_fit(struct check check, const struct jvalue *rule, const struct jvalue *value)
{
    JVALUE_EACH (item, value->type == JVALUE_ARRAY ? value : nullptr)
        if (!accepts(check, rule, item))
            return false;
    return true;
}

static bool fits_reference(struct check check, const struct jvalue *rule,
                           const struct jvalue *value)
{
    struct str path = jvalue_text(rule);
    const struct jvalue *target = str_is(str_cut(&path, '/'), "#") ? check.root : nullptr;
    while (target && path.len)
        target = member_of(check, target, str_cut(&path, '/'));
    return target && accepts(check, target, value);
}

/* ---- The table ---- */

enum holds { HOLDS_DATA, HOLDS_SCHEMA, HOLDS_SCHEMAS };
enum side { BELOW = 1, AT = 2, ABOVE = 4 };

/* One with neither `test` nor `sides` asks nothing of a value. */
static const struct keyword {
    const char *name;
    keyword_fn *test;
    enum holds holds;
    /* A bound: the size of a value of this type must lie on one of these sides of it. */
    enum jvalue_type bounds;
    unsigned sides;
} keywords[] = {
    {"type", .test = has_type},
    {"enum", .test = is_listed},
    {"const", .test = is_equal},
    {"required", .test = has_required},
    {"$ref", .test = fits_reference},
    {"properties", properties_fit, .holds = HOLDS_SCHEMAS},
    {"additionalProperties", other_properties_fit, .holds = HOLDS_SCHEMA},
    {"items", items_fit, .holds = HOLDS_SCHEMA},
    {"anyOf", fits_any, .holds = HOLDS_SCHEMAS},
    {"allOf", fits_all, .holds = HOLDS_SCHEMAS},
    {"minimum", .bounds = JVALUE_NUMBER, .sides = AT | ABOVE},
    {"maximum", .bounds = JVALUE_NUMBER, .sides = AT | BELOW},
    {"exclusiveMinimum", .bounds = JVALUE_NUMBER, .sides = ABOVE},
    {"exclusiveMaximum", .bounds = JVALUE_NUMBER, .sides = BELOW},
    {"minLength", .bounds = JVALUE_STRING, .sides = AT | ABOVE},
    {"maxLength", .bounds = JVALUE_STRING, .sides = AT | BELOW},
    {"minItems", .bounds = JVALUE_ARRAY, .sides = AT | ABOVE},
    {"maxItems", .bounds = JVALUE_ARRAY, .sides = AT | BELOW},
    {"$defs", .holds = HOLDS_SCHEMAS},
    {"definitions", .holds = HOLDS_SCHEMAS},
    {.name = "$comment"},
    {.name = "$schema"},
    {.name = "default"},
    {.name = "deprecated"},
    {.name = "description"},
    {.name = "examples"},
    {.name = "title"},
};

static const struct keyword *keyword_of(const struct jvalue *rule)
{
    for (size_t i = 0; i < COUNT(keywords); i++)
        if (str_is(rule->key, keywords[i].name))
            return &keywords[i];
    return nullptr;
}

static bool is_within(struct check check, const struct keyword *keyword, const struct jvalue *rule,
                      const struct jvalue *value)
{
    if (value->type != keyword->bounds)
        return true;
    if (rule->type != JVALUE_NUMBER || !spend(check, value->text.len / 16))
        return false;
    double size = value->type == JVALUE_NUMBER   ? value->number
                  : value->type == JVALUE_STRING ? (double)utf8_count(value->text)
                                                 : (double)value->count;
    return keyword->sides & (size < rule->number ? BELOW : size > rule->number ? ABOVE : AT);
}

static bool accepts(struct check check, const struct jvalue *schema, const struct jvalue *value)
{
    if (++check.depth > DEPTH_MAX || !spend(check, 1))
        return false;
    if (schema->type != JVALUE_OBJECT)
        return schema->type == JVALUE_TRUE;
    check.schema = schema;
    JVALUE_EACH (rule, schema) {
        const struct keyword *keyword = keyword_of(rule);
        if (!keyword || !spend(check, 1) || (keyword->test && !keyword->test(check, rule, value)) ||
            (keyword->sides && !is_within(check, keyword, rule, value)))
            return false;
    }
    return true;
}

bool schema_accepts(const struct jvalue *schema, const struct jvalue *value)
{
    size_t steps = 0;
    return accepts((struct check){.root = schema, .steps = &steps}, schema, value) &&
           steps <= STEPS_MAX;
}

const struct jvalue *schema_find_unchecked(const struct jvalue *schema)
{
    JVALUE_EACH (rule, if_object(schema)) {
        const struct keyword *keyword = keyword_of(rule);
        if (!keyword || (keyword->holds == HOLDS_SCHEMA && rule->type == JVALUE_ARRAY))
            return rule;
        const struct jvalue *found =
            keyword->holds == HOLDS_SCHEMA ? schema_find_unchecked(rule) : nullptr;
        JVALUE_EACH (inner, keyword->holds == HOLDS_SCHEMAS ? rule : nullptr)
            found = found ? found : schema_find_unchecked(inner);
        if (found)
            return found;
    }
    return nullptr;
}
