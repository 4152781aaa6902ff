/* An OpenAI-compatible server to measure, and what it says about its model. */
#pragma once

#include "bench/live/body.h"
#include "common/jread.h"
#include "proto/http_client.h"

enum { ENDPOINT_LABEL_BYTES = 128 };

struct endpoint_config {
    const char *target;           /* [NAME=]URL, with or without /v1 */
    const char *model, *key_file; /* either may be null */
    enum body_api api;
    bool ignore_eos;
    int64_t timeout_us;
};

struct endpoint {
    /* For people. */
    char name[ENDPOINT_LABEL_BYTES], address[ENDPOINT_LABEL_BYTES], model[ENDPOINT_LABEL_BYTES];
    uint32_t context_tokens; /* 0 if it does not say */
    struct token_cost cost;
    struct body_style style;
    int64_t timeout_us;

    uv_loop_t loop;
    struct url url;
    struct http_pool pool;
    struct buf headers, model_id;
    struct jreader *reader;
};

/* Asks for its models, and sends three short prompts to learn how it counts tokens. Returns null
 * with the cause if it cannot answer those. */
struct endpoint *endpoint_open(const struct endpoint_config *config, struct error *error);
/* Takes null too. */
void endpoint_close(struct endpoint *endpoint);

/* Gives later bodies prefixes that no cache has seen. */
void endpoint_resalt(struct endpoint *endpoint);
/* Closes its connections, and runs its loop until nothing is left on it. */
void endpoint_rest(struct endpoint *endpoint);
