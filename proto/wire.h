/* One TCP connection on a libuv loop, perhaps with TLS, with buffered output and one deadline.
 *
 * The owner embeds it, and may free it from `on_closed` on. No function here calls an event back
 * from inside itself. */
#pragma once

#include <uv.h>

#include "proto/tls.h"

struct wire;

struct wire_events {
    void (*on_connected)(struct wire *wire);             /* after wire_connect() only */
    void (*on_data)(struct wire *wire, struct str data); /* borrowed for the call */
    void (*on_drained)(struct wire *wire); /* optional: after a flush that returned false */
    void (*on_deadline)(struct wire *wire);
    /* Last of all, whichever side closed. */
    void (*on_closed)(struct wire *wire);
};

struct wire {
    struct buf out; /* append here, then flush */
    /* If set, reads without TLS land straight in this buffer's spare room, `landing_bytes` at most.
     */
    struct buf *landing;
    size_t landing_bytes;
    bool connected; /* and the TLS handshake is done */
    bool closing;
    int status;          /* why it closed: UV_EOF or another libuv error */
    const char *problem; /* the same in words, as a static string */

    const struct wire_events *events;
    uv_tcp_t tcp;
    uv_timer_t timer;
    uv_write_t write;
    struct tls *tls;
    struct buf encrypted, sending;
    struct str lent;
    struct wire_dial *dial;
    uint64_t deadline_ms, timer_due_ms;
    int pending_callbacks;
    bool open, writing, write_failed;
};

void wire_init(struct wire *wire, uv_loop_t *loop, const struct wire_events *events);

/* Optional, before connecting. `host` is whom the certificate must be for. */
void wire_secure(struct wire *wire, struct tls_context *context, const char *host);

/* Failure shows as `on_closed`. Output may be flushed at once; it leaves when connected. */
void wire_connect(struct wire *wire, const char *host, const char *port);
/* Takes an accepted socket. `tls` is optional. */
void wire_accept(struct wire *wire, int descriptor, struct tls_context *tls);

/* False when the kernel did not take it all: `on_drained` follows. */
bool wire_flush(struct wire *wire);
/* Flushes `out` and then `data` without copying it, on a wire with nothing unsent. The loan lasts
 * until the wire has drained or wire_close() has been called. */
bool wire_flush_lending(struct wire *wire, struct str data);
size_t wire_unsent_bytes(const struct wire *wire);

/* With TLS, the rest of the current read is still delivered after a stop. */
void wire_set_reading(struct wire *wire, bool reading);

/* Replaces the deadline; cheap enough to call for every read. */
constexpr int64_t WIRE_NEVER = -1;
void wire_set_deadline(struct wire *wire, int64_t after_us);

/* Tells the peer that no more is coming, on a wire with nothing unsent. */
void wire_shut_down(struct wire *wire);
/* Drops what is unsent. Only the first call counts. */
void wire_close(struct wire *wire, int status);
