/* The listening socket, and the server's end. */
#include "proto/http_connection.h"

#include <stdlib.h>

#include "proto/address.h"

static void on_connection(uv_stream_t *listener, int status)
{
    if (!status)
        http_connection_accept(listener->data);
}

static int listen_on(uv_tcp_t *listener, struct sockaddr_storage *address, bool joining,
                     struct error *error)
{
    /* A shared bind alone would let a second program take half of the first one's clients. */
    if (!joining && address_check_free(address, error))
        return -1;
    int descriptor = address_bind_shared(address, error);
    if (descriptor < 0)
        return -1;
    int status = uv_tcp_open(listener, descriptor);
    if (status || (status = uv_listen((uv_stream_t *)listener, SOMAXCONN, on_connection)))
        return error_set(error, "cannot listen: %s", uv_strerror(status));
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
        return NULL;
    }
    server->config = *config;
    default_to(&server->config.head_timeout_us, 10);
    default_to(&server->config.idle_timeout_us, 600);
    default_to(&server->config.stall_timeout_us, 60);
    list_init(&server->connections);
    uv_tcp_init(loop, &server->listener);
    server->listener.data = server;

    if (listen_on(&server->listener, address, joining, error)) {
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
    server->draining = server->ends_keep_alive = true;
    LIST_EACH (link, &server->connections) {
        struct http_connection *connection = CONTAINER_OF(link, struct http_connection, link);
        if (busy_too || connection->state == CONNECTION_IDLE)
            wire_close(&connection->wire, UV_ECANCELED);
    }
}

void http_server_end_keep_alive(struct http_server *server)
{
    server->ends_keep_alive = true;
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
