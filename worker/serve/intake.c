#include "worker/serve/intake.h"

#include <assert.h>
#include <inttypes.h>

#include "worker/serve/place.h"
#include "worker/serve/standin.h"

#define KEPT_BYTES_MAX (2 * MIB)

int intake_init(struct intake *intake, const struct served *served)
{
    *intake = (struct intake){.served = served, .reader = jreader_new()};
    if (served->tokenizer && !(intake->encoder = encoder_new(served->tokenizer)))
        return -1;
    return intake->reader ? 0 : -1;
}

void intake_free(struct intake *intake)
{
    jreader_free(intake->reader);
    if (intake->encoder)
        encoder_free(intake->encoder);
    key_free(&intake->key);
    buf_free(&intake->text);
    buf_free(&intake->edges);
}

const struct jvalue *intake_parse(struct intake *intake, enum api api, const struct buf *body,
                                  struct refusal *refusal)
{
    intake->api = api;
    struct error why;
    const struct jvalue *root = jreader_borrow(intake->reader, body, &why);
    if (!root)
        refuse(refusal, "the body cannot be read as JSON: %s", why.message);
    else if (root->type != JVALUE_OBJECT)
        refuse(refusal, "the body must be a JSON object");
    else if (jreader_saw_broken_escape(intake->reader))
        refuse(refusal, "a string in the body has a broken escape, such as a lone surrogate");
    else if (api_prefills(api) && key_build(&intake->key, api, root))
        refuse_no_memory(refusal);
    else
        return root;
    return NULL;
}

static int check_length(const struct served *served, uint32_t tokens, struct refusal *refusal)
{
    if (!tokens)
        return refuse(refusal, "the prompt is empty");
    if (tokens < served->tokens_max)
        return 0;
    return refuse_as(refusal, 400, "context_length_exceeded",
                     "the prompt has %" PRIu32 " tokens, but %s is %" PRIu32
                     " tokens for a prompt and its answer together",
                     tokens,
                     served->tokens_max < served->context_tokens
                         ? "this worker's KV cache (--kv-cache-tokens)"
                         : "this model's maximum context length",
                     served->tokens_max);
}

/* Closes the prompt whose tokens were just appended. The key covers only the first. */
static int end_prompt(struct intake *intake, struct place_prompt *prompt, struct request *request,
                      struct refusal *refusal)
{
    assert(request->prompt_count < REQUEST_CHOICES_MAX);
    if (request->tokens.failed)
        return refuse_no_memory(refusal);
    uint32_t index = request->prompt_count++;
    request->prompt_ends[index] = request_token_count(request);
    if (!api_prefills(intake->api))
        return 0;

    prompt->token_count = request->prompt_ends[index] - request_prompt_start(request, index);
    if (check_length(intake->served, prompt->token_count, refusal))
        return -1;
    if (index == 0)
        place_marks(&intake->key, prompt, &request->marks);
    return request->marks.failed ? refuse_no_memory(refusal) : 0;
}

static int add_encoded(struct intake *intake, struct str text, bool add_special,
                       struct place_prompt *prompt, struct request *request,
                       struct refusal *refusal)
{
    prompt->bytes = text.len;
    if (intake->encoder) {
        unsigned flags = ENCODE_OFFSETS | (add_special ? ENCODE_ADD_SPECIAL : 0);
        struct encoding encoding;
        struct error why;
        uint64_t scope;
        memcpy(&scope, request->scope, sizeof scope);
        encoder_set_scope(intake->encoder, scope);
        if (encoder_run(intake->encoder, text, flags, &encoding, &why))
            return refuse(refusal, "the prompt cannot be tokenized: %s", why.message);
        buf_append(&request->tokens, encoding.ids, encoding.count * sizeof(int32_t));
        prompt->offsets = encoding.offsets;
    } else {
        standin_encode(text, &request->tokens);
        prompt->token_bytes = STANDIN_TOKEN_BYTES;
    }
    return end_prompt(intake, prompt, request, refusal);
}

int intake_add_text(struct intake *intake, struct str text, bool add_special,
                    struct request *request, struct refusal *refusal)
{
    return add_encoded(intake, text, add_special, &(struct place_prompt){0}, request, refusal);
}

int intake_add_ids(struct intake *intake, const struct jvalue *ids, struct request *request,
                   struct refusal *refusal)
{
    JVALUE_EACH (id, ids) {
        int64_t value;
        if (!jvalue_int(id, &value) || value < 0 || value > INT32_MAX)
            return refuse(refusal, "a prompt of tokens may hold only token ids");
        buf_append(&request->tokens, &(int32_t){(int32_t)value}, sizeof(int32_t));
    }
    struct place_prompt prompt = {.bytes = ids->count * KEY_TOKEN_WEIGHT,
                                  .token_bytes = KEY_TOKEN_WEIGHT};
    return end_prompt(intake, &prompt, request, refusal);
}

/* Keeps only the ends of content that are also the end of all that the key has by then. Templates
 * put tool calls after a message's content, and the tools after the system prompt. */
static void keep_true_edges(const struct intake_chat *chat, size_t *edges)
{
    bool tools_ahead = chat->tools;
    size_t previous = 0;
    JVALUE_EACH (message, chat->messages) {
        size_t end = *edges;
        tools_ahead &= !str_is(jvalue_text(jvalue_get(message, "role")), "user");
        if (end == previous || tools_ahead || jvalue_first(jvalue_get(message, "tool_calls")))
            *edges = PLACE_NO_EDGE;
        previous = end;
        edges++;
    }
}

static int render(struct intake *intake, const struct intake_chat *chat, size_t *edges,
                  struct refusal *refusal)
{
    const struct served *served = intake->served;
    struct chat_request asked = {
        .messages = chat->messages,
        .tools = chat->tools,
        .kwargs = chat->kwargs,
        .add_generation_prompt = chat->add_generation_prompt,
        .content_ends = edges,
    };
    struct error why;
    int failed = 0;
    buf_clear(&intake->text);
    if (!served->tokenizer) {
        standin_render(&asked, &intake->text);
    } else if (served->chat) {
        if (!chat->may_call_tools && !chat_supports_tools(served->chat))
            asked.tools = NULL;
        failed = chat_render(served->chat, &asked, &intake->text, &why);
    } else {
        failed = error_set(&why, "this model has no chat template; use /v1/completions");
    }
    if (intake->text.failed)
        return refuse_no_memory(refusal);
    return failed ? refuse(refusal, "%s", why.message) : 0;
}

int intake_add_chat(struct intake *intake, const struct intake_chat *chat, struct request *request,
                    struct refusal *refusal)
{
    size_t count = chat->messages->count;
    buf_clear(&intake->edges);
    size_t *edges = (size_t *)buf_reserve(&intake->edges, count * sizeof *edges);
    if (!edges)
        return refuse_no_memory(refusal);
    if (render(intake, chat, edges, refusal))
        return -1;
    keep_true_edges(chat, edges);

    struct str text = buf_str(&intake->text);
    if (intake->served->chat)
        request->reply_format =
            chat_reply_format(intake->served->chat, text, chat->tools && chat->may_call_tools);
    struct place_prompt prompt = {.edges = edges, .edge_count = count};
    return add_encoded(intake, text, chat->add_special, &prompt, request, refusal);
}

void intake_finish(struct intake *intake)
{
    jreader_trim(intake->reader);
    if (intake->text.capacity + intake->edges.capacity > KEPT_BYTES_MAX) {
        buf_free(&intake->text);
        buf_free(&intake->edges);
    }
}
