#include <stdlib.h>

#include "worker/text/files.h"
#include "worker/text/nfc.h"
#include "worker/text/pipeline.h"

static struct str type_of(const struct jvalue *stage)
{
    return jvalue_text(jvalue_get(stage, "type"));
}

static bool is_set(const struct jvalue *object, const char *flag)
{
    return jvalue_is(jvalue_get(object, flag), JVALUE_TRUE);
}

static int load_normalizer(struct tokenizer *tokenizer, const struct jvalue *stage,
                           struct error *error)
{
    if (str_is(type_of(stage), "Sequence")) {
        JVALUE_EACH (inner, jvalue_get(stage, "normalizers"))
            if (load_normalizer(tokenizer, inner, error))
                return -1;
    } else if (str_is(type_of(stage), "NFC")) {
        tokenizer->nfc = true;
    } else if (stage) {
        return error_set(error, "the %.*s normalizer is not supported, only NFC",
                         STR_FMT(type_of(stage)));
    }
    return 0;
}

static bool is_class(const struct text_config *config, const char *name)
{
    struct str given = jvalue_text(jvalue_get(config->root, "tokenizer_class"));
    if (!str_starts(given, name))
        return false;
    struct str suffix = str_skip(given, strlen(name));
    return !suffix.len || str_is(suffix, "Fast");
}

/* For two classes `transformers` 5 takes only the vocabulary from tokenizer.json and builds the
 * other stages itself. So SmolLM2, a GPT2Tokenizer, loses the Digits stage that its file lists. */
static int load_text_stages(struct tokenizer *tokenizer, const struct jvalue *file,
                            const struct text_config *config, struct error *error)
{
    bool qwen2 = is_class(config, "Qwen2Tokenizer");
    if (qwen2 || is_class(config, "GPT2Tokenizer")) {
        if (is_set(config->root, "add_prefix_space"))
            return error_set(error, "`add_prefix_space` is not supported");
        tokenizer->nfc = qwen2;
        tokenizer->vocab.ignore_merges = false;
        return words_add(&tokenizer->words, qwen2 ? WORDS_QWEN2 : WORDS_GPT2, error);
    }
    if (load_normalizer(tokenizer, jvalue_get(file, "normalizer"), error) ||
        words_load(&tokenizer->words, jvalue_get(file, "pre_tokenizer"), error))
        return -1;
    struct str decoder = type_of(jvalue_get(file, "decoder"));
    if (!str_is(decoder, "ByteLevel"))
        return error_set(error, "decoder \"%.*s\" is not supported, only ByteLevel",
                         STR_FMT(decoder));
    return 0;
}

static int32_t find_added(const struct tokenizer *tokenizer, struct str content)
{
    int32_t id = added_find(&tokenizer->raw_added, content);
    return id >= 0 ? id : added_find(&tokenizer->normal_added, content);
}

/* `id` is -1 to take the one that is due. A later entry for a token replaces its flags. */
static int add_token(struct tokenizer *tokenizer, const struct jvalue *entry, int64_t id,
                     bool special, struct error *error)
{
    struct str content = text_token_content(entry);
    if (!content.len)
        return error_set(error, "an added token has no content");
    struct added_token token = {
        .id = vocab_add(&tokenizer->vocab, content, id, error),
        .lstrip = is_set(entry, "lstrip"),
        .rstrip = is_set(entry, "rstrip"),
        .single_word = is_set(entry, "single_word"),
    };
    if (token.id < 0)
        return -1;
    vocab_token(&tokenizer->vocab, token.id)->special = special;
    added_remove(&tokenizer->raw_added, content);
    added_remove(&tokenizer->normal_added, content);

    bool normalized = is_set(entry, "normalized");
    struct nfc nfc = {};
    bool failed =
        (normalized && tokenizer->nfc && nfc_apply(&nfc, content, &content)) ||
        added_put(normalized ? &tokenizer->normal_added : &tokenizer->raw_added, content, token);
    nfc_free(&nfc);
    return failed ? error_set(error, "out of memory") : 0;
}

/* A token that the config names as special is added if it has not been. */
static int add_named(struct tokenizer *tokenizer, const struct jvalue *entry, struct error *error)
{
    struct str content = text_token_content(entry);
    if (!content.len || find_added(tokenizer, content) >= 0)
        return 0;
    return add_token(tokenizer, entry, -1, true, error);
}

/* -1 unless `key` is a small decimal number. */
static int64_t id_of_key(struct str key)
{
    int64_t id = key.len ? 0 : -1;
    for (size_t i = 0; i < key.len; i++) {
        if (key.data[i] < '0' || key.data[i] > '9' || id > INT32_MAX)
            return -1;
        id = id * 10 + (key.data[i] - '0');
    }
    return id;
}

static int load_added(struct tokenizer *tokenizer, const struct jvalue *file,
                      const struct text_config *config, struct error *error)
{
    static const char *const lists[] = {"additional_special_tokens", "extra_special_tokens"};
    if (is_set(config->root, "split_special_tokens"))
        return error_set(error, "`split_special_tokens` is not supported");
    JVALUE_EACH (entry, jvalue_get(file, "added_tokens")) {
        int64_t id = -1;
        jvalue_int(jvalue_get(entry, "id"), &id);
        if (add_token(tokenizer, entry, id, is_set(entry, "special"), error))
            return -1;
    }
    JVALUE_EACH (entry, jvalue_get(config->root, "added_tokens_decoder"))
        if (add_token(tokenizer, entry, id_of_key(entry->key), is_set(entry, "special"), error))
            return -1;
    for (size_t i = 0; i < TEXT_TOKEN_NAMES; i++)
        if (add_named(tokenizer, text_config_special(config, text_token_names[i]), error))
            return -1;
    for (size_t i = 0; i < COUNT(lists); i++)
        JVALUE_EACH (entry, text_config_special(config, lists[i]))
            if (add_named(tokenizer, entry, error))
                return -1;
    tokenizer->eos =
        find_added(tokenizer, text_token_content(text_config_special(config, "eos_token")));
    return 0;
}

