/* Recursive descent over the tokens: statements in parser.c, expressions in expression.c. */
#pragma once

#include "worker/text/jinja/lexer.h"
#include "worker/text/jinja/syntax.h"

struct parser {
    struct run *run;
    const struct token *token;
    struct collection macros; /* keys only: those defined */
    struct collection calls;  /* those called, each with its line */
    unsigned open_loops;
};

/* The template's statements; null if it has none. */
struct node *parse_template(struct run *run, const struct token *first);

struct node *parse_expression(struct parser *parser);
/* One that stops before `if`. */
struct node *parse_unconditional(struct parser *parser);
/* An expression, or a tuple of several that commas separate. */
struct node *parse_tuple(struct parser *parser, struct node *(*parse_element)(struct parser *));

struct node *parser_node(struct parser *parser, enum node_type type, struct node *subject);
/* These three are for a symbol or a keyword. */
bool parser_sees(const struct parser *parser, const char *text);
bool parser_take(struct parser *parser, const char *text);
void parser_expect(struct parser *parser, const char *text);
struct str parser_expect_name(struct parser *parser);
/* After an opening bracket: whether another element comes, or else takes `closer`. */
bool parser_has_element(struct parser *parser, bool is_first, const char *closer);
const struct token *parser_advance(struct parser *parser);
[[noreturn]] void parser_fail(struct parser *parser, const char *expected);
