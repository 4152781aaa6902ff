#include "worker/text/chat.h"

#include <stdlib.h>

#include "worker/text/files.h"
#include "worker/text/jinja/template.h"
#include "worker/text/messages.h"

/* Far above what a real template needs for a prompt that fits any context. */
static const struct run_limits render_limits = {
    .steps = 50000000,
    .memory_bytes = 512 * MIB,
    .output_bytes = 64 * MIB,
};

struct chat {
    struct jinja_template *template;
    struct jinja_template *tool_template; /* for requests with tools, if the model has a second */
    struct buf special_tokens[TEXT_TOKEN_NAMES];
    struct message_rules rules;
    enum reply_tools call_form;
    bool thinks;
};

struct rendering {
    const struct chat *chat;
    const struct chat_request *request;
    struct jreader *reader;
};

static void add_kwargs(struct run *run, struct collection *variables, const struct jvalue *json)
{
    if (!jvalue_is(json, JVALUE_OBJECT))
        run_fail(run, "`chat_template_kwargs` must be an object");
    const struct collection *kwargs = value_from_json(run, json, false).items;
    for (size_t i = 0; i < kwargs->count; i++) {
        struct str key = kwargs->keys[i];
        if (str_is(key, "messages") || str_is(key, "tools"))
            run_fail(run, "`chat_template_kwargs` cannot set `%.*s`", STR_FMT(key));
        collection_set(run, variables, key, kwargs->values[i]);
    }
}

static void render(struct run *run, void *context)
{
    struct rendering *rendering = context;
    const struct chat *chat = rendering->chat;
    const struct chat_request *request = rendering->request;
    struct value messages =
        messages_convert(run, request->messages, chat->rules, &rendering->reader);
    struct value tools = messages_convert_tools(run, request->tools, chat->rules);

    struct collection variables = {};
    collection_set(run, &variables, STR("messages"), messages);
    collection_set(run, &variables, STR("tools"), tools);
    collection_set(run, &variables, STR("documents"), value_none());
    collection_set(run, &variables, STR("add_generation_prompt"),
                   value_bool(request->add_generation_prompt));
    for (size_t i = 0; i < TEXT_TOKEN_NAMES; i++)
        if (chat->special_tokens[i].len)
            collection_set(run, &variables, str_from(text_token_names[i]),
                           value_string(buf_str(&chat->special_tokens[i])));
    if (request->kwargs)
        add_kwargs(run, &variables, request->kwargs);

    size_t *ends = request->content_ends, count = ends ? messages.items->count : 0;
    for (size_t i = 0; i < count; i++)
        ends[i] = 0;
    template_render(value_truth(tools) && chat->tool_template ? chat->tool_template
                                                              : chat->template,
                    run, &variables);
    for (size_t i = 1; i < count; i++)
        ends[i] = MAX(ends[i], ends[i - 1]);
}

int chat_render(const struct chat *chat, const struct chat_request *request, struct buf *prompt,
                struct error *error)
{
    struct rendering rendering = {.chat = chat, .request = request};
    struct run run = {
        .limits = render_limits, .out = prompt, .error = error, .mark_ends = request->content_ends};
    int result = run_protected(&run, render, &rendering);
    run_free(&run);
    jreader_free(rendering.reader);
    return result;
}

/* The form of the call in `prompt`, which rendered `trial` below. */
static enum reply_tools read_call_form(struct str prompt)
{
    if (!str_contains(prompt, "trial description"))
        return REPLY_TOOLS_NONE;
    if (str_contains(prompt, "<tool_call>\n{\"name\": \"trial\"") ||
        str_contains(prompt, "<tool_call>{\"name\": \"trial\""))
        return REPLY_TOOLS_HERMES;
    if (str_contains(prompt, "\n\n{\"name\": \"trial\", \"parameters\": {"))
        return REPLY_TOOLS_LLAMA3;
    return REPLY_TOOLS_NONE;
}

