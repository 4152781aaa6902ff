#include "worker/serve/breakpoints.h"

static enum engine_lifetime lifetime_of(const struct jvalue *ttl, enum engine_lifetime otherwise)
{
    static const char *const names[ENGINE_LIFETIMES] = {
        [ENGINE_LIFETIME_5M] = "5m",   [ENGINE_LIFETIME_30M] = "30m", [ENGINE_LIFETIME_1H] = "1h",
        [ENGINE_LIFETIME_12H] = "12h", [ENGINE_LIFETIME_24H] = "24h",
    };
    for (enum engine_lifetime lifetime = 0; lifetime < ENGINE_LIFETIMES; lifetime++)
        if (str_is(jvalue_text(ttl), names[lifetime]))
            return lifetime;
    return otherwise;
}

static void add(struct breakpoints *points, enum engine_lifetime lifetime, size_t end)
{
    points->ends[lifetime] = MAX(points->ends[lifetime], end);
}

/* Adds the breakpoint that `holder` has, if any. */
static void add_own(struct breakpoints *points, const struct jvalue *holder, size_t end)
{
    const struct jvalue *control = jvalue_get(holder, "cache_control");
    const struct jvalue *point = jvalue_get(holder, "prompt_cache_breakpoint");
    if (control)
        add(points, lifetime_of(jvalue_get(control, "ttl"), ENGINE_LIFETIME_5M), end);
    if (point)
        add(points, lifetime_of(jvalue_get(point, "ttl"), ENGINE_LIFETIME_30M), end);
}

void breakpoints_add_body(struct breakpoints *points, const struct jvalue *body)
{
    add_own(points, body, BREAKPOINT_AT_END);
    const struct jvalue *options = jvalue_get(body, "prompt_cache_options");
    const struct jvalue *retention = jvalue_get(body, "prompt_cache_retention");
    if (str_is(jvalue_text(jvalue_get(options, "mode")), "explicit"))
        return;
    if (options)
        add(points, lifetime_of(jvalue_get(options, "ttl"), ENGINE_LIFETIME_30M),
            BREAKPOINT_AT_END);
    if (retention || jvalue_text(jvalue_get(body, "prompt_cache_key")).len)
        add(points, lifetime_of(retention, ENGINE_LIFETIME_5M), BREAKPOINT_AT_END);
}

/* With the line break that joins it to the next. */
static size_t part_bytes(const struct jvalue *part)
{
    return jvalue_text(part).len + jvalue_text(jvalue_get(part, "text")).len + 1;
}

static size_t content_bytes(const struct jvalue *content)
{
    size_t bytes = 0;
    JVALUE_EACH (part, content)
        bytes += part_bytes(part);
    return bytes ? bytes - 1 : jvalue_text(content).len;
}

static size_t before(size_t end, size_t bytes)
{
    return end - MIN(end, bytes);
}

/* A breakpoint on the last part reaches to `reach`, which is `end` or further. */
static void add_parts(struct breakpoints *points, const struct jvalue *content, size_t end,
                      size_t reach)
{
    size_t left = content_bytes(content) + 1;
    JVALUE_EACH (part, content) {
        left -= part_bytes(part);
        add_own(points, part, left ? before(end, left) : reach);
    }
}

void breakpoints_add_content(struct breakpoints *points, const struct jvalue *content, size_t end)
{
    add_parts(points, content, end, end);
}

/* Where the text of `message`, whose own ends at `*end`, begins. */
static size_t start_of(const struct jvalue *message, const size_t *end)
{
    return message ? before(*end, content_bytes(jvalue_get(message, "content")))
                   : BREAKPOINT_AT_END;
}

/* A template shows tools just before or just after a leading system prompt, so they end where the
 * larger of those two gaps does. */
static size_t end_of_tools(const struct jvalue *messages, const size_t *content_ends)
{
    const struct jvalue *first = jvalue_first(messages);
    struct str role = jvalue_text(jvalue_get(first, "role"));
    size_t first_start = start_of(first, content_ends);
    if (!str_is(role, "system") && !str_is(role, "developer"))
        return first_start;
    size_t second_start = start_of(jvalue_next(messages, first), content_ends + 1);
    return before(second_start, content_ends[0]) > first_start ? second_start : first_start;
}

void breakpoints_add_chat(struct breakpoints *points, const struct jvalue *tools,
                          const struct jvalue *messages, const size_t *content_ends)
{
    size_t tools_end = tools ? end_of_tools(messages, content_ends) : 0;
    JVALUE_EACH (tool, tools)
        add_own(points, tool, tools_end);

    const size_t *end = content_ends;
    JVALUE_EACH (message, messages) {
        /* The APIs put tools first, so a breakpoint after the system prompt covers them. */
        size_t reach = MAX(*end, tools_end);
        add_parts(points, jvalue_get(message, "content"), *end, reach);
        /* Calls follow the content, and nothing says where each one ends. */
        const struct jvalue *calls = jvalue_get(message, "tool_calls");
        if (jvalue_first(calls))
            reach = start_of(jvalue_next(messages, message), end + 1);
        JVALUE_EACH (call, calls)
            add_own(points, call, reach);
        add_own(points, message, reach);
        end++;
    }
}
