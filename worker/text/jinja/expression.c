/* From loosest to tightest:  if-else, or, and, not, comparisons, + -, ~, * / // %, filters and
 * tests, sign, then . [] and calls. */
#include "worker/text/jinja/parser.h"

enum level { LEVEL_COMPARISON, LEVEL_SUM, LEVEL_CONCAT, LEVEL_PRODUCT, LEVEL_UNARY };

static const struct {
    const char *symbol;
    enum level level;
    enum operation operation;
} operators[] = {
    {"==", LEVEL_COMPARISON, OPERATOR_EQUAL},
    {"!=", LEVEL_COMPARISON, OPERATOR_NOT_EQUAL},
    {"<", LEVEL_COMPARISON, OPERATOR_LESS},
    {"<=", LEVEL_COMPARISON, OPERATOR_LESS_EQUAL},
    {">", LEVEL_COMPARISON, OPERATOR_GREATER},
    {">=", LEVEL_COMPARISON, OPERATOR_GREATER_EQUAL},
    {"in", LEVEL_COMPARISON, OPERATOR_IN},
    {"not", LEVEL_COMPARISON, OPERATOR_NOT_IN},
    {"+", LEVEL_SUM, OPERATOR_ADD},
    {"-", LEVEL_SUM, OPERATOR_SUBTRACT},
    {"~", LEVEL_CONCAT, OPERATOR_CONCAT},
    {"*", LEVEL_PRODUCT, OPERATOR_MULTIPLY},
    {"/", LEVEL_PRODUCT, OPERATOR_DIVIDE},
    {"//", LEVEL_PRODUCT, OPERATOR_FLOOR_DIVIDE},
    {"%", LEVEL_PRODUCT, OPERATOR_MODULO},
};

static struct node *literal(struct parser *parser, struct value value)
{
    struct node *node = parser_node(parser, NODE_LITERAL, nullptr);
    node->literal = value;
    return node;
}

static struct node *pair(struct parser *parser, enum node_type type, struct node *subject,
                         struct node *other)
{
    struct node *node = parser_node(parser, type, subject);
    node->other = other;
    return node;
}

static bool is_string(const struct node *node)
{
    return node->type == NODE_LITERAL && node->literal.type == VALUE_STRING;
}

struct node *parse_tuple(struct parser *parser, struct node *(*parse_element)(struct parser *))
{
    struct node *last = parse_element(parser);
    if (!parser_sees(parser, ","))
        return last;
    struct node *tuple = parser_node(parser, NODE_SERIES, nullptr);
    tuple->literal.type = VALUE_TUPLE;
    tuple->items = last;
    while (parser_take(parser, ",") && !parser_sees(parser, ")"))
        last = last->next = parse_element(parser);
    return tuple;
}

static struct node *parse_series(struct parser *parser, enum value_type type, const char *closer)
{
    struct node *node = parser_node(parser, NODE_SERIES, nullptr);
    node->literal.type = type;
    for (struct node **tail = &node->items;
         parser_has_element(parser, tail == &node->items, closer); tail = &(*tail)->next)
        *tail = parse_expression(parser);
    return node;
}

static struct node *parse_dict(struct parser *parser)
{
    struct node *node = parser_node(parser, NODE_DICT, nullptr);
    for (struct node **tail = &node->items; parser_has_element(parser, !node->items, "}");
         tail = &(*tail)->next->next) {
        *tail = parse_expression(parser);
        if ((*tail)->type == NODE_LITERAL && !is_string(*tail))
            run_fail(parser->run, "a dict key that is not a string is not supported");
        parser_expect(parser, ":");
        (*tail)->next = parse_expression(parser);
    }
    return node;
}

/* Neighbouring strings are one. */
static struct node *parse_literal(struct parser *parser)
{
    struct value value = parser_advance(parser)->literal;
    while (value.type == VALUE_STRING && parser->token->literal.type == VALUE_STRING)
        value = operator_apply(parser->run, OPERATOR_ADD, value, parser_advance(parser)->literal);
    return literal(parser, value);
}

