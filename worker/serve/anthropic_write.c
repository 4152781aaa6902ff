/* Written as text, without Jansson's tree, so that a tool's input reaches the client as the model
 * spelt it, with every digit of its numbers. */
#include <inttypes.h>

#include "common/jwrite.h"
#include "worker/serve/anthropic.h"

/* The two kinds of block that hold text. */
static const struct text_kind {
    const char *name;    /* the block's type, and its text's key */
    const char *opening; /* of a block, up to its text */
} thinking = {"thinking", "{\"type\":\"thinking\",\"signature\":\"\",\"thinking\":"},
  said = {"text", "{\"type\":\"text\",\"text\":"};

static void put_string(struct buf *out, struct str text)
{
    jwrite_take(out, json_stringn(text.len ? text.data : "", text.len));
}

static void put_text_block(struct buf *out, const struct text_kind *kind, struct str text)
{
    buf_put(out, str_from(kind->opening));
    put_string(out, text);
    buf_put(out, STR("}"));
}

static void put_call_block(struct buf *out, const struct answer *answer, size_t index,
                           struct str input)
{
    buf_printf(out,
               "{\"type\":\"tool_use\",\"id\":\"toolu_%016" PRIx64 "_%zu\",\"name\":", answer->id,
               index);
    put_string(out, buf_str(&answer->choices->calls[index].name));
    buf_put(out, STR(",\"input\":"));
    buf_put(out, input);
    buf_put(out, STR("}"));
}

static const char *stop_reason(const struct answer *answer)
{
    const struct choice *choice = answer->choices;
    if (choice->finish == CHOICE_CALLED_TOOLS)
        return "tool_use";
    if (choice->finish == CHOICE_STOPPED)
        return choice->stop.len ? "stop_sequence" : "end_turn";
    bool cut =
        !answer->request->only_warms && choice->output_tokens < answer->request->output_tokens_max;
    return cut ? "model_context_window_exceeded" : "max_tokens";
}

static void put_stop(struct buf *out, const struct answer *answer)
{
    buf_printf(out, "\"stop_reason\":\"%s\",\"stop_sequence\":", stop_reason(answer));
    if (answer->choices->finish == CHOICE_STOPPED && answer->choices->stop.len)
        put_string(out, answer->choices->stop);
    else
        buf_put(out, STR("null"));
}

/* The three counts of the prompt are disjoint. */
static void put_usage(struct buf *out, const struct answer *answer)
{
    struct usage usage = answer_usage(answer);
    buf_printf(out,
               "\"usage\":{\"input_tokens\":%" PRIu64 ",\"cache_creation_input_tokens\":%" PRIu64
               ",\"cache_read_input_tokens\":%" PRIu64
               ",\"cache_creation\":{\"ephemeral_5m_input_tokens\":%" PRIu64
               ",\"ephemeral_1h_input_tokens\":%" PRIu64 "},\"output_tokens\":%" PRIu64 "}",
               usage.prompt_tokens - usage.cached_tokens - usage.written_tokens,
               usage.written_tokens, usage.cached_tokens,
               usage.written_tokens - usage.written_1h_tokens, usage.written_1h_tokens,
               usage.output_tokens);
}

/* Up to the first of its blocks. */
static void put_message_opening(struct buf *out, const struct answer *answer)
{
    buf_printf(out,
               "{\"id\":\"msg_%016" PRIx64 "\",\"type\":\"message\",\"role\":\"assistant\","
               "\"model\":",
               answer->id);
    put_string(out, str_from(answer->served->name));
    buf_put(out, STR(",\"content\":["));
}

