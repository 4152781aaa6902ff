#include <inttypes.h>

#include "common/jwrite.h"
#include "worker/serve/openai.h"

/* Jansson takes nullptr from a failed call as a failure of the one that it is passed to, and
 * releases the other arguments. So running out of memory shows once, in jwrite_take(). */

/* `object` with one more member, or nullptr. */
static json_t *with(json_t *object, const char *key, json_t *value)
{
    if (json_object_set_new(object, key, value) == 0)
        return object;
    json_decref(object);
    return nullptr;
}

/* `array` with one more item, or nullptr. */
static json_t *plus(json_t *array, json_t *item)
{
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return nullptr;
}

/* Empties `text`. */
static json_t *take_text(struct buf *text)
{
    json_t *value = json_stringn(text->len ? text->data : "", text->len);
    buf_clear(text);
    return value;
}

static json_t *take_calls(const struct answer *answer, struct choice *choice)
{
    json_t *calls = json_array();
    for (; choice->calls_sent < choice->call_count; choice->calls_sent++) {
        size_t index = choice->calls_sent;
        struct tool_call *call = &choice->calls[index];
        json_t *id = json_sprintf("call_%016" PRIx64 "_%td_%zu", answer->id,
                                  choice - answer->choices, index);
        json_t *item =
            json_pack("{s:o,s:s,s:{s:o,s:o}}", "id", id, "type", "function", "function", "name",
                      take_text(&call->name), "arguments", take_text(&call->arguments));
        if (answer->request->streams)
            item = with(item, "index", json_integer((json_int_t)index));
        calls = plus(calls, item);
    }
    return calls;
}

/* A whole message, or in a stream what is new in it. */
static json_t *take_message(const struct answer *answer, struct choice *choice)
{
    json_t *message = json_object();
    if (!choice->opening_sent)
        message = with(message, "role", json_string("assistant"));
    if (choice->content.len || !choice->opening_sent) {
        bool only_calls = choice->call_count && !choice->content.len;
        message = with(message, "content", only_calls ? json_null() : take_text(&choice->content));
    }
    if (choice->reasoning.len)
        message = with(message, "reasoning_content", take_text(&choice->reasoning));
    if (choice->calls_sent < choice->call_count)
        message = with(message, "tool_calls", take_calls(answer, choice));
    return message;
}

static json_t *take_choice(enum api api, const struct answer *answer, struct choice *choice)
{
    static const char *const reasons[] = {
        [CHOICE_STOPPED] = "stop",
        [CHOICE_LENGTH] = "length",
        [CHOICE_CALLED_TOOLS] = "tool_calls",
    };
    const char *key = api != API_CHAT ? "text" : answer->request->streams ? "delta" : "message";
    json_t *said = api == API_CHAT ? take_message(answer, choice) : take_text(&choice->content);
    choice->opening_sent = true;
    choice->finish_sent = choice->finish != CHOICE_UNFINISHED;
    return json_pack("{s:i,s:o,s:n,s:s?}", "index", (int)(choice - answer->choices), key, said,
                     "logprobs", "finish_reason", reasons[choice->finish]);
}

static json_t *usage_of(const struct answer *answer)
{
    struct usage usage = answer_usage(answer);
    json_int_t prompt = usage.prompt_tokens, output = usage.output_tokens;
    return json_pack("{s:I,s:I,s:I,s:{s:I,s:I}}", "prompt_tokens", prompt, "completion_tokens",
                     output, "total_tokens", prompt + output, "prompt_tokens_details",
                     "cached_tokens", (json_int_t)usage.cached_tokens, "cache_write_tokens",
                     (json_int_t)usage.written_tokens);
}

static json_t *envelope(enum api api, const struct answer *answer, json_t *choices)
{
    const char *object = api != API_CHAT            ? "text_completion"
                         : answer->request->streams ? "chat.completion.chunk"
                                                    : "chat.completion";
    json_t *id = json_sprintf("%scmpl-%016" PRIx64, api == API_CHAT ? "chat" : "", answer->id);
    return json_pack("{s:o,s:s,s:I,s:s,s:o}", "id", id, "object", object, "created",
                     (json_int_t)answer->created_s, "model", answer->served->name, "choices",
                     choices);
}

void openai_write_answer(struct buf *out, enum api api, struct answer *answer)
{
    json_t *choices = json_array();
    for (uint32_t i = 0; i < answer->choice_count; i++)
        choices = plus(choices, take_choice(api, answer, &answer->choices[i]));
    jwrite_take(out, with(envelope(api, answer, choices), "usage", usage_of(answer)));
}

static void write_event(struct buf *out, json_t *event)
{
    buf_put(out, STR("data: "));
    jwrite_take(out, event);
    buf_put(out, STR("\n\n"));
}

/* A first token is news even if it has no text yet: it tells a router that the prefill is over. */
static bool has_news(const struct choice *choice)
{
    if (!choice->output_tokens || choice->finish_sent)
        return false;
    return !choice->opening_sent || choice->content.len || choice->reasoning.len ||
           choice->calls_sent < choice->call_count || choice->finish != CHOICE_UNFINISHED;
}

void openai_write_events(struct buf *out, enum api api, struct answer *answer)
{
    bool with_usage = answer->request->streams_usage;
    for (uint32_t i = 0; i < answer->choice_count; i++) {
        struct choice *choice = &answer->choices[i];
        if (!has_news(choice))
            continue;
        json_t *event = envelope(api, answer, plus(json_array(), take_choice(api, answer, choice)));
        write_event(out, with_usage ? with(event, "usage", json_null()) : event);
    }
    if (answer->unfinished)
        return;
    if (with_usage)
        write_event(out, with(envelope(api, answer, json_array()), "usage", usage_of(answer)));
    buf_put(out, STR("data: [DONE]\n\n"));
}

/* Without Jansson, whose tree of millions of numbers would be ten times the size of the text. */
void openai_write_tokens(struct buf *out, const struct served *served,
                         const struct request *request)
{
    const int32_t *tokens = (const int32_t *)request->tokens.data;
    uint32_t count = request_token_count(request);
    buf_printf(out, "{\"count\":%" PRIu32 ",\"max_model_len\":%" PRIu32 ",\"tokens\":[", count,
               served->tokens_max);
    for (uint32_t i = 0; i < count; i++) {
        buf_append(out, ",", i > 0);
        buf_put_decimal(out, (uint64_t)tokens[i]);
    }
    buf_put(out, STR("]}"));
}

void openai_write_models(struct buf *out, const struct served *served, int64_t created_s)
{
    json_t *model = json_pack("{s:s,s:s,s:I,s:s,s:I}", "id", served->name, "object", "model",
                              "created", (json_int_t)created_s, "owned_by", "warmpath",
                              "max_model_len", (json_int_t)served->tokens_max);
    jwrite_take(out, json_pack("{s:s,s:[o]}", "object", "list", "data", model));
}