static struct node *parse_primary(struct parser *parser)
{
    if (parser->token->type == TOKEN_LITERAL)
        return parse_literal(parser);
    if (parser_take(parser, "true") || parser_take(parser, "True"))
        return literal(parser, value_bool(true));
    if (parser_take(parser, "false") || parser_take(parser, "False"))
        return literal(parser, value_bool(false));
    if (parser_take(parser, "none") || parser_take(parser, "None"))
        return literal(parser, value_none());
    if (parser_take(parser, "["))
        return parse_series(parser, VALUE_LIST, "]");
    if (parser_take(parser, "{"))
        return parse_dict(parser);
    if (parser_take(parser, "(")) {
        if (parser_sees(parser, ")"))
            return parse_series(parser, VALUE_TUPLE, ")");
        struct node *inner = parse_tuple(parser, parse_expression);
        parser_expect(parser, ")");
        return inner;
    }
    if (parser->token->type != TOKEN_NAME)
        parser_fail(parser, "an expression");
    if (parser_sees(parser, "varargs") || parser_sees(parser, "kwargs"))
        run_fail(parser->run, "`%.*s` is not supported", STR_FMT(parser->token->text));
    struct node *node = parser_node(parser, NODE_NAME, nullptr);
    node->name = parser_expect_name(parser);
    return node;
}

/* Null if there are none, or no parentheses. */
static struct node *parse_arguments(struct parser *parser)
{
    struct node *first = nullptr;
    if (!parser_take(parser, "("))
        return nullptr;
    for (struct node **tail = &first; parser_has_element(parser, !first, ")");
         tail = &(*tail)->next) {
        struct str key = STR("");
        if (str_is(parser->token->next->text, "=")) {
            key = parser_expect_name(parser);
            parser_advance(parser);
        }
        *tail = parse_expression(parser);
        (*tail)->key = key;
    }
    return first;
}

/* Refuses now whatever about the call is already known to be unsupported. */
static struct node *builtin_node(struct parser *parser, const struct builtin *builtin,
                                 struct node *subject, struct node *arguments)
{
    size_t position = 0, delegate_position;
    const struct builtin *delegates = filter_delegates(builtin, &delegate_position);
    for (const struct node *argument = arguments; argument; argument = argument->next, position++) {
        if (!builtin->variadic)
            builtin_parameter(parser->run, builtin, position, argument->key);
        if (delegates && position == delegate_position && !argument->key.len && is_string(argument))
            builtin_need(parser->run, delegates, argument->literal.text);
    }
    struct node *node = parser_node(parser, NODE_BUILTIN, subject);
    node->builtin = builtin;
    node->items = arguments;
    return node;
}

static struct node *parse_call(struct parser *parser, struct node *callee)
{
    struct run *run = parser->run;
    if (callee->type == NODE_ATTRIBUTE) {
        const struct builtin *method = builtin_need(run, jinja_methods, callee->name);
        return builtin_node(parser, method, callee->subject, parse_arguments(parser));
    }
    if (callee->type != NODE_NAME)
        run_fail(run, "calling the result of an expression is not supported");
    const struct builtin *function = builtin_find(jinja_functions, callee->name);
    if (function)
        return builtin_node(parser, function, nullptr, parse_arguments(parser));
    collection_set(run, &parser->calls, callee->name, value_int(run->line));
    callee->type = NODE_CALL;
    callee->items = parse_arguments(parser);
    return callee;
}

static struct node *parse_slice_bound(struct parser *parser)
{
    bool absent = parser_sees(parser, ":") || parser_sees(parser, "]");
    return absent ? literal(parser, value_none()) : parse_expression(parser);
}

static struct node *parse_subscript(struct parser *parser, struct node *subject)
{
    struct node *first =
        parser_sees(parser, ":") ? parse_slice_bound(parser) : parse_expression(parser);
    if (parser_take(parser, "]"))
        return pair(parser, NODE_ITEM, subject, first);
    parser_expect(parser, ":");
    first->next = parse_slice_bound(parser);
    parser_take(parser, ":");
    first->next->next = parse_slice_bound(parser);
    parser_expect(parser, "]");
    struct node *node = parser_node(parser, NODE_SLICE, subject);
    node->items = first;
    return node;
}

static struct node *parse_postfix(struct parser *parser)
{
    for (struct node *node = parse_primary(parser);;) {
        if (parser_sees(parser, "(")) {
            node = parse_call(parser, node);
        } else if (parser_take(parser, "[")) {
            node = parse_subscript(parser, node);
        } else if (!parser_take(parser, ".")) {
            return node;
        } else if (parser->token->literal.type == VALUE_INT) {
            node = pair(parser, NODE_ITEM, node, parse_literal(parser));
        } else {
            node = parser_node(parser, NODE_ATTRIBUTE, node);
            node->name = parser_expect_name(parser);
        }
    }
}

