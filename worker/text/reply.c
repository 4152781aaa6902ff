/* A machine that takes one byte at a time, so where the text was cut cannot matter.
 *
 *   OPENING --<think>--> REASONING --</think>--> BEFORE_CALL (Llama 3) or CONTENT
 *   Hermes:   CONTENT --<tool_call>--> BEFORE_CALL --{--> CALL --}--> AFTER_CALL
 *             AFTER_CALL --</tool_call>--> CONTENT
 *   Llama 3:  BEFORE_CALL --{--> CALL --}--> BEFORE_CALL
 *
 * Any surprise gives up what is held as content, and goes to CONTENT. */
#include "worker/text/reply.h"

#include <ctype.h>
#include <stdlib.h>

#include "common/jread.h"
#include "common/jwrite.h"

enum state { OPENING, REASONING, CONTENT, BEFORE_CALL, CALL, AFTER_CALL };

/* Follows JSON just far enough to know where a value ends. */
struct nesting {
    size_t depth;
    bool in_string, escaped;
};

struct reply_reader {
    struct reply_format format;
    reply_fn *on_part;
    void *context;
    struct jreader *json;

    enum state state;
    struct buf ready; /* decided, and not yet reported */
    struct buf held;
    size_t tag_matched; /* how much of the awaited tag ends `held` */
    bool drops_spaces;  /* at the start of reasoning, or of the content after it */
    bool follows_call;  /* nothing but white space has come since one */

    struct nesting nesting;
    size_t call_start; /* of its JSON, in `held` */
    bool saw_first_key;
    struct str call_name;                  /* borrowed from `json` */
    size_t arguments_start, arguments_len; /* in `held` */
};

void reply_skip_thinking(struct reply_format *format, struct buf *prompt)
{
    if (format->thinking == REPLY_THINKING_OPEN)
        buf_put(prompt, STR("\n</think>\n\n"));
    format->thinking = REPLY_THINKING_NONE;
}

/* It ends where a model's own tokens would: they join a value to the space before it. */
void reply_open_call(struct reply_format format, struct str name, struct buf *out)
{
    if (format.tools == REPLY_TOOLS_NONE)
        return;
    bool has_tags = format.tools == REPLY_TOOLS_HERMES;
    buf_put(out, has_tags ? STR("<tool_call>\n{\"name\": ") : STR("{\"name\": "));
    if (!name.len) {
        buf_put(out, STR("\""));
        return;
    }
    jwrite_take(out, json_stringn(name.data, name.len));
    buf_put(out, has_tags ? STR(", \"arguments\":") : STR(", \"parameters\":"));
}

static enum state first_answer_state(const struct reply_reader *reader)
{
    return reader->format.tools == REPLY_TOOLS_LLAMA3 ? BEFORE_CALL : CONTENT;
}

struct reply_reader *reply_reader_new(struct reply_format format, reply_fn *on_part, void *context)
{
    struct reply_reader *reader = calloc(1, sizeof *reader);
    if (!reader)
        return nullptr;
    *reader = (struct reply_reader){.format = format, .on_part = on_part, .context = context};
    reader->drops_spaces = format.thinking == REPLY_THINKING_OPEN;
    reader->state = format.thinking == REPLY_THINKING_OPEN       ? REASONING
                    : format.thinking == REPLY_THINKING_MAY_OPEN ? OPENING
                                                                 : first_answer_state(reader);
    if (format.tools != REPLY_TOOLS_NONE) {
        reader->json = jreader_new();
        if (!reader->json) {
            free(reader);
            return nullptr;
        }
    }
    return reader;
}

void reply_reader_free(struct reply_reader *reader)
{
    if (!reader)
        return;
    jreader_free(reader->json);
    buf_free(&reader->ready);
    buf_free(&reader->held);
    free(reader);
}

static bool has_failed(const struct reply_reader *reader)
{
    return reader->ready.failed || reader->held.failed;
}

static void report_ready(struct reply_reader *reader)
{
    struct reply_part part = {.kind = reader->state == REASONING ? REPLY_REASONING : REPLY_CONTENT,
                              .text = buf_str(&reader->ready)};
    if (part.text.len && !has_failed(reader))
        reader->on_part(reader->context, &part);
    reader->ready.len = 0;
}

static void drop_held(struct reply_reader *reader)
{
    reader->held.len = 0;
    reader->tag_matched = 0;
}

static void release_held(struct reply_reader *reader)
{
    buf_put(&reader->ready, buf_str(&reader->held));
    drop_held(reader);
    reader->follows_call = false;
}

