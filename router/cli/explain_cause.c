#include "router/cli/explain_cause.h"

#include <stdio.h>

#include "common/printable.h"
#include "router/cli/explain_text.h"

enum { EXCERPT_LEAD_BYTES = 32, EXCERPT_BYTES = 72 };

const struct cause_words cause_words[CAUSE_COUNT] = {
    [CAUSE_TIMESTAMP] = {"timestamp", "a timestamp",
                         "Move it to the end of the last message, or give only the date."},
    [CAUSE_ID] = {"id", "an id",
                  "Move it to the end of the last message, or to a header if the model does not "
                  "need it."},
    [CAUSE_FLOAT_NOISE] = {"float_noise", "float noise", "Round it to a fixed number of digits."},
    [CAUSE_LINE_ENDINGS] = {"crlf", "CRLF against LF line endings",
                            "Convert line endings when you read the text."},
    [CAUSE_WHITE_SPACE] = {"white_space", "white space",
                           "Build the text in one place, and send it the same each time."},
    [CAUSE_REORDERED_KEYS] = {"reordered_keys", "reordered keys",
                              "Sort the keys when you write this JSON."},
    [CAUSE_REORDERED_TOOLS] = {"reordered_tools", "reordered tools", "Sort the tools by name."},
    [CAUSE_CHANGED_TOOLS] = {"changed_tools", "another set of tools",
                             "Send the same tools each time, and narrow them with tool_choice."},
    [CAUSE_REWRITTEN_HISTORY] = {"rewritten_history", "rewritten history",
                                 "Send earlier turns as they were. Trim or summarise seldom, and "
                                 "much at once."},
    [CAUSE_ANOTHER_MODEL] = {"another_model", "another model",
                             "Models share no cache: keep a conversation on one."},
    [CAUSE_OPTION] = {"option", "an option that selects the cache or the template",
                      "Keep it the same throughout a conversation."},
    [CAUSE_OTHER] = {"text", "text that changes",
                     "Move what changes to the end of the last message."},
};

/* The first pair of values that differ. Either may be nullptr. */
struct walk {
    struct buf path;
    const struct jvalue *now, *earlier;
    bool by_key, reordered; /* they are members with different names; each of which both have */
};

static bool is_one_of(struct str name, const char *const *names)
{
    while (*names && !str_is(name, *names))
        names++;
    return *names != nullptr;
}

static bool has_member(const struct jvalue *object, struct str name)
{
    JVALUE_EACH (member, object)
        if (str_equal(member->key, name))
            return true;
    return false;
}

static const struct jvalue *element_at(const struct jvalue *array, size_t index)
{
    JVALUE_EACH (element, array)
        if (!index--)
            return element;
    return nullptr;
}

static struct str without_billing_line(struct str text)
{
    if (str_starts(text, API_BILLING_LINE))
        str_cut(&text, '\n');
    return text;
}

static const struct jvalue *past_billing_part(const struct jvalue *array, const struct jvalue *part)
{
    struct str text = jvalue_text(jvalue_get(part, "text"));
    return text.len && !without_billing_line(text).len ? jvalue_next(array, part) : part;
}

/* One text part is the same as its string. */
static const struct jvalue *as_string(const struct jvalue *value)
{
    const struct jvalue *text = jvalue_get(jvalue_first(value), "text");
    return value->type == JVALUE_ARRAY && value->count == 1 && text ? text : value;
}

/* Where `verbatim`, a template prints the JSON as it is; elsewhere an engine reads it by name. */
static bool differs(struct walk *walk, const struct jvalue *now, const struct jvalue *earlier,
                    bool verbatim);

static bool arrays_differ(struct walk *walk, const struct jvalue *now, const struct jvalue *earlier,
                          bool verbatim)
{
    size_t len = walk->path.len;
    const struct jvalue *a = past_billing_part(now, jvalue_first(now));
    const struct jvalue *b = past_billing_part(earlier, jvalue_first(earlier));
    for (size_t index = a != jvalue_first(now); a || b; index++) {
        buf_printf(&walk->path, "[%zu]", index);
        if (differs(walk, a, b, verbatim))
            return true;
        walk->path.len = len;
        a = jvalue_next(now, a);
        b = jvalue_next(earlier, b);
    }
    return false;
}

