#include "router/front/admin.h"

#include "common/log.h"
#include "common/secret.h"
#include "proto/address.h"
#include "proto/prometheus.h"
#include "router/insight/status.h"

static bool is_allowed(const struct router *router, const struct http_head *head)
{
    if (!router->credentials->admin_token.len)
        return router->admin_is_local;
    return secret_equal(http_bearer_token(head), buf_str(&router->credentials->admin_token));
}

static void reply_with(struct http_call *call, struct router *router, struct str type,
                       void (*put)(struct buf *out, struct router *router))
{
    struct buf body = {0};
    put(&body, router);
    if (body.failed)
        http_reply_error(call, 503, STR(""), "overloaded", "out of memory");
    else
        http_reply(call, 200, type, buf_str(&body));
    buf_free(&body);
}

static void on_call(struct http_call *call, void *context)
{
    struct router *router = context;
    const struct http_head *head = call->head;
    if (!str_is(head->method, "GET") && !str_is(head->method, "HEAD"))
        http_reply_error(call, 405, STR("allow: GET, HEAD\r\n"), "method_not_allowed",
                         "the admin port only reads");
    else if (str_is(head->path, "/healthz"))
        http_reply(call, 200, HTTP_TYPE_TEXT, STR("ok\n"));
    else if (str_is(head->path, "/readyz") && router->phase == ROUTER_READY)
        http_reply(call, 200, HTTP_TYPE_TEXT, STR("ready\n"));
    else if (str_is(head->path, "/readyz"))
        http_reply(call, 503, HTTP_TYPE_TEXT,
                   router->phase == ROUTER_STARTING ? STR("starting\n") : STR("draining\n"));
    else if (str_is(head->path, "/metrics"))
        reply_with(call, router, PROMETHEUS_CONTENT_TYPE, status_put_metrics);
    else if (!is_allowed(router, head))
        http_reply_error(call, 401, STR("www-authenticate: Bearer\r\n"), "admin_token",
                         "this needs the token of --admin-token-file as a bearer token");
    else if (str_is(head->path, "/workers"))
        reply_with(call, router, HTTP_TYPE_JSON, status_put_workers);
    else
        http_reply_error(call, 404, STR(""), "not_found",
                         "the admin port serves /healthz, /readyz, /metrics and /workers");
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
