/* The listening socket, the calls' turns, and the server's end. */
#include "proto/http_connection.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/address.h"

enum { PAUSE_MS = 100, ACCEPTS_PER_TURN = 64 };

static void on_readable(uv_poll_t *poll, int status, int events);

static void on_pause_over(uv_timer_t *pause)
{
    uv_poll_start(&((struct http_server *)pause->data)->poll, UV_READABLE, on_readable);
}

/* Not uv_listen(): out of descriptors, libuv 1.44 can lose its spare one to another thread, and
 * then spins in accept() for ever. */
static void accept_waiting(struct http_server *server, int count_max)
{
    for (int i = 0; i < count_max; i++) {
        int descriptor = accept4(server->listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (descriptor >= 0) {
            http_connection_open(server, descriptor);
        } else if (errno == EAGAIN) {
            return;
        } else if (errno != ECONNABORTED && errno != EINTR) {
            uv_poll_stop(&server->poll);
            uv_timer_start(&server->pause, on_pause_over, PAUSE_MS, 0);
            return;
        }
    }
}

static void on_readable(uv_poll_t *poll, int, int)
{
    accept_waiting(poll->data, ACCEPTS_PER_TURN);
}

static void on_turn(uv_idle_t *turn)
{
    struct http_server *server = turn->data;
    struct list *calls = &server->waiting_calls;
    for (size_t count = 0; !list_empty(calls); count++) {
        struct http_connection *first = CONTAINER_OF(calls->next, struct http_connection, waiting);
        if (count && first->turn_due_ms > uv_now(turn->loop))
            return;
        list_remove(&first->waiting);
        if (!first->wire.closing)
            server->config.on_call(&first->call, server->config.context);
    }
    uv_idle_stop(turn);
}

void http_server_hand_over(struct http_connection *connection)
{
    struct http_server *server = connection->server;
    if (!server->config.turn_wait_ms || !connection->call.body.len) {
        server->config.on_call(&connection->call, server->config.context);
        return;
    }
    connection->turn_due_ms = uv_now(server->turn.loop) + server->config.turn_wait_ms;
    list_append(&server->waiting_calls, &connection->waiting);
    uv_idle_start(&server->turn, on_turn);
}

static int listen_on(struct http_server *server, uv_loop_t *loop, struct sockaddr_storage *address,
                     bool joining, struct error *error)
{
    /* A shared bind alone would let a second program take half of the first one's clients. */
    if ((!joining && address_check_free(address, error)) ||
        (server->listener = address_bind_shared(address, error)) < 0)
        return -1;
    int status = listen(server->listener, SOMAXCONN)
                     ? uv_translate_sys_error(errno)
                     : uv_poll_init(loop, &server->poll, server->listener);
    if (status) {
        close(server->listener);
        return error_set(error, "cannot listen: %s", uv_strerror(status));
    }
    uv_timer_init(loop, &server->pause);
    uv_idle_init(loop, &server->turn);
    server->poll.data = server->pause.data = server->turn.data = server;
    server->open_handles = 3;
    uv_poll_start(&server->poll, UV_READABLE, on_readable);
    return 0;
}

static void default_to(int64_t *value_us, int64_t seconds)
{
    if (!*value_us)
        *value_us = seconds * SECOND_US;
}

struct http_server *http_server_start(uv_loop_t *loop, struct sockaddr_storage *address,
                                      bool joining, const struct http_server_config *config,
                                      struct error *error)
{
    struct http_server *server = calloc(1, sizeof *server);
    if (!server) {
        error_set(error, "out of memory");
        return nullptr;
    }
    server->config = *config;
    default_to(&server->config.head_timeout_us, 10);
    default_to(&server->config.stall_timeout_us, 60);
    list_init(&server->connections);
    list_init(&server->waiting_calls);
    if (listen_on(server, loop, address, joining, error)) {
        free(server);
        return nullptr;
    }
    return server;
}

void http_server_collect(struct http_server *server)
{
    if (server->released && !server->open_handles && list_empty(&server->connections))
        free(server);
}

static void on_handle_closed(uv_handle_t *handle)
{
    struct http_server *server = handle->data;
    server->open_handles--;
    http_server_collect(server);
}

static void stop_listening(struct http_server *server)
{
    if (server->draining)
        return;
    server->draining = server->ends_keep_alive = true;
    uv_close((uv_handle_t *)&server->poll, on_handle_closed);
    uv_close((uv_handle_t *)&server->pause, on_handle_closed);
    close(server->listener);
}

void http_server_end_keep_alive(struct http_server *server)
{
    server->ends_keep_alive = true;
}

void http_server_drain(struct http_server *server)
{
    if (server->draining)
        return;
    /* These clients believe that they are connected, and a call may be on its way on any of them.
     */
    accept_waiting(server, SOMAXCONN);
    stop_listening(server);
    LIST_EACH (link, &server->connections) {
        struct http_connection *connection = CONTAINER_OF(link, struct http_connection, link);
        if (connection->state == CONNECTION_IDLE && !connection->pipelined.len)
            wire_set_deadline(&connection->wire, CONNECTION_GRACE_US);
    }
}

void http_server_close(struct http_server *server)
{
    stop_listening(server);
    LIST_EACH (link, &server->connections)
        wire_close(&CONTAINER_OF(link, struct http_connection, link)->wire, UV_ECANCELED);
    uv_close((uv_handle_t *)&server->turn, on_handle_closed);
    server->released = true;
    http_server_collect(server);
}
