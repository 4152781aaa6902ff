#include "router/front/intake.h"

#include <curl/curl.h>
#include <stdlib.h>

#include "router/front/salt.h"
#include "router/upstream/relay.h"

#define MODELS_PATH "/v1/models"
enum { PRIORITY_LOWEST = 100, QUOTED_BYTES_MAX = 100 };

static void refuse(struct lane *lane, struct http_call *call, int status, const char *code,
                   const char *message)
{
    struct buf headers = {};
    headers_put_request_id(&headers, call->head, &lane->random);
    if (status == 401)
        buf_put(&headers, STR("www-authenticate: Bearer\r\n"));
    if (status == 405)
        buf_put(&headers,
                api_from_path(call->head->path) ? STR("allow: POST\r\n") : STR("allow: GET\r\n"));
    counters_count_reply(&lane->counters, api_from_path(call->head->path), status);
    http_reply_error(call, status, buf_str(&headers), code, "%s: %.*s %.*s", message,
                     STR_FMT(call->head->method),
                     STR_FMT(str_clip(call->head->path, QUOTED_BYTES_MAX)));
    buf_free(&headers);
}

/* Appends the merged list, or the one model that `escaped_name` names. */
static void put_models(struct buf *body, struct fleet *fleet, struct str escaped_name)
{
    int name_len = 0;
    char *name = escaped_name.len ? curl_easy_unescape(nullptr, escaped_name.data,
                                                       (int)escaped_name.len, &name_len)
                                  : nullptr;
    int64_t now_us = fleet_lock(fleet);
    if (name) {
        const struct model *model = fleet_model(fleet, (struct str){name, (size_t)name_len});
        buf_put(body, str_from(model ? model->listing : nullptr));
    } else {
        buf_put(body, STR("{\"object\":\"list\",\"data\":["));
        LIST_EACH (link, &fleet->models)
            buf_printf(body, "%s%s", link == fleet->models.next ? "" : ",",
                       CONTAINER_OF(link, struct model, link)->listing);
        buf_put(body, STR("]}"));
    }
    fleet_unlock(fleet, now_us);
    curl_free(name);
}

static void list_models(struct lane *lane, struct http_call *call)
{
    struct str path = call->head->path;
    struct buf headers = {}, body = {};
    put_models(&body, lane->router->fleet, str_skip(path, MIN(path.len, strlen(MODELS_PATH "/"))));
    if (body.len) {
        buf_put(&headers, HTTP_TYPE_JSON);
        headers_put_request_id(&headers, call->head, &lane->random);
        counters_count_reply(&lane->counters, API_NONE, 200);
        http_reply(call, 200, buf_str(&headers), buf_str(&body));
    } else {
        refuse(lane, call, 404, "model_not_found", "no worker serves this model");
    }
    buf_free(&headers);
    buf_free(&body);
}

static int64_t output_limit(const struct jvalue *body)
{
    static const char *const names[] = {"max_completion_tokens", "max_output_tokens", "max_tokens"};
    int64_t limit;
    for (size_t i = 0; i < COUNT(names); i++)
        if (jvalue_int(jvalue_get(body, names[i]), &limit) && limit >= 0)
            return MIN(limit, INT32_MAX);
    return ROUTE_UNKNOWN;
}

/* Returns false unless the header is absent or a whole number. */
static bool read_priority(const struct lane *lane, const struct http_head *head, int *priority)
{
    struct str text = http_header_value(head, "x-warmpath-priority");
    if (!text.data)
        return true;
    char *end;
    long asked = strtol(text.data, &end, 10); /* the line's CRLF ends it */
    *priority = (int)MIN(MAX(asked, lane->router->config.highest_priority), PRIORITY_LOWEST);
    return text.len && end == text.data + text.len;
}

