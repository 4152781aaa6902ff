/* The part of Jinja that chat templates use, set up as `transformers` sets it up.
 *
 *   source -> lexer -> parser -> template (never changes; threads share it) -> eval -> text
 *
 * Tags: if, for, set, macro, break, continue and generation. The tables in filters.c, tests.c,
 * methods.c and functions.c list the rest. Parsing refuses anything else by name. */
#pragma once

#include "worker/text/jinja/value.h"

enum { TEMPLATE_BYTES_MAX = 1024 * 1024 };

struct jinja_template;

/* Null on failure. Borrows nothing. */
struct jinja_template *template_parse(struct str source, struct error *error);
void template_free(struct jinja_template *template);

/* Writes to the run's output. Call it inside run_protected(). */
void template_render(const struct jinja_template *template, struct run *run,
                     const struct collection *variables);
