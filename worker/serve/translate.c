#include "worker/serve/translate.h"

struct translator {
    struct buf *values; /* struct jvalue: the flat tree being written */
    struct buf *parts;  /* uint32_t: the key's part for each message written */
    uint32_t part;
    size_t breakpoints;
    struct refusal *refusal;
    bool failed;
};

/* ---- Writing a tree ---- */

static size_t next_index(const struct translator *out)
{
    return out->values->len / sizeof(struct jvalue);
}

static struct jvalue *value_at(const struct translator *out, size_t index)
{
    return (struct jvalue *)out->values->data + index;
}

/* Returns its index, with which end_parent() closes an array or object. */
static size_t put_value(struct translator *out, const char *key, enum jvalue_type type,
                        struct str text)
{
    size_t index = next_index(out);
    struct jvalue value = {.type = type, .span = 1, .key = str_from(key), .text = text};
    buf_append(out->values, &value, sizeof value);
    return index;
}

static size_t begin_parent(struct translator *out, const char *key, enum jvalue_type type)
{
    return put_value(out, key, type, (struct str){});
}

static void end_parent(struct translator *out, size_t index)
{
    if (out->values->failed)
        return;
    struct jvalue *parent = value_at(out, index);
    parent->span = (uint32_t)(next_index(out) - index);
    JVALUE_EACH (child, parent)
        parent->count++;
}

static void put_string(struct translator *out, const char *key, struct str text)
{
    put_value(out, key, JVALUE_STRING, text);
}

/* Copies a member of `object`, if it has it, under another key. */
static void put_member(struct translator *out, const char *key, const struct jvalue *object,
                       const char *name)
{
    const struct jvalue *value = jvalue_get(object, name);
    size_t index = next_index(out);
    if (value)
        buf_append(out->values, value, value->span * sizeof *value);
    if (value && !out->values->failed)
        value_at(out, index)->key = str_from(key);
}

/* ---- Blocks ---- */

/* Keeps the first fault, and names the part of the body that has it. */
PRINTF_LIKE(2) static void fault(struct translator *out, const char *format, ...)
{
    if (out->failed)
        return;
    struct error why;
    va_list args;
    va_start(args, format);
    error_vset(&why, format, args);
    va_end(args);
    if (out->part >= KEY_PART_MESSAGES)
        error_wrap(&why, "messages[%u]", out->part - KEY_PART_MESSAGES);
    else if (out->part == KEY_PART_SYSTEM)
        error_wrap(&why, "system");
    out->failed = refuse(out->refusal, "%s", why.message);
}

static void count_breakpoint(struct translator *out, const struct jvalue *holder)
{
    const struct jvalue *control = jvalue_get(holder, "cache_control");
    const struct jvalue *ttl = jvalue_get(control, "ttl");
    if (!control)
        return;
    if (!str_is(jvalue_text(jvalue_get(control, "type")), "ephemeral"))
        fault(out, "the 'type' of 'cache_control' must be \"ephemeral\"");
    if (ttl && !str_is(jvalue_text(ttl), "5m") && !str_is(jvalue_text(ttl), "1h"))
        fault(out, "the 'ttl' of 'cache_control' must be \"5m\" or \"1h\"");
    if (++out->breakpoints > TRANSLATE_BREAKPOINTS_MAX)
        fault(out, "at most %d blocks may have 'cache_control', and the body's own counts as one",
              TRANSLATE_BREAKPOINTS_MAX);
}

static void put_breakpoint(struct translator *out, const struct jvalue *block)
{
    count_breakpoint(out, block);
    put_member(out, "cache_control", block, "cache_control");
}

static bool is_type(const struct jvalue *block, const char *type)
{
    return str_is(jvalue_text(jvalue_get(block, "type")), type);
}

enum place { IN_TURN, IN_RESULT };

/* Of a bare string, a text block, or a document of plain text. An agent cannot take back what a
 * tool has returned, so refusing a picture there would end its conversation; the model is told
 * instead. */
static struct str text_of(struct translator *out, const struct jvalue *block, enum place place)
{
    const struct jvalue *source = jvalue_get(block, "source"), *text = block;
    struct str type = jvalue_text(jvalue_get(block, "type"));
    if (str_is(type, "text"))
        text = jvalue_get(block, "text");
    else if (str_is(type, "document") && is_type(source, "text"))
        text = jvalue_get(source, "data");
    else if (place == IN_RESULT && str_is(type, "tool_reference"))
        text = jvalue_get(block, "tool_name");
    else if (place == IN_RESULT && (str_is(type, "image") || str_is(type, "document")))
        return STR("[Left out: this model reads only text.]");
    else if (type.len)
        fault(out, "this model reads only text here, not a block of type \"%.*s\"", QUOTED(type));
    if (!jvalue_is(text, JVALUE_STRING))
        fault(out, "content must be a string, or blocks that each have a 'type' and their text");
    return jvalue_text(text);
}

