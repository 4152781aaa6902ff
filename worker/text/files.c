#include "worker/text/files.h"

#include <errno.h>
#include <unistd.h>

const char *const text_token_names[TEXT_TOKEN_NAMES] = {
    "bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token",
};

int text_file_read(const char *folder, const char *name, struct buf *text, struct error *error)
{
    struct buf path = {};
    buf_printf(&path, "%s/%s", folder, name);
    int result = 1;
    if (path.failed)
        result = error_set(error, "out of memory");
    else if (access(buf_cstr(&path), F_OK) && errno == ENOENT)
        result = 0;
    else if (buf_read_file(text, buf_cstr(&path), error))
        result = -1;
    buf_free(&path);
    return result;
}

static int load_json(const char *folder, const char *name, struct jreader **reader,
                     const struct jvalue **root, struct error *error)
{
    *reader = jreader_new();
    if (!*reader)
        return error_set(error, "out of memory");
    struct buf text = {};
    int found = text_file_read(folder, name, &text, error);
    if (found > 0) {
        *root = jreader_parse(*reader, buf_str(&text), error);
        if (!*root)
            found = error_wrap(error, "%s/%s", folder, name);
    }
    buf_free(&text);
    return MIN(found, 0);
}

int text_config_load(struct text_config *config, const char *folder, struct error *error)
{
    *config = (struct text_config){};
    if (load_json(folder, "tokenizer_config.json", &config->readers[0], &config->root, error))
        return -1;
    /* `transformers` reads the older file only for a config that predates this member. */
    if (jvalue_get(config->root, "added_tokens_decoder"))
        return 0;
    return load_json(folder, "special_tokens_map.json", &config->readers[1], &config->token_map,
                     error);
}

void text_config_free(struct text_config *config)
{
    for (size_t i = 0; i < COUNT(config->readers); i++)
        jreader_free(config->readers[i]);
}

const struct jvalue *text_config_special(const struct text_config *config, const char *name)
{
    const struct jvalue *mapped = jvalue_get(config->token_map, name);
    return mapped ? mapped : jvalue_get(config->root, name);
}

struct str text_token_content(const struct jvalue *token)
{
    return jvalue_text(jvalue_is(token, JVALUE_OBJECT) ? jvalue_get(token, "content") : token);
}
