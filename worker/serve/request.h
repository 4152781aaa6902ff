/* What a client asks for, whichever API it spoke. It borrows nothing from the body. */
#pragma once

#include "common/jread.h"
#include "worker/engine/engine.h"
#include "worker/serve/stop.h"
#include "worker/text/reply.h"

/* Prompts times samples. */
enum { REQUEST_CHOICES_MAX = 128 };

/* A zeroed one is empty. */
struct request {
    struct buf tokens; /* int32_t: the prompts, one after another */
    uint32_t prompt_ends[REQUEST_CHOICES_MAX];
    uint32_t prompt_count;
    /* Of each prompt: its prefix that all tenants share, and the most that can be retained. */
    uint32_t public_tokens[REQUEST_CHOICES_MAX], retainable_tokens[REQUEST_CHOICES_MAX];
    struct engine_retention retention; /* as asked for; see request_retention() */
    struct buf marks;                  /* struct engine_mark, of the first prompt */
    uint8_t scope[ENGINE_SCOPE_BYTES];

    uint32_t samples; /* answers to each prompt */
    uint32_t output_tokens_max;
    struct sampling sampling;
    uint64_t seed;
    bool ignore_eos;
    bool only_warms; /* the one token that the engine must give is dropped */
    struct stop_set stops;

    struct reply_format reply_format;
    struct buf forced_call;      /* its opening, with which the prompt ends; or empty */
    struct jvalue *strict_tools; /* see strict.h; or nullptr */
    bool single_call;            /* the answer ends with its first tool call */
    bool skip_special;
    bool streams, streams_usage;
};

void request_free(struct request *request);

/* Sets the scope, so that only requests with an equal salt share cached pages. */
int request_set_salt(struct request *request, struct str salt);

/* What is retained of one prompt, in whole pages. */
struct engine_retention request_retention(const struct request *request, uint32_t prompt);

static inline uint32_t request_prompt_start(const struct request *request, uint32_t prompt)
{
    return prompt ? request->prompt_ends[prompt - 1] : 0;
}

static inline uint32_t request_token_count(const struct request *request)
{
    return (uint32_t)(request->tokens.len / sizeof(int32_t));
}

/* Why a request is not served. */
struct refusal {
    int status;       /* of HTTP */
    const char *code; /* static, or null */
    struct error error;
};

/* For "%.*s": as much of a client's text as a message repeats. */
#define QUOTED(text) STR_FMT(str_clip(text, 100))

/* Each returns -1, so that `return refuse(...)` fails a function. */
int refuse_as(struct refusal *refusal, int status, const char *code, const char *format, ...)
    PRINTF_LIKE(4);
#define refuse(refusal, ...) refuse_as(refusal, 400, nullptr, __VA_ARGS__)
#define refuse_no_memory(refusal) refuse_as(refusal, 503, nullptr, "the worker is out of memory")
