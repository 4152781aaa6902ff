#include "router/front/admin.h"

#include <arpa/inet.h>
#include <curl/curl.h>
#include <stdio.h>

#include "common/clock.h"
#include "common/log.h"
#include "common/option_value.h"
#include "common/secret.h"
#include "proto/address.h"
#include "proto/prometheus.h"
#include "router/insight/dashboard.h"
#include "router/insight/requests.h"
#include "router/insight/status.h"
#include "router/insight/summary.h"
#include "router/semantic/semantic.h"

#define REQUESTS_PATH "/requests"
#define CHALLENGE "www-authenticate: Bearer\r\n"
#define PRIVATE "cache-control: no-store\r\nx-content-type-options: nosniff\r\n"
constexpr int64_t WINDOW_DEFAULT_US = 300 * SECOND_US;

/* A web page can point its own name at 127.0.0.1 and then read this port, but its browser still
 * sends that name. */
static bool names_this_machine(struct str host)
{
    char text[INET6_ADDRSTRLEN];
    struct in6_addr address;
    if (str_starts(host, "["))
        return true;
    host = str_cut(&host, ':');
    snprintf(text, sizeof text, "%.*s", STR_FMT(host));
    return str_is_nocase(host, "localhost") || inet_pton(AF_INET, text, &address) == 1;
}

/* {nullptr, 0} if the query does not have it. */
static struct str query_value(const struct http_head *head, const char *name)
{
    struct str query = head->target;
    for (str_cut(&query, '?'); query.len;) {
        struct str value = str_cut(&query, '&');
        if (str_is(str_cut(&value, '='), name))
            return value;
    }
    return (struct str){};
}

/* Frees `body`. */
static void reply_built(struct http_call *call, int status, struct str headers, struct buf *body)
{
    if (body->failed)
        http_reply_error(call, 503, STR(""), "overloaded", "out of memory");
    else
        http_reply(call, status, headers, buf_str(body));
    buf_free(body);
}

static void reply_with(struct http_call *call, struct router *router, struct str type,
                       void (*put)(struct buf *out, struct router *router))
{
    struct buf body = {};
    put(&body, router);
    reply_built(call, 200, type, &body);
}

static void reply_json(struct http_call *call, json_t *value)
{
    struct buf body = {};
    jwrite_take(&body, value);
    reply_built(call, 200, STR("content-type: application/json\r\n" PRIVATE), &body);
}

/* A browser cannot send a token for a page. It shows the body of a 401, though, and the page then
 * asks for the token and sends it with its own calls. */
static void reply_dashboard(struct http_call *call, int status)
{
    struct buf headers = {}, body = {};
    buf_put(&headers, status == 401 ? STR(PRIVATE CHALLENGE) : STR(PRIVATE));
    dashboard_put(&headers, &body);
    body.failed |= headers.failed;
    reply_built(call, status, buf_str(&headers), &body);
    buf_free(&headers);
}

static void reply_request(struct http_call *call, struct router *router, struct str escaped_id)
{
    int len = 0;
    char *id = escaped_id.len
                   ? curl_easy_unescape(nullptr, escaped_id.data, (int)escaped_id.len, &len)
                   : nullptr;
    json_t *request =
        id ? requests_find(router->insight, (struct str){id, (size_t)len}, clock_now_us())
           : nullptr;
    curl_free(id);
    if (request)
        reply_json(call, request);
    else
        http_reply_error(call, 404, STR(""), "request_not_found",
                         "none of the last %zu requests that ended on this router had that id",
                         router->insight->records_max);
}

static void reply_requests(struct http_call *call, struct router *router)
{
    struct str name = query_value(call->head, "verdict");
    enum cache_verdict verdict = 0;
    while (verdict < VERDICT_COUNT && !str_is(name, verdict_names[verdict]))
        verdict++;
    if (name.len && verdict == VERDICT_COUNT)
        http_reply_error(call, 400, STR(""), "bad_verdict",
                         "a verdict is hit, first_seen, prompt_changed, evicted, routed_away, "
                         "worker_lost or engine_missed");
    else
        reply_json(call, requests_list(router->insight, verdict, clock_now_us()));
}

