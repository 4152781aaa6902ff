#include "worker/serve/billing.h"

#include "proto/api.h"

/* The string that opens with the line, of a content that is one or of a part; or null. */
static const struct jvalue *billed_text(const struct jvalue *holder)
{
    const struct jvalue *text =
        jvalue_is(holder, JVALUE_OBJECT) ? jvalue_get(holder, "text") : holder;
    return str_starts(jvalue_text(text), API_BILLING_LINE) ? text : nullptr;
}

/* The content of a system message that has the line; or null. */
static const struct jvalue *billed_content(const struct jvalue *message)
{
    if (!str_is(jvalue_text(jvalue_get(message, "role")), "system"))
        return nullptr;
    const struct jvalue *content = jvalue_get(message, "content");
    JVALUE_EACH (part, content)
        if (billed_text(part))
            return content;
    return billed_text(content) ? content : nullptr;
}

/* Each of these copies to `to`, and returns the end of its copy. */

static struct jvalue *copy_whole(struct jvalue *to, const struct jvalue *value)
{
    return mempcpy(to, value, value->span * sizeof *value);
}

/* A part that holds only the line is left out. */
static struct jvalue *copy_text(struct jvalue *to, const struct jvalue *holder, bool is_part)
{
    struct jvalue *end = copy_whole(to, holder);
    const struct jvalue *text = billed_text(holder);
    if (!text)
        return end;
    struct str *kept = &to[text - holder].text;
    str_cut(kept, '\n');
    return is_part && !kept->len ? to : end;
}

static struct jvalue *copy_content(struct jvalue *to, const struct jvalue *content)
{
    if (content->type != JVALUE_ARRAY)
        return copy_text(to, content, false);
    struct jvalue *end = to + 1;
    *to = *content;
    JVALUE_EACH (part, content) {
        struct jvalue *start = end;
        end = copy_text(start, part, true);
        to->count -= end == start;
    }
    to->span = (uint32_t)(end - to);
    return end;
}

static struct jvalue *copy_message(struct jvalue *to, const struct jvalue *message)
{
    const struct jvalue *content = billed_content(message);
    struct jvalue *end = to + 1;
    *to = *message;
    JVALUE_EACH (member, message)
        end = member == content ? copy_content(end, member) : copy_whole(end, member);
    to->span = (uint32_t)(end - to);
    return end;
}

const struct jvalue *billing_line_drop(const struct jvalue *messages, struct buf *room)
{
    bool has_line = false;
    JVALUE_EACH (message, messages)
        has_line |= billed_content(message) != nullptr;
    if (!has_line)
        return messages;
    buf_clear(room);
    struct jvalue *copy = (struct jvalue *)buf_reserve(room, messages->span * sizeof *copy);
    if (!copy)
        return nullptr;
    struct jvalue *end = copy + 1;
    *copy = *messages;
    JVALUE_EACH (message, messages)
        end = copy_message(end, message);
    copy->span = (uint32_t)(end - copy);
    return copy;
}
