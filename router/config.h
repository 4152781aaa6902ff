/* The router's settings, as given. */
#pragma once

#include "common/options.h"

struct config {
    const char *listen, *admin, *redis, *redis_password_file, *admin_token_file, *worker_key_file;
    struct option_list workers;
    int policy, log_level;
    int64_t threads, index_mib, highest_priority;
    bool kv_events;

    int64_t body_mib_max, buffer_mib_max, connections_max, held_max;

    int64_t health_interval_us, health_timeout_us, ejection_us;
    int64_t connect_timeout_us, first_token_timeout_us, gap_timeout_us, reply_timeout_us;
    int64_t head_timeout_us, stall_timeout_us;
    int64_t drain_delay_us, drain_timeout_us;

    struct options options;
};

/* The config points into itself, so it may not move. Free it whatever the result. */
enum options_result config_read(struct config *config, int argc, char **argv, struct error *error);
void config_free(struct config *config);
