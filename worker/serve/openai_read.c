#include <inttypes.h>

#include "worker/serve/openai.h"
#include "worker/serve/strict.h"
#include "worker/serve/unsupported.h"

enum { COMPLETION_TOKENS_DEFAULT = 16 };

/* Reads a body's members. The first fault is kept, so that a reader checks once, at its end. */
struct fields {
    const struct jvalue *body;
    struct refusal *refusal;
    bool failed;
};

static void fault(struct fields *fields, const char *name, const char *wanted)
{
    if (!fields->failed)
        fields->failed = refuse(fields->refusal, "'%s' must be %s", name, wanted);
}

/* NULL if the member is missing or of another type. */
static const struct jvalue *read_typed(struct fields *fields, const char *name,
                                       enum jvalue_type type, const char *wanted)
{
    const struct jvalue *value = jvalue_get(fields->body, name);
    if (!value || value->type == type)
        return value;
    fault(fields, name, wanted);
    return NULL;
}

static bool read_bool(struct fields *fields, const char *name, bool otherwise)
{
    if (jvalue_is(jvalue_get(fields->body, name), JVALUE_FALSE))
        return false;
    return read_typed(fields, name, JVALUE_TRUE, "true or false") || otherwise;
}

static int64_t read_int(struct fields *fields, const char *name, int64_t min, int64_t max,
                        int64_t otherwise)
{
    const struct jvalue *value = jvalue_get(fields->body, name);
    int64_t number = otherwise;
    if (!value || (jvalue_int(value, &number) && number >= min && number <= max))
        return number;
    struct error wanted;
    error_set(&wanted, "a whole number from %" PRId64 " to %" PRId64, min, max);
    fault(fields, name, wanted.message);
    return otherwise;
}

/* One that lies in [0, max], and is 1 if it is missing. */
static float read_real(struct fields *fields, const char *name, double max)
{
    const struct jvalue *value = jvalue_get(fields->body, name);
    double number = value ? jvalue_number(value, -1) : 1;
    if (number >= 0 && number <= max)
        return (float)number;
    struct error wanted;
    error_set(&wanted, "a number from 0 to %g", max);
    fault(fields, name, wanted.message);
    return 1;
}

static void add_stop(struct fields *fields, const struct jvalue *value, struct stop_set *stops)
{
    struct str text = jvalue_text(value);
    if (jvalue_is(value, JVALUE_STRING) && !text.len)
        return; /* how a form with a blank field says "none" */
    if (!text.len || text.len > STOP_BYTES_MAX || stops->count == STOP_COUNT_MAX) {
        struct error wanted;
        error_set(&wanted, "a string or up to %d strings, each of up to %d bytes", STOP_COUNT_MAX,
                  STOP_BYTES_MAX);
        fault(fields, "stop", wanted.message);
        return;
    }
    struct buf *copy = &stops->strings[stops->count++];
    buf_put(copy, text);
    if (copy->failed)
        fields->failed = refuse_no_memory(fields->refusal);
}

static void read_stops(struct fields *fields, struct stop_set *stops)
{
    const struct jvalue *stop = jvalue_get(fields->body, "stop");
    if (jvalue_is(stop, JVALUE_ARRAY)) {
        for (const struct jvalue *item = jvalue_first(stop); item && !fields->failed;
             item = jvalue_next(stop, item))
            add_stop(fields, item, stops);
    } else if (stop) {
        add_stop(fields, stop, stops);
    }
}

static void read_sampling(struct fields *fields, struct request *request)
{
    struct sampling *sampling = &request->sampling;
    sampling->temperature = read_real(fields, "temperature", 2);
    sampling->top_p = read_real(fields, "top_p", 1);
    int64_t top_k = read_int(fields, "top_k", -1, INT32_MAX, 0);
    sampling->top_k = (int32_t)MAX(top_k, 0);
    /* The smallest nucleus is the likeliest token. */
    if (sampling->top_p == 0)
        *sampling = (struct sampling){.top_p = 1};
    request->seed = read_int(fields, "seed", INT64_MIN, INT64_MAX, (int64_t)request->seed);
    request->samples = read_int(fields, "n", 1, REQUEST_CHOICES_MAX, 1);
}

