/* Picks the reader and the writer for a call's API. No I/O. */
#pragma once

#include "worker/serve/answer.h"
#include "worker/serve/intake.h"

/* Fills `request`, which starts zeroed but for its tenant, and the seed to use if the body names
 * none. The caller frees it, whatever the result. */
int dialect_read(struct intake *intake, enum api api, const struct buf *body,
                 struct request *request, struct refusal *refusal);

/* The reply to a call that only counts tokens. */
void dialect_write_count(struct buf *out, enum api api, const struct served *served,
                         const struct request *request);

/* Takes what is new in a streamed answer as events, or all of a finished one as a body. */
void dialect_write_answer(struct buf *out, enum api api, struct answer *answer);
