/* The worker's HTTP service, from its first call to its last.
 *
 *   serving --signal--> draining --no calls left, timeout or another signal--> stopped
 *        \--the back end fails--> failed: every call is an error for a moment ----^ */
#pragma once

#include <sys/socket.h>

#include "common/options.h"
#include "worker/engine/engine.h"
#include "worker/serve/served.h"

struct server_config {
    struct sockaddr_storage address;
    struct served served; /* the server sets its lengths and public prefixes */
    struct backend *backend;
    enum engine_eviction eviction;
    double retention_share;
    struct option_list public_files; /* see public.h */
    const int32_t *eos_tokens;
    size_t eos_count;
    size_t waiting_max;
    int64_t drain_timeout_us;
};

/* Serves until SIGTERM or SIGINT, and returns 0; or -1 if it cannot start or the back end fails. */
int server_run(const struct server_config *config, struct error *error);
