#include "worker/serve/standin.h"

#include "common/random.h"
#include "worker/timing/timing.h"

/* Prompt tokens lie above the generated ones. */
enum { HASHED_FIRST = 256 };

static void put_padded(struct buf *prompt, struct str text)
{
    buf_put(prompt, text);
    buf_append(prompt, "___", -prompt->len % STANDIN_TOKEN_BYTES);
}

static void put_flattened(struct buf *prompt, const struct jvalue *value)
{
    for (uint32_t i = 0; value && i < value->span; i++)
        if (str_is(value[i].key, "cache_control"))
            i += value[i].span - 1;
        else if (value[i].type == JVALUE_STRING || value[i].type == JVALUE_NUMBER)
            put_padded(prompt, value[i].text);
}

static void put_role(struct buf *prompt, struct str role)
{
    put_padded(prompt, STR("<|>"));
    put_padded(prompt, role);
}

void standin_render(const struct chat_request *request, struct buf *prompt)
{
    put_flattened(prompt, request->tools);
    size_t index = 0;
    JVALUE_EACH (message, request->messages) {
        put_role(prompt, jvalue_text(jvalue_get(message, "role")));
        const struct jvalue *content = jvalue_get(message, "content");
        put_padded(prompt, jvalue_text(content));
        JVALUE_EACH (part, content)
            put_padded(prompt, jvalue_text(jvalue_get(part, "text")));
        if (request->content_ends)
            request->content_ends[index++] = prompt->len;
        put_flattened(prompt, jvalue_get(message, "tool_calls"));
    }
    if (request->add_generation_prompt)
        put_role(prompt, STR("assistant"));
}

static int32_t token_of(const char bytes[STANDIN_TOKEN_BYTES])
{
    char letter = bytes[1];
    if (bytes[0] == ' ' && letter >= TIMING_TOKEN_FIRST && letter <= TIMING_TOKEN_LAST &&
        bytes[2] == letter && bytes[3] == letter)
        return letter;
    uint64_t state = 0;
    memcpy(&state, bytes, STANDIN_TOKEN_BYTES);
    return HASHED_FIRST + (int32_t)random_below(&state, INT32_MAX - HASHED_FIRST);
}

void standin_encode(struct str text, struct buf *tokens)
{
    for (size_t at = 0; at < text.len; at += STANDIN_TOKEN_BYTES) {
        char bytes[STANDIN_TOKEN_BYTES] = {};
        memcpy(bytes, text.data + at, MIN(sizeof bytes, text.len - at));
        int32_t token = token_of(bytes);
        buf_append(tokens, &token, sizeof token);
    }
}

void standin_decode(int32_t token, struct buf *text)
{
    char bytes[STANDIN_TOKEN_BYTES] = {' ', (char)token, (char)token, (char)token};
    buf_append(text, bytes, sizeof bytes);
}
