#include "proto/wire.h"

#include <netinet/tcp.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    READ_BYTES = 64 * 1024,
    TLS_RECORD_BYTES = 16 * 1024,
    TLS_SLICE_BYTES = 128 * 1024,
    KEPT_OUTPUT_BYTES = 2048,
    KEEPALIVE_SECONDS = 20,
    UNACKNOWLEDGED_MS = 30 * 1000
};

/* A connection being made: each of the name's addresses is tried in turn. */
struct wire_dial {
    uv_getaddrinfo_t resolve;
    uv_connect_t connect;
    const struct addrinfo *next;
};

static void release(struct wire *wire)
{
    if (--wire->pending_callbacks)
        return;
    if (wire->dial)
        uv_freeaddrinfo(wire->dial->resolve.addrinfo);
    free(wire->dial);
    buf_free(&wire->out);
    buf_free(&wire->sending);
    buf_free(&wire->encrypted);
    tls_free(wire->tls);
    wire->events->on_closed(wire);
}

static void on_handle_closed(uv_handle_t *handle)
{
    release(handle->data);
}

void wire_close(struct wire *wire, int status)
{
    if (wire->closing)
        return;
    wire->closing = true;
    wire->status = status;
    wire->problem =
        wire->tls && tls_problem(wire->tls) ? tls_problem(wire->tls) : uv_strerror(status);
    if (!uv_is_closing((uv_handle_t *)&wire->tcp))
        uv_close((uv_handle_t *)&wire->tcp, on_handle_closed);
    uv_close((uv_handle_t *)&wire->timer, on_handle_closed);
}

void wire_init(struct wire *wire, uv_loop_t *loop, const struct wire_events *events)
{
    *wire = (struct wire){.events = events, .pending_callbacks = 2, .timer_due_ms = UINT64_MAX};
    uv_tcp_init(loop, &wire->tcp);
    uv_timer_init(loop, &wire->timer);
    wire->tcp.data = wire->timer.data = wire;
}

void wire_secure(struct wire *wire, struct tls_context *context, const char *host)
{
    if (!(wire->tls = tls_new(context, host, &wire->encrypted)))
        wire_close(wire, UV_ENOMEM);
}

static void flush_and_tell(struct wire *wire)
{
    if (wire_flush(wire) && wire->events->on_drained)
        wire->events->on_drained(wire);
}

static void become_connected(struct wire *wire)
{
    wire->connected = true;
    if (!wire->dial)
        return;
    wire->events->on_connected(wire);
    flush_and_tell(wire);
}

static bool send_now(struct wire *wire, struct buf *owned, struct str lent);

static void decrypt(struct wire *wire, struct str input)
{
    char text[TLS_RECORD_BYTES];
    for (ssize_t count = 1; count > 0 && !wire->closing;) {
        count = tls_read(wire->tls, &input, text, sizeof text);
        /* The handshake's next message, or an alert. */
        if (wire->encrypted.len && !wire->writing)
            send_now(wire, &wire->encrypted, (struct str){});
        if (count < 0)
            wire_close(wire, (int)count);
        else if (!wire->connected && tls_is_ready(wire->tls))
            become_connected(wire);
        if (count > 0)
            wire->events->on_data(wire, (struct str){text, (size_t)count});
    }
}

static void on_allocate(uv_handle_t *handle, size_t, uv_buf_t *room)
{
    /* A read is consumed before the next begins, so a thread's wires share one buffer. */
    static thread_local char shared[READ_BYTES];
    struct wire *wire = handle->data;
    if (wire->landing && !wire->tls)
        *room = (uv_buf_t){wire->landing->data + wire->landing->len, wire->landing_bytes};
    else
        *room = (uv_buf_t){shared, sizeof shared};
}

static void on_read(uv_stream_t *stream, ssize_t count, const uv_buf_t *room)
{
    struct wire *wire = stream->data;
    if (count < 0)
        wire_close(wire, (int)count);
    else if (wire->tls)
        decrypt(wire, (struct str){room->base, (size_t)count});
    else if (count)
        wire->events->on_data(wire, (struct str){room->base, (size_t)count});
}

