#include "worker/serve/intake.h"

#include <assert.h>
#include <inttypes.h>

#include "worker/serve/place.h"
#include "worker/serve/standin.h"

constexpr size_t KEPT_BYTES_MAX = 2 * MIB;
/* A prompt is refused unread if it weighs more than this, and so much for each token of the
 * context. Text has about 4 bytes a token, and templates drop some, such as the reasoning of
 * earlier turns. */
constexpr size_t WEIGHT_ALLOWED = MIB;
enum { WEIGHT_ALLOWED_PER_TOKEN = 32, VALUE_WEIGHT = 4 };

int intake_init(struct intake *intake, const struct served *served)
{
    *intake = (struct intake){.served = served, .reader = jreader_new()};
    if (served->tokenizer && !(intake->encoder = encoder_new(served->tokenizer)))
        return -1;
    return intake->reader ? 0 : -1;
}

static void free_buffers(struct intake *intake)
{
    buf_free(&intake->text);
    buf_free(&intake->edges);
    buf_free(&intake->translation);
    buf_free(&intake->parts);
    buf_free(&intake->unbilled);
}

void intake_free(struct intake *intake)
{
    jreader_free(intake->reader);
    if (intake->encoder)
        encoder_free(intake->encoder);
    key_free(&intake->key);
    free_buffers(intake);
}

/* Rendering and tokenizing take tens of times a prompt's size in memory. */
static int check_weight(const struct intake *intake, const struct jvalue *body,
                        struct refusal *refusal)
{
    const struct jvalue *batch =
        intake->api == API_COMPLETIONS ? jvalue_get(body, "prompt") : nullptr;
    const struct jvalue *first = jvalue_first(batch);
    uint64_t prompts = first && first->type != JVALUE_NUMBER ? batch->count : 1;
    uint32_t tokens_max = intake->served->tokens_max;
    uint64_t allowed = WEIGHT_ALLOWED + prompts * tokens_max * WEIGHT_ALLOWED_PER_TOKEN;
    uint64_t weight = intake->key.weight + (uint64_t)body->span * VALUE_WEIGHT;
    if (weight <= allowed)
        return 0;
    return refuse_as(refusal, 400, "context_length_exceeded",
                     "prompt is too long: about %" PRIu64
                     " bytes, for a maximum context length of %" PRIu32 " tokens",
                     weight, tokens_max);
}

const struct jvalue *intake_parse(struct intake *intake, enum api api, const struct buf *body,
                                  struct refusal *refusal)
{
    intake->api = api;
    struct error why;
    const struct jvalue *root = jreader_borrow(intake->reader, body, &why);
    intake->breakpoints = (struct breakpoints){};
    breakpoints_add_body(&intake->breakpoints, root);
    if (!root)
        refuse(refusal, "the body cannot be read as JSON: %s", why.message);
    else if (root->type != JVALUE_OBJECT)
        refuse(refusal, "the body must be a JSON object");
    else if (jreader_saw_broken_escape(intake->reader))
        refuse(refusal, "a string in the body has a broken escape, such as a lone surrogate");
    else if (key_build(&intake->key, api, root))
        refuse_no_memory(refusal);
    else if (!check_weight(intake, root, refusal))
        return root;
    return nullptr;
}

static int check_length(const struct intake *intake, uint32_t tokens, struct refusal *refusal)
{
    const struct served *served = intake->served;
    if (!tokens)
        return refuse(refusal, "the prompt is empty");
    if (tokens < served->tokens_max)
        return 0;
    /* Claude Code shortens its conversation when it reads this form. */
    if (api_is_anthropic(intake->api))
        return refuse(refusal, "prompt is too long: %" PRIu32 " tokens > %" PRIu32 " maximum",
                      tokens, served->tokens_max - 1);
    return refuse_as(refusal, 400, "context_length_exceeded",
                     "the prompt has %" PRIu32 " tokens, but %s is %" PRIu32
                     " tokens for a prompt and its answer together",
                     tokens,
                     served->tokens_max < served->context_tokens
                         ? "this worker's KV cache (--kv-cache-tokens)"
                         : "this model's maximum context length",
                     served->tokens_max);
}

