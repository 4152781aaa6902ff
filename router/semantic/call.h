/* One call's way through the semantic cache, on its lane, which never waits for any of it.
 *
 *   embed (HTTP) -> search (thread pool) --hit--> answered
 *        |                 |
 *        +--- failure -----+--miss--> relayed and watched -> stored (thread pool)
 *
 * All but semantic_call_start() take null, for a call that did not ask. */
#pragma once

#include "router/semantic/semantic.h"

struct relay;
struct semantic_call;

/* Null unless the cache is on and the call asks for it. `body`, as the client sent it, may be null,
 * and `tenant` is empty without API keys; both are read now. */
struct semantic_call *semantic_call_new(struct semantic *semantic, struct relay *relay,
                                        const struct jvalue *body, struct str tenant);
/* In place of relay_submit(): that follows on a miss, and a hit ends the relay. */
void semantic_call_start(struct semantic_call *call);

/* The head of an attempt's reply has come. Adds our line to the headers for the client. */
void semantic_call_on_head(struct semantic_call *call, int status, bool streamed,
                           struct buf *headers);
/* Call these before the client is sent the same, since it may then ask again, or hang up. */
void semantic_call_on_body(struct semantic_call *call, struct str data);
void semantic_call_on_success(struct semantic_call *call);

void semantic_call_free(struct semantic_call *call);