static void give_up(struct reply_reader *reader)
{
    release_held(reader);
    reader->state = CONTENT;
}

static void report_call(struct reply_reader *reader)
{
    report_ready(reader);
    struct reply_part part = {
        .kind = REPLY_TOOL_CALL, .name = reader->call_name, .text = STR("{}")};
    if (reader->arguments_len)
        part.text =
            (struct str){reader->held.data + reader->arguments_start, reader->arguments_len};
    reader->on_part(reader->context, &part);
    drop_held(reader);
    reader->follows_call = true;
    reader->state = first_answer_state(reader);
}

enum match { MATCH_FAILED, MATCH_PENDING, MATCH_DONE };

/* Holds the byte if it continues white space and then `tag`. */
static enum match await_tag(struct reply_reader *reader, char byte, const char *tag)
{
    if (byte == tag[reader->tag_matched])
        reader->tag_matched++;
    else if (reader->tag_matched || !isspace((unsigned char)byte))
        return MATCH_FAILED;
    buf_append(&reader->held, &byte, 1);
    if (tag[reader->tag_matched])
        return MATCH_PENDING;
    reader->tag_matched = 0;
    return MATCH_DONE;
}

/* Passes text on, and returns true once `tag` is held. */
static bool pass_until(struct reply_reader *reader, char byte, const char *tag)
{
    enum match match = await_tag(reader, byte, tag);
    if (match == MATCH_FAILED) {
        release_held(reader);
        match = await_tag(reader, byte, tag); /* it may start the tag afresh */
    }
    if (match == MATCH_FAILED)
        buf_append(&reader->ready, &byte, 1);
    return match == MATCH_DONE;
}

/* False for a byte that JSON cannot have there and that marks a broken call. */
static bool nesting_step(struct nesting *nesting, char byte)
{
    if (nesting->in_string) {
        nesting->in_string = nesting->escaped || byte != '"';
        nesting->escaped = !nesting->escaped && byte == '\\';
        return byte != '\n';
    }
    nesting->in_string = byte == '"';
    nesting->depth += (byte == '{' || byte == '[') - (byte == '}' || byte == ']');
    return byte != '<';
}

/* Finds the text of `arguments` by its place among the call's arrays and objects, so that the
 * client gets it as the model spelt it. */
static void locate_arguments(struct reply_reader *reader, const struct jvalue *call,
                             const struct jvalue *arguments)
{
    size_t earlier = 0;
    for (const struct jvalue *member = jvalue_first(call); member != arguments;
         member = jvalue_next(call, member))
        earlier += member->type == JVALUE_OBJECT || member->type == JVALUE_ARRAY;

    struct nesting nesting = {};
    for (size_t at = reader->call_start; !reader->arguments_len; at++) {
        size_t before = nesting.depth;
        nesting_step(&nesting, reader->held.data[at]);
        if (before == 1 && nesting.depth == 2)
            reader->arguments_start = at;
        if (before == 2 && nesting.depth == 1 && !earlier--)
            reader->arguments_len = at + 1 - reader->arguments_start;
    }
}

static bool parse_call(struct reply_reader *reader)
{
    struct error ignored;
    struct str text = str_skip(buf_str(&reader->held), reader->call_start);
    const struct jvalue *call = jreader_parse(reader->json, text, &ignored);
    const struct jvalue *arguments = jvalue_get(call, "arguments");
    if (!arguments)
        arguments = jvalue_get(call, "parameters");
    reader->call_name = jvalue_text(jvalue_get(call, "name"));
    reader->arguments_len = 0;
    if (!reader->call_name.len || jreader_saw_broken_escape(reader->json))
        return false;
    /* Without tags, {"name": "Ada"} is more likely an answer than a call. */
    if (!arguments)
        return reader->format.tools == REPLY_TOOLS_HERMES;
    if (arguments->type != JVALUE_OBJECT)
        return false;
    locate_arguments(reader, call, arguments);
    return true;
}

/* Lets an answer in JSON stream, once its first key shows that it is not a call. */
static bool first_key_rules_out_call(struct reply_reader *reader)
{
    if (reader->saw_first_key)
        return false;
    reader->saw_first_key = true;
    struct str key = str_trim(str_skip(buf_str(&reader->held), reader->call_start + 1));
    return reader->format.tools == REPLY_TOOLS_LLAMA3 && !str_is(key, "\"name\"") &&
           !str_is(key, "\"type\"") && !str_is(key, "\"parameters\"") &&
           !str_is(key, "\"arguments\"");
}

