/* Parses the input as a template, and renders a conversation with it. */
#include <stdlib.h>

#include "worker/text/jinja/template.h"
#include "worker/text/messages.h"
#include "worker/text/utf8.h"

enum { MESSAGE_COUNT = 3 };

static const char request_json[] =
    "{\"bos_token\": \"<s>\", \"add_generation_prompt\": true,"
    " \"tools\": [{\"function\": {\"name\": \"f\", \"parameters\": [1.5, null, -3, {}]}}],"
    " \"messages\": [{\"role\": \"user\", \"content\": \" é\\n\"},"
    "   {\"role\": \"assistant\", \"content\": \"<think>a</think> b\","
    "    \"tool_calls\": [{\"function\": {\"name\": \"f\", \"arguments\": {\"a\": 1}}}]},"
    "   {\"role\": \"tool\", \"content\": \"😀\"}]}";

static const struct jvalue *request;

static void render(struct run *run, void *template)
{
    struct collection *variables = value_from_json(run, request, false).items;
    struct message_rules rules = {.has_tools = true};
    collection_set(run, variables, STR("messages"),
                   messages_convert(run, jvalue_get(request, "messages"), rules, nullptr));
    template_render(template, run, variables);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct jreader *reader;
    struct error error;
    if (!reader) {
        reader = jreader_new();
        request = jreader_parse(reader, str_from(request_json), &error);
    }
    struct jinja_template *template =
        template_parse((struct str){(const char *)data, size}, &error);
    if (!template)
        return 0;

    struct buf out = {};
    size_t ends[MESSAGE_COUNT] = {};
    struct run run = {.limits = {.steps = 100000, .memory_bytes = MIB, .output_bytes = 64 * KIB},
                      .out = &out,
                      .error = &error,
                      .mark_ends = ends};
    bool failed = run_protected(&run, render, template);
    if (!utf8_is_valid(failed ? str_from(error.message) : buf_str(&out)))
        abort();
    for (size_t i = 0; !failed && i < MESSAGE_COUNT; i++)
        if (ends[i] > out.len)
            abort();
    run_free(&run);
    buf_free(&out);
    template_free(template);
    return 0;
}