void anthropic_write_answer(struct buf *out, struct answer *answer)
{
    const struct choice *choice = answer->choices;
    put_message_opening(out, answer);
    size_t start = out->len;
    if (choice->reasoning.len)
        put_text_block(out, &thinking, buf_str(&choice->reasoning));
    if (choice->content.len) {
        buf_append(out, ",", out->len > start);
        put_text_block(out, &said, buf_str(&choice->content));
    }
    for (size_t i = 0; i < choice->call_count; i++) {
        buf_append(out, ",", out->len > start);
        put_call_block(out, answer, i, buf_str(&choice->calls[i].arguments));
    }
    buf_put(out, STR("],"));
    put_stop(out, answer);
    buf_put(out, STR(","));
    put_usage(out, answer);
    buf_put(out, STR("}"));
}

/* ---- Streams ---- */

static void begin_event(struct buf *out, const char *type)
{
    buf_printf(out, "event: %s\ndata: {\"type\":\"%s\"", type, type);
}

static void end_event(struct buf *out)
{
    buf_put(out, STR("}\n\n"));
}

/* About the block that was opened last. */
static void begin_block_event(struct buf *out, const char *type, const struct choice *choice)
{
    begin_event(out, type);
    buf_printf(out, ",\"index\":%zu", choice->blocks_sent - 1);
}

static void close_block(struct buf *out, struct choice *choice)
{
    if (!choice->open_block)
        return;
    begin_block_event(out, "content_block_stop", choice);
    end_event(out);
    choice->open_block = nullptr;
}

/* Up to the block itself, which is to hold `source`. */
static void begin_block_start(struct buf *out, struct choice *choice, const struct buf *source)
{
    close_block(out, choice);
    choice->open_block = source;
    choice->blocks_sent++;
    begin_block_event(out, "content_block_start", choice);
    buf_put(out, STR(",\"content_block\":"));
}

static void put_delta(struct buf *out, const struct choice *choice, const char *type,
                      const char *key)
{
    begin_block_event(out, "content_block_delta", choice);
    buf_printf(out, ",\"delta\":{\"type\":\"%s_delta\",\"%s\":", type, key);
    put_string(out, buf_str(choice->open_block));
    buf_put(out, STR("}"));
    end_event(out);
}

/* Empties `text`. */
static void take_text(struct buf *out, struct choice *choice, const struct text_kind *kind,
                      struct buf *text)
{
    if (!text->len)
        return;
    if (choice->open_block != text) {
        begin_block_start(out, choice, text);
        put_text_block(out, kind, STR(""));
        end_event(out);
    }
    put_delta(out, choice, kind->name, kind->name);
    buf_clear(text);
}

static void take_calls(struct buf *out, struct answer *answer)
{
    struct choice *choice = answer->choices;
    for (; choice->calls_sent < choice->call_count; choice->calls_sent++) {
        begin_block_start(out, choice, &choice->calls[choice->calls_sent].arguments);
        put_call_block(out, answer, choice->calls_sent, STR("{}"));
        end_event(out);
        put_delta(out, choice, "input_json", "partial_json");
        close_block(out, choice);
    }
}

void anthropic_write_events(struct buf *out, struct answer *answer)
{
    struct choice *choice = answer->choices;
    if (!choice->opening_sent) {
        begin_event(out, "message_start");
        buf_put(out, STR(",\"message\":"));
        put_message_opening(out, answer);
        buf_put(out, STR("],\"stop_reason\":null,\"stop_sequence\":null,"));
        put_usage(out, answer);
        buf_put(out, STR("}"));
        end_event(out);
        choice->opening_sent = true;
    }
    take_text(out, choice, &thinking, &choice->reasoning);
    take_text(out, choice, &said, &choice->content);
    take_calls(out, answer);
    if (answer->unfinished)
        return;

    close_block(out, choice);
    begin_event(out, "message_delta");
    buf_put(out, STR(",\"delta\":{"));
    put_stop(out, answer);
    buf_put(out, STR("},"));
    put_usage(out, answer);
    end_event(out);
    begin_event(out, "message_stop");
    end_event(out);
}

void anthropic_write_count(struct buf *out, const struct request *request)
{
    buf_printf(out, "{\"input_tokens\":%" PRIu32 "}", request_token_count(request));
}
