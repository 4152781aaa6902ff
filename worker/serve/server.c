#include "worker/serve/server.h"

#include <inttypes.h>
#include <signal.h>

#include "common/clock.h"
#include "common/log.h"
#include "common/random.h"
#include "proto/address.h"
#include "proto/kv_events.h"
#include "proto/prometheus.h"
#include "worker/serve/exchange.h"
#include "worker/serve/feed.h"
#include "worker/serve/metrics.h"
#include "worker/serve/openai.h"

constexpr size_t BODY_BYTES_MAX = 32 * MIB;
/* Of all the bodies that are not yet tokenized. */
constexpr size_t UNREAD_BYTES_MAX = 1024 * MIB;
/* Long enough for the errors to reach their clients, and for a probe to see why it stops. */
constexpr int64_t FAILED_US = SECOND_US;

static const int stop_signals[] = {SIGTERM, SIGINT};

struct server {
    const struct server_config *config;
    struct served served;
    int64_t start_unix_us;

    uv_loop_t loop;
    uv_signal_t signals[COUNT(stop_signals)];
    uv_timer_t heartbeat, deadline;
    struct http_server *http;
    struct http_budget budget;
    struct runner *runner; /* null once it has stopped */
    struct exchanges exchanges;
    struct feed feed;

    bool draining, failed;
    struct refusal stopped; /* why, once the runner has */
};

/* ---- Calls ---- */

static void reply_with(struct http_call *call, struct buf *headers, struct str type,
                       struct buf *body)
{
    buf_put(headers, type);
    if (headers->failed || body->failed)
        http_reply_error(call, 503, STR(""), nullptr, "the worker is out of memory");
    else
        http_reply(call, 200, buf_str(headers), buf_str(body));
    buf_free(body);
}

static void get_health(struct server *, struct http_call *call, struct buf *headers)
{
    http_reply(call, 200, buf_str(headers), STR(""));
}

static void get_models(struct server *server, struct http_call *call, struct buf *headers)
{
    struct buf body = {};
    openai_write_models(&body, &server->served, server->start_unix_us / SECOND_US);
    reply_with(call, headers, HTTP_TYPE_JSON, &body);
}

static void get_metrics(struct server *server, struct http_call *call, struct buf *headers)
{
    struct engine_stats stats;
    runner_stats(server->runner, &stats);
    struct buf body = {};
    metrics_write(&body, &stats, server->start_unix_us);
    reply_with(call, headers, PROMETHEUS_CONTENT_TYPE, &body);
}

static void get_events(struct server *server, struct http_call *call, struct buf *headers)
{
    if (server->draining) {
        http_reply_error(call, 503, buf_str(headers), nullptr, "the worker is stopping");
        return;
    }
    buf_put(headers, STR("content-type: application/octet-stream\r\n"));
    feed_subscribe(&server->feed, call, buf_str(headers));
}

static void post_prompt(struct server *server, struct http_call *call, struct buf *headers)
{
    exchanges_accept(&server->exchanges, call, api_from_path(call->head->path), buf_str(headers));
}

static const struct endpoint {
    const char *method, *path;
    void (*handle)(struct server *server, struct http_call *call, struct buf *headers);
} endpoints[] = {
    {"POST", "/v1/chat/completions", post_prompt},
    {"POST", "/v1/completions", post_prompt},
    {"POST", "/v1/messages", post_prompt},
    {"POST", "/v1/messages/count_tokens", post_prompt},
    {"POST", "/tokenize", post_prompt},
    {"POST", "/v1/tokenize", post_prompt},
    {"GET", "/health", get_health},
    {"GET", "/metrics", get_metrics},
    {"GET", "/v1/models", get_models},
    {"GET", KV_EVENTS_PATH, get_events},
};