/* The step functions return false to have the byte taken again, in the state that they set. */

static bool step_call(struct reply_reader *reader, char byte)
{
    bool was_in_string = reader->nesting.in_string;
    if (!nesting_step(&reader->nesting, byte)) {
        give_up(reader);
        return false;
    }
    buf_append(&reader->held, &byte, 1);
    if (reader->held.failed)
        return true;
    if (reader->nesting.depth) {
        if (was_in_string && !reader->nesting.in_string && first_key_rules_out_call(reader))
            give_up(reader);
    } else if (!parse_call(reader)) {
        give_up(reader);
    } else if (reader->format.tools == REPLY_TOOLS_HERMES) {
        reader->state = AFTER_CALL;
    } else {
        report_call(reader);
    }
    return true;
}

static bool step_before_call(struct reply_reader *reader, char byte)
{
    if (byte == '{' && !reader->tag_matched) {
        reader->state = CALL;
        reader->call_start = reader->held.len;
        reader->nesting = (struct nesting){};
        reader->saw_first_key = false;
        return false;
    }
    if (reader->format.tools == REPLY_TOOLS_LLAMA3) {
        if (byte == ';' && reader->follows_call && !reader->tag_matched)
            return true;
        /* Seen only when special tokens are decoded. */
        if (await_tag(reader, byte, "<|python_tag|>") != MATCH_FAILED)
            return true;
    } else if (isspace((unsigned char)byte)) {
        buf_append(&reader->held, &byte, 1);
        return true;
    }
    give_up(reader);
    return false;
}

static bool step_after_call(struct reply_reader *reader, char byte)
{
    enum match match = await_tag(reader, byte, "</tool_call>");
    if (match == MATCH_DONE)
        report_call(reader);
    else if (match == MATCH_FAILED)
        give_up(reader);
    return match != MATCH_FAILED;
}

static bool step_opening(struct reply_reader *reader, char byte)
{
    static const char tag[] = "<think>";
    enum match match = await_tag(reader, byte, tag);
    if (match == MATCH_DONE) {
        drop_held(reader);
        reader->drops_spaces = true;
        reader->state = REASONING;
    } else if (match == MATCH_FAILED && reader->tag_matched > strlen("<t")) {
        give_up(reader);
    } else if (match == MATCH_FAILED) {
        /* So far it is white space and as much as <tool_call> shares with this tag. */
        reader->state = first_answer_state(reader);
        if (reader->format.tools == REPLY_TOOLS_NONE ||
            (reader->format.tools == REPLY_TOOLS_LLAMA3 && reader->tag_matched > strlen("<")))
            give_up(reader);
    }
    return match != MATCH_FAILED;
}

static bool step(struct reply_reader *reader, char byte)
{
    if (reader->drops_spaces && isspace((unsigned char)byte))
        return true;
    reader->drops_spaces = false;
    switch (reader->state) {
    case OPENING:
        return step_opening(reader, byte);
    case BEFORE_CALL:
        return step_before_call(reader, byte);
    case CALL:
        return step_call(reader, byte);
    case AFTER_CALL:
        return step_after_call(reader, byte);
    case REASONING:
        if (pass_until(reader, byte, "</think>")) {
            report_ready(reader);
            drop_held(reader);
            reader->drops_spaces = true;
            reader->state = first_answer_state(reader);
        }
        break;
    case CONTENT:
        if (reader->format.tools != REPLY_TOOLS_HERMES)
            buf_append(&reader->ready, &byte, 1);
        else if (pass_until(reader, byte, "<tool_call>"))
            reader->state = BEFORE_CALL;
        break;
    }
    return true;
}

int reply_reader_push(struct reply_reader *reader, struct str text)
{
    for (size_t at = 0; at < text.len && !has_failed(reader);)
        at += step(reader, text.data[at]);
    report_ready(reader);
    return has_failed(reader) ? -1 : 0;
}

int reply_reader_finish(struct reply_reader *reader)
{
    if (has_failed(reader))
        return -1;
    /* Models sometimes stop before the closing tag of a call that is otherwise whole. */
    if (reader->state == AFTER_CALL)
        report_call(reader);
    if (reader->follows_call && !str_trim(buf_str(&reader->held)).len)
        drop_held(reader);
    release_held(reader);
    report_ready(reader);
    return has_failed(reader) ? -1 : 0;
}