/* Keys the body and, for a tenant that is isolated, salts it. Returns false if it has refused. */
static bool read_body(struct relay *relay, const struct api_key *caller)
{
    struct lane *lane = relay->lane;
    struct route_request *request = &relay->placement.request;
    struct buf *text = &relay->call->body;
    struct error error;
    const struct jvalue *body = jreader_skim(lane->jreader, text, &error);
    buf_put(&relay->model, jvalue_text(jvalue_get(body, "model")));
    request->streams = jvalue_is(jvalue_get(body, "stream"), JVALUE_TRUE);
    request->output_tokens_max = relay->api == API_EMBEDDINGS ? 0 : output_limit(body);
    if (relay->api == API_RESPONSES || relay->api == API_RESPONSES_COUNT)
        relay->stored_response =
            response_id_of(jvalue_text(jvalue_get(body, "previous_response_id")));
    relay->semantic =
        semantic_call_new(lane->router->semantic, relay, body, caller ? caller->tenant : STR(""));
    body = splice_begin(&relay->splices, &lane->router->config.splices, relay->api, text, body,
                        lane->jreader, &error);

    /* Unread it would lose its model, and only for what other clients have sent. */
    if (jreader_lacked_memory(lane->jreader)) {
        relay_refuse(relay, 503, "overloaded",
                     "the buffer limit of %zu bytes leaves no room to read this body",
                     lane->router->budget.body_bytes_max);
        return false;
    }
    struct salt salt;
    if (!caller || lane->router->config.isolation == ISOLATION_OFF) {
        /* A body that we cannot read is still the engine's to judge, so it is routed by load. */
        if (!body || key_build(&relay->key, relay->api, body))
            counter_add(&lane->counters.unreadable_bodies, 1);
    } else if (!body || salt_make(&salt, buf_str(&lane->credentials->salt_secret), caller->tenant,
                                  body, &error)) {
        relay_refuse(relay, 400, "bad_body", "%s", error.message);
        return false;
    } else {
        key_build_salted(&relay->key, relay->api, body, salt_text(&salt));
        if (request->prefills) {
            salt_splice(text, body, &salt);
            relay->needs_salting = lane->credentials->has_several_tenants &&
                                   lane->router->config.isolation == ISOLATION_STRICT;
        }
    }
    splice_finish(&relay->splices, text);
    if (!text->failed)
        return true;
    relay_refuse(relay, 503, "overloaded", "out of memory");
    return false;
}

/* What the reading of one body has taken of the buffers. */
struct loan {
    struct http_budget *budget;
    size_t bytes;
};

static bool lend(void *context, size_t bytes)
{
    struct loan *loan = context;
    struct http_budget *budget = loan->budget;
    size_t taken = budget->body_bytes;
    do {
        if (taken + bytes > budget->body_bytes_max)
            return false;
    } while (!atomic_compare_exchange_weak(&budget->body_bytes, &taken, taken + bytes));
    loan->bytes += bytes;
    return true;
}

static void route_call(struct lane *lane, struct http_call *call, enum api api,
                       const struct api_key *caller)
{
    struct relay *relay = relay_new(lane, call, api, caller);
    if (!relay) {
        refuse(lane, call, 503, "overloaded", "out of memory");
        return;
    }
    struct route_request *request = &relay->placement.request;
    struct loan loan = {.budget = &lane->router->budget};
    jreader_meter(lane->jreader, lend, &loan);
    relay->stored_response = response_id_of(api_response_id(call->head->path));
    if (!read_priority(lane, call->head, &request->priority)) {
        relay_refuse(relay, 400, "bad_priority", "x-warmpath-priority must be a whole number");
    } else if (api == API_STORED_RESPONSE || read_body(relay, caller)) {
        if (!lane->router->fleet->knows_blocks)
            key_thin(&relay->key);
        key_shrink(&relay->key);
        if (relay->semantic)
            semantic_call_start(relay->semantic);
        else
            relay_submit(relay);
    }
    jreader_trim(lane->jreader);
    if (loan.bytes)
        loan.budget->body_bytes -= loan.bytes;
}

static const struct api_key *authenticate(struct lane *lane, struct http_call *call)
{
    const struct api_key *caller = credentials_find_key(lane->credentials, call->head);
    if (!caller)
        refuse(lane, call, 401, "invalid_api_key",
               "this needs a valid API key, as a bearer token or in x-api-key");
    return caller;
}

/* For balancers that check the port that they send to, as they would an engine's. */
static bool is_health_check(const struct http_head *head)
{
    return str_is(head->path, "/health") && str_is(head->method, "GET") && head->length <= 0 &&
           !http_header_value(head, "transfer-encoding").len;
}

bool intake_admit(struct http_call *call, void *context)
{
    return is_health_check(call->head) || authenticate(context, call);
}

void intake_call(struct http_call *call, void *context)
{
    struct lane *lane = context;
    const struct http_head *head = call->head;
    if (is_health_check(head)) {
        http_reply(call, lane->phase == ROUTER_READY ? 200 : 503, STR(""), STR(""));
        return;
    }
    /* Asked again, since a reload may have come while the body did. */
    const struct api_key *caller = nullptr;
    if (lane->router->config.api_keys && !(caller = authenticate(lane, call)))
        return;

    enum api api = api_from_path(head->path);
    bool about_models = str_is(head->path, MODELS_PATH) || str_starts(head->path, MODELS_PATH "/");
    bool gets = str_is(head->method, "GET");
    if ((api && str_is(head->method, "POST")) ||
        (api == API_STORED_RESPONSE && (gets || str_is(head->method, "DELETE"))))
        route_call(lane, call, api, caller);
    else if (about_models && gets)
        list_models(lane, call);
    else if (api || about_models)
        refuse(lane, call, 405, "method_not_allowed", "this path does not take that method");
    else
        refuse(lane, call, 404, "not_found", "the router does not serve this path");
}
