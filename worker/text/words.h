/* The pre-tokenizer: patterns that cut text into words, each working on the pieces of the last. */
#pragma once

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "common/jread.h"

enum { WORDS_STAGES_MAX = 4 };

enum words_pattern { WORDS_GPT2, WORDS_QWEN2, WORDS_LLAMA3, WORDS_DIGIT, WORDS_DIGITS };

/* Zeroed at first. Call words_free() whether or not building it succeeds. */
struct words {
    pcre2_code *stages[WORDS_STAGES_MAX];
    size_t stage_count;
    pcre2_match_context *limits;
};

int words_add(struct words *words, enum words_pattern pattern, struct error *error);
/* Adds the stages of tokenizer.json's `pre_tokenizer`. */
int words_load(struct words *words, const struct jvalue *pre_tokenizer, struct error *error);
void words_free(struct words *words);

typedef void words_fn(void *context, struct str word);

/* `text` is valid UTF-8 and not empty; `match` is the calling thread's. Returns 0 or a PCRE2 error.
 */
int words_cut(const struct words *words, pcre2_match_data *match, struct str text,
              words_fn *on_word, void *context);
