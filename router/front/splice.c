#include "router/front/splice.h"

#include <stdlib.h>

#include "common/jspan.h"

static char *writable(struct buf *text, const char *at)
{
    return text->data + (at - text->data);
}

static struct str object_text(const struct buf *text)
{
    return str_trim(buf_str(text));
}

void splice_drop_members(struct buf *text, const struct jvalue *body,
                         bool (*drops)(struct str name))
{
    struct str whole = object_text(text);
    JVALUE_EACH (member, body) {
        if (drops(member->key)) {
            struct str span = jspan_member(body, whole, member);
            memset(writable(text, span.data), ' ', span.len);
        }
    }
}

void splice_reopen(struct buf *text)
{
    if (text->failed)
        return;
    text->len = (size_t)((char *)memrchr(text->data, '}', text->len) - text->data);
    struct str kept = object_text(text);
    if (!strchr("{,", kept.data[kept.len - 1]))
        buf_put(text, STR(","));
}

/* ---- The billing line ---- */

static const struct jvalue *system_prompt(enum api api, const struct jvalue *body)
{
    if (api == API_MESSAGES || api == API_MESSAGES_COUNT)
        return jvalue_get(body, "system");
    if (api == API_RESPONSES || api == API_RESPONSES_COUNT)
        return jvalue_get(body, "instructions");
    const struct jvalue *first = jvalue_first(jvalue_get(body, "messages"));
    bool is_system =
        api != API_COMPLETIONS && str_is(jvalue_text(jvalue_get(first, "role")), "system");
    return is_system ? jvalue_get(first, "content") : nullptr;
}

/* What follows the first line of a string as it is spelt. */
static struct str after_first_line(struct str spelt)
{
    for (const char *escape; spelt.len && (escape = memchr(spelt.data, '\\', spelt.len));) {
        spelt = str_skip(spelt, (size_t)(escape - spelt.data) + 2);
        if (escape[1] == 'n')
            return spelt;
        if (escape[1] == 'u' && (str_starts(spelt, "000a") || str_starts(spelt, "000A")))
            return str_skip(spelt, 4);
    }
    return str_skip(spelt, spelt.len);
}

static void blank_billing_line(const struct splice_plan *plan, struct buf *text)
{
    memset(text->data + plan->blank_from, ' ', plan->blank_to - plan->blank_from);
    if (plan->moves_quote)
        text->data[plan->blank_to - 1] = '"';
}

/* Returns whether the text has changed already. The key leaves out a string's first line, and the
 * whole of a block, so only those two edits can wait. */
static bool drop_billing_line(struct splice_plan *plan, struct buf *text,
                              const struct jvalue *system)
{
    const struct jvalue *block = jvalue_is(system, JVALUE_ARRAY) ? jvalue_first(system) : nullptr;
    const struct jvalue *string = block ? jvalue_get(block, "text") : system;
    if (!jvalue_is(string, JVALUE_STRING) || !str_starts(string->spelt, API_BILLING_LINE))
        return false;
    struct str rest = after_first_line(string->spelt);
    const struct jvalue *next = block ? jvalue_next(system, block) : nullptr;
    const char *from = string->spelt.data - 1, *to = rest.data;
    plan->moves_quote = rest.len || !jvalue_is(next, JVALUE_OBJECT) || !next->count;
    if (!plan->moves_quote) {
        from = jspan_start(block);
        to = jspan_start(next);
    }
    plan->blank_from = (size_t)(from - text->data);
    plan->blank_to = (size_t)(to - text->data);
    /* A second billing line, however it is spelt, would be keyed before the edit and not after. */
    bool can_wait = block ? !plan->moves_quote : !str_starts(rest, "x") && !str_starts(rest, "\\u");
    if (can_wait)
        return false;
    blank_billing_line(plan, text);
    plan->blank_to = 0;
    return true;
}

/* ---- Tools ---- */

struct tool {
    struct str name, text;
};

static int compare_tools(const void *left, const void *right)
{
    const struct tool *a = left, *b = right;
    int order = str_compare(a->name, b->name);
    return order ? order : str_compare(a->text, b->text);
}

/* A tool of the engine's own may have only a type. */
static struct str tool_name(const struct jvalue *tool)
{
    struct str type = jvalue_text(jvalue_get(tool, "type"));
    const struct jvalue *inner = jvalue_get(tool, str_is(type, "custom") ? "custom" : "function");
    struct str name = jvalue_text(jvalue_get(inner ? inner : tool, "name"));
    return name.data ? name : type;
}

/* Sorting tools with several marks could put a 5-minute one before an hour's, which is an error. */
static bool can_sort(const struct jvalue *tools)
{
    size_t marks = 0;
    JVALUE_EACH (tool, tools) {
        if (tool->type != JVALUE_OBJECT || !tool->count)
            return false;
        marks += jvalue_get(tool, "cache_control") != nullptr;
    }
    return marks < 2;
}

