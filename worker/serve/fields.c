#include "worker/serve/fields.h"

#include <inttypes.h>

#include "worker/serve/billing.h"
#include "worker/serve/strict.h"
#include "worker/serve/unsupported.h"

void fields_fault(struct fields *fields, const char *name, const char *wanted)
{
    if (!fields->failed)
        fields->failed = refuse(fields->refusal, "'%s' must be %s", name, wanted);
}

const struct jvalue *fields_typed(struct fields *fields, const char *name, enum jvalue_type type,
                                  const char *wanted)
{
    const struct jvalue *value = jvalue_get(fields->body, name);
    if (!value || value->type == type)
        return value;
    fields_fault(fields, name, wanted);
    return nullptr;
}

bool fields_bool(struct fields *fields, const char *name, bool otherwise)
{
    if (jvalue_is(jvalue_get(fields->body, name), JVALUE_FALSE))
        return false;
    return fields_typed(fields, name, JVALUE_TRUE, "true or false") || otherwise;
}

int64_t fields_int(struct fields *fields, const char *name, int64_t min, int64_t max,
                   int64_t otherwise)
{
    const struct jvalue *value = jvalue_get(fields->body, name);
    int64_t number = otherwise;
    if (!value || (jvalue_int(value, &number) && number >= min && number <= max))
        return number;
    struct error wanted;
    error_set(&wanted, "a whole number from %" PRId64 " to %" PRId64, min, max);
    fields_fault(fields, name, wanted.message);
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
    fields_fault(fields, name, wanted.message);
    return 1;
}

static void add_stop(struct fields *fields, const char *name, const struct jvalue *value,
                     struct stop_set *stops)
{
    struct str text = jvalue_text(value);
    if (jvalue_is(value, JVALUE_STRING) && !text.len)
        return; /* how a form with a blank field says "none" */
    if (!text.len || text.len > STOP_BYTES_MAX || stops->count == STOP_COUNT_MAX) {
        struct error wanted;
        error_set(&wanted, "a string or up to %d strings, each of up to %d bytes", STOP_COUNT_MAX,
                  STOP_BYTES_MAX);
        fields_fault(fields, name, wanted.message);
        return;
    }
    struct buf *copy = &stops->strings[stops->count++];
    buf_put(copy, text);
    if (copy->failed)
        fields->failed = refuse_no_memory(fields->refusal);
}

static void read_stops(struct fields *fields, const char *name, struct stop_set *stops)
{
    const struct jvalue *stop = jvalue_get(fields->body, name);
    if (jvalue_is(stop, JVALUE_ARRAY)) {
        for (const struct jvalue *item = jvalue_first(stop); item && !fields->failed;
             item = jvalue_next(stop, item))
            add_stop(fields, name, item, stops);
    } else if (stop) {
        add_stop(fields, name, stop, stops);
    }
}

static void read_sampling(struct fields *fields, struct request *request)
{
    struct sampling *sampling = &request->sampling;
    sampling->temperature = read_real(fields, "temperature", 2);
    sampling->top_p = read_real(fields, "top_p", 1);
    int64_t top_k = fields_int(fields, "top_k", -1, INT32_MAX, 0);
    sampling->top_k = (int32_t)MAX(top_k, 0);
    /* The smallest nucleus is the likeliest token. */
    if (sampling->top_p == 0)
        *sampling = (struct sampling){.top_p = 1};
    request->seed = fields_int(fields, "seed", INT64_MIN, INT64_MAX, (int64_t)request->seed);
}

void fields_read_generation(struct fields *fields, const char *stop_name, struct request *request)
{
    read_sampling(fields, request);
    read_stops(fields, stop_name, &request->stops);
    request->samples = 1;
    request->streams = fields_bool(fields, "stream", false);
    request->ignore_eos = fields_bool(fields, "ignore_eos", false);
    request->skip_special = fields_bool(fields, "skip_special_tokens", true);

    const struct jvalue *salt = jvalue_get(fields->body, "cache_salt");
    if (salt && !jvalue_text(salt).len)
        fields_fault(fields, "cache_salt", "a non-empty string");
    else if (salt && request_set_salt(request, salt->text))
        fields->failed = refuse_no_memory(fields->refusal);
}

static void check_forced_call(struct fields *fields, struct intake_chat *chat,
                              struct request *request)
{
    request->single_call |= chat->forced_tool.len > 0;
    bool offered = false;
    JVALUE_EACH (tool, chat->tools) {
        struct str name = jvalue_text(jvalue_get(jvalue_get(tool, "function"), "name"));
        /* Left to choose among one, a small model may still misspell it. */
        if (!chat->forced_tool.len && chat->tools->count == 1)
            chat->forced_tool = name;
        offered |= !chat->forced_tool.len || str_equal(name, chat->forced_tool);
    }
    if (!offered)
        fields_fault(fields, "tool_choice", "satisfiable by one of 'tools'");
    if (chat->prefill || !chat->add_generation_prompt)
        fields_fault(fields, "tool_choice", "left out unless the answer is a new turn");
}

int fields_add_chat(struct fields *fields, struct intake *intake, struct intake_chat *chat,
                    struct request *request)
{
    const struct jvalue *kwargs =
        fields_typed(fields, "chat_template_kwargs", JVALUE_OBJECT, "an object");
    chat->kwargs = chat->kwargs ? chat->kwargs : kwargs;
    chat->tools = jvalue_first(chat->tools) ? chat->tools : nullptr;
    chat->add_generation_prompt = fields_bool(fields, "add_generation_prompt", true);
    chat->add_special = fields_bool(fields, "add_special_tokens", false);
    if (chat->calls == INTAKE_CALLS_FORCED)
        check_forced_call(fields, chat, request);
    if (fields->failed)
        return -1;
    if (!(chat->messages = billing_line_drop(chat->messages, &intake->unbilled)))
        return refuse_no_memory(fields->refusal);
    if (intake_add_chat(intake, chat, request, fields->refusal))
        return -1;
    if (!api_prefills(intake->api))
        return 0;
    if (unsupported_check_thinking(fields->body, request->reply_format, fields->refusal))
        return -1;
    return chat->calls == INTAKE_CALLS_NONE ? 0
                                            : strict_keep(request, chat->tools, fields->refusal);
}

static int check_model(struct fields *fields, const char *name)
{
    const struct jvalue *model = fields_typed(fields, "model", JVALUE_STRING, "a string");
    if (!model || str_is(model->text, name))
        return 0;
    return refuse_as(fields->refusal, 404, "model_not_found",
                     "the model '%.*s' does not exist; this worker serves '%s'",
                     QUOTED(model->text), name);
}

int fields_read_body(struct intake *intake, enum api api, const struct buf *body,
                     fields_reader_fn *read, struct request *request, struct refusal *refusal)
{
    struct fields fields = {.body = intake_parse(intake, api, body, refusal), .refusal = refusal};
    bool failed = !fields.body || check_model(&fields, intake->served->name) ||
                  unsupported_check(fields.body, refusal) || read(intake, &fields, request);
    intake_finish(intake);
    return failed ? -1 : 0;
}