static void read_streaming(struct fields *fields, struct request *request)
{
    request->streams = read_bool(fields, "stream", false);
    struct fields options = *fields;
    options.body = read_typed(&options, "stream_options", JVALUE_OBJECT, "an object");
    request->streams_usage = read_bool(&options, "include_usage", false);
    fields->failed = options.failed;
}

static void read_generation(struct fields *fields, enum api api, struct request *request)
{
    read_sampling(fields, request);
    read_streaming(fields, request);
    read_stops(fields, &request->stops);
    int64_t tokens = api == API_COMPLETIONS ? COMPLETION_TOKENS_DEFAULT : INT32_MAX;
    tokens = read_int(fields, "max_tokens", 1, INT32_MAX, tokens);
    request->output_tokens_max = read_int(fields, "max_completion_tokens", 1, INT32_MAX, tokens);
    request->ignore_eos = read_bool(fields, "ignore_eos", false);
    request->skip_special = read_bool(fields, "skip_special_tokens", true);
    request->single_call = !read_bool(fields, "parallel_tool_calls", true);

    const struct jvalue *salt = jvalue_get(fields->body, "cache_salt");
    if (salt && !jvalue_text(salt).len)
        fault(fields, "cache_salt", "a non-empty string");
    else if (salt && request_set_salt(request, salt->text))
        fields->failed = refuse_no_memory(fields->refusal);
}

static void read_tools(struct fields *fields, struct intake_chat *chat)
{
    const struct jvalue *tools = read_typed(fields, "tools", JVALUE_ARRAY, "an array");
    JVALUE_EACH (tool, tools)
        if (!jvalue_text(jvalue_get(jvalue_get(tool, "function"), "name")).len)
            fault(fields, "tools", "a list of functions, each with a name");
    chat->tools = jvalue_first(tools) ? tools : NULL;

    const struct jvalue *choice = jvalue_get(fields->body, "tool_choice");
    chat->may_call_tools = !choice || str_is(jvalue_text(choice), "auto");
    if (!chat->may_call_tools && !str_is(jvalue_text(choice), "none"))
        fault(fields, "tool_choice", "\"auto\" or \"none\": this worker cannot force a call");
}

static int read_chat(struct intake *intake, struct fields *fields, struct request *request)
{
    struct intake_chat chat = {.messages = jvalue_get(fields->body, "messages")};
    if (!jvalue_is(chat.messages, JVALUE_ARRAY) || !chat.messages->count)
        fault(fields, "messages", "a non-empty array");
    read_tools(fields, &chat);
    chat.kwargs = read_typed(fields, "chat_template_kwargs", JVALUE_OBJECT, "an object");
    chat.add_generation_prompt = read_bool(fields, "add_generation_prompt", true);
    chat.add_special = read_bool(fields, "add_special_tokens", false);
    if (fields->failed || intake_add_chat(intake, &chat, request, fields->refusal))
        return -1;
    if (!api_prefills(intake->api))
        return 0;
    if (unsupported_check_thinking(fields->body, request->reply_format, fields->refusal))
        return -1;
    return chat.may_call_tools ? strict_keep(request, chat.tools, fields->refusal) : 0;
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
    bool add_special = read_bool(fields, "add_special_tokens", true);
    if (intake->api == API_TOKENIZE)
        read_typed(fields, "prompt", JVALUE_STRING, "a string");
    if (fields->failed)
        return -1;

    const struct jvalue *prompts = jvalue_get(fields->body, "prompt");
    const struct jvalue *first = jvalue_is(prompts, JVALUE_ARRAY) ? jvalue_first(prompts) : NULL;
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
    const char *name = intake->served->name;
    const struct jvalue *model = read_typed(fields, "model", JVALUE_STRING, "a string");
    if (model && !str_is(model->text, name))
        return refuse_as(fields->refusal, 404, "model_not_found",
                         "the model '%.*s' does not exist; this worker serves '%s'",
                         QUOTED(model->text), name);
    if (unsupported_check(fields->body, fields->refusal))
        return -1;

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
    struct fields fields = {.body = intake_parse(intake, api, body, refusal), .refusal = refusal};
    int result = fields.body ? read_body(intake, &fields, request) : -1;
    intake_finish(intake);
    return result;
}
