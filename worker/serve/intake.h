/* Turns a request's prompts into tokens and marks. One thread at a time.
 *
 *   intake_parse --> an API's reader, which calls intake_add_* --> intake_finish */
#pragma once

#include "proto/key.h"
#include "worker/serve/request.h"
#include "worker/serve/served.h"

struct intake {
    const struct served *served;

    struct jreader *reader;
    struct encoder *encoder;
    enum api api;
    struct key key;
    struct buf text, edges;
};

/* After a failure intake_free() is still due. */
int intake_init(struct intake *intake, const struct served *served);
void intake_free(struct intake *intake);

/* The body's object, valid until intake_finish() and as long as `body`; or NULL. */
const struct jvalue *intake_parse(struct intake *intake, enum api api, const struct buf *body,
                                  struct refusal *refusal);

struct intake_chat {
    const struct jvalue *messages; /* an array, in OpenAI's form */
    const struct jvalue *tools;    /* a non-empty array, or NULL */
    const struct jvalue *kwargs;   /* an object, or NULL */
    bool add_generation_prompt, add_special, may_call_tools;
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
