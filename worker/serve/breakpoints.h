/* Finds the prefixes that a request asks to keep, as bytes of its prompt.
 *
 * A breakpoint is Anthropic's `cache_control` or OpenAI's `prompt_cache_breakpoint`, on a tool, a
 * message, a content part or a tool call of a chat in OpenAI's form. It only decides what is
 * evicted last, so one that is malformed counts as its API's default, and one that is placed a few
 * bytes off does no harm. */
#pragma once

#include "common/jread.h"
#include "worker/engine/engine.h"

/* Where the longest prefix of each lifetime ends; 0 for none. */
struct breakpoints {
    size_t ends[ENGINE_LIFETIMES];
};

/* Asks for all of a prompt, however long. */
constexpr size_t BREAKPOINT_AT_END = SIZE_MAX;

/* Adds what the members of a body ask for: `cache_control`, and OpenAI's `prompt_cache_*`. */
void breakpoints_add_body(struct breakpoints *points, const struct jvalue *body);

/* Adds the breakpoints of `content`, which ends at the byte `end`. */
void breakpoints_add_content(struct breakpoints *points, const struct jvalue *content, size_t end);

/* `content_ends` are those of chat_render(). */
void breakpoints_add_chat(struct breakpoints *points, const struct jvalue *tools,
                          const struct jvalue *messages, const size_t *content_ends);
