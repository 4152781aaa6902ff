/* Options of OpenAI, Anthropic, vLLM, SGLang and llama.cpp that would change an answer and are not
 * honoured. */
#pragma once

#include "common/jread.h"
#include "worker/serve/request.h"

/* Refuses a body that sets one of them to anything but its neutral value. */
int unsupported_check(const struct jvalue *body, struct refusal *refusal);

/* How hard to think is only a hint, and is ignored. This refuses a body that turns thinking off, if
 * its prompt lets the model think. */
int unsupported_check_thinking(const struct jvalue *body, struct reply_format format,
                               struct refusal *refusal);
