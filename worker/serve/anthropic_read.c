#include "worker/serve/anthropic.h"
#include "worker/serve/fields.h"
#include "worker/serve/translate.h"

static void read_tool_choice(struct fields *fields, struct intake_chat *chat,
                             struct request *request)
{
    const struct jvalue *choice = jvalue_get(fields->body, "tool_choice");
    struct str type = jvalue_text(jvalue_get(choice, "type"));
    if (str_is(type, "tool"))
        chat->forced_tool = jvalue_text(jvalue_get(choice, "name"));
    if (str_is(type, "none"))
        chat->calls = INTAKE_CALLS_NONE;
    else if (str_is(type, "any") || chat->forced_tool.len)
        chat->calls = INTAKE_CALLS_FORCED;
    else if (choice && !str_is(type, "auto"))
        fields_fault(fields, "tool_choice",
                     "of type \"auto\", \"any\", \"none\", or \"tool\" with a 'name'");
    request->single_call = jvalue_is(jvalue_get(choice, "disable_parallel_tool_use"), JVALUE_TRUE);
}

static void read_generation(struct fields *fields, struct request *request)
{
    fields_read_generation(fields, "stop_sequences", request);
    if (!jvalue_get(fields->body, "max_tokens"))
        fields_fault(fields, "max_tokens", "given");
    int64_t tokens = fields_int(fields, "max_tokens", 0, INT32_MAX, 1);
    request->only_warms = !tokens;
    request->output_tokens_max = MAX(tokens, 1);
}

static int read_body(struct intake *intake, struct fields *fields, struct request *request)
{
    struct intake_chat chat = {};
    if (api_prefills(intake->api))
        read_generation(fields, request);
    read_tool_choice(fields, &chat, request);
    fields_typed(fields, "tools", JVALUE_ARRAY, "an array");
    if (!jvalue_first(fields_typed(fields, "messages", JVALUE_ARRAY, "a non-empty array")) &&
        !intake->reads_prefix)
        fields_fault(fields, "messages", "a non-empty array");
    if (fields->failed || translate_messages(intake, fields->body, &chat, fields->refusal))
        return -1;
    return fields_add_chat(fields, intake, &chat, request);
}

int anthropic_read(struct intake *intake, enum api api, const struct buf *body,
                   struct request *request, struct refusal *refusal)
{
    return fields_read_body(intake, api, body, read_body, request, refusal);
}
