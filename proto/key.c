/* The canonical spelling. Strings stay in JSON, in its shortest form, which spares unescaping them.
 * Tags are bytes that UTF-8 never has, so no valid text can imitate one. */
#include "proto/key.h"

#include <stdlib.h>

#include "common/jspell.h"
#include "proto/key_chain.h"

enum tag {
    TAG_FIELD = 0xf8,
    TAG_OPEN,
    TAG_CLOSE,
    TAG_NUMBER,
    TAG_MEDIUM,
    TAG_PART,
};

enum {
    /* About a thousand tokens, as a picture costs; its base64 says little about that. */
    MEDIUM_WEIGHT = 4096,
    /* What a chat template adds around a message, over the role's own bytes. */
    MESSAGE_WEIGHT = 12,
    THIN_FIRST_BLOCKS = 8,
    THIN_STRIDE = 8,
};

static void put_tag(struct key_chain *chain, enum tag tag)
{
    key_chain_put_byte(chain, (char)tag);
}

/* {nullptr, 0} unless it is a string. Lasts until the next call. */
static struct str spelling(struct key_chain *chain, const struct jvalue *value)
{
    if (!value)
        return (struct str){};
    return value->is_shortest ? value->spelt : jspell_shortest(value->spelt, &chain->respelt);
}

/* Any value, with its members in their own order, which templates keep. */
static void put_value(struct key_chain *chain, const struct jvalue *value)
{
    switch (value->type) {
    case JVALUE_STRING:
        put_tag(chain, TAG_FIELD);
        key_chain_put(chain, spelling(chain, value));
        break;
    case JVALUE_NUMBER:
        put_tag(chain, TAG_NUMBER);
        key_chain_put(chain, (struct str){(const char *)&value->number, sizeof value->number});
        break;
    case JVALUE_ARRAY:
    case JVALUE_OBJECT:
        put_tag(chain, TAG_OPEN);
        JVALUE_EACH (child, value) {
            key_chain_put(chain, child->key);
            put_value(chain, child);
        }
        put_tag(chain, TAG_CLOSE);
        break;
    default:
        put_tag(chain, TAG_NUMBER);
        key_chain_put(chain, value->type == JVALUE_TRUE    ? STR("true")
                             : value->type == JVALUE_FALSE ? STR("false")
                                                           : STR("null"));
    }
}

/* The named members in the order given, since engines read them by name. Inlined and unrolled, so
 * that each name is a constant. */
__attribute__((always_inline)) static inline void put_fields(struct key_chain *chain,
                                                             const struct jvalue *object,
                                                             const char *const *names, size_t count)
{
#pragma GCC unroll 8
    for (size_t i = 0; i < count; i++) {
        const struct jvalue *value = jvalue_get(object, names[i]);
        if (value)
            put_value(chain, value);
    }
}

/* Members in any order give the same digest, and `cache_control` gives none. */
static uint64_t digest_of(struct key_chain *chain, const struct jvalue *value)
{
    struct str text = spelling(chain, value);
    uint64_t digest = value->type == JVALUE_NUMBER
                          ? key_hash(&value->number, sizeof value->number, 0)
                          : key_hash(text.data, text.len, value->type);
    JVALUE_EACH (child, value) {
        if (value->type == JVALUE_ARRAY)
            digest = key_hash(&digest, sizeof digest, digest_of(chain, child));
        else if (child->type != JVALUE_NULL && !str_is(child->key, "cache_control"))
            digest += key_hash(child->key.data, child->key.len, digest_of(chain, child));
    }
    return digest;
}

static void put_medium(struct key_chain *chain, const struct jvalue *part)
{
    uint64_t digest = digest_of(chain, part);
    put_tag(chain, TAG_MEDIUM);
    key_chain_put(chain, (struct str){(const char *)&digest, sizeof digest});
    chain->weight += MEDIUM_WEIGHT;
}

/* A tool's definition or a call to one, with or without OpenAI's `function` wrapper. */
static void put_tool(struct key_chain *chain, const struct jvalue *tool)
{
    static const char *const names[] = {"name",      "description", "parameters", "input_schema",
                                        "arguments", "input",       "strict"};
    const struct jvalue *function = jvalue_get(tool, "function");
    if (function || jvalue_get(tool, "name"))
        put_fields(chain, function ? function : tool, names, COUNT(names));
    else
        put_value(chain, tool);
}

static void put_content(struct key_chain *chain, const struct jvalue *content, bool in_system);

