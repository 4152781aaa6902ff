#include "router/config.h"

#include <stdlib.h>
#include <string.h>

#include "common/log.h"
#include "router/route/route.h"

static const char summary[] =
    "Sends each inference request to the worker whose KV cache holds its prefix.";

static const char examples[] =
    "  warmpath-router --worker http://10.0.0.1:8000 --worker http://10.0.0.2:8000\n"
    "  warmpath-router --k8s-service inference/vllm --listen :8080 --log-format json\n"
    "  warmpath-router --config router.yaml --listen :8080 --redis redis://cache:6379/2";

static const char *const isolation_names[] = {"strict", "best-effort", "off", nullptr};

#define TIMEOUT(name, field, initial, help)                                                        \
    {name, OPTION_DURATION, &config->field, "DURATION", initial, help, .min = MILLISECOND_US}

enum options_result config_read(struct config *config, int argc, char **argv, struct error *error)
{
    *config = (struct config){};
    const struct option_spec specs[] = {
        {"worker", OPTION_LIST, &config->workers, "URL", .help = "A worker's address. Repeats."},
        MEMBERSHIP_OPTIONS(&config->membership),
        {"listen", OPTION_TEXT, &config->listen, "HOST:PORT", "127.0.0.1:8080",
         .help = "Where clients call."},
        {"admin", OPTION_TEXT, &config->admin, "HOST:PORT", "127.0.0.1:9090",
         .help = "Where health, metrics and the fleet's state are served."},
        {"policy", OPTION_CHOICE, &config->policy, nullptr, route_policy_names[ROUTE_CACHE_AWARE],
         "How a worker is chosen.", .choices = route_policy_names},
        {"redis", OPTION_TEXT, &config->redis, "URL",
         .help =
             "Share affinity and load through redis[s]://[USER:PASSWORD@]HOST[:PORT][/DATABASE]."},
        {"redis-password-file", OPTION_TEXT, &config->redis_password_file, "FILE",
         .help = "Redis's password, kept off the command line."},
        {"api-keys", OPTION_TEXT, &config->api_keys, "FILE",
         .help = "Lines of KEY TENANT. Calls then need a key, and tenants' caches are kept apart."},
        {"tenant-isolation", OPTION_CHOICE, &config->isolation, nullptr, "strict",
         "best-effort also lets tenants share workers that may ignore cache salts.",
         .choices = isolation_names},
        {"salt-secret-file", OPTION_TEXT, &config->salt_secret_file, "FILE",
         .help = "Keys the tenants' cache salts. Give every router the same."},
        {"tls-cert", OPTION_TEXT, &config->tls_cert, "FILE",
         .help = "A PEM certificate chain. Clients then call over TLS."},
        {"tls-key", OPTION_TEXT, &config->tls_key, "FILE", .help = "Its PEM private key."},
        {"ca-file", OPTION_TEXT, &config->ca_file, "FILE",
         .help = "PEM certificates to trust for https:// and rediss://, in place of the system's."},
        {"tls-verify", OPTION_BOOL, &config->tls_verify, nullptr, "true",
         .help = "Check the certificates of workers and Redis."},
        {"worker-key-file", OPTION_TEXT, &config->worker_key_file, "FILE",
         .help = "The API key that workers ask for. It replaces the client's."},
        {"admin-token-file", OPTION_TEXT, &config->admin_token_file, "FILE",
         .help = "The bearer token for the admin port, but for /healthz, /readyz and /metrics."},
        {"reload-interval", OPTION_DURATION, &config->reload_interval_us, "DURATION", "0s",
         .help = "How often to look for replaced keys and certificates, and then reload as on "
                 "SIGHUP. 0s is never."},
        {"threads", OPTION_INT, &config->threads, "N", "0", "Event loops; 0 is one per core.",
         .max = 256},
        {"index-mib", OPTION_INT, &config->index_mib, "N", "32",
         "Memory for the index of cached prefixes.", .min = 1, .max = 65536},
        {"kv-events", OPTION_BOOL, &config->kv_events, nullptr, "true",
         .help = "Follow the cache events of Warmpath's own workers."},
        {"prices", OPTION_TEXT, &config->prices, "FILE",
         .help = "Prices of a million tokens by model, for costs and savings."},
        {"recent-requests", OPTION_INT, &config->recent_requests, "N", "20000",
         "How many requests are remembered, to explain misses: about 1 KiB each.", .min = 1,
         .max = 1000000},
        {"highest-priority", OPTION_INT, &config->highest_priority, "N", "0",
         "The least x-warmpath-priority that a client may ask for; lower goes first.", .min = -100},
        {"drop-billing-line", OPTION_BOOL, &config->splices.drop_billing_line,
         .help = "Remove Claude Code's billing line from the head of the system prompt."},
        {"sort-tools", OPTION_BOOL, &config->splices.sort_tools,
         .help = "Put each request's tools in the order of their names."},
        {"stream-usage", OPTION_BOOL, &config->splices.stream_usage,
         .help =
             "Ask workers for usage on every stream, and hide it from clients that did not ask."},
        {"warm", OPTION_TEXT, &config->warm, "FILE",
         .help = "Request bodies, one a line, to load into a worker that joins or restarts."},
        TIMEOUT("warm-timeout", warm_timeout_us, "60s",
                "How long that may keep a worker from traffic."),
        {"semantic-embedder", OPTION_TEXT, &config->semantic.embedder, "URL",
         .help = "An OpenAI-compatible embeddings server. Turns on the semantic cache, for calls "
                 "that ask."},
        {"semantic-model", OPTION_TEXT, &config->semantic.model, "NAME", .help = "Its model."},
        {"semantic-key-file", OPTION_TEXT, &config->semantic.key_file, "FILE",
         .help = "Its API key."},
        {"semantic-threshold", OPTION_REAL, &config->semantic.threshold, "COSINE", "0.95",
         "How alike two questions must be to share an answer.", .max = 1},
        {"semantic-mib", OPTION_INT, &config->semantic.mib, "N", "64", "Memory for answers.",
         .min = 1, .max = 16384},
        {"semantic-question-bytes", OPTION_INT, &config->semantic.question_bytes_max, "N", "1000",
         "The longest question. Keep it within what the embedder reads.", .min = 1, .max = 1 << 20},
        TIMEOUT("semantic-ttl", semantic.ttl_us, "1h", "How long an answer is kept."),
        TIMEOUT("semantic-timeout", semantic.timeout_us, "1s",
                "For a lookup, before it counts as a miss."),
        {"max-body-mib", OPTION_INT, &config->body_mib_max, "N", "64", "The largest request body.",
         .min = 1, .max = 1024},
        {"max-buffer-mib", OPTION_INT, &config->buffer_mib_max, "N", "1024",
         "All request bodies in memory at once.", .min = 1, .max = INT32_MAX},
        {"max-connections", OPTION_INT, &config->connections_max, "N", "50000",
         "Client connections at once.", .min = 1, .max = INT32_MAX},
        {"max-held", OPTION_INT, &config->held_max, "N", "10000",
         "Requests waiting in the router at once.", .max = INT32_MAX},
        TIMEOUT("health-interval", health_interval_us, "2s", "Between checks of a worker."),
        TIMEOUT("health-timeout", health_timeout_us, "5s", "For a check's answer."),
        TIMEOUT("ejection", ejection_us, "30s", "How long a failing worker is first left out."),
        TIMEOUT("connect-timeout", connect_timeout_us, "2s", "For a connection to a worker."),
        TIMEOUT("first-token-timeout", first_token_timeout_us, "10m",
                "A worker's silence before a stream's first token."),
        TIMEOUT("gap-timeout", gap_timeout_us, "5m", "A worker's silence after that."),
        TIMEOUT("reply-timeout", reply_timeout_us, "1h",
                "A worker's silence before a reply that is not streamed."),
        TIMEOUT("hold-timeout", hold_timeout_us, "5m", "For a request that waits in the router."),
        TIMEOUT("head-timeout", head_timeout_us, "10s", "For a client to send a request's head."),
        TIMEOUT("stall-timeout", stall_timeout_us, "60s",
                "For a client that stops sending its body or reading its reply."),
        {"drain-delay", OPTION_DURATION, &config->drain_delay_us, "DURATION", "0s",
         .help = "After SIGTERM, how long new calls are still taken while /readyz fails."},
        {"drain-timeout", OPTION_DURATION, &config->drain_timeout_us, "DURATION", "5m",
         .help = "How long open calls then have to finish."},
        {"log-level", OPTION_CHOICE, &config->log_level, nullptr, "info", "What to log.",
         .choices = log_level_names},
        {"log-format", OPTION_CHOICE, &config->log_format, nullptr, "text", "How to log.",
         .choices = log_format_names},
        {"check-config", OPTION_BOOL, &config->only_check,
         .help = "Read every setting and file, open no socket, and exit with 0 or the error."},
    };

    struct option_spec *kept = malloc(sizeof specs);
    if (!kept) {
        error_set(error, "out of memory");
        return OPTIONS_BAD;
    }
    config->options = (struct options){.usage = "warmpath-router --worker URL... [options]",
                                       .summary = summary,
                                       .examples = examples,
                                       .specs = memcpy(kept, specs, sizeof specs),
                                       .count = COUNT(specs)};
    return options_parse(&config->options, argc, argv, error);
}

void config_free(struct config *config)
{
    options_free(&config->options);
    free((void *)config->options.specs);
    *config = (struct config){};
}