/* A test's one argument needs no parentheses, as in `x is equalto 3`. */
static bool sees_bare_argument(const struct parser *parser)
{
    if (parser->token->type == TOKEN_NAME)
        return !parser_sees(parser, "else") && !parser_sees(parser, "or") &&
               !parser_sees(parser, "and");
    return parser->token->type == TOKEN_LITERAL || parser_sees(parser, "[") ||
           parser_sees(parser, "{");
}

static struct node *parse_test(struct parser *parser, struct node *subject)
{
    bool negated = parser_take(parser, "not");
    const struct builtin *test = builtin_need(parser->run, jinja_tests, parser_expect_name(parser));
    struct node *arguments =
        sees_bare_argument(parser) ? parse_postfix(parser) : parse_arguments(parser);
    struct node *node = builtin_node(parser, test, subject, arguments);
    return negated ? parser_node(parser, NODE_NOT, node) : node;
}

static struct node *parse_signed(struct parser *parser)
{
    bool negative = parser_take(parser, "-");
    if (!negative && !parser_take(parser, "+"))
        return parse_postfix(parser);
    run_enter(parser->run);
    struct node *sign = literal(parser, value_int(negative ? -1 : 1));
    struct node *node = pair(parser, NODE_OPERATOR, sign, parse_signed(parser));
    node->operation = OPERATOR_MULTIPLY;
    run_leave(parser->run);
    return node;
}

static struct node *parse_filtered(struct parser *parser)
{
    for (struct node *node = parse_signed(parser);;) {
        if (parser_take(parser, "is")) {
            node = parse_test(parser, node);
        } else if (parser_take(parser, "|")) {
            const struct builtin *filter =
                builtin_need(parser->run, jinja_filters, parser_expect_name(parser));
            node = builtin_node(parser, filter, node, parse_arguments(parser));
        } else {
            return node;
        }
    }
}

static bool take_operator(struct parser *parser, enum level level, enum operation *operation)
{
    for (size_t i = 0; i < COUNT(operators); i++) {
        if (operators[i].level == level && parser_take(parser, operators[i].symbol)) {
            *operation = operators[i].operation;
            if (*operation == OPERATOR_NOT_IN)
                parser_expect(parser, "in");
            return true;
        }
    }
    return false;
}

static struct node *parse_binary(struct parser *parser, enum level level)
{
    if (level == LEVEL_UNARY)
        return parse_filtered(parser);
    run_enter(parser->run);
    struct node *node = parse_binary(parser, level + 1), *previous = nullptr;
    for (enum operation operation; take_operator(parser, level, &operation);) {
        if (operation == OPERATOR_MODULO && is_string(node))
            run_fail(parser->run, "formatting a string with `%%` is not supported");
        /* `a < b < c` is `a < b and b < c`. */
        bool chained = level == LEVEL_COMPARISON && previous;
        struct node *right = parse_binary(parser, level + 1);
        struct node *applied = pair(parser, NODE_OPERATOR, chained ? previous : node, right);
        applied->operation = operation;
        node = chained ? pair(parser, NODE_AND, node, applied) : applied;
        previous = right;
    }
    run_leave(parser->run);
    return node;
}

static struct node *parse_not(struct parser *parser)
{
    run_enter(parser->run);
    struct node *node = parser_take(parser, "not")
                            ? parser_node(parser, NODE_NOT, parse_not(parser))
                            : parse_binary(parser, LEVEL_COMPARISON);
    run_leave(parser->run);
    return node;
}

static struct node *parse_and(struct parser *parser)
{
    struct node *node = parse_not(parser);
    while (parser_take(parser, "and"))
        node = pair(parser, NODE_AND, node, parse_not(parser));
    return node;
}

struct node *parse_unconditional(struct parser *parser)
{
    struct node *node = parse_and(parser);
    while (parser_take(parser, "or"))
        node = pair(parser, NODE_OR, node, parse_and(parser));
    return node;
}

struct node *parse_expression(struct parser *parser)
{
    run_enter(parser->run);
    struct node *node = parse_unconditional(parser);
    while (parser_take(parser, "if")) {
        node = parser_node(parser, NODE_CHOICE, node);
        node->condition = parse_unconditional(parser);
        node->other = parser_take(parser, "else")
                          ? parse_expression(parser)
                          : literal(parser, value_undefined(STR("an `if` without `else`")));
    }
    run_leave(parser->run);
    return node;
}