static void reply_cache(struct http_call *call, struct router *router)
{
    struct str asked = query_value(call->head, "window");
    int64_t window_us = str_is(asked, "all") ? LEDGER_ALL_TIME : WINDOW_DEFAULT_US;
    const struct option_spec spec = {
        .type = OPTION_DURATION, .value = &window_us, .min = SECOND_US};
    struct error error;
    char text[32];
    snprintf(text, sizeof text, "%.*s", STR_FMT(asked));
    if (asked.len && window_us != LEDGER_ALL_TIME &&
        (option_value_set(&spec, text, &error) || window_us > LEDGER_MINUTES * 60 * SECOND_US))
        http_reply_error(call, 400, STR(""), "bad_window",
                         "a window is a duration of up to 1h, such as 5m, or all");
    else
        reply_json(call, summary_of(router->insight, router->fleet, window_us, clock_now_us()));
}

/* Returns false if it has refused the call. */
static bool admit(struct http_call *call, const struct router *router)
{
    const struct http_head *head = call->head;
    struct str token = buf_str(&router->credentials->admin_token);
    bool trusts_machine = !token.len && router->admin_is_local;
    if (token.len ? secret_equal(http_bearer_token(head), token)
                  : trusts_machine && names_this_machine(http_header_value(head, "host")))
        return true;
    if (trusts_machine)
        http_reply_error(call, 403, STR(""), "admin_host",
                         "without --admin-token-file, call this port as localhost or by address");
    else if (token.len && str_is(head->path, "/"))
        reply_dashboard(call, 401);
    else
        http_reply_error(call, 401, STR(CHALLENGE), "admin_token",
                         "this needs the token of --admin-token-file as a bearer token");
    return false;
}

static void answer_operator(struct http_call *call, struct router *router)
{
    struct str path = call->head->path;
    if (str_is(path, "/"))
        reply_dashboard(call, 200);
    else if (str_is(path, "/workers"))
        reply_with(call, router, HTTP_TYPE_JSON, status_put_workers);
    else if (str_is(path, SEMANTIC_ADMIN_PATH))
        semantic_invalidate(router->semantic, call);
    else if (str_is(path, "/cache"))
        reply_cache(call, router);
    else if (str_is(path, REQUESTS_PATH))
        reply_requests(call, router);
    else if (str_starts(path, REQUESTS_PATH "/"))
        reply_request(call, router, str_skip(path, strlen(REQUESTS_PATH "/")));
    else
        http_reply_error(call, 404, STR(""), "not_found",
                         "the admin port serves /, /healthz, /readyz, /metrics, /workers, /cache, "
                         "/requests and /requests/ID");
}

static void on_call(struct http_call *call, void *context)
{
    struct router *router = context;
    const struct http_head *head = call->head;
    bool invalidates = str_is(head->path, SEMANTIC_ADMIN_PATH);
    if (invalidates ? !str_is(head->method, "DELETE")
                    : !str_is(head->method, "GET") && !str_is(head->method, "HEAD"))
        http_reply_error(call, 405,
                         invalidates ? STR("allow: DELETE\r\n") : STR("allow: GET, HEAD\r\n"),
                         "method_not_allowed", "this path does not take that method");
    else if (str_is(head->path, "/healthz"))
        http_reply(call, 200, HTTP_TYPE_TEXT, STR("ok\n"));
    else if (str_is(head->path, "/readyz") && router->phase == ROUTER_READY)
        http_reply(call, 200, HTTP_TYPE_TEXT, STR("ready\n"));
    else if (str_is(head->path, "/readyz"))
        http_reply(call, 503, HTTP_TYPE_TEXT,
                   router->phase == ROUTER_STARTING ? STR("starting\n") : STR("draining\n"));
    else if (str_is(head->path, "/metrics"))
        reply_with(call, router, PROMETHEUS_CONTENT_TYPE, status_put_metrics);
    else if (admit(call, router))
        answer_operator(call, router);
}

int admin_start(struct router *router, struct error *error)
{
    struct sockaddr_storage address;
    if (address_parse(&address, router->config.admin, error))
        return error_wrap(error, "--admin");
    const struct http_server_config config = {
        .on_call = on_call, .context = router, .body_bytes_max = 4 * KIB};
    router->admin_is_local = address_is_loopback(&address);
    if (!(router->admin = http_server_start(&router->loop, &address, false, &config, error)))
        return error_wrap(error, "--admin");
    char text[ADDRESS_TEXT_BYTES];
    log_info("admin port on %s", address_format(&address, text));
    return 0;
}