void wire_set_reading(struct wire *wire, bool reading)
{
    if (wire->closing || !wire->open)
        return;
    if (reading)
        uv_read_start((uv_stream_t *)&wire->tcp, on_allocate, on_read);
    else
        uv_read_stop((uv_stream_t *)&wire->tcp);
}

/* The peer may have answered before it stopped listening, so the reading side reports the end. */
static void give_up_writing(struct wire *wire)
{
    wire->write_failed = true;
    wire_set_reading(wire, true);
}

static void on_written(uv_write_t *write, int status)
{
    struct wire *wire = CONTAINER_OF(write, struct wire, write);
    wire->writing = false;
    buf_free(&wire->sending);
    if (status)
        give_up_writing(wire);
    flush_and_tell(wire);
}

static void queue_rest(struct wire *wire, struct buf *owned, uv_buf_t parts[2], size_t written)
{
    for (size_t i = 0; i < 2; i++) {
        size_t skipped = MIN(written, parts[i].len);
        if (skipped)
            parts[i] = (uv_buf_t){parts[i].base + skipped, parts[i].len - skipped};
        written -= skipped;
    }
    wire->sending = *owned;
    *owned = (struct buf){};
    wire->writing = true;
    int status = uv_write(&wire->write, (uv_stream_t *)&wire->tcp, parts, 2, on_written);
    if (status)
        wire_close(wire, status);
}

static void empty(struct buf *sent)
{
    if (sent->capacity > KEPT_OUTPUT_BYTES)
        buf_free(sent);
    buf_clear(sent);
}

/* Empties `owned`. False unless the kernel took everything. */
static bool send_now(struct wire *wire, struct buf *owned, struct str lent)
{
    if (owned->failed) {
        wire_close(wire, UV_ENOMEM);
        return false;
    }
    uv_buf_t parts[] = {{owned->data, owned->len}, {(char *)lent.data, lent.len}};
    size_t total = owned->len + lent.len;
    int written = total ? uv_try_write((uv_stream_t *)&wire->tcp, parts, lent.len ? 2 : 1) : 0;
    if (written == UV_EAGAIN || (written >= 0 && (size_t)written < total)) {
        queue_rest(wire, owned, parts, (size_t)MAX(written, 0));
        return false;
    }
    if (written < 0)
        give_up_writing(wire);
    empty(owned);
    return written >= 0;
}

/* A slice of the loan at a time, so that a large body is not in memory twice. */
static bool send_encrypted(struct wire *wire)
{
    if (!wire->connected) {
        send_now(wire, &wire->encrypted, (struct str){});
        return false;
    }
    wire->encrypted.failed |= wire->out.failed;
    tls_write(wire->tls, buf_str(&wire->out));
    empty(&wire->out);
    do {
        struct str slice = {wire->lent.data, MIN(wire->lent.len, (size_t)TLS_SLICE_BYTES)};
        wire->lent = str_skip(wire->lent, slice.len);
        tls_write(wire->tls, slice);
        if (!send_now(wire, &wire->encrypted, (struct str){}))
            return false;
    } while (wire->lent.len);
    return true;
}

bool wire_flush(struct wire *wire)
{
    if (wire->closing || wire->write_failed) {
        buf_clear(&wire->out);
        return false;
    }
    if (wire->writing || !wire->open)
        return false;
    if (wire->tls)
        return send_encrypted(wire);
    struct str lent = wire->lent;
    wire->lent = (struct str){};
    return send_now(wire, &wire->out, lent);
}

bool wire_flush_lending(struct wire *wire, struct str data)
{
    wire->lent = data;
    return wire_flush(wire);
}

size_t wire_unsent_bytes(const struct wire *wire)
{
    return wire->out.len + wire->lent.len + wire->tcp.write_queue_size;
}

void wire_shut_down(struct wire *wire)
{
    uv_os_fd_t descriptor;
    if (wire->tls) {
        tls_say_goodbye(wire->tls);
        wire_flush(wire);
    }
    if (!uv_fileno((uv_handle_t *)&wire->tcp, &descriptor))
        shutdown(descriptor, SHUT_WR);
}

static void on_timer(uv_timer_t *timer);

/* The timer is only ever moved earlier; when it fires too soon it is set again. */
static void arm_timer(struct wire *wire)
{
    if (wire->closing || wire->deadline_ms >= wire->timer_due_ms)
        return;
    wire->timer_due_ms = wire->deadline_ms;
    uv_timer_start(&wire->timer, on_timer, wire->deadline_ms - uv_now(wire->tcp.loop), 0);
}