/* Decides what of the last prompt is shared, and what is retained. */
static void plan_cache(const struct intake *intake, const struct place_prompt *prompt,
                       struct request *request)
{
    const struct served *served = intake->served;
    uint32_t index = request->prompt_count - 1;
    const int32_t *tokens = (int32_t *)request->tokens.data + request_prompt_start(request, index);
    uint32_t shared = public_match(&served->public_prefixes, tokens, prompt->token_count);
    request->public_tokens[index] = shared;
    /* Public pages have a quota of their own, and the last token is computed every time. */
    uint64_t quota =
        served->retained_tokens_max + (uint64_t)MIN(shared, served->retained_tokens_max);
    request->retainable_tokens[index] = MIN(quota, prompt->token_count - 1);
    for (size_t i = 0; i < ENGINE_LIFETIMES; i++)
        request->retention.tokens[i] = MAX(
            request->retention.tokens[i], place_tokens_before(prompt, intake->breakpoints.ends[i]));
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
    if (check_length(intake, prompt->token_count, refusal))
        return -1;
    plan_cache(intake, prompt, request);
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
        /* A call that only counts has a tenant, but no salt. */
        encoder_set_scope(intake->encoder, scope + request->retention.tenant);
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
    return add_encoded(intake, text, add_special, &(struct place_prompt){}, request, refusal);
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
        .add_generation_prompt = chat->add_generation_prompt && !intake->reads_prefix,
        .content_ends = edges,
    };
    struct error why;
    int failed = 0;
    buf_clear(&intake->text);
    if (!served->tokenizer) {
        standin_render(&asked, &intake->text);
    } else if (served->chat) {
        if (chat->calls == INTAKE_CALLS_NONE && !chat_supports_tools(served->chat))
            asked.tools = nullptr;
        failed = chat_render(served->chat, &asked, &intake->text, &why);
    } else {
        failed = error_set(&why, "this model has no chat template; use /v1/completions");
    }
    if (intake->text.failed)
        return refuse_no_memory(refusal);
    return failed ? refuse(refusal, "%s", why.message) : 0;
}

/* Files each edge under the body's own message, of which there are no more than translated ones. */
static void place_edges(const struct intake_chat *chat, size_t *edges, struct place_prompt *prompt)
{
    keep_true_edges(chat, edges);
    *prompt = (struct place_prompt){.edges = edges, .edge_count = chat->messages->count};
    for (size_t i = 0; chat->parts && i < chat->messages->count; i++) {
        prompt->edge_count = chat->parts[i] + 1 - KEY_PART_MESSAGES;
        *(prompt->edge_count ? &edges[prompt->edge_count - 1] : &prompt->system_edge) = edges[i];
    }
}

/* Writes the answer's first words for the model: the client's prefill, or a forced call's. */
static void open_answer(struct intake *intake, const struct intake_chat *chat,
                        struct request *request)
{
    struct buf *text = &intake->text;
    reply_skip_thinking(&request->reply_format, text);
    JVALUE_EACH (part, chat->prefill) {
        buf_append(text, "\n", part != jvalue_first(chat->prefill));
        buf_put(text, jvalue_text(jvalue_get(part, "text")));
    }
    breakpoints_add_content(&intake->breakpoints, chat->prefill, text->len);
    if (chat->calls == INTAKE_CALLS_FORCED)
        reply_open_call(request->reply_format, chat->forced_tool, &request->forced_call);
    buf_put(text, buf_str(&request->forced_call));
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
    breakpoints_add_chat(&intake->breakpoints, chat->tools, chat->messages, edges);
    struct place_prompt prompt;
    place_edges(chat, edges, &prompt);

    if (intake->served->chat)
        request->reply_format = chat_reply_format(intake->served->chat, buf_str(&intake->text),
                                                  chat->tools && chat->calls != INTAKE_CALLS_NONE);
    if ((chat->prefill || chat->calls == INTAKE_CALLS_FORCED) && !intake->reads_prefix)
        open_answer(intake, chat, request);
    if (intake->text.failed || request->forced_call.failed)
        return refuse_no_memory(refusal);
    return add_encoded(intake, buf_str(&intake->text), chat->add_special, &prompt, request,
                       refusal);
}

void intake_finish(struct intake *intake)
{
    jreader_trim(intake->reader);
    if (intake->text.capacity + intake->edges.capacity + intake->translation.capacity +
            intake->unbilled.capacity >
        KEPT_BYTES_MAX)
        free_buffers(intake);
}
