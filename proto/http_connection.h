/* The inside of the HTTP server, shared by its listener, its reader and its writer.
 *
 *   idle -> head -> body -> serving -> flushing -> idle
 *             \_______\__ refused __/          \-> lingering -> closed */
#pragma once

#include "common/list.h"
#include "proto/http_server.h"
#include "proto/wire.h"

struct http_server {
    int listener;
    uv_poll_t poll;
    uv_timer_t pause;
    uv_idle_t turn; /* active while calls wait */
    int open_handles;
    struct http_server_config config;
    struct list connections, waiting_calls;
    bool ends_keep_alive, draining, released;
};

enum connection_state {
    CONNECTION_IDLE,
    CONNECTION_HEAD,
    CONNECTION_BODY,
    CONNECTION_SERVING,   /* the owner has the call, or will in its turn */
    CONNECTION_FLUSHING,  /* the call has ended, and its reply is still leaving */
    CONNECTION_LINGERING, /* dropping input, since closing on it would reset the reply away */
};

struct http_connection {
    struct wire wire;
    struct http_server *server;
    struct list link, waiting;
    uint64_t turn_due_ms;
    enum connection_state state;
    struct http_parser parser;
    struct http_call call;
    struct buf pipelined; /* input that came before its turn */
    size_t budgeted_bytes, received_at_deadline, unsent_at_deadline;
    bool behind, keep_alive, chunked, head_only;
};

/* How long a connection with no call is kept by a server that drains, or has too many. */
constexpr int64_t CONNECTION_GRACE_US = 250 * MILLISECOND_US;

/* Takes the descriptor. */
void http_connection_open(struct http_server *server, int descriptor);
/* Sends what is written, under the stall timer. False when the client is behind. */
bool http_connection_flush(struct http_connection *connection);
void http_connection_end_call(struct http_connection *connection);

/* Gives a call that has been read to the owner, now or in its turn. */
void http_server_hand_over(struct http_connection *connection);
/* Frees a closed server once nothing of it is left. */
void http_server_collect(struct http_server *server);
