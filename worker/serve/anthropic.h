/* Anthropic's formats for /v1/messages and its /count_tokens. As openai.h; no I/O. */
#pragma once

#include "worker/serve/answer.h"
#include "worker/serve/intake.h"

int anthropic_read(struct intake *intake, enum api api, const struct buf *body,
                   struct request *request, struct refusal *refusal);

void anthropic_write_answer(struct buf *out, struct answer *answer);
void anthropic_write_events(struct buf *out, struct answer *answer);
void anthropic_write_count(struct buf *out, const struct request *request);