static void on_call(struct http_call *call, void *context)
{
    struct server *server = context;
    const struct http_head *head = call->head;
    struct buf headers = {};
    struct str id = http_header_value(head, "x-request-id");
    if (id.len)
        buf_printf(&headers, "x-request-id: %.*s\r\n", STR_FMT(id));

    const struct endpoint *endpoint = nullptr;
    for (size_t i = 0; i < COUNT(endpoints); i++)
        if (str_is(head->path, endpoints[i].path))
            endpoint = &endpoints[i];

    if (!endpoint) {
        http_reply_error(call, 404, buf_str(&headers), nullptr,
                         "this worker does not serve the path");
    } else if (!str_is(head->method, endpoint->method)) {
        buf_printf(&headers, "allow: %s\r\n", endpoint->method);
        http_reply_error(call, 405, buf_str(&headers), nullptr, "%s takes only %s", endpoint->path,
                         endpoint->method);
    } else if (!server->runner) {
        http_reply_error(call, 503, buf_str(&headers), nullptr, "%s",
                         server->stopped.error.message);
    } else {
        endpoint->handle(server, call, &headers);
    }
    buf_free(&headers);
}

/* ---- Stopping ---- */

/* Fails every call in progress with `server->stopped`. */
static void stop_engine(struct server *server)
{
    uv_timer_stop(&server->heartbeat);
    feed_close(&server->feed);
    runner_stop(server->runner);
    server->runner = nullptr;
    exchanges_abandon(&server->exchanges, &server->stopped);
}

static void on_deadline(uv_timer_t *timer)
{
    uv_stop(timer->loop);
}

static void on_signal(uv_signal_t *handle, int)
{
    struct server *server = handle->loop->data;
    if (server->draining || server->failed) {
        uv_stop(&server->loop);
        return;
    }
    log_info("stopping once the requests in progress have ended");
    server->draining = true;
    feed_close(&server->feed);
    http_server_drain(server->http);
    uv_timer_start(&server->deadline, on_deadline,
                   server->config->drain_timeout_us / MILLISECOND_US, 0);
}

static void on_delivery(void *context, const struct runner_delivery *delivery)
{
    struct server *server = context;
    if (delivery->failure) {
        server->failed = true;
        refuse_as(&server->stopped, 500, nullptr, "the engine failed: %s", delivery->failure);
        stop_engine(server);
        uv_timer_start(&server->deadline, on_deadline, FAILED_US / MILLISECOND_US, 0);
        return;
    }
    /* In this order, so that a router knows of a prompt's blocks before its reply ends. */
    feed_deliver(&server->feed, delivery);
    exchanges_deliver(delivery);
}

static void close_handle(uv_handle_t *handle, void *)
{
    if (!uv_is_closing(handle))
        uv_close(handle, nullptr);
}

static void stop(struct server *server)
{
    /* A signal that came now would only spoil the exit status. */
    for (size_t i = 0; i < COUNT(stop_signals); i++) {
        uv_signal_stop(&server->signals[i]);
        signal(stop_signals[i], SIG_IGN);
    }
    if (server->runner) {
        refuse_as(&server->stopped, 503, nullptr, "the worker is stopping");
        stop_engine(server);
    }
    if (server->http)
        http_server_close(server->http);
    uv_run(&server->loop, UV_RUN_DEFAULT);
    uv_walk(&server->loop, close_handle, nullptr);
    uv_run(&server->loop, UV_RUN_DEFAULT);
    uv_loop_close(&server->loop);
    exchanges_free(&server->exchanges);
    public_free(&server->served.public_prefixes);
}

/* ---- Starting ---- */

static void on_heartbeat(uv_timer_t *timer)
{
    struct server *server = timer->loop->data;
    feed_heartbeat(&server->feed);
}