static const struct jvalue *member_named(const struct jvalue *object, struct str key)
{
    JVALUE_EACH (member, object)
        if (str_equal(member->key, key))
            return member;
    return nullptr;
}

static int load_template(struct tokenizer *tokenizer, const struct jvalue *stage,
                         struct error *error)
{
    if (tokenizer->ids_before.len || tokenizer->ids_after.len)
        return error_set(error, "a second TemplateProcessing is not supported");
    size_t sequences = 0;
    JVALUE_EACH (piece, jvalue_get(stage, "single")) {
        if (jvalue_get(piece, "Sequence")) {
            sequences++;
            continue;
        }
        struct str name = jvalue_text(jvalue_get(jvalue_get(piece, "SpecialToken"), "id"));
        const struct jvalue *token = member_named(jvalue_get(stage, "special_tokens"), name);
        if (!token)
            return error_set(error, "TemplateProcessing lacks the token \"%.*s\"", STR_FMT(name));
        JVALUE_EACH (entry, jvalue_get(token, "ids")) {
            int64_t id = -1;
            if (!jvalue_int(entry, &id) || id < 0 || id >= tokenizer_size(tokenizer))
                return error_set(error, "TemplateProcessing gives \"%.*s\" an unknown id",
                                 STR_FMT(name));
            buf_append(sequences ? &tokenizer->ids_after : &tokenizer->ids_before,
                       &(int32_t){(int32_t)id}, sizeof(int32_t));
        }
    }
    if (tokenizer->ids_before.failed || tokenizer->ids_after.failed)
        return error_set(error, "out of memory");
    return sequences == 1 ? 0 : error_set(error, "TemplateProcessing must hold the text once");
}

/* `add_bos_token` in the config does not count: `transformers` drops it if there is this file. */
static int load_post_processor(struct tokenizer *tokenizer, const struct jvalue *stage,
                               struct error *error)
{
    if (str_is(type_of(stage), "Sequence")) {
        JVALUE_EACH (inner, jvalue_get(stage, "processors"))
            if (load_post_processor(tokenizer, inner, error))
                return -1;
    } else if (str_is(type_of(stage), "TemplateProcessing")) {
        return load_template(tokenizer, stage, error);
    } else if (stage && !str_is(type_of(stage), "ByteLevel")) {
        return error_set(error, "the %.*s post-processor is not supported",
                         STR_FMT(type_of(stage)));
    }
    return 0;
}

static int load_files(struct tokenizer *tokenizer, const char *folder, const char *path,
                      struct jreader *reader, struct error *error)
{
    const struct jvalue *file = jreader_load(reader, path, error);
    if (!file)
        return -1;
    struct text_config config;
    int result = text_config_load(&config, folder, error);
    if (!result && (vocab_load(&tokenizer->vocab, jvalue_get(file, "model"), error) ||
                    load_text_stages(tokenizer, file, &config, error) ||
                    load_added(tokenizer, file, &config, error) ||
                    load_post_processor(tokenizer, jvalue_get(file, "post_processor"), error)))
        result = error_wrap(error, "%s", path);
    text_config_free(&config);
    return result;
}

struct tokenizer *tokenizer_load(const char *folder, struct error *error)
{
    struct tokenizer *tokenizer = calloc(1, sizeof *tokenizer);
    struct jreader *reader = jreader_new();
    struct buf path = {};
    buf_printf(&path, "%s/tokenizer.json", folder);
    int result = tokenizer && reader && !path.failed
                     ? load_files(tokenizer, folder, buf_cstr(&path), reader, error)
                     : error_set(error, "out of memory");
    buf_free(&path);
    jreader_free(reader);
    if (!result)
        return tokenizer;
    tokenizer_free(tokenizer);
    return nullptr;
}

void tokenizer_free(struct tokenizer *tokenizer)
{
    if (!tokenizer)
        return;
    added_free(&tokenizer->raw_added);
    added_free(&tokenizer->normal_added);
    words_free(&tokenizer->words);
    vocab_free(&tokenizer->vocab);
    buf_free(&tokenizer->ids_before);
    buf_free(&tokenizer->ids_after);
    free(tokenizer);
}

uint32_t tokenizer_size(const struct tokenizer *tokenizer)
{
    return vocab_size(&tokenizer->vocab);
}

int32_t tokenizer_find(const struct tokenizer *tokenizer, struct str bytes)
{
    int32_t id = find_added(tokenizer, bytes);
    return id >= 0 ? id : vocab_find(&tokenizer->vocab, bytes);
}

int32_t tokenizer_eos(const struct tokenizer *tokenizer)
{
    return tokenizer->eos;
}

struct str tokenizer_bytes(const struct tokenizer *tokenizer, int32_t id)
{
    return (uint32_t)id < tokenizer_size(tokenizer) ? vocab_bytes(&tokenizer->vocab, id) : STR("");
}

bool tokenizer_is_special(const struct tokenizer *tokenizer, int32_t id)
{
    return (uint32_t)id < tokenizer_size(tokenizer) && vocab_token(&tokenizer->vocab, id)->special;
}
