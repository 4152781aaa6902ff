/* The running router: a control thread (probes, Redis, admin port, signals) and a lane per core. */
#pragma once

#include "proto/http_server.h"
#include "router/front/credentials.h"
#include "router/membership.h"
#include "router/rotation.h"
#include "router/upstream/fleet.h"
#include "router/upstream/warm.h"

enum router_phase {
    ROUTER_STARTING, /* calls wait in the kernel until the fleet is known */
    ROUTER_READY,
    ROUTER_LEAVING,  /* not ready, but still taking calls through the drain delay */
    ROUTER_DRAINING, /* finishing the open calls */
    ROUTER_STOPPING,
};

struct router {
    /* Fixed once the lanes run. */
    struct config config;
    int argc;
    char **argv;
    struct tls_context *server_tls, *client_tls;
    struct fleet *fleet;
    struct insight *insight;
    struct sharing *sharing;   /* null without Redis */
    struct semantic *semantic; /* null without an embedder */
    struct lane *lanes;
    size_t lane_count, lanes_wanted;

    struct http_budget budget;
    struct membership membership;

    /* The control thread's. */
    uv_loop_t loop;
    struct jreader *jreader;
    struct credentials *credentials;
    struct rotation rotation;
    struct warm_source warm;
    enum router_phase phase;
    int64_t phase_began_us;
    struct http_server *admin;
    bool admin_is_local;
    uv_timer_t tick;
    uv_signal_t signals[3];
};

/* Serves until a signal has drained it. Returns 0, or -1 with `error` set if it cannot start. */
int router_run(struct router *router, struct error *error);
