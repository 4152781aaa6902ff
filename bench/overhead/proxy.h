/* A proxy under test: a shell command, and what the kernel has charged to its processes. */
#pragma once

#include <limits.h>
#include <sched.h>
#include <sys/types.h>

#include "bench/overhead/stub.h"

enum { PROXY_NAME_BYTES = 32 };

struct proxy {
    char name[PROXY_NAME_BYTES];
    /* Runs in a scratch folder, with $PORT to listen on, a $SPARE_PORT, the workers' URLs between
     * spaces in $WORKERS, and this program's folder in $PROGRAMS. */
    const char *command;
    bool is_nginx; /* it finds a configuration in ./nginx.conf */

    pid_t pid; /* leads a session of its own; 0 unless started */
    uint16_t port, spare_port;
    char folder[PATH_MAX];
};

/* Both on one thread, like nginx with one worker process. */
struct proxy proxy_warmpath(void);
struct proxy proxy_nginx(void);
bool proxy_nginx_is_installed(void);

/* Confines this thread to one of its cores, and returns the others, or that one if it has no more.
 * Left to itself the kernel at times runs a proxy on its load generator's core, where they queue
 * for each other. */
cpu_set_t proxy_set_cores_aside(void);

/* Does not wait for it to listen. Call proxy_stop() whatever this returns. */
int proxy_start(struct proxy *proxy, const struct stub *stub, const cpu_set_t *cores,
                struct error *error);
/* Ends all its processes, and removes its folder. */
void proxy_stop(struct proxy *proxy);
/* Fails, with the end of its output, if it has exited. */
int proxy_check(const struct proxy *proxy, struct error *error);

/* Summed over the processes of its session. */
struct proxy_usage {
    double cpu_us; /* user and system */
    double resident_bytes;
};

struct proxy_usage proxy_read_usage(const struct proxy *proxy);