static bool members_differ(struct walk *walk, struct str name, const struct jvalue *now,
                           const struct jvalue *earlier, bool verbatim)
{
    static const char *const printed[] = {"parameters", "input_schema", "input", "arguments",
                                          nullptr};
    size_t len = walk->path.len;
    buf_printf(&walk->path, ".%.*s", STR_FMT(name));
    if (differs(walk, now, earlier, verbatim || is_one_of(name, printed)))
        return true;
    walk->path.len = len;
    return false;
}

static bool printed_objects_differ(struct walk *walk, const struct jvalue *now,
                                   const struct jvalue *earlier)
{
    const struct jvalue *a = jvalue_first(now), *b = jvalue_first(earlier);
    for (; a && b && str_equal(a->key, b->key);
         a = jvalue_next(now, a), b = jvalue_next(earlier, b))
        if (members_differ(walk, a->key, a, b, true))
            return true;
    walk->now = a;
    walk->earlier = b;
    walk->by_key = a && b;
    walk->reordered = a && b && has_member(earlier, a->key) && has_member(now, b->key);
    return a || b;
}

/* The members that the key reads, in its order. */
static bool read_objects_differ(struct walk *walk, const struct jvalue *now,
                                const struct jvalue *earlier)
{
    static const char *const names[] = {
        "role",        "function",   "name",         "reasoning_content", "reasoning",
        "description", "parameters", "input_schema", "arguments",         "input",
        "strict",      "content",    "output",       "summary",           "text",
        "thinking",    "refusal",    "tool_calls"};
    for (size_t i = 0; i < COUNT(names); i++)
        if (members_differ(walk, str_from(names[i]), jvalue_get(now, names[i]),
                           jvalue_get(earlier, names[i]), false))
            return true;
    return false;
}

static bool differs(struct walk *walk, const struct jvalue *now, const struct jvalue *earlier,
                    bool verbatim)
{
    if (now && earlier && now->type != earlier->type && !verbatim) {
        now = as_string(now);
        earlier = as_string(earlier);
    }
    walk->now = now;
    walk->earlier = earlier;
    if (!now || !earlier || now->type != earlier->type)
        return now || earlier;
    switch (now->type) {
    case JVALUE_STRING:
        return !str_equal(without_billing_line(now->text), without_billing_line(earlier->text));
    case JVALUE_NUMBER:
        return now->number != earlier->number;
    case JVALUE_ARRAY:
        return arrays_differ(walk, now, earlier, verbatim);
    case JVALUE_OBJECT:
        return verbatim ? printed_objects_differ(walk, now, earlier)
                        : read_objects_differ(walk, now, earlier);
    default:
        return false;
    }
}

/* ---- Telling of it ---- */

static void quote(char out[DIFFERENCE_EXCERPT_BYTES], struct str text, size_t offset)
{
    size_t start = str_clip(text, offset - MIN(offset, (size_t)EXCERPT_LEAD_BYTES)).len;
    struct str shown = str_clip(str_skip(text, start), EXCERPT_BYTES);
    struct buf quoted = {};
    buf_put(&quoted, start ? STR("...") : STR(""));
    for (size_t i = 0; i < shown.len; i++) {
        const char *controls = "\r\n\t", *control = strchr(controls, shown.data[i]);
        if (control && *control)
            buf_printf(&quoted, "\\%c", "rnt"[control - controls]);
        else
            buf_append(&quoted, &shown.data[i], 1);
    }
    buf_put(&quoted, start + shown.len < text.len ? STR("...") : STR(""));
    printable_copy(out, DIFFERENCE_EXCERPT_BYTES, buf_str(&quoted));
    buf_free(&quoted);
}

static struct str summary_of_value(const struct jvalue *value)
{
    static const char *const names[] = {[JVALUE_NULL] = "null",
                                        [JVALUE_FALSE] = "false",
                                        [JVALUE_TRUE] = "true",
                                        [JVALUE_ARRAY] = "[...]",
                                        [JVALUE_OBJECT] = "{...}"};
    if (!value)
        return STR("(absent)");
    return names[value->type] ? str_from(names[value->type]) : value->text;
}

static struct str tool_name(const struct jvalue *tool)
{
    const struct jvalue *function = jvalue_get(tool, "function");
    const struct jvalue *name = jvalue_get(function ? function : tool, "name");
    return summary_of_value(name ? name : tool);
}

