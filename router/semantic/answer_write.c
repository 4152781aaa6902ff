#include "router/semantic/answer.h"

#include <inttypes.h>

#include "common/jwrite.h"

static json_t *string_of(struct str text)
{
    return json_stringn(text.len ? text.data : "", text.len);
}

/* Takes `data`. An event of messages is named by its type. */
static void put_event(struct buf *out, json_t *data)
{
    const char *name = json_string_value(json_object_get(data, "type"));
    if (name)
        buf_printf(out, "event: %s\n", name);
    buf_put(out, STR("data: "));
    jwrite_take(out, data);
    buf_put(out, STR("\n\n"));
}

/* ---- Chat ---- */

/* Takes `choices`. */
static json_t *completion(const struct semantic_answer *answer,
                          const struct semantic_reply_form *form, json_t *choices, bool has_usage)
{
    json_t *usage = has_usage ? json_pack("{s:i, s:i, s:i}", "prompt_tokens", 0,
                                          "completion_tokens", 0, "total_tokens", 0)
                              : nullptr;
    return json_pack("{s:o, s:s, s:I, s:o, s:o, s:o*}", "id",
                     json_sprintf("chatcmpl-%016" PRIx64, form->id), "object",
                     form->streams ? "chat.completion.chunk" : "chat.completion", "created",
                     (json_int_t)form->created_s, "model", string_of(answer->model), "choices",
                     choices, "usage", usage);
}

static json_t *one_choice(const char *name, json_t *message, const char *finish_reason)
{
    return json_pack("[{s:i, s:o, s:n, s:s?}]", "index", 0, name, message, "logprobs",
                     "finish_reason", finish_reason);
}

static void write_chat(struct buf *out, const struct semantic_answer *answer,
                       const struct semantic_reply_form *form)
{
    json_t *message =
        json_pack("{s:s, s:o}", "role", "assistant", "content", string_of(answer->text));
    if (!form->streams) {
        jwrite_take(out, completion(answer, form, one_choice("message", message, "stop"), true));
        return;
    }
    put_event(out, completion(answer, form, one_choice("delta", message, nullptr), false));
    put_event(out, completion(answer, form, one_choice("delta", json_object(), "stop"), false));
    if (form->stream_usage)
        put_event(out, completion(answer, form, json_array(), true));
    buf_put(out, STR("data: [DONE]\n\n"));
}

/* ---- Messages ---- */

/* Null unless `ended`. */
static json_t *stop_of(const struct semantic_answer *answer, bool ended)
{
    bool by_sequence = ended && answer->stop_sequence.len;
    return json_pack("{s:s?, s:o?}", "stop_reason",
                     by_sequence ? "stop_sequence"
                     : ended     ? "end_turn"
                                 : nullptr,
                     "stop_sequence", by_sequence ? string_of(answer->stop_sequence) : nullptr);
}

static json_t *text_block(const char *type, struct str text)
{
    return json_pack("{s:s, s:o}", "type", type, "text", string_of(text));
}

/* The whole message, or a stream's empty opening one. */
static json_t *message_of(const struct semantic_answer *answer,
                          const struct semantic_reply_form *form)
{
    json_t *message =
        json_pack("{s:o, s:s, s:s, s:o, s:o, s:{s:i, s:i, s:i, s:i}}", "id",
                  json_sprintf("msg_%016" PRIx64, form->id), "type", "message", "role", "assistant",
                  "model", string_of(answer->model), "content",
                  form->streams ? json_array() : json_pack("[o]", text_block("text", answer->text)),
                  "usage", "input_tokens", 0, "cache_creation_input_tokens", 0,
                  "cache_read_input_tokens", 0, "output_tokens", 0);
    if (!json_object_update_new(message, stop_of(answer, !form->streams)))
        return message;
    json_decref(message);
    return nullptr;
}

static void write_message(struct buf *out, const struct semantic_answer *answer,
                          const struct semantic_reply_form *form)
{
    if (!form->streams) {
        jwrite_take(out, message_of(answer, form));
        return;
    }
    put_event(
        out, json_pack("{s:s, s:o}", "type", "message_start", "message", message_of(answer, form)));
    put_event(out, json_pack("{s:s, s:i, s:o}", "type", "content_block_start", "index", 0,
                             "content_block", text_block("text", STR(""))));
    put_event(out, json_pack("{s:s, s:i, s:o}", "type", "content_block_delta", "index", 0, "delta",
                             text_block("text_delta", answer->text)));
    put_event(out, json_pack("{s:s, s:i}", "type", "content_block_stop", "index", 0));
    put_event(out, json_pack("{s:s, s:o, s:{s:i}}", "type", "message_delta", "delta",
                             stop_of(answer, true), "usage", "output_tokens", 0));
    put_event(out, json_pack("{s:s}", "type", "message_stop"));
}

void semantic_answer_write(struct buf *out, const struct semantic_answer *answer,
                           const struct semantic_reply_form *form)
{
    (form->api == API_CHAT ? write_chat : write_message)(out, answer, form);
}
