#include "router/semantic/answer.h"

static void refuse_if(struct semantic_reading *reading, bool unusable)
{
    if (unusable)
        reading->state = SEMANTIC_UNUSABLE;
}

static void add_text(struct semantic_reading *reading, const struct jvalue *text)
{
    refuse_if(reading, text && text->type != JVALUE_STRING);
    buf_put(&reading->text, jvalue_text(text));
    refuse_if(reading, reading->text.len > SEMANTIC_ANSWER_BYTES_MAX);
}

static void read_model(struct semantic_reading *reading, const struct jvalue *reply)
{
    if (!reading->model.len)
        buf_put(&reading->model, jvalue_text(jvalue_get(reply, "model")));
}

/* A whole completion, or a chunk of one. */
static void read_chat(struct semantic_reading *reading, const struct jvalue *reply)
{
    static const char *const more_than_text[] = {"tool_calls", "function_call", "refusal", "audio",
                                                 "annotations"};
    const struct jvalue *choices = jvalue_get(reply, "choices"), *choice = jvalue_first(choices);
    const struct jvalue *message = jvalue_get(choice, reading->streamed ? "delta" : "message");
    const struct jvalue *reason = jvalue_get(choice, "finish_reason");
    refuse_if(reading, !jvalue_is(choices, JVALUE_ARRAY) || choices->count > 1);
    for (size_t i = 0; i < COUNT(more_than_text); i++) {
        const struct jvalue *extra = jvalue_get(message, more_than_text[i]);
        refuse_if(reading, jvalue_first(extra) || jvalue_text(extra).len);
    }
    read_model(reading, reply);
    add_text(reading, jvalue_get(message, "content"));
    refuse_if(reading, reason && !str_is(jvalue_text(reason), "stop"));
    reading->ended_turn |= reason != nullptr;
}

/* A content block, or a delta of one. */
static void read_block(struct semantic_reading *reading, const struct jvalue *block)
{
    struct str type = jvalue_text(jvalue_get(block, "type"));
    if (str_is(type, "text") || str_is(type, "text_delta"))
        add_text(reading, jvalue_get(block, "text"));
    else
        refuse_if(reading, !str_contains(type, "thinking") && !str_is(type, "signature_delta"));
    refuse_if(reading, jvalue_first(jvalue_get(block, "citations")));
}

static void read_stop(struct semantic_reading *reading, const struct jvalue *holder)
{
    struct str reason = jvalue_text(jvalue_get(holder, "stop_reason"));
    if (!reason.data)
        return;
    refuse_if(reading, !str_is(reason, "end_turn") && !str_is(reason, "stop_sequence"));
    reading->ended_turn = true;
    buf_clear(&reading->stop_sequence);
    buf_put(&reading->stop_sequence, jvalue_text(jvalue_get(holder, "stop_sequence")));
}

static void read_message(struct semantic_reading *reading, const struct jvalue *message)
{
    read_model(reading, message);
    JVALUE_EACH (block, jvalue_get(message, "content"))
        read_block(reading, block);
    read_stop(reading, message);
}

static void conclude(struct semantic_reading *reading)
{
    refuse_if(reading, !reading->ended_turn || !str_trim(buf_str(&reading->text)).len ||
                           reading->text.failed || reading->model.failed ||
                           reading->stop_sequence.failed);
    if (reading->state == SEMANTIC_READING)
        reading->state = SEMANTIC_WHOLE;
}

static void read_message_event(struct semantic_reading *reading, const struct jvalue *event)
{
    struct str type = jvalue_text(jvalue_get(event, "type"));
    if (str_is(type, "message_start"))
        read_message(reading, jvalue_get(event, "message"));
    else if (str_is(type, "content_block_start"))
        read_block(reading, jvalue_get(event, "content_block"));
    else if (str_is(type, "content_block_delta"))
        read_block(reading, jvalue_get(event, "delta"));
    else if (str_is(type, "message_delta"))
        read_stop(reading, jvalue_get(event, "delta"));
    else if (str_is(type, "message_stop"))
        conclude(reading);
}

static void read_json(struct semantic_reading *reading, struct jreader *reader, struct str text)
{
    struct error ignored;
    const struct jvalue *value = jreader_parse(reader, text, &ignored);
    if (!value || jreader_saw_broken_escape(reader) || jvalue_get(value, "error"))
        reading->state = SEMANTIC_UNUSABLE;
    else if (reading->api == API_CHAT)
        read_chat(reading, value);
    else if (reading->streamed)
        read_message_event(reading, value);
    else
        read_message(reading, value);
}

static void read_line(struct semantic_reading *reading, struct jreader *reader, struct str line)
{
    if (!str_starts(line, "data:"))
        return;
    struct str data = str_trim(str_skip(line, strlen("data:")));
    if (str_is(data, "[DONE]"))
        conclude(reading);
    else
        read_json(reading, reader, data);
}

void semantic_reading_feed(struct semantic_reading *reading, struct jreader *reader,
                           struct str data)
{
    struct buf *pending = &reading->pending;
    while (data.len && reading->state == SEMANTIC_READING) {
        const char *end = reading->streamed ? memchr(data.data, '\n', data.len) : nullptr;
        size_t taken = end ? (size_t)(end + 1 - data.data) : data.len;
        if (pending->len + taken <= SEMANTIC_ANSWER_BYTES_MAX)
            buf_append(pending, data.data, taken);
        else
            pending->failed = true;
        data = str_skip(data, taken);
        refuse_if(reading, pending->failed);
        if (end && !pending->failed) {
            read_line(reading, reader, buf_str(pending));
            buf_clear(pending);
        }
    }
}

void semantic_reading_end(struct semantic_reading *reading, struct jreader *reader)
{
    if (reading->state != SEMANTIC_READING)
        return;
    refuse_if(reading, reading->streamed);
    if (!reading->streamed)
        read_json(reading, reader, buf_str(&reading->pending));
    conclude(reading);
}

struct semantic_answer semantic_reading_answer(const struct semantic_reading *reading)
{
    return (struct semantic_answer){buf_str(&reading->text), buf_str(&reading->model),
                                    buf_str(&reading->stop_sequence)};
}

void semantic_reading_free(struct semantic_reading *reading)
{
    buf_free(&reading->pending);
    buf_free(&reading->text);
    buf_free(&reading->model);
    buf_free(&reading->stop_sequence);
    *reading = (struct semantic_reading){};
}
