/* The client of the overhead benchmark. It shares one loop with the stub, so that the two use one
 * core between them, and each knows what the other has seen.
 *
 * Each function returns 0, or -1 with `error` set, and leaves no request unfinished but the streams
 * that driver_open_streams() is asked for. */
#pragma once

#include "bench/overhead/corpus.h"
#include "bench/overhead/stub.h"
#include "proto/http_client.h"

enum { DRIVER_BODIES_MAX = 64, DRIVER_AT_ONCE = 8 };

struct driver {
    uv_loop_t *loop;
    struct stub *stub;
    struct error error;

    struct url url;
    struct http_pool pool;
    struct corpus_body bodies[DRIVER_BODIES_MAX];
    bool lent[DRIVER_BODIES_MAX];
    size_t body_count, next_body;
    enum corpus_api api;
    uint64_t stamp;

    struct list calls;
    size_t unanswered, open, events;
    double *latencies_us;
    size_t latency_count;
    bool failed;
};

void driver_init(struct driver *driver, uv_loop_t *loop, struct stub *stub);
/* Run the loop afterwards. */
void driver_free(struct driver *driver);

/* Where later requests go, on loopback, and what they carry. */
int driver_aim(struct driver *driver, uint16_t port);
int driver_load(struct driver *driver, const struct corpus_shape *shape);

/* Sends every body at once, which opens as many connections as any job here can need. */
int driver_open_connections(struct driver *driver);

/* Keeps DRIVER_AT_ONCE requests going for this long, and sends at least one. */
int driver_saturate(struct driver *driver, int64_t for_us, size_t *count);

/* Sends `count` requests at random times with a mean gap, whatever became of earlier ones, and
 * writes how long after it was due each one's reply ended. */
int driver_pace(struct driver *driver, double gap_us, size_t count, double *latencies_us);

/* Until each has had its first token. */
int driver_open_streams(struct driver *driver, size_t count);
/* Passes one token down each open stream, and waits for all, so that no two share a read. */
int driver_pass_tokens(struct driver *driver);
int driver_end_streams(struct driver *driver);
