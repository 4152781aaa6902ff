/* The router's settings, as given. */
#pragma once

#include "common/options.h"
#include "router/front/splice.h"
#include "router/membership_settings.h"
#include "router/semantic/semantic.h"

/* How tenants' caches are kept apart. */
enum isolation {
    ISOLATION_STRICT,      /* by salts, and no worker that may ignore them is shared */
    ISOLATION_BEST_EFFORT, /* by salts, on any worker */
    ISOLATION_OFF,
};

struct config {
    const char *listen, *admin, *redis, *redis_password_file, *admin_token_file, *worker_key_file;
    const char *api_keys, *salt_secret_file, *tls_cert, *tls_key, *ca_file;
    struct option_list workers;
    struct membership_settings membership;
    int log_format;
    bool only_check;
    int isolation, policy, log_level;
    const char *prices;
    int64_t recent_requests;
    int64_t threads, index_mib, highest_priority;
    bool kv_events, tls_verify;

    int64_t body_mib_max, buffer_mib_max, connections_max, held_max;

    int64_t health_interval_us, health_timeout_us, ejection_us;
    int64_t connect_timeout_us, first_token_timeout_us, gap_timeout_us, reply_timeout_us;
    int64_t hold_timeout_us, head_timeout_us, stall_timeout_us;
    int64_t reload_interval_us, drain_delay_us, drain_timeout_us;

    struct splice_settings splices;
    struct semantic_settings semantic;
    const char *warm;
    int64_t warm_timeout_us;

    struct options options;
};

/* The config points into itself, so it may not move. Free it whatever the result. */
enum options_result config_read(struct config *config, int argc, char **argv, struct error *error);
void config_free(struct config *config);

static inline bool config_isolates(const struct config *config)
{
    return config->api_keys && config->isolation != ISOLATION_OFF;
}
