/* A template and a tokenizer for the timing device when it has no model.
 *
 * A token is a hash of STANDIN_TOKEN_BYTES bytes. Every piece of a chat is padded to whole tokens,
 * and a generated token's text encodes to that token, so a later turn finds an answer in the cache
 * as it would with a real model. */
#pragma once

#include "worker/text/chat.h"

enum { STANDIN_TOKEN_BYTES = 4 };

/* As chat_render(). Takes any messages. */
void standin_render(const struct chat_request *request, struct buf *prompt);

/* Appends int32_t ids. */
void standin_encode(struct str text, struct buf *tokens);

/* Appends the text of a token that the timing device generated. */
void standin_decode(int32_t token, struct buf *text);