static void on_timer(uv_timer_t *timer)
{
    struct wire *wire = timer->data;
    wire->timer_due_ms = UINT64_MAX;
    if (wire->deadline_ms > uv_now(timer->loop)) {
        arm_timer(wire);
        return;
    }
    wire->deadline_ms = UINT64_MAX;
    wire->events->on_deadline(wire);
}

void wire_set_deadline(struct wire *wire, int64_t after_us)
{
    uint64_t after_ms = (uint64_t)((after_us + MILLISECOND_US - 1) / MILLISECOND_US);
    wire->deadline_ms = after_us == WIRE_NEVER ? UINT64_MAX : uv_now(wire->tcp.loop) + after_ms;
    arm_timer(wire);
}

static void begin(struct wire *wire)
{
    wire->open = true;
    uv_tcp_nodelay(&wire->tcp, 1);
    uv_tcp_keepalive(&wire->tcp, 1, KEEPALIVE_SECONDS);
    wire_set_reading(wire, true);
    if (wire->tls)
        decrypt(wire, (struct str){}); /* a client speaks first */
    else
        become_connected(wire);
}

void wire_accept(struct wire *wire, int descriptor, struct tls_context *tls)
{
    int status = uv_tcp_open(&wire->tcp, descriptor);
    if (status) {
        close(descriptor);
        wire_close(wire, status);
    } else if (tls) {
        wire_secure(wire, tls, nullptr);
    }
    if (!wire->closing)
        begin(wire);
}

static void dial_next(struct wire *wire);

static void on_attempt_closed(uv_handle_t *handle)
{
    struct wire *wire = handle->data;
    if (wire->closing) {
        release(wire);
        return;
    }
    uv_tcp_init(wire->timer.loop, &wire->tcp);
    wire->tcp.data = wire;
    dial_next(wire);
}

static void end_attempt(struct wire *wire, int status)
{
    uv_os_fd_t descriptor;
    if (!status && !uv_fileno((uv_handle_t *)&wire->tcp, &descriptor)) {
        /* Keep-alive probes wait behind unacknowledged data, so a lost host would go unnoticed. */
        setsockopt(descriptor, IPPROTO_TCP, TCP_USER_TIMEOUT, &(int){UNACKNOWLEDGED_MS},
                   sizeof(int));
        begin(wire);
    } else if (wire->dial->next) {
        uv_close((uv_handle_t *)&wire->tcp, on_attempt_closed);
    } else {
        wire_close(wire, status);
    }
}

static void on_connect(uv_connect_t *connect, int status)
{
    struct wire *wire = connect->handle->data;
    if (!wire->closing)
        end_attempt(wire, status);
}

static void dial_next(struct wire *wire)
{
    const struct addrinfo *address = wire->dial->next;
    wire->dial->next = address->ai_next;
    int status = uv_tcp_connect(&wire->dial->connect, &wire->tcp, address->ai_addr, on_connect);
    if (status)
        end_attempt(wire, status);
}

static void on_resolved(uv_getaddrinfo_t *resolve, int status, struct addrinfo *addresses)
{
    struct wire *wire = resolve->data;
    wire->dial->next = addresses;
    if (status)
        wire_close(wire, status);
    if (!wire->closing)
        dial_next(wire);
    release(wire);
}

void wire_connect(struct wire *wire, const char *host, const char *port)
{
    if (wire->closing || !(wire->dial = calloc(1, sizeof *wire->dial))) {
        wire_close(wire, UV_ENOMEM);
        return;
    }
    /* A numeric address is read on the spot; only a name needs the resolver's threads. */
    uv_getaddrinfo_t *resolve = &wire->dial->resolve;
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICHOST};
    if (!getaddrinfo(host, port, &hints, &resolve->addrinfo)) {
        wire->dial->next = resolve->addrinfo;
        dial_next(wire);
        return;
    }
    hints.ai_flags = 0;
    resolve->data = wire;
    int status = uv_getaddrinfo(wire->tcp.loop, resolve, on_resolved, host, port, &hints);
    if (status)
        wire_close(wire, status);
    else
        wire->pending_callbacks++;
}