static void put_text(struct translator *out, const struct jvalue *block, enum place place)
{
    struct str text = text_of(out, block, place);
    size_t part = begin_parent(out, nullptr, JVALUE_OBJECT);
    put_string(out, "type", STR("text"));
    put_string(out, "text", text);
    put_breakpoint(out, block);
    end_parent(out, part);
}

/* Content that is no array is its own single block. */
static const struct jvalue *first_block(const struct jvalue *content)
{
    return jvalue_is(content, JVALUE_ARRAY) ? jvalue_first(content) : content;
}

static const struct jvalue *next_block(const struct jvalue *content, const struct jvalue *block)
{
    return block == content ? nullptr : jvalue_next(content, block);
}

static void put_texts(struct translator *out, const struct jvalue *content, enum place place)
{
    size_t parts = begin_parent(out, "content", JVALUE_ARRAY);
    for (const struct jvalue *block = first_block(content); block;
         block = next_block(content, block))
        put_text(out, block, place);
    end_parent(out, parts);
}

/* ---- Messages ---- */

static size_t begin_message(struct translator *out, struct str role)
{
    buf_append(out->parts, &out->part, sizeof out->part);
    size_t message = begin_parent(out, nullptr, JVALUE_OBJECT);
    put_string(out, "role", role);
    return message;
}

static void put_system(struct translator *out, const struct jvalue *content)
{
    size_t message = begin_message(out, STR("system"));
    put_texts(out, content, IN_TURN);
    end_parent(out, message);
}

static void put_result(struct translator *out, const struct jvalue *block)
{
    size_t message = begin_message(out, STR("tool"));
    put_member(out, "tool_call_id", block, "tool_use_id");
    put_texts(out, jvalue_get(block, "content"), IN_RESULT);
    put_breakpoint(out, block);
    end_parent(out, message);
}

/* Writes at least one message. */
static void put_user(struct translator *out, const struct jvalue *content)
{
    const struct jvalue *block = first_block(content);
    do {
        if (is_type(block, "tool_result")) {
            put_result(out, block);
            block = next_block(content, block);
            continue;
        }
        size_t message = begin_message(out, STR("user"));
        size_t parts = begin_parent(out, "content", JVALUE_ARRAY);
        for (; block && !is_type(block, "tool_result"); block = next_block(content, block))
            put_text(out, block, IN_TURN);
        end_parent(out, parts);
        end_parent(out, message);
    } while (block);
}

static void put_call(struct translator *out, const struct jvalue *block)
{
    if (!jvalue_text(jvalue_get(block, "name")).len ||
        !jvalue_is(jvalue_get(block, "input"), JVALUE_OBJECT))
        fault(out, "a tool_use block must have a 'name', and an object as its 'input'");
    size_t call = begin_parent(out, nullptr, JVALUE_OBJECT);
    put_member(out, "id", block, "id");
    put_string(out, "type", STR("function"));
    size_t function = begin_parent(out, "function", JVALUE_OBJECT);
    put_member(out, "name", block, "name");
    put_member(out, "arguments", block, "input");
    end_parent(out, function);
    put_breakpoint(out, block);
    end_parent(out, call);
}

static void put_said(struct translator *out, const char *key, const struct jvalue *content)
{
    size_t parts = begin_parent(out, key, JVALUE_ARRAY);
    for (const struct jvalue *block = first_block(content); block;
         block = next_block(content, block))
        if (!is_type(block, "tool_use") && !is_type(block, "thinking") &&
            !is_type(block, "redacted_thinking"))
            put_text(out, block, IN_TURN);
    end_parent(out, parts);
}

static void put_assistant(struct translator *out, const struct jvalue *content)
{
    size_t message = begin_message(out, STR("assistant"));
    put_said(out, "content", content);
    JVALUE_EACH (block, content)
        if (is_type(block, "thinking"))
            put_member(out, "reasoning_content", block, "thinking");
    size_t calls = begin_parent(out, "tool_calls", JVALUE_ARRAY);
    JVALUE_EACH (block, content)
        if (is_type(block, "tool_use"))
            put_call(out, block);
    end_parent(out, calls);
    end_parent(out, message);
}

static bool has_calls(const struct jvalue *content)
{
    JVALUE_EACH (block, content)
        if (is_type(block, "tool_use"))
            return true;
    return false;
}