static void tell(struct difference *difference, enum cause cause, struct str now,
                 struct str earlier)
{
    difference->cause = cause;
    quote(difference->after, now, difference->same_head_bytes);
    quote(difference->before, earlier, difference->same_head_bytes);
}

static void tell_of_values(struct difference *difference, const struct walk *walk)
{
    struct str now = without_billing_line(summary_of_value(walk->now));
    struct str earlier = without_billing_line(summary_of_value(walk->earlier));
    if (walk->by_key) {
        tell(difference, walk->reordered ? CAUSE_REORDERED_KEYS : CAUSE_OTHER, walk->now->key,
             walk->earlier->key);
        return;
    }
    struct text_change change = text_compare(now, earlier);
    difference->in_text =
        jvalue_is(walk->now, JVALUE_STRING) && jvalue_is(walk->earlier, JVALUE_STRING);
    difference->same_head_bytes = difference->in_text ? change.same_head_bytes : 0;
    tell(difference, change.cause, now, earlier);
}

static uint64_t sum_of_tools(const struct key_outline *outline)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < outline->count && outline->fields[i].kind == KEY_FIELD_TOOL; i++)
        sum += outline->fields[i].print;
    return sum;
}

static bool has_reply_from(const struct key_outline *outline, uint32_t field)
{
    while (field < outline->count && !outline->fields[field].reply)
        field++;
    return field < outline->count;
}

/* Whether the field of one is in the other at a later place. */
static bool has_shifted(const struct key_outline *one, const struct key_outline *other,
                        uint32_t field)
{
    for (uint32_t i = field + 1; field < one->count && i < other->count; i++)
        if (other->fields[i].print == one->fields[field].print)
            return true;
    return false;
}

static bool is_system(const struct jvalue *message)
{
    struct str role = jvalue_text(jvalue_get(message, "role"));
    return str_is(role, "system") || str_is(role, "developer");
}

struct difference difference_find(struct prompt now, struct prompt earlier,
                                  const struct overlap *overlap)
{
    struct place place = overlap->place;
    const char *member = place_member(place);
    const struct jvalue *ours = jvalue_get(now.body, member);
    const struct jvalue *theirs = jvalue_get(earlier.body, member);
    bool is_option = place.sort == PLACE_OPTION,
         is_tool = !is_option && place.kind == KEY_FIELD_TOOL;
    bool is_message =
        !is_option && (place.kind == KEY_FIELD_CONTENT || place.kind == KEY_FIELD_MESSAGE);
    struct difference difference = {};
    struct walk walk = {};
    buf_put(&walk.path, str_from(member));
    if (is_tool || is_message) {
        buf_printf(&walk.path, "[%u]", place.index);
        ours = element_at(ours, place.index);
        theirs = element_at(theirs, place.index);
    }

    if (is_tool && sum_of_tools(now.outline) == sum_of_tools(earlier.outline)) {
        tell(&difference, CAUSE_REORDERED_TOOLS, tool_name(ours), tool_name(theirs));
    } else if (is_tool && !str_equal(tool_name(ours), tool_name(theirs))) {
        tell(&difference, CAUSE_CHANGED_TOOLS, tool_name(ours), tool_name(theirs));
    } else {
        /* What the key takes whole, such as an image, is left to a second look. */
        if (is_option || !differs(&walk, ours, theirs, false))
            differs(&walk, ours, theirs, true);
        tell_of_values(&difference, &walk);
    }

    if (is_option)
        difference.cause = strcmp(member, "model") ? CAUSE_OPTION : CAUSE_ANOTHER_MODEL;
    if (is_message && !is_system(ours) && overlap->moved + overlap->answer &&
        has_reply_from(now.outline, 0) &&
        (has_shifted(now.outline, earlier.outline, overlap->field) ||
         has_shifted(earlier.outline, now.outline, overlap->field) ||
         (difference.cause == CAUSE_OTHER && has_reply_from(now.outline, overlap->field))))
        difference.cause = CAUSE_REWRITTEN_HISTORY;
    printable_copy(difference.path, sizeof difference.path, buf_str(&walk.path));
    buf_free(&walk.path);
    return difference;
}
