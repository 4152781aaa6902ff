#include "worker/text/jinja/eval.h"

#include "worker/text/jinja/print.h"

/* The template, each turn of a loop, each macro call and each capture has its own. `if` has not. */
struct scope {
    struct run *run;
    const struct scope *outer;
    struct collection variables;
    struct capture *capture; /* null while writing to the real output */
};

/* The last mark written into text that will become a string. */
struct capture {
    uint32_t mark;
    size_t mark_end;
};

struct macro {
    const struct node *definition;
    const struct scope *scope;
};

enum flow { FLOW_ON, FLOW_BREAK, FLOW_CONTINUE };

static struct value evaluate(struct scope *scope, const struct node *node);
static enum flow execute(struct scope *scope, const struct node *body);

/* In the arena, since a macro can outlive the block that defined it. */
static struct scope *open_scope(const struct scope *outer)
{
    struct scope *scope = run_alloc(outer->run, 1, sizeof *scope);
    *scope = (struct scope){.run = outer->run, .outer = outer, .capture = outer->capture};
    return scope;
}

static struct value look_up(const struct scope *scope, struct str name)
{
    for (; scope; scope = scope->outer) {
        const struct value *found = collection_find(scope->run, &scope->variables, name);
        if (found)
            return *found;
    }
    /* Templates ask whether `strftime_now is defined`. */
    return builtin_find(jinja_functions, name) ? (struct value){.type = VALUE_METHOD}
                                               : value_undefined(name);
}

/* Runs `body` in `scope`, which is new, and returns what it wrote. */
static struct value capture(struct scope *scope, const struct node *body)
{
    struct run *run = scope->run;
    size_t start = run->out->len;
    scope->capture = run_alloc(run, 1, sizeof *scope->capture);
    execute(scope, body);
    size_t tail = run->out->len - scope->capture->mark_end;
    struct value text = value_string(run_take(run, start));
    text.mark = scope->capture->mark;
    text.mark_tail = text.mark ? tail : 0;
    return text;
}

static struct collection evaluate_arguments(struct scope *scope, const struct node *arguments)
{
    struct collection given = {};
    for (; arguments; arguments = arguments->next)
        collection_push_keyed(scope->run, &given, arguments->key, evaluate(scope, arguments));
    return given;
}

static struct value call_macro(struct scope *scope, const struct node *call)
{
    struct run *run = scope->run;
    struct value callee = look_up(scope, call->name);
    if (callee.type != VALUE_MACRO)
        value_fail(run, callee, "call");
    struct collection given = evaluate_arguments(scope, call->items);
    struct scope *inner = open_scope(callee.macro->scope);
    size_t position = 0, used = 0;
    for (const struct node *parameter = callee.macro->definition->items; parameter;
         parameter = parameter->next, position++) {
        const struct value *argument = position < given.count && !given.keys[position].len
                                           ? &given.values[position]
                                           : collection_find(run, &given, parameter->name);
        used += argument != nullptr;
        struct value value = argument             ? *argument
                             : parameter->subject ? evaluate(inner, parameter->subject)
                                                  : value_undefined(parameter->name);
        collection_set(run, &inner->variables, parameter->name, value);
    }
    if (used < given.count)
        run_fail(run, "the macro `%.*s` does not take these arguments", STR_FMT(call->name));
    return capture(inner, callee.macro->definition->body);
}

static struct value call_builtin(struct scope *scope, const struct node *node)
{
    struct value self = node->subject ? evaluate(scope, node->subject) : value_none();
    struct collection given = evaluate_arguments(scope, node->items);
    return builtin_call(scope->run, node->builtin, self, &given);
}

static struct value evaluate_series(struct scope *scope, const struct node *node)
{
    struct value series = value_collection(scope->run, node->literal.type);
    for (const struct node *item = node->items; item; item = item->next)
        collection_push(scope->run, series.items, evaluate(scope, item));
    return series;
}

static struct value evaluate_dict(struct scope *scope, const struct node *node)
{
    struct value dict = value_collection(scope->run, VALUE_DICT);
    for (const struct node *key = node->items; key; key = key->next->next) {
        struct str name = value_need_string(scope->run, evaluate(scope, key), "key a dict by");
        collection_set(scope->run, dict.items, name, evaluate(scope, key->next));
    }
    return dict;
}

/* The nodes that start by evaluating their subject. */
static struct value evaluate_on(struct scope *scope, const struct node *node, struct value subject)
{
    struct run *run = scope->run;
    switch (node->type) {
    case NODE_ATTRIBUTE:
        return operator_attribute(run, subject, node->name);
    case NODE_ITEM:
        return operator_item(run, subject, evaluate(scope, node->other));
    case NODE_SLICE:
        return operator_slice(run, subject, evaluate_arguments(scope, node->items).values);
    case NODE_OPERATOR:
        return operator_apply(run, node->operation, subject, evaluate(scope, node->other));
    case NODE_NOT:
        return value_bool(!value_truth(subject));
    default:
        return value_truth(subject) == (node->type == NODE_OR) ? subject
                                                               : evaluate(scope, node->other);
    }
}

static struct value evaluate_node(struct scope *scope, const struct node *node)
{
    switch (node->type) {
    case NODE_LITERAL:
        return node->literal;
    case NODE_NAME:
        return look_up(scope, node->name);
    case NODE_SERIES:
        return evaluate_series(scope, node);
    case NODE_DICT:
        return evaluate_dict(scope, node);
    case NODE_BUILTIN:
        return call_builtin(scope, node);
    case NODE_CALL:
        return call_macro(scope, node);
    case NODE_CAPTURE:
        return capture(open_scope(scope), node->body);
    case NODE_CHOICE:
        return evaluate(scope, value_truth(evaluate(scope, node->condition)) ? node->subject
                                                                             : node->other);
    default:
        return evaluate_on(scope, node, evaluate(scope, node->subject));
    }
}

