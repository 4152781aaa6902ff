#include "worker/text/jinja/parser.h"

const struct token *parser_advance(struct parser *parser)
{
    const struct token *token = parser->token;
    parser->token = token->next;
    parser->run->line = token->line;
    return token;
}

void parser_fail(struct parser *parser, const char *expected)
{
    struct str found = parser_advance(parser)->text;
    run_fail(parser->run, "expected %s but found `%.*s`", expected, STR_FMT(found));
}

bool parser_sees(const struct parser *parser, const char *text)
{
    return parser->token->type != TOKEN_TEXT && str_is(parser->token->text, text);
}

bool parser_take(struct parser *parser, const char *text)
{
    bool seen = parser_sees(parser, text);
    if (seen)
        parser_advance(parser);
    return seen;
}

void parser_expect(struct parser *parser, const char *text)
{
    if (!parser_take(parser, text))
        parser_fail(parser, text);
}

struct str parser_expect_name(struct parser *parser)
{
    if (parser->token->type != TOKEN_NAME)
        parser_fail(parser, "a name");
    return parser_advance(parser)->text;
}

bool parser_has_element(struct parser *parser, bool is_first, const char *closer)
{
    if (is_first || parser_take(parser, ","))
        return !parser_take(parser, closer);
    parser_expect(parser, closer);
    return false;
}

struct node *parser_node(struct parser *parser, enum node_type type, struct node *subject)
{
    struct node *node = run_alloc(parser->run, 1, sizeof *node);
    *node = (struct node){.type = type, .line = parser->run->line, .subject = subject};
    return node;
}

static struct node *parse_statements(struct parser *parser);

/* From the end of the opening tag up to the name of the tag that ends the block. */
static struct node *parse_block(struct parser *parser)
{
    parser_expect(parser, "%}");
    struct node *body = parse_statements(parser);
    if (!parser_take(parser, "{%"))
        parser_fail(parser, "the end of a block");
    return body;
}

/* A block that `break` and `continue` cannot leave. */
static struct node *parse_closed_block(struct parser *parser, const char *end_tag)
{
    unsigned open_loops = parser->open_loops;
    parser->open_loops = 0;
    struct node *body = parse_block(parser);
    parser->open_loops = open_loops;
    parser_expect(parser, end_tag);
    return body;
}

static struct node *parse_if(struct parser *parser)
{
    run_enter(parser->run);
    struct node *node = parser_node(parser, NODE_IF, nullptr);
    node->condition = parse_tuple(parser, parse_unconditional);
    node->body = parse_block(parser);
    if (parser_take(parser, "elif")) {
        node->other = parse_if(parser);
    } else {
        if (parser_take(parser, "else"))
            node->other = parse_block(parser);
        parser_expect(parser, "endif");
    }
    run_leave(parser->run);
    return node;
}

/* Names, or members of namespaces, with commas between. */
static struct node *parse_targets(struct parser *parser)
{
    struct node *first = nullptr, **tail = &first;
    do {
        struct node *target = parser_node(parser, NODE_NAME, nullptr);
        target->name = parser_expect_name(parser);
        if (parser_take(parser, ".")) {
            target = parser_node(parser, NODE_ATTRIBUTE, target);
            target->name = parser_expect_name(parser);
        }
        *tail = target;
        tail = &target->next;
    } while (parser_take(parser, ","));
    return first;
}

static struct node *parse_for(struct parser *parser)
{
    struct node *node = parser_node(parser, NODE_FOR, nullptr);
    node->items = parse_targets(parser);
    parser_expect(parser, "in");
    node->subject = parse_tuple(parser, parse_unconditional);
    if (parser_take(parser, "if"))
        node->condition = parse_expression(parser);
    parser->open_loops++;
    node->body = parse_block(parser);
    parser->open_loops--;
    if (parser_take(parser, "else"))
        node->other = parse_block(parser);
    parser_expect(parser, "endfor");
    return node;
}