/* Returns the content of the prefill, which it leaves out; or null. */
static const struct jvalue *put_turns(struct translator *out, const struct jvalue *messages,
                                      bool may_prefill)
{
    JVALUE_EACH (message, messages) {
        out->part++;
        struct str role = jvalue_text(jvalue_get(message, "role"));
        const struct jvalue *content = jvalue_get(message, "content");
        if (!content)
            fault(out, "a message must have 'content'");
        else if (str_is(role, "user"))
            put_user(out, content);
        else if (str_is(role, "system"))
            put_system(out, content);
        else if (!str_is(role, "assistant"))
            fault(out, "'role' must be \"user\", \"assistant\" or \"system\"");
        else if (may_prefill && !jvalue_next(messages, message) && !has_calls(content))
            return content;
        else
            put_assistant(out, content);
    }
    return nullptr;
}

/* ---- The body ---- */

static void put_tool(struct translator *out, const struct jvalue *tool)
{
    struct str type = jvalue_text(jvalue_get(tool, "type"));
    if (type.len && !str_is(type, "custom"))
        fault(out, "'tools' has one of type \"%.*s\", but this worker has no built-in tools",
              QUOTED(type));
    if (!jvalue_text(jvalue_get(tool, "name")).len ||
        !jvalue_is(jvalue_get(tool, "input_schema"), JVALUE_OBJECT))
        fault(out, "each of 'tools' must have a 'name' and an 'input_schema'");
    size_t wrapper = begin_parent(out, nullptr, JVALUE_OBJECT);
    put_string(out, "type", STR("function"));
    size_t function = begin_parent(out, "function", JVALUE_OBJECT);
    put_member(out, "name", tool, "name");
    put_member(out, "description", tool, "description");
    put_member(out, "parameters", tool, "input_schema");
    put_member(out, "strict", tool, "strict");
    end_parent(out, function);
    put_breakpoint(out, tool);
    end_parent(out, wrapper);
}

/* In this API a model thinks only when asked to. The client's own options come later, and win. */
static void put_kwargs(struct translator *out, const struct jvalue *body)
{
    const struct jvalue *thinking = jvalue_get(body, "thinking");
    const struct jvalue *own = jvalue_get(body, "chat_template_kwargs");
    bool thinks = thinking && !is_type(thinking, "disabled");
    size_t kwargs = begin_parent(out, "kwargs", JVALUE_OBJECT);
    put_value(out, "enable_thinking", thinks ? JVALUE_TRUE : JVALUE_FALSE, (struct str){});
    if (jvalue_is(own, JVALUE_OBJECT))
        buf_append(out->values, own + 1, (own->span - 1) * sizeof *own);
    end_parent(out, kwargs);
}

static void put_body(struct translator *out, const struct jvalue *body, bool may_prefill)
{
    size_t root = begin_parent(out, nullptr, JVALUE_OBJECT);
    count_breakpoint(out, body);
    put_kwargs(out, body);
    size_t tools = begin_parent(out, "tools", JVALUE_ARRAY);
    JVALUE_EACH (tool, jvalue_get(body, "tools"))
        put_tool(out, tool);
    end_parent(out, tools);

    out->part = KEY_PART_SYSTEM;
    size_t messages = begin_parent(out, "messages", JVALUE_ARRAY);
    const struct jvalue *system = jvalue_get(body, "system");
    if (jvalue_text(system).len || jvalue_first(system))
        put_system(out, system);
    else if (system && system->type != JVALUE_STRING && system->type != JVALUE_ARRAY)
        fault(out, "it must be a string or an array of text blocks");
    const struct jvalue *prefill = put_turns(out, jvalue_get(body, "messages"), may_prefill);
    end_parent(out, messages);
    if (prefill)
        put_said(out, "prefill", prefill);
    end_parent(out, root);
}

int translate_messages(struct intake *intake, const struct jvalue *body, struct intake_chat *chat,
                       struct refusal *refusal)
{
    struct translator out = {&intake->translation, &intake->parts, .refusal = refusal};
    buf_clear(out.values);
    buf_clear(out.parts);
    put_body(&out, body, !intake->reads_prefix);
    if (out.failed)
        return -1;
    if (out.values->failed || out.parts->failed)
        return refuse_no_memory(refusal);

    const struct jvalue *root = value_at(&out, 0);
    chat->messages = jvalue_get(root, "messages");
    chat->tools = jvalue_get(root, "tools");
    chat->kwargs = jvalue_get(root, "kwargs");
    chat->prefill = jvalue_get(root, "prefill");
    chat->parts = (const uint32_t *)out.parts->data;
    if (!chat->messages->count)
        return refuse(refusal, "'messages' must have a user's turn");
    return 0;
}
