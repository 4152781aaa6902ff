/* The model as the APIs see it. Threads share it, and it never changes. */
#pragma once

#include "worker/serve/public.h"
#include "worker/text/chat.h"
#include "worker/text/tokenizer.h"

struct served {
    const char *name;
    const struct tokenizer *tokenizer; /* null when standin.h takes the place of both */
    const struct chat *chat;           /* null for a model without a template */
    uint32_t context_tokens;
    uint32_t tokens_max; /* of a prompt and its answer: the context, or a smaller KV cache */
    uint32_t retained_tokens_max; /* of one tenant */
    struct public_prefixes public_prefixes;
};
