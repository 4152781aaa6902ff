/* OpenAI's formats for chat and completions, and vLLM's for /tokenize. No I/O. */
#pragma once

#include "worker/serve/answer.h"
#include "worker/serve/intake.h"

/* As dialect_read(). */
int openai_read(struct intake *intake, enum api api, const struct buf *body,
                struct request *request, struct refusal *refusal);

/* The body for a finished answer. */
void openai_write_answer(struct buf *out, enum api api, struct answer *answer);

/* Takes what is new in `answer` as server-sent events; once it is finished, the closing ones. */
void openai_write_events(struct buf *out, enum api api, struct answer *answer);

void openai_write_tokens(struct buf *out, const struct served *served,
                         const struct request *request);
void openai_write_models(struct buf *out, const struct served *served, int64_t created_s);
