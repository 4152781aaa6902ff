/* The inference APIs: their paths, and their form of an error. */
#pragma once

#include "common/buf.h"

enum api {
    API_NONE,
    API_CHAT,            /* /v1/chat/completions */
    API_COMPLETIONS,     /* /v1/completions */
    API_MESSAGES,        /* /v1/messages */
    API_RESPONSES,       /* /v1/responses */
    API_EMBEDDINGS,      /* /v1/embeddings */
    API_MESSAGES_COUNT,  /* /v1/messages/count_tokens */
    API_RESPONSES_COUNT, /* /v1/responses/input_tokens */
    API_TOKENIZE,        /* /tokenize, /v1/tokenize */
    API_STORED_RESPONSE, /* /v1/responses/ID, and its /cancel and /input_items */
    API_COUNT,
};

/* What the first line of Claude Code's system prompt starts with. The rest of it varies. */
#define API_BILLING_LINE "x-anthropic-billing-header:"

/* By this header a router tells our worker whose quota of retained cache a call counts against. Any
 * text names a tenant. */
#define API_TENANT_HEADER "x-warmpath-tenant"

enum api api_from_path(struct str path);

/* The id in a path of API_STORED_RESPONSE; empty for any other path. */
struct str api_response_id(struct str path);

/* Such as "/v1/messages". */
const char *api_path(enum api api);

/* A metric label, such as "chat". */
const char *api_name(enum api api);

/* Whether a call computes its prompt, as opposed to counting it. */
bool api_prefills(enum api api);

bool api_is_anthropic(enum api api);

/* Appends an error body: Anthropic's form for its paths, else OpenAI's. `code` may be null. */
void api_error_body(struct buf *out, enum api api, int status, const char *code,
                    const char *message);

/* Appends the event with which a stream reports failure, so that the official SDKs raise. */
void api_error_event(struct buf *out, enum api api, int status, const char *code,
                     const char *message);
