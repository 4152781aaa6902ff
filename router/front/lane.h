/* One core's share of the traffic: a thread whose loop reads, keys and relays its own clients. */
#pragma once

#include "router/insight/counters.h"
#include "router/router.h"

struct lane {
    struct router *router;
    size_t number;
    uv_loop_t loop;
    struct http_server *server;
    struct jreader *jreader;
    struct credentials *credentials;
    struct inbox inbox;
    uint64_t random;
    double retry_credit;
    struct counters counters;

    /* How the control thread steers it. */
    pthread_t thread;
    bool started;
    uv_async_t steer;
    _Atomic enum router_phase phase;
    struct credentials *_Atomic newer_credentials;
};

/* These four are for the control thread. The first lane settles the port in `address`. */
int lane_open(struct lane *lane, struct router *router, struct sockaddr_storage *address,
              struct error *error);
void lane_enter(struct lane *lane, enum router_phase phase);
void lane_give_credentials(struct lane *lane, struct credentials *credentials);
/* Ends its calls and waits for its thread. */
void lane_close(struct lane *lane);

/* This lane's connections to `worker`. */
struct http_pool *lane_pool(struct lane *lane, struct upstream *worker);
