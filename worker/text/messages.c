#include "worker/text/messages.h"

#define NO_TOOLS "this model's chat template does not support tools"

struct converter {
    struct run *run;
    struct message_rules rules;
    struct jreader **reader;
    size_t index; /* of the message at hand */
};

[[noreturn]] static void refuse(const struct converter *converter, const char *why)
{
    run_fail(converter->run, "messages[%zu]: %s", converter->index, why);
}

static struct str part_text(const struct converter *converter, const struct jvalue *part)
{
    if (jvalue_is(part, JVALUE_STRING))
        return part->text;
    struct str type = jvalue_text(jvalue_get(part, "type")), text = {};
    if (str_is(type, "text") || str_is(type, "input_text") || str_is(type, "output_text"))
        text = jvalue_text(jvalue_get(part, "text"));
    else if (str_is(type, "refusal"))
        text = jvalue_text(jvalue_get(part, "refusal"));
    else
        run_fail(converter->run,
                 "messages[%zu]: this model reads only text, not content of type \"%.*s\"",
                 converter->index, STR_FMT(type));
    if (!text.data)
        refuse(converter, "a text part has no text");
    return text;
}

static struct value convert_content(const struct converter *converter, const struct jvalue *content)
{
    if (!content || jvalue_is(content, JVALUE_STRING))
        return value_string(jvalue_text(content));
    if (!jvalue_is(content, JVALUE_ARRAY))
        refuse(converter, "`content` must be a string, an array of parts or null");
    struct run *run = converter->run;
    size_t start = run->out->len;
    JVALUE_EACH (part, content) {
        if (part != jvalue_first(content))
            run_write(run, STR("\n"));
        run_write(run, part_text(converter, part));
    }
    return value_string(run_take(run, start));
}

static struct value parse_arguments(const struct converter *converter, struct str text)
{
    struct run *run = converter->run;
    if (!text.len || str_is(text, "null"))
        return value_collection(run, VALUE_DICT);
    if (!*converter->reader && !(*converter->reader = jreader_new())) {
        run->out->failed = true;
        run_fail(run, "out of memory");
    }
    struct error why;
    const struct jvalue *parsed = jreader_parse(*converter->reader, text, &why);
    if (!parsed)
        run_fail(run, "messages[%zu]: a tool call's `arguments`: %s", converter->index,
                 why.message);
    if (jreader_saw_broken_escape(*converter->reader))
        refuse(converter, "a tool call's `arguments` has a broken escape");
    return value_from_json(run, parsed, true);
}

static struct value convert_call(const struct converter *converter, const struct jvalue *json)
{
    struct run *run = converter->run;
    const struct jvalue *function = jvalue_get(json, "function");
    if (!jvalue_text(jvalue_get(function, "name")).len)
        refuse(converter, "a tool call has no `function.name`");
    struct value call = value_from_json(run, json, false);
    const struct jvalue *arguments = jvalue_get(function, "arguments");
    if (!arguments || jvalue_is(arguments, JVALUE_STRING))
        collection_set(run, collection_find(run, call.items, STR("function"))->items,
                       STR("arguments"),
                       parse_arguments(converter, arguments ? arguments->text : STR("")));
    return call;
}

/* Templates test `'tool_calls' in message`, so an empty list is left out. */
static void add_calls(const struct converter *converter, struct value message,
                      const struct jvalue *json)
{
    if (json && !jvalue_is(json, JVALUE_ARRAY))
        refuse(converter, "`tool_calls` must be an array");
    if (!jvalue_first(json))
        return;
    if (!converter->rules.has_tools)
        refuse(converter, "it has `tool_calls`, but " NO_TOOLS);
    struct value calls = value_collection(converter->run, VALUE_LIST);
    JVALUE_EACH (call, json)
        collection_push(converter->run, calls.items, convert_call(converter, call));
    collection_set(converter->run, message.items, STR("tool_calls"), calls);
}

static struct value convert_message(const struct converter *converter, const struct jvalue *json)
{
    /* Clients and templates each know reasoning by one of several names. */
    static const struct {
        const char *from, *to;
    } copied[] = {
        {"name", "name"},
        {"tool_call_id", "tool_call_id"},
        {"reasoning", "reasoning"},
        {"reasoning", "reasoning_content"},
        {"reasoning", "thinking"},
        {"reasoning_content", "reasoning_content"},
        {"reasoning_content", "thinking"},
    };
    struct run *run = converter->run;
    struct str role = jvalue_text(jvalue_get(json, "role"));
    if (str_is(role, "developer") && !converter->rules.has_developer_role)
        role = STR("system");
    if (!role.len)
        refuse(converter, "a message must be an object with a `role`");
    struct value content = convert_content(converter, jvalue_get(json, "content"));
    content.mark = (uint32_t)converter->index + 1;

    struct value message = value_collection(run, VALUE_DICT);
    collection_set(run, message.items, STR("role"), value_string(role));
    collection_set(run, message.items, STR("content"), content);
    add_calls(converter, message, jvalue_get(json, "tool_calls"));
    for (size_t i = 0; i < COUNT(copied); i++) {
        struct str text = jvalue_text(jvalue_get(json, copied[i].from));
        if (text.data)
            collection_set(run, message.items, str_from(copied[i].to), value_string(text));
    }
    return message;
}

struct value messages_convert(struct run *run, const struct jvalue *messages,
                              struct message_rules rules, struct jreader **reader)
{
    if (!jvalue_is(messages, JVALUE_ARRAY) || !messages->count)
        run_fail(run, "`messages` must be an array with at least one message");
    struct converter converter = {.run = run, .rules = rules, .reader = reader};
    struct value list = value_collection(run, VALUE_LIST);
    JVALUE_EACH (message, messages) {
        collection_push(run, list.items, convert_message(&converter, message));
        converter.index++;
    }
    return list;
}

struct value messages_convert_tools(struct run *run, const struct jvalue *tools,
                                    struct message_rules rules)
{
    if (tools && !jvalue_is(tools, JVALUE_ARRAY))
        run_fail(run, "`tools` must be an array");
    if (!jvalue_first(tools))
        return value_none();
    if (!rules.has_tools)
        run_fail(run, "the request has `tools`, but " NO_TOOLS);
    JVALUE_EACH (tool, tools)
        if (!jvalue_text(jvalue_get(jvalue_get(tool, "function"), "name")).len)
            run_fail(run, "each of `tools` must have a `function.name`");
    struct value list = value_collection(run, VALUE_LIST);
    JVALUE_EACH (tool, tools) {
        /* Templates show all of a tool, and a breakpoint that moves must not change the prompt. */
        struct value shown = value_collection(run, VALUE_DICT);
        JVALUE_EACH (member, tool)
            if (!str_is(member->key, "cache_control"))
                collection_set(run, shown.items, member->key, value_from_json(run, member, false));
        collection_push(run, list.items, shown);
    }
    return list;
}