/* Returns whether they were in order. */
static bool list_tools(struct tool *list, const struct jvalue *tools, struct str member)
{
    bool ordered = true;
    size_t count = 0;
    JVALUE_EACH (tool, tools) {
        const struct jvalue *next = jvalue_next(tools, tool);
        list[count] =
            (struct tool){tool_name(tool),
                          jspan_object(tool, next ? jspan_start(next) : member.data + member.len)};
        ordered &= !count || compare_tools(&list[count - 1], &list[count]) <= 0;
        count++;
    }
    return ordered;
}

static void rewrite_tools(struct buf *text, struct tool *list, size_t count)
{
    char *start = writable(text, list[0].text.data);
    size_t len = (size_t)(list[count - 1].text.data + list[count - 1].text.len - start);
    struct buf sorted = {};
    buf_reserve(&sorted, len);
    qsort(list, count, sizeof *list, compare_tools);
    for (size_t i = 0; i < count; i++) {
        buf_put(&sorted, i ? STR(",") : STR(""));
        buf_put(&sorted, list[i].text);
    }
    text->failed |= sorted.failed;
    if (!sorted.failed)
        memset(mempcpy(start, sorted.data, sorted.len), ' ', len - sorted.len);
    buf_free(&sorted);
}

/* Returns whether the text has changed. */
static bool sort_tools(struct buf *text, const struct jvalue *body)
{
    const struct jvalue *tools = jvalue_get(body, "tools");
    if (!jvalue_is(tools, JVALUE_ARRAY) || tools->count < 2 || !can_sort(tools))
        return false;
    struct tool *list = calloc(tools->count, sizeof *list);
    bool changes = list && !list_tools(list, tools, jspan_member(body, object_text(text), tools));
    if (changes)
        rewrite_tools(text, list, tools->count);
    text->failed |= !list;
    free(list);
    return changes;
}

/* ---- Usage ---- */

#define USAGE_OPENING "\"stream_options\":{"
#define USAGE_CLOSING "\"include_usage\":true}}"

static bool is_stream_options(struct str name)
{
    return str_is(name, "stream_options");
}

/* The client's other options are kept. */
static void replace_stream_options(struct buf *text, const struct jvalue *body,
                                   const struct jvalue *options)
{
    struct buf kept = {};
    struct str whole =
        jvalue_first(options) ? jspan_inner(body, object_text(text), options) : STR("");
    JVALUE_EACH (option, options) {
        if (!str_is(option->key, "include_usage")) {
            buf_put(&kept, jspan_member(options, whole, option));
            buf_put(&kept, jvalue_next(options, option) ? STR("") : STR(","));
        }
    }
    splice_drop_members(text, body, is_stream_options);
    splice_reopen(text);
    buf_put(text, STR(USAGE_OPENING));
    buf_put(text, buf_str(&kept));
    buf_put(text, STR(USAGE_CLOSING));
    text->failed |= kept.failed;
    buf_free(&kept);
}

/* Returns whether the text has changed already. Options of a wrong type are the engine's to judge.
 */
static bool ask_for_usage(struct splice_plan *plan, struct buf *text, const struct jvalue *body)
{
    const struct jvalue *options = jvalue_get(body, "stream_options");
    const struct jvalue *asked = jvalue_get(options, "include_usage");
    if (!jvalue_is(jvalue_get(body, "stream"), JVALUE_TRUE) ||
        (options && options->type != JVALUE_OBJECT) || (asked && asked->type != JVALUE_FALSE))
        return false;
    plan->hides_usage = plan->appends_usage = true;
    JVALUE_EACH (member, body)
        plan->appends_usage &= !is_stream_options(member->key);
    if (!plan->appends_usage)
        replace_stream_options(text, body, options);
    return !plan->appends_usage;
}

/* ---- All three ---- */

const struct jvalue *splice_begin(struct splice_plan *plan, const struct splice_settings *settings,
                                  enum api api, struct buf *text, const struct jvalue *body,
                                  struct jreader *reader, struct error *error)
{
    bool changed = false;
    if (settings->drop_billing_line)
        changed |= drop_billing_line(plan, text, system_prompt(api, body));
    if (settings->sort_tools)
        changed |= sort_tools(text, body);
    if (settings->stream_usage && (api == API_CHAT || api == API_COMPLETIONS))
        changed |= ask_for_usage(plan, text, body);
    return changed ? jreader_skim(reader, text, error) : body;
}

void splice_finish(const struct splice_plan *plan, struct buf *text)
{
    if (plan->blank_to)
        blank_billing_line(plan, text);
    if (plan->appends_usage) {
        splice_reopen(text);
        buf_put(text, STR(USAGE_OPENING USAGE_CLOSING));
    }
}
