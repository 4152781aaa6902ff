/* Turns a request's prompts into tokens and marks. One thread at a time.
 *
 *   intake_parse --> an API's reader, which calls intake_add_* --> intake_finish */
#pragma once

#include "proto/key.h"
#include "worker/serve/breakpoints.h"
#include "worker/serve/request.h"
#include "worker/serve/served.h"

struct intake {
    const struct served *served;
    /* The body is only how prompts begin, so a chat gets no opening of an answer. */
    bool reads_prefix;

    struct jreader *reader;
    struct encoder *encoder;
    enum api api;
    struct key key;
    struct breakpoints breakpoints;
    struct buf text, edges;
    struct buf translation, parts; /* see translate.h */
    struct buf unbilled;           /* see billing.h */
};

/* After a failure intake_free() is still due. */
int intake_init(struct intake *intake, const struct served *served);
void intake_free(struct intake *intake);

/* The body's object, valid until intake_finish() and as long as `body`; or nullptr. */
const struct jvalue *intake_parse(struct intake *intake, enum api api, const struct buf *body,
                                  struct refusal *refusal);

enum intake_calls { INTAKE_CALLS_AUTO, INTAKE_CALLS_NONE, INTAKE_CALLS_FORCED };

struct intake_chat {
    const struct jvalue *messages; /* an array, in OpenAI's form */
    const struct jvalue *tools;    /* a non-empty array, or nullptr */
    const struct jvalue *kwargs;   /* an object, or nullptr */
    const struct jvalue *prefill;  /* text parts with which the answer has begun, or nullptr */
    /* The key's part for each message, if the body's own messages are other ones; or nullptr. */
    const uint32_t *parts;
    enum intake_calls calls;
    struct str forced_tool; /* empty if the model may choose */
    bool add_generation_prompt, add_special;
};

/* Each adds one prompt, of at most REQUEST_CHOICES_MAX. Unless the call only counts tokens, they
 * refuse one that is empty or leaves no room for an answer. */
int intake_add_chat(struct intake *intake, const struct intake_chat *chat, struct request *request,
                    struct refusal *refusal);
int intake_add_text(struct intake *intake, struct str text, bool add_special,
                    struct request *request, struct refusal *refusal);
int intake_add_ids(struct intake *intake, const struct jvalue *ids, struct request *request,
                   struct refusal *refusal);

/* Gives back the memory of an unusually large request. */
void intake_finish(struct intake *intake);