static void put_part(struct key_chain *chain, const struct jvalue *part)
{
    static const char *const texts[] = {"text", "thinking", "refusal"};
#pragma GCC unroll 4
    for (size_t i = 0; i < COUNT(texts); i++) {
        struct str text = spelling(chain, jvalue_get(part, texts[i]));
        if (text.data) {
            key_chain_put(chain, text);
            return;
        }
    }
    struct str type = jvalue_text(jvalue_get(part, "type"));
    if (part->type == JVALUE_STRING)
        key_chain_put(chain, spelling(chain, part));
    else if (str_is(type, "tool_use"))
        put_tool(chain, part);
    else if (str_is(type, "tool_result"))
        put_content(chain, jvalue_get(part, "content"), false);
    else
        put_medium(chain, part);
}

static struct str after_first_line(struct str spelt)
{
    for (size_t i = 0; i + 1 < spelt.len; i++)
        if (spelt.data[i] == '\\' && spelt.data[++i] == 'n')
            return str_skip(spelt, i + 1);
    return str_skip(spelt, spelt.len);
}

/* A string, or parts; one text part spells the same as its string. */
static void put_content(struct key_chain *chain, const struct jvalue *content, bool in_system)
{
    if (!jvalue_is(content, JVALUE_ARRAY)) {
        struct str text = spelling(chain, content);
        if (in_system && str_starts(text, API_BILLING_LINE))
            text = after_first_line(text);
        if (text.data)
            key_chain_put(chain, text);
        else if (content)
            put_part(chain, content);
        return;
    }
    bool first = true;
    JVALUE_EACH (part, content) {
        struct str text = in_system ? spelling(chain, jvalue_get(part, "text")) : STR("");
        bool billed = str_starts(text, API_BILLING_LINE);
        if (billed && !(text = after_first_line(text)).len)
            continue;
        if (!first) {
            key_chain_end_field(chain, KEY_FIELD_PIECE);
            put_tag(chain, TAG_PART);
        }
        if (billed)
            key_chain_put(chain, text);
        else
            put_part(chain, part);
        first = false;
    }
}

static void put_role(struct key_chain *chain, struct str role)
{
    key_chain_put(chain, role);
    put_tag(chain, TAG_FIELD);
    chain->weight += MESSAGE_WEIGHT;
}

/* A chat message, or an item of a Responses input. */
static void put_message(struct key_chain *chain, const struct jvalue *message, uint32_t index)
{
    static const char *const extras[] = {"name", "reasoning_content", "reasoning", "arguments",
                                         "input"};
    static const char *const bodies[] = {"content", "output", "summary"};
    const struct jvalue *named = jvalue_get(message, "role");
    if (!jvalue_is(named, JVALUE_STRING))
        named = jvalue_get(message, "type");
    struct str role = named && named->spelt.len <= JREAD_SKIM_BYTES ? jvalue_text(named) : STR("");
    bool reply =
        str_is(role, "assistant") || str_is(role, "function_call") || str_is(role, "reasoning");
    key_chain_begin_part(chain, KEY_PART_MESSAGES + index, reply);
    put_role(chain, role);

    /* Most messages have only a role and content, and need no search for the rest. */
    const struct jvalue *content = jvalue_get(message, "content");
    if (content && message->count == 2) {
        put_content(chain, content, str_is(role, "system"));
        key_chain_end_field(chain, KEY_FIELD_CONTENT);
        return;
    }
    put_fields(chain, message, extras, COUNT(extras));
#pragma GCC unroll 4
    for (size_t i = 0; i < COUNT(bodies); i++)
        put_content(chain, jvalue_get(message, bodies[i]), str_is(role, "system"));
    const struct jvalue *calls = jvalue_get(message, "tool_calls");
    JVALUE_EACH (call, calls)
        put_tool(chain, call);
    key_chain_end_field(chain, content && !calls ? KEY_FIELD_CONTENT : KEY_FIELD_MESSAGE);
}

static void put_conversation(struct key_chain *chain, const struct jvalue *body,
                             const char *system_name, const char *messages_name)
{
    JVALUE_EACH (tool, jvalue_get(body, "tools")) {
        put_tool(chain, tool);
        key_chain_end_field(chain, KEY_FIELD_TOOL);
    }

    const struct jvalue *system = system_name ? jvalue_get(body, system_name) : nullptr;
    if (system) {
        key_chain_begin_part(chain, KEY_PART_SYSTEM, false);
        put_role(chain, STR("system"));
        put_content(chain, system, true);
        key_chain_end_field(chain, KEY_FIELD_SYSTEM);
    }

    const struct jvalue *messages = jvalue_get(body, messages_name);
    if (jvalue_is(messages, JVALUE_STRING)) {
        key_chain_begin_part(chain, KEY_PART_MESSAGES, false);
        put_role(chain, STR("user"));
        key_chain_put(chain, spelling(chain, messages));
        key_chain_end_field(chain, KEY_FIELD_BARE);
    }
    uint32_t index = 0;
    JVALUE_EACH (message, messages)
        put_message(chain, message, index++);
}

