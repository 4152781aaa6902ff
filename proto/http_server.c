/* The listening socket, and the server's end. */
#include "proto/http_connection.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/address.h"

static void on_connection(uv_stream_t *listener, int status)
{
    if (!status)
        http_connection_accept(listener->data);
}

/* Returns the descriptor, or -1 with errno set. */
static int bind_socket(struct sockaddr_storage *address, int shared)
{
    int descriptor = socket(address->ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0), on = 1;
    socklen_t len = sizeof *address;
    if (descriptor < 0)
        return -1;
    if (setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) ||
        setsockopt(descriptor, SOL_SOCKET, SO_REUSEPORT, &shared, sizeof shared) ||
        bind(descriptor, (struct sockaddr *)address, len) ||
        getsockname(descriptor, (struct sockaddr *)address, &len)) {
        close(descriptor);
        return -1;
    }
    return descriptor;
}

static int listen_on(uv_tcp_t *listener, struct sockaddr_storage *address, bool joining)
{
    /* SO_REUSEPORT alone would let a second program take half of the first one's clients. */
    if (!joining) {
        int exclusive = bind_socket(address, false);
        if (exclusive < 0)
            return uv_translate_sys_error(errno);
        close(exclusive);
    }
    int descriptor = bind_socket(address, true);
    if (descriptor < 0)
        return uv_translate_sys_error(errno);
    int status = uv_tcp_open(listener, descriptor);
    return status ? status : uv_listen((uv_stream_t *)listener, SOMAXCONN, on_connection);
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
        return NULL;
    }
    server->config = *config;
    default_to(&server->config.head_timeout_us, 10);
    default_to(&server->config.idle_timeout_us, 600);
    default_to(&server->config.stall_timeout_us, 60);
    list_init(&server->connections);
    uv_tcp_init(loop, &server->listener);
    server->listener.data = server;

    int status = listen_on(&server->listener, address, joining);
    if (status) {
        char text[ADDRESS_TEXT_BYTES];
        error_set(error, "cannot listen on %s: %s", address_format(address, text),
                  uv_strerror(status));
        http_server_close(server);
        return NULL;
    }
    return server;
}

void http_server_collect(struct http_server *server)
{
    if (server->released && server->listener_closed && list_empty(&server->connections))
        free(server);
}

static void on_listener_closed(uv_handle_t *listener)
{
    struct http_server *server = listener->data;
    server->listener_closed = true;
    http_server_collect(server);
}

static void close_connections(struct http_server *server, bool busy_too)
{
    if (!server->draining)
        uv_close((uv_handle_t *)&server->listener, on_listener_closed);
    server->draining = true;
    LIST_EACH (link, &server->connections) {
        struct http_connection *connection = CONTAINER_OF(link, struct http_connection, link);
        if (busy_too || connection->state == CONNECTION_IDLE)
            wire_close(&connection->wire, UV_ECANCELED);
    }
}

void http_server_drain(struct http_server *server)
{
    close_connections(server, false);
}

void http_server_close(struct http_server *server)
{
    close_connections(server, true);
    server->released = true;
    http_server_collect(server);
}