static struct node *parse_capture(struct parser *parser, const char *end_tag)
{
    struct node *node = parser_node(parser, NODE_CAPTURE, nullptr);
    node->body = parse_closed_block(parser, end_tag);
    return node;
}

static struct node *parse_set(struct parser *parser)
{
    struct node *node = parser_node(parser, NODE_SET, nullptr);
    node->items = parse_targets(parser);
    node->subject = parser_take(parser, "=") ? parse_tuple(parser, parse_expression)
                                             : parse_capture(parser, "endset");
    return node;
}

static struct node *parse_macro(struct parser *parser)
{
    struct node *node = parser_node(parser, NODE_MACRO, nullptr);
    node->name = parser_expect_name(parser);
    if (builtin_find(jinja_functions, node->name))
        run_fail(parser->run, "redefining `%.*s` is not supported", STR_FMT(node->name));
    collection_set(parser->run, &parser->macros, node->name, value_none());
    parser_expect(parser, "(");
    for (struct node **tail = &node->items; parser_has_element(parser, !node->items, ")");
         tail = &(*tail)->next) {
        *tail = parser_node(parser, NODE_NAME, nullptr);
        (*tail)->name = parser_expect_name(parser);
        if (parser_take(parser, "="))
            (*tail)->subject = parse_expression(parser);
    }
    node->body = parse_closed_block(parser, "endmacro");
    return node;
}

static struct node *parse_tag(struct parser *parser)
{
    struct str name = parser_expect_name(parser);
    if (str_is(name, "if"))
        return parse_if(parser);
    if (str_is(name, "for"))
        return parse_for(parser);
    if (str_is(name, "set"))
        return parse_set(parser);
    if (str_is(name, "macro"))
        return parse_macro(parser);
    /* Marks the assistant's text for training, and changes nothing. */
    if (str_is(name, "generation"))
        return parser_node(parser, NODE_OUTPUT, parse_capture(parser, "endgeneration"));
    if (!str_is(name, "break") && !str_is(name, "continue"))
        run_fail(parser->run, "the tag `%.*s` is not supported", STR_FMT(name));
    if (!parser->open_loops)
        run_fail(parser->run, "`%.*s` is outside a loop", STR_FMT(name));
    return parser_node(parser, str_is(name, "break") ? NODE_BREAK : NODE_CONTINUE, nullptr);
}

static struct node *parse_statement(struct parser *parser)
{
    struct node *node;
    if (parser_take(parser, "{%")) {
        node = parse_tag(parser);
        parser_expect(parser, "%}");
    } else if (parser_take(parser, "{{")) {
        node = parser_node(parser, NODE_OUTPUT, parse_tuple(parser, parse_expression));
        parser_expect(parser, "}}");
    } else {
        node = parser_node(parser, NODE_OUTPUT, parser_node(parser, NODE_LITERAL, nullptr));
        node->subject->literal = value_string(parser_advance(parser)->text);
    }
    return node;
}

static bool ends_block(const struct parser *parser)
{
    struct str tag = parser->token->next->text;
    return parser->token->type == TOKEN_END ||
           (parser_sees(parser, "{%") &&
            (str_starts(tag, "end") || str_is(tag, "elif") || str_is(tag, "else")));
}

static struct node *parse_statements(struct parser *parser)
{
    run_enter(parser->run);
    struct node *first = nullptr;
    for (struct node **tail = &first; !ends_block(parser); tail = &(*tail)->next)
        *tail = parse_statement(parser);
    run_leave(parser->run);
    return first;
}

struct node *parse_template(struct run *run, const struct token *first)
{
    struct parser parser = {.run = run, .token = first};
    struct node *body = parse_statements(&parser);
    if (parser_take(&parser, "{%"))
        parser_fail(&parser, "a statement");
    for (size_t i = 0; i < parser.calls.count; i++) {
        run->line = (unsigned)parser.calls.values[i].integer;
        if (!collection_find(run, &parser.macros, parser.calls.keys[i]))
            builtin_need(run, jinja_functions, parser.calls.keys[i]);
    }
    return body;
}
