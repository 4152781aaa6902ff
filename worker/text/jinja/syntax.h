/* A parsed template. Beside each type are the members that it uses. */
#pragma once

#include "worker/text/jinja/builtins.h"
#include "worker/text/jinja/operators.h"

enum node_type {
    NODE_LITERAL,   /* literal */
    NODE_NAME,      /* name */
    NODE_SERIES,    /* literal.type (list or tuple), items */
    NODE_DICT,      /* items: key, value, key, value... */
    NODE_ATTRIBUTE, /* subject.name */
    NODE_ITEM,      /* subject[other] */
    NODE_SLICE,     /* subject[three items] */
    NODE_BUILTIN,   /* builtin(items), on subject unless it is a function */
    NODE_CALL,      /* name(items), of a macro */
    NODE_OPERATOR,  /* subject operation other */
    NODE_NOT,       /* not subject */
    NODE_AND,       /* subject and other */
    NODE_OR,        /* subject or other */
    NODE_CHOICE,    /* subject if condition else other */

    NODE_OUTPUT,  /* subject */
    NODE_IF,      /* if condition: body, else: other */
    NODE_FOR,     /* for items in subject if condition: body, else: other */
    NODE_SET,     /* items = subject */
    NODE_CAPTURE, /* an expression: the text that body writes */
    NODE_MACRO,   /* name(items): body. Each item has a name, and a subject as its default. */
    NODE_BREAK,
    NODE_CONTINUE,
};

struct node {
    enum node_type type;
    unsigned line;
    struct node *next; /* in a body or in `items` */
    struct str key;    /* as a named argument */

    struct node *subject, *other, *condition, *items, *body;
    struct str name;
    struct value literal;
    enum operation operation;
    const struct builtin *builtin;
};
