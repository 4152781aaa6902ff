/* Respells a body of Anthropic's Messages API as a chat in OpenAI's form, so that both APIs share
 * one path, and the same conversation gives the same prompt in either. No I/O.
 *
 *   system                         a first message of role system, less Claude Code's billing line
 *   assistant: thinking, tool_use  its reasoning_content, its tool_calls
 *   user: tool_result              a message of role tool for each
 *   a last assistant message       the prefill, which the answer continues */
#pragma once

#include "worker/serve/intake.h"

/* The most blocks that may have `cache_control`, the body's own included. */
enum { TRANSLATE_BREAKPOINTS_MAX = 4 };

/* Sets the conversation's members of `chat`. They borrow from `body`, and from the intake until
 * intake_finish(). */
int translate_messages(struct intake *intake, const struct jvalue *body, struct intake_chat *chat,
                       struct refusal *refusal);
