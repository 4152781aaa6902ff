/* Options of OpenAI, vLLM, SGLang and llama.cpp that would change an answer and are not honoured.
 */
#pragma once

#include "common/jread.h"
#include "worker/serve/request.h"

/* Refuses a body that sets one of them to anything but its neutral value. */
int unsupported_check(const struct jvalue *body, struct refusal *refusal);
