/* One blocking HTTP call to a router or a worker. */
#pragma once

#include "common/buf.h"

struct client_call {
    const char *url;
    struct str body;        /* JSON to POST; without one it is a GET */
    struct str token;       /* optional; sent as a bearer token */
    int64_t timeout_us;     /* 0 for none */
    bool (*gives_up)(void); /* optional; asked while it waits */
    void (*on_data)(struct client_call *call, struct str data); /* optional */

    /* Results. The caller frees `reply`. */
    long status;
    struct buf reply;
    char worker[32]; /* x-warmpath-worker */
    char request_id[64];
};

/* Succeeds only with status 200. Of what the server says, only `reply` is unfit for a terminal. */
int client_call(struct client_call *call, struct error *error);
