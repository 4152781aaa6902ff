/* Cuts a template into tokens, and applies its white-space control with `trim_blocks` and
 * `lstrip_blocks` on. Comments leave no token. */
#pragma once

#include "worker/text/jinja/value.h"

enum token_type {
    TOKEN_END,
    TOKEN_TEXT,
    TOKEN_NAME,
    TOKEN_LITERAL,
    TOKEN_SYMBOL, /* an operator, a bracket, or one of {{ }} {% %} */
};

struct token {
    enum token_type type;
    unsigned line;
    struct str text; /* as spelt */
    struct value literal;
    const struct token *next; /* TOKEN_END is followed by itself */
};

/* The tokens borrow nothing from `source`. */
const struct token *lexer_run(struct run *run, struct str source);
