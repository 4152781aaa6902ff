/* The life of each call that has a prompt, from its body to the end of its reply.
 *
 *   queued --> read on a pool thread --> in the engine --> freed
 *
 * The reply may end first, as when the client leaves; the exchange then lives on until the pool and
 * the engine have let go of it. All else runs on the loop's thread. */
#pragma once

#include "proto/http_server.h"
#include "worker/serve/intake.h"
#include "worker/serve/runner.h"

/* Bodies read at once: the size of libuv's thread pool. */
enum { EXCHANGE_READERS = 4 };

struct exchanges {
    uv_loop_t *loop;
    const struct served *served;
    struct runner *runner; /* null once they are abandoned */
    size_t waiting_max;
    uint64_t random;

    struct list all, queued;
    size_t unread; /* queued or being read */
    struct intake intakes[EXCHANGE_READERS], *idle[EXCHANGE_READERS];
    size_t idle_count;
};

/* The caller has set the first five members and zeroed the rest. Returns -1 when out of memory.
 * Either way exchanges_free() is due, once the loop has ended. */
int exchanges_init(struct exchanges *exchanges);
void exchanges_free(struct exchanges *exchanges);

/* Takes over the call. `headers` go on its reply. */
void exchanges_accept(struct exchanges *exchanges, struct http_call *call, enum api api,
                      struct str headers);

void exchanges_deliver(const struct runner_delivery *delivery);

/* Fails every call. The runner must have stopped. */
void exchanges_abandon(struct exchanges *exchanges, const struct refusal *refusal);