static bool is_token_ids(const struct jvalue *prompt)
{
    return jvalue_is(jvalue_first(prompt), JVALUE_NUMBER);
}

static size_t prompt_weight(const struct jvalue *prompt)
{
    return is_token_ids(prompt) ? prompt->count * KEY_TOKEN_WEIGHT : prompt->spelt.len;
}

/* A string, token ids, or a batch of either. Returns the weight of a batch's other prompts. */
static size_t put_prompt(struct key_chain *chain, const struct jvalue *prompt)
{
    size_t others_weight = 0;
    if (jvalue_first(prompt) && !is_token_ids(prompt)) {
        JVALUE_EACH (other, prompt)
            others_weight += other == jvalue_first(prompt) ? 0 : prompt_weight(other);
        prompt = jvalue_first(prompt);
    }

    key_chain_begin_part(chain, KEY_PART_MESSAGES, false);
    key_chain_start_small(chain);
    chain->key->token_ids = is_token_ids(prompt);
    key_chain_put(chain, spelling(chain, prompt));
    JVALUE_EACH (token, chain->key->token_ids ? prompt : nullptr) {
        double number = jvalue_number(token, 0);
        uint32_t id = number >= 0 && number <= UINT32_MAX ? (uint32_t)number : 0;
        key_chain_put(chain, (struct str){(const char *)&id, sizeof id});
    }
    key_chain_end_field(chain, KEY_FIELD_BARE);
    return others_weight;
}

static uint64_t scope_of(struct key_chain *chain, const struct jvalue *body,
                         const struct jvalue *salt)
{
    uint64_t scope = 0;
    for (size_t i = 0; i < KEY_OPTIONS; i++) {
        const struct jvalue *value = i ? jvalue_get(body, key_option_names[i]) : salt;
        if (!value || (value->type == JVALUE_OBJECT && !value->count))
            continue;
        uint64_t digest = digest_of(chain, value);
        scope = key_hash(&scope, sizeof scope, digest + i);
        if (chain->key->outline)
            chain->key->outline->options[i] = (uint32_t)digest | 1;
    }
    return scope;
}

static int build(struct key *key, enum api api, const struct jvalue *body,
                 const struct jvalue *salt)
{
    struct key_chain chain;
    size_t others_weight = 0;
    key_chain_begin(&chain, key);
    key_chain_set_scope(&chain, scope_of(&chain, body, salt));
    if (api == API_MESSAGES || api == API_MESSAGES_COUNT)
        put_conversation(&chain, body, "system", "messages");
    else if (api == API_RESPONSES || api == API_RESPONSES_COUNT)
        put_conversation(&chain, body, "instructions", "input");
    else if (api == API_CHAT || (api != API_COMPLETIONS && jvalue_get(body, "messages")))
        put_conversation(&chain, body, nullptr, "messages");
    else
        others_weight =
            put_prompt(&chain, jvalue_get(body, api == API_EMBEDDINGS ? "input" : "prompt"));
    return key_chain_end(&chain, others_weight);
}

int key_build(struct key *key, enum api api, const struct jvalue *body)
{
    return build(key, api, body, jvalue_get(body, "cache_salt"));
}

int key_build_salted(struct key *key, enum api api, const struct jvalue *body, struct str salt)
{
    return build(key, api, body, &(struct jvalue){.type = JVALUE_STRING, .span = 1, .spelt = salt});
}

void key_thin(struct key *key)
{
    size_t kept = 0;
    struct key_block *blocks = key->blocks;
    /* Where a message ends is unpredictable, so this has no branches. */
    for (size_t i = 0; i + 1 < key->count; i++) {
        bool stays = (i < THIN_FIRST_BLOCKS) | (i % THIN_STRIDE == 0) |
                     (blocks[i + 1].part != blocks[i].part);
        blocks[kept] = blocks[i];
        kept += stays;
    }
    if (key->count)
        blocks[kept++] = blocks[key->count - 1];
    key->count = kept;
}

void key_shrink(struct key *key)
{
    struct key_block *blocks =
        key->count ? realloc(key->blocks, key->count * sizeof *blocks) : nullptr;
    if (blocks) {
        key->blocks = blocks;
        key->capacity = key->count;
    }
    if (key->outline)
        key_outline_shrink(key->outline);
}

void key_free(struct key *key)
{
    free(key->blocks);
    *key = (struct key){};
}