/* Learns what the template does with tools by giving it one, and a call to it. */
static int try_tools(struct chat *chat, struct error *error)
{
    static const char trial[] =
        "{\"tools\": [{\"type\": \"function\", \"function\": {\"name\": \"trial\","
        "   \"description\": \"trial description\", \"parameters\": {\"type\": \"object\","
        "   \"properties\": {\"a\": {\"type\": \"string\", \"description\": \"a\"}}}}}],"
        " \"messages\": [{\"role\": \"user\", \"content\": \"a\"},"
        "   {\"role\": \"assistant\", \"tool_calls\": [{\"id\": \"a\", \"type\": \"function\","
        "     \"function\": {\"name\": \"trial\", \"arguments\": {\"a\": \"a\"}}}]}]}";
    struct jreader *reader = jreader_new();
    const struct jvalue *root = reader ? jreader_parse(reader, str_from(trial), error) : nullptr;
    struct chat_request request = {.messages = jvalue_get(root, "messages"),
                                   .tools = jvalue_get(root, "tools")};
    struct buf prompt = {};
    chat->rules.has_tools = true;
    if (root && !chat_render(chat, &request, &prompt, error))
        chat->call_form = read_call_form(buf_str(&prompt));
    chat->rules.has_tools = chat->call_form != REPLY_TOOLS_NONE;
    int result = root && !prompt.failed ? 0 : error_set(error, "out of memory");
    buf_free(&prompt);
    jreader_free(reader);
    return result;
}

/* The config holds one template, or a list of named ones. */
static struct str configured_source(const struct text_config *config, const char *name)
{
    const struct jvalue *templates = jvalue_get(config->root, "chat_template");
    JVALUE_EACH (entry, templates)
        if (str_is(jvalue_text(jvalue_get(entry, "name")), name))
            return jvalue_text(jvalue_get(entry, "template"));
    return jvalue_text(strcmp(name, "default") ? nullptr : templates);
}

static int read_sources(const char *folder, const struct text_config *config, struct buf *source,
                        struct buf *tool_source, struct error *error)
{
    int found = text_file_read(folder, "chat_template.jinja", source, error);
    if (found > 0)
        found =
            text_file_read(folder, "additional_chat_templates/tool_use.jinja", tool_source, error);
    else if (!found) {
        buf_put(source, configured_source(config, "default"));
        buf_put(tool_source, configured_source(config, "tool_use"));
    }
    return source->failed || tool_source->failed ? error_set(error, "out of memory")
                                                 : MIN(found, 0);
}

static int fill(struct chat *chat, const struct text_config *config, struct str source,
                struct str tool_source, struct error *error)
{
    chat->template = template_parse(source, error);
    if (!chat->template)
        return -1;
    if (tool_source.len) {
        chat->tool_template = template_parse(tool_source, error);
        if (!chat->tool_template)
            return error_wrap(error, "tool_use");
    }
    for (size_t i = 0; i < TEXT_TOKEN_NAMES; i++) {
        buf_put(&chat->special_tokens[i],
                text_token_content(text_config_special(config, text_token_names[i])));
        if (chat->special_tokens[i].failed)
            return error_set(error, "out of memory");
    }
    chat->rules.has_developer_role =
        str_contains(source, "'developer'") || str_contains(source, "\"developer\"");
    chat->thinks = str_contains(source, "<think>");
    return try_tools(chat, error);
}

int chat_load(const char *folder, struct chat **chat, struct error *error)
{
    struct text_config config;
    struct buf source = {}, tool_source = {};
    *chat = nullptr;
    int result = text_config_load(&config, folder, error);
    if (!result)
        result = read_sources(folder, &config, &source, &tool_source, error);
    if (!result && source.len) {
        *chat = calloc(1, sizeof **chat);
        result = *chat ? fill(*chat, &config, buf_str(&source), buf_str(&tool_source), error)
                       : error_set(error, "out of memory");
        if (result) {
            error_wrap(error, "%s", folder);
            chat_free(*chat);
            *chat = nullptr;
        }
    }
    buf_free(&source);
    buf_free(&tool_source);
    text_config_free(&config);
    return result;
}

void chat_free(struct chat *chat)
{
    if (!chat)
        return;
    template_free(chat->template);
    template_free(chat->tool_template);
    for (size_t i = 0; i < TEXT_TOKEN_NAMES; i++)
        buf_free(&chat->special_tokens[i]);
    free(chat);
}

bool chat_supports_tools(const struct chat *chat)
{
    return chat->rules.has_tools;
}

static bool ends_with(struct str text, struct str suffix)
{
    return text.len >= suffix.len && str_equal(str_skip(text, text.len - suffix.len), suffix);
}

struct reply_format chat_reply_format(const struct chat *chat, struct str prompt, bool with_tools)
{
    struct reply_format format = {.tools = with_tools ? chat->call_form : REPLY_TOOLS_NONE};
    prompt = str_trim(prompt);
    if (chat->thinks && !ends_with(prompt, STR("</think>")))
        format.thinking =
            ends_with(prompt, STR("<think>")) ? REPLY_THINKING_OPEN : REPLY_THINKING_MAY_OPEN;
    return format;
}