/* None of these keeps the loop alive, so it ends when the HTTP server has drained. */
static void start_handles(struct server *server)
{
    for (size_t i = 0; i < COUNT(stop_signals); i++) {
        uv_signal_init(&server->loop, &server->signals[i]);
        uv_signal_start(&server->signals[i], on_signal, stop_signals[i]);
        uv_unref((uv_handle_t *)&server->signals[i]);
    }
    uv_timer_init(&server->loop, &server->deadline);
    uv_unref((uv_handle_t *)&server->deadline);
    uv_timer_init(&server->loop, &server->heartbeat);
    uv_unref((uv_handle_t *)&server->heartbeat);
    uint64_t period_ms = KV_EVENTS_HEARTBEAT_US / MILLISECOND_US;
    uv_timer_start(&server->heartbeat, on_heartbeat, period_ms, period_ms);
}

static int start_engine(struct server *server, struct error *error)
{
    const struct server_config *config = server->config;
    uint64_t random;
    int failure = uv_random(nullptr, nullptr, &random, sizeof random, 0, nullptr);
    if (failure)
        return error_set(error, "cannot get random numbers: %s", uv_strerror(failure));

    struct engine_config engine = {
        .eviction = config->eviction,
        .retention_share = config->retention_share,
        .waiting_max = SIZE_MAX, /* exchanges_accept() refuses sooner, before it reads a body */
        .eos_tokens = config->eos_tokens,
        .eos_count = config->eos_count,
    };
    server->runner =
        runner_start(&server->loop, config->backend, engine, on_delivery, server, error);
    if (!server->runner)
        return -1;
    server->served.context_tokens = config->backend->limits.context_tokens;
    server->served.tokens_max = runner_tokens_max(server->runner);
    server->served.retained_tokens_max = runner_retained_tokens_max(server->runner);
    feed_init(&server->feed, server->runner, random_next(&random));
    server->exchanges = (struct exchanges){
        .loop = &server->loop,
        .served = &server->served,
        .runner = server->runner,
        .waiting_max = config->waiting_max,
        .random = random,
    };
    return exchanges_init(&server->exchanges) ? error_set(error, "out of memory") : 0;
}

static int load_public_prefixes(struct server *server, struct error *error)
{
    const struct option_list *files = &server->config->public_files;
    for (size_t i = 0; i < files->count; i++)
        if (public_load(&server->served.public_prefixes, files->items[i], &server->served, error))
            return error_wrap(error, "--public-prefix");
    return 0;
}

static int start_listening(struct server *server, struct error *error)
{
    struct http_server_config http = {
        .on_call = on_call,
        .context = server,
        .body_bytes_max = BODY_BYTES_MAX,
        .budget = &server->budget,
    };
    struct sockaddr_storage address = server->config->address;
    server->http = http_server_start(&server->loop, &address, false, &http, error);
    if (!server->http)
        return -1;

    struct engine_stats stats;
    runner_stats(server->runner, &stats);
    char text[ADDRESS_TEXT_BYTES];
    log_info("serving %s on %s at http://%s; tokens: %" PRIu32 " a request, %" PRIu64
             " in the KV cache, %" PRIu64 " in the host tier",
             server->served.name, server->config->backend->name, address_format(&address, text),
             server->served.tokens_max, stats.device_capacity_tokens, stats.host_capacity_tokens);
    return 0;
}

int server_run(const struct server_config *config, struct error *error)
{
    struct server server = {
        .config = config,
        .served = config->served,
        .start_unix_us = clock_unix_us(),
        .budget = {.body_bytes_max = UNREAD_BYTES_MAX, .connections_max = SIZE_MAX},
    };
    int failure = uv_loop_init(&server.loop);
    if (failure)
        return error_set(error, "cannot make an event loop: %s", uv_strerror(failure));
    server.loop.data = &server;
    signal(SIGPIPE, SIG_IGN);
    start_handles(&server);

    bool started = !start_engine(&server, error) && !load_public_prefixes(&server, error) &&
                   !start_listening(&server, error);
    if (started)
        uv_run(&server.loop, UV_RUN_DEFAULT);
    stop(&server);
    if (server.failed)
        *error = server.stopped.error;
    return started && !server.failed ? 0 : -1;
}
