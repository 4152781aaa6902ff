#include <inttypes.h>

#include "worker/serve/fields.h"
#include "worker/serve/openai.h"

enum { COMPLETION_TOKENS_DEFAULT = 16 };

static void read_generation(struct fields *fields, enum api api, struct request *request)
{
    fields_read_generation(fields, "stop", request);
    request->samples = fields_int(fields, "n", 1, REQUEST_CHOICES_MAX, 1);
    int64_t tokens = api == API_COMPLETIONS ? COMPLETION_TOKENS_DEFAULT : INT32_MAX;
    tokens = fields_int(fields, "max_tokens", 1, INT32_MAX, tokens);
    request->output_tokens_max = fields_int(fields, "max_completion_tokens", 1, INT32_MAX, tokens);
    request->single_call = !fields_bool(fields, "parallel_tool_calls", true);

    struct fields options = *fields;
    options.body = fields_typed(&options, "stream_options", JVALUE_OBJECT, "an object");
    request->streams_usage = fields_bool(&options, "include_usage", false);
    fields->failed = options.failed;
}

static void read_tools(struct fields *fields, struct intake_chat *chat)
{
    chat->tools = fields_typed(fields, "tools", JVALUE_ARRAY, "an array");
    JVALUE_EACH (tool, chat->tools)
        if (!jvalue_text(jvalue_get(jvalue_get(tool, "function"), "name")).len)
            fields_fault(fields, "tools", "a list of functions, each with a name");

    const struct jvalue *choice = jvalue_get(fields->body, "tool_choice");
    chat->forced_tool = jvalue_text(jvalue_get(jvalue_get(choice, "function"), "name"));
    if (str_is(jvalue_text(choice), "none"))
        chat->calls = INTAKE_CALLS_NONE;
    else if (str_is(jvalue_text(choice), "required") || chat->forced_tool.len)
        chat->calls = INTAKE_CALLS_FORCED;
    else if (choice && !str_is(jvalue_text(choice), "auto"))
        fields_fault(fields, "tool_choice", "\"auto\", \"none\", \"required\" or one function");
}

static int read_chat(struct intake *intake, struct fields *fields, struct request *request)
{
    struct intake_chat chat = {.messages = jvalue_get(fields->body, "messages")};
    if (!jvalue_is(chat.messages, JVALUE_ARRAY) || !chat.messages->count)
        fields_fault(fields, "messages", "a non-empty array");
    read_tools(fields, &chat);
    return fields_add_chat(fields, intake, &chat, request);
}

static int add_prompt(struct intake *intake, const struct jvalue *prompt, bool add_special,
                      struct request *request, struct refusal *refusal)
{
    if (jvalue_is(prompt, JVALUE_STRING))
        return intake_add_text(intake, prompt->text, add_special, request, refusal);
    if (jvalue_is(prompt, JVALUE_ARRAY))
        return intake_add_ids(intake, prompt, request, refusal);
    return refuse(refusal, "'prompt' must be a string, an array of token ids, or a list of either");
}

static int read_prompts(struct intake *intake, struct fields *fields, struct request *request)
{
    bool add_special = fields_bool(fields, "add_special_tokens", true);
    if (intake->api == API_TOKENIZE)
        fields_typed(fields, "prompt", JVALUE_STRING, "a string");
    if (fields->failed)
        return -1;

    const struct jvalue *prompts = jvalue_get(fields->body, "prompt");
    const struct jvalue *first = jvalue_is(prompts, JVALUE_ARRAY) ? jvalue_first(prompts) : nullptr;
    if (!first || first->type == JVALUE_NUMBER)
        return add_prompt(intake, prompts, add_special, request, fields->refusal);
    if (prompts->count * request->samples > REQUEST_CHOICES_MAX)
        return refuse(fields->refusal,
                      "%zu prompts with an 'n' of %" PRIu32 " are over the limit of %d choices",
                      prompts->count, request->samples, REQUEST_CHOICES_MAX);
    JVALUE_EACH (prompt, prompts)
        if (add_prompt(intake, prompt, add_special, request, fields->refusal))
            return -1;
    return 0;
}

static int read_body(struct intake *intake, struct fields *fields, struct request *request)
{
    bool is_chat = intake->api == API_CHAT;
    if (intake->api == API_TOKENIZE)
        is_chat = jvalue_get(fields->body, "messages");
    else
        read_generation(fields, intake->api, request);
    return is_chat ? read_chat(intake, fields, request) : read_prompts(intake, fields, request);
}

int openai_read(struct intake *intake, enum api api, const struct buf *body,
                struct request *request, struct refusal *refusal)
{
    return fields_read_body(intake, api, body, read_body, request, refusal);
}
