/* Workers that do no work. Each call is answered at once with a stream of one token. */
#pragma once

#include "common/list.h"
#include "proto/http_server.h"

enum { STUB_WORKERS = 4 };

struct stub {
    bool holding; /* streams begun meanwhile stay open after their first token */
    uint16_t ports[STUB_WORKERS];

    struct http_server *servers[STUB_WORKERS];
    struct list held;
    struct buf text;
};

/* Listens on loopback. Call stub_stop() whatever this returns. */
int stub_start(struct stub *stub, uv_loop_t *loop, struct error *error);
void stub_stop(struct stub *stub);

/* Sends one more token on every open stream, each in a write of its own. */
void stub_send_tokens(struct stub *stub);
void stub_end_streams(struct stub *stub);
