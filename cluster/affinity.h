/* What routers keep and say in Redis. All of it may be lost at any time.
 *
 *   warmpath:affinity:WORKER    a sorted set of the latest holdings sent there, scored by time
 *   warmpath:responses:WORKER   the same of the responses that it stores
 *   warmpath:updates:DATABASE   a channel of each router's news (channels span databases)
 *
 * One loop's thread makes all calls. */
#pragma once

#include "cluster/records.h"
#include "cluster/redis.h"

struct affinity {
    /* Set by the owner before the start. Other routers' records arrive through `reader`. */
    struct records_reader reader;
    void (*on_up)(struct affinity *affinity); /* time to ask for each worker's table */

    bool up;
    bool loaded; /* the first tables have come, or Redis could not be reached */

    struct redis_server server;
    struct redis commands, subscription;
    char channel[48];
    struct buf update, record;
    bool subscribed, said_down;
    int64_t heard_until_ms, complained_us;
};

/* After affinity_stop(), let the loop finish, then call affinity_free(), as after a failed start.
 */
int affinity_start(struct affinity *affinity, uv_loop_t *loop, const char *url,
                   const char *password_path, struct error *error);
void affinity_stop(struct affinity *affinity);
void affinity_free(struct affinity *affinity);

/* Replays the part of a worker's tables that this router has not heard, oldest first. */
void affinity_load_tables(struct affinity *affinity, uint64_t worker);
void affinity_drop_tables(struct affinity *affinity, uint64_t worker);

/* Publishes one update, and adds its holdings to their tables. May reorder `holdings`. */
void affinity_publish(struct affinity *affinity, struct holding *holdings, size_t holding_count,
                      const struct shared_load *loads, size_t load_count);
