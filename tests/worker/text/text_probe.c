/* Usage: text_probe [MODEL-FOLDER]. Answers each line of JSON on stdin with one on stdout. A folder
 * that is refused is reported on stderr, with exit status 2. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "common/jwrite.h"
#include "worker/text/chat.h"
#include "worker/text/decoder.h"
#include "worker/text/jinja/template.h"

struct probe {
    struct tokenizer *tokenizer;
    struct encoder *encoder;
    struct chat *chat;
    struct buf text;
    struct error error;
};

static bool is_set(const struct jvalue *request, const char *flag)
{
    return jvalue_is(jvalue_get(request, flag), JVALUE_TRUE);
}

static json_t *string_of(struct buf *text)
{
    return json_stringn(buf_cstr(text), text->len);
}

static json_t *encode(struct probe *probe, const struct jvalue *request)
{
    unsigned flags = ENCODE_OFFSETS | (is_set(request, "special") ? ENCODE_ADD_SPECIAL : 0);
    struct encoding encoding;
    if (encoder_run(probe->encoder, jvalue_text(jvalue_get(request, "encode")), flags, &encoding,
                    &probe->error))
        return nullptr;
    json_t *ids = json_array(), *offsets = json_array();
    for (size_t i = 0; i < encoding.count; i++) {
        json_array_append_new(ids, json_integer(encoding.ids[i]));
        json_array_append_new(offsets, json_integer(encoding.offsets[i]));
    }
    return json_pack("{so so}", "ids", ids, "offsets", offsets);
}

static double cpu_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* With a new encoder, so that no word is cached from an earlier text. */
static json_t *time_encoding(struct probe *probe, const struct jvalue *request)
{
    struct encoding encoding;
    double start = cpu_seconds();
    struct encoder *encoder = encoder_new(probe->tokenizer);
    int failed = encoder_run(encoder, jvalue_text(jvalue_get(request, "time")), ENCODE_OFFSETS,
                             &encoding, &probe->error);
    double seconds = cpu_seconds() - start;
    encoder_free(encoder);
    return failed ? nullptr
                  : json_pack("{sf sI}", "seconds", seconds, "count", (json_int_t)encoding.count);
}

/* Jansson takes only valid UTF-8, so a piece that split a character would be missing. */
static json_t *decode(struct probe *probe, const struct jvalue *request)
{
    struct decoder decoder = {probe->tokenizer, .skip_special = is_set(request, "skip_special")};
    json_t *pieces = json_array();
    JVALUE_EACH (id, jvalue_get(request, "decode")) {
        decoder_push(&decoder, (int32_t)id->number, &probe->text);
        json_array_append_new(pieces, string_of(&probe->text));
        buf_clear(&probe->text);
    }
    decoder_finish(&decoder, &probe->text);
    json_array_append_new(pieces, string_of(&probe->text));
    return json_pack("{so}", "pieces", pieces);
}

static json_t *render_chat(struct probe *probe, const struct jvalue *request)
{
    const struct jvalue *messages = jvalue_get(request, "messages");
    size_t count = messages->span;
    struct chat_request asked = {
        .messages = messages,
        .tools = jvalue_get(request, "tools"),
        .kwargs = jvalue_get(request, "kwargs"),
        .add_generation_prompt = is_set(request, "add_generation_prompt"),
        .content_ends = calloc(count, sizeof(size_t)),
    };
    json_t *answer = nullptr;
    if (!chat_render(probe->chat, &asked, &probe->text, &probe->error)) {
        json_t *ends = json_array();
        for (size_t i = 0; i < messages->count; i++)
            json_array_append_new(ends, json_integer((json_int_t)asked.content_ends[i]));
        struct reply_format format = chat_reply_format(probe->chat, buf_str(&probe->text), true);
        answer = json_pack("{so so si si}", "text", string_of(&probe->text), "ends", ends, "tools",
                           format.tools, "thinking", format.thinking);
    }
    free(asked.content_ends);
    return answer;
}

struct template_job {
    const struct jinja_template *template;
    const struct jvalue *variables;
};

static void run_template(struct run *run, void *context)
{
    const struct template_job *job = context;
    template_render(job->template, run, value_from_json(run, job->variables, false).items);
}

static json_t *render_template(struct probe *probe, const struct jvalue *request)
{
    struct jinja_template *template =
        template_parse(jvalue_text(jvalue_get(request, "template")), &probe->error);
    if (!template)
        return json_pack("{ss}", "refused", probe->error.message);
    struct template_job job = {template, jvalue_get(request, "variables")};
    struct run run = {.limits = {.steps = 4000000, .memory_bytes = 16 * MIB, .output_bytes = MIB},
                      .out = &probe->text,
                      .error = &probe->error};
    int failed = run_protected(&run, run_template, &job);
    run_free(&run);
    template_free(template);
    return failed ? nullptr : json_pack("{so}", "text", string_of(&probe->text));
}

static json_t *answer(struct probe *probe, const struct jvalue *request)
{
    return jvalue_get(request, "encode")     ? encode(probe, request)
           : jvalue_get(request, "time")     ? time_encoding(probe, request)
           : jvalue_get(request, "decode")   ? decode(probe, request)
           : jvalue_get(request, "messages") ? render_chat(probe, request)
                                             : render_template(probe, request);
}

static void serve(struct probe *probe)
{
    struct jreader *reader = jreader_new();
    char *line = nullptr;
    size_t capacity = 0;
    for (ssize_t len; (len = getline(&line, &capacity, stdin)) > 0;) {
        buf_clear(&probe->text);
        const struct jvalue *request =
            jreader_parse(reader, (struct str){line, (size_t)len}, &probe->error);
        json_t *result = request ? answer(probe, request) : nullptr;
        buf_clear(&probe->text);
        jwrite_take(&probe->text,
                    result ? result : json_pack("{ss}", "error", probe->error.message));
        puts(buf_cstr(&probe->text));
    }
    free(line);
    jreader_free(reader);
}

int main(int argc, char **argv)
{
    struct probe probe = {};
    bool refused = false;
    if (argc > 1) {
        probe.tokenizer = tokenizer_load(argv[1], &probe.error);
        refused = !probe.tokenizer || chat_load(argv[1], &probe.chat, &probe.error);
        probe.encoder = refused ? nullptr : encoder_new(probe.tokenizer);
    }
    if (refused)
        fprintf(stderr, "%s\n", probe.error.message);
    else
        serve(&probe);
    buf_free(&probe.text);
    chat_free(probe.chat);
    encoder_free(probe.encoder);
    tokenizer_free(probe.tokenizer);
    return refused ? 2 : 0;
}
