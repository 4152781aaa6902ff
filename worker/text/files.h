/* What the tokenizer and the chat template both read from a model's folder. */
#pragma once

#include "common/jread.h"

/* Appends the file, if it exists. Returns 1 if it does, 0 if not, -1 on failure. */
int text_file_read(const char *folder, const char *name, struct buf *text, struct error *error);

/* tokenizer_config.json, and the older special_tokens_map.json. Either may be missing. */
struct text_config {
    const struct jvalue *root, *token_map;
    struct jreader *readers[2];
};

/* Call text_config_free() whether or not it succeeds. */
int text_config_load(struct text_config *config, const char *folder, struct error *error);
void text_config_free(struct text_config *config);

/* "bos_token", "eos_token" and the like. */
enum { TEXT_TOKEN_NAMES = 7 };
extern const char *const text_token_names[TEXT_TOKEN_NAMES];

/* The setting of that name from whichever file counts, or null. */
const struct jvalue *text_config_special(const struct text_config *config, const char *name);
/* The text of a token that is given as a string or as an object. */
struct str text_token_content(const struct jvalue *token);