static struct value evaluate(struct scope *scope, const struct node *node)
{
    run_enter(scope->run);
    struct value value = evaluate_node(scope, node);
    run_leave(scope->run);
    return value;
}

static void assign_one(struct scope *scope, const struct node *target, struct value value)
{
    struct collection *variables = &scope->variables;
    if (target->type == NODE_ATTRIBUTE) {
        struct value owner = evaluate(scope, target->subject);
        if (owner.type != VALUE_NAMESPACE)
            value_fail(scope->run, owner, "assign to a member of");
        variables = owner.items;
    }
    collection_set(scope->run, variables, target->name, value);
}

static void assign(struct scope *scope, const struct node *targets, struct value value)
{
    if (!targets->next) {
        assign_one(scope, targets, value);
        return;
    }
    const struct collection *parts = value_elements(scope->run, value);
    size_t index = 0;
    for (; targets && index < parts->count; targets = targets->next)
        assign_one(scope, targets, parts->values[index++]);
    if (targets || index < parts->count)
        run_fail(scope->run, "cannot unpack %zu values here", parts->count);
}

static const struct collection *loop_elements(struct scope *scope, const struct node *loop)
{
    const struct collection *all = value_elements(scope->run, evaluate(scope, loop->subject));
    if (!loop->condition)
        return all;
    struct collection *kept = value_collection(scope->run, VALUE_LIST).items;
    struct scope *inner = open_scope(scope);
    for (size_t i = 0; i < all->count; i++) {
        assign(inner, loop->items, all->values[i]);
        if (value_truth(evaluate(inner, loop->condition)))
            collection_push(scope->run, kept, all->values[i]);
    }
    return kept;
}

/* Refills the variable `loop` for the turn at `index`. */
static void describe_turn(struct run *run, struct collection *loop,
                          const struct collection *elements, size_t index)
{
    int64_t at = (int64_t)index, count = (int64_t)elements->count;
    loop->count = 0;
    collection_push_keyed(run, loop, STR("first"), value_bool(at == 0));
    collection_push_keyed(run, loop, STR("last"), value_bool(at == count - 1));
    collection_push_keyed(run, loop, STR("index0"), value_int(at));
    collection_push_keyed(run, loop, STR("index"), value_int(at + 1));
    collection_push_keyed(run, loop, STR("length"), value_int(count));
    collection_push_keyed(run, loop, STR("revindex0"), value_int(count - at - 1));
    collection_push_keyed(run, loop, STR("revindex"), value_int(count - at));
    if (at > 0)
        collection_push_keyed(run, loop, STR("previtem"), elements->values[index - 1]);
    if (at < count - 1)
        collection_push_keyed(run, loop, STR("nextitem"), elements->values[index + 1]);
}

static enum flow execute_for(struct scope *scope, const struct node *node)
{
    struct run *run = scope->run;
    const struct collection *elements = loop_elements(scope, node);
    struct value loop = value_collection(run, VALUE_NAMESPACE);
    struct scope *inner = open_scope(scope);
    bool finished_a_turn = false; /* Jinja runs `else` unless a turn reached the body's end */
    enum flow flow = FLOW_ON;
    for (size_t i = 0; i < elements->count && flow != FLOW_BREAK; i++) {
        describe_turn(run, loop.items, elements, i);
        inner->variables.count = 0;
        assign(inner, node->items, elements->values[i]);
        collection_set(run, &inner->variables, STR("loop"), loop);
        flow = execute(inner, node->body);
        finished_a_turn |= flow == FLOW_ON;
    }
    return finished_a_turn ? FLOW_ON : execute(open_scope(scope), node->other);
}

static void output(struct scope *scope, struct value value)
{
    struct run *run = scope->run;
    print_text(run, value);
    if (!value.mark)
        return;
    size_t end = run->out->len - value.mark_tail;
    if (scope->capture)
        *scope->capture = (struct capture){value.mark, end};
    else if (run->mark_ends)
        run->mark_ends[value.mark - 1] = end;
}

static void define_macro(struct scope *scope, const struct node *node)
{
    struct macro *macro = run_alloc(scope->run, 1, sizeof *macro);
    *macro = (struct macro){node, scope};
    collection_set(scope->run, &scope->variables, node->name,
                   (struct value){.type = VALUE_MACRO, .macro = macro});
}

static enum flow execute_statement(struct scope *scope, const struct node *node)
{
    run_charge(scope->run, 1);
    scope->run->line = node->line;
    switch (node->type) {
    case NODE_IF:
        return execute(scope,
                       value_truth(evaluate(scope, node->condition)) ? node->body : node->other);
    case NODE_FOR:
        return execute_for(scope, node);
    case NODE_BREAK:
        return FLOW_BREAK;
    case NODE_CONTINUE:
        return FLOW_CONTINUE;
    case NODE_SET:
        assign(scope, node->items, evaluate(scope, node->subject));
        return FLOW_ON;
    case NODE_MACRO:
        define_macro(scope, node);
        return FLOW_ON;
    default:
        output(scope, evaluate(scope, node->subject));
        return FLOW_ON;
    }
}

static enum flow execute(struct scope *scope, const struct node *body)
{
    run_enter(scope->run);
    enum flow flow = FLOW_ON;
    for (; body && flow == FLOW_ON; body = body->next)
        flow = execute_statement(scope, body);
    run_leave(scope->run);
    return flow;
}

void eval_template(struct run *run, const struct node *body, const struct collection *variables)
{
    struct scope given = {.run = run, .variables = *variables};
    execute(open_scope(&given), body);
}
