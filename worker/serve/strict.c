#include "worker/serve/strict.h"

#include <stdlib.h>

#include "worker/serve/schema.h"

static struct str name_of(const struct jvalue *tool)
{
    return jvalue_text(jvalue_get(jvalue_get(tool, "function"), "name"));
}

/* Null unless the tool is strict and has parameters. */
static const struct jvalue *schema_of(const struct jvalue *tool)
{
    const struct jvalue *function = jvalue_get(tool, "function");
    bool is_strict = jvalue_is(jvalue_get(function, "strict"), JVALUE_TRUE);
    return is_strict ? jvalue_get(function, "parameters") : nullptr;
}

static char *move_text(struct str *text, char *to)
{
    if (text->len)
        memcpy(to, text->data, text->len);
    text->data = to;
    return to + text->len;
}

/* One allocation: the values, then their text. */
static struct jvalue *copy_tree(const struct jvalue *root)
{
    size_t bytes = root->span * sizeof *root;
    for (size_t i = 0; i < root->span; i++)
        bytes += root[i].key.len + root[i].text.len;
    struct jvalue *copy = malloc(bytes);
    if (!copy)
        return nullptr;
    char *text = (char *)(copy + root->span);
    for (size_t i = 0; i < root->span; i++) {
        copy[i] = root[i];
        text = move_text(&copy[i].text, move_text(&copy[i].key, text));
    }
    return copy;
}

int strict_keep(struct request *request, const struct jvalue *tools, struct refusal *refusal)
{
    bool any = false;
    JVALUE_EACH (tool, tools) {
        const struct jvalue *schema = schema_of(tool);
        const struct jvalue *unchecked = schema ? schema_find_unchecked(schema) : nullptr;
        if (unchecked)
            return refuse_as(refusal, 400, "unsupported_parameter",
                             "this worker cannot check '%.*s' in the schema of the strict tool "
                             "'%.*s'; leave it out, or set 'strict' to false",
                             QUOTED(unchecked->key), QUOTED(name_of(tool)));
        any |= schema != nullptr;
    }
    return any && !(request->strict_tools = copy_tree(tools)) ? refuse_no_memory(refusal) : 0;
}

int strict_check_call(const struct request *request, struct str name, struct str arguments,
                      struct refusal *refusal)
{
    const struct jvalue *schema = nullptr;
    JVALUE_EACH (tool, request->strict_tools)
        if (!schema && str_equal(name_of(tool), name))
            schema = schema_of(tool);
    if (!schema)
        return 0;

    struct error ignored; /* the reply's reader has parsed the same text */
    struct jreader *reader = jreader_new();
    const struct jvalue *value = reader ? jreader_parse(reader, arguments, &ignored) : nullptr;
    int result = value ? 0 : refuse_no_memory(refusal);
    /* Not a 5xx, which a router would hold against the worker. */
    if (value && !schema_accepts(schema, value))
        result = refuse_as(refusal, 400, "tool_use_failed",
                           "the model called the strict tool '%.*s' with arguments that do not "
                           "fit its schema; ask again, or set 'strict' to false",
                           QUOTED(name));
    jreader_free(reader);
    return result;
}
