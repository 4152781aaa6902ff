#include "router/upstream/relay.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/clock.h"

enum { QUOTED_BYTES_MAX = 100 };
constexpr double RETRY_CREDIT_PER_CALL = 0.2;
/* Word of a response that another router relayed may still be on its way through Redis. */
constexpr int64_t RESPONSE_NEWS_US = 250 * MILLISECOND_US;

void relay_free(struct relay *relay, int status)
{
    counters_count_reply(&relay->lane->counters, relay->api, status);
    key_free(&relay->key);
    key_outline_free(&relay->trail.outline);
    buf_free(&relay->model);
    buf_free(&relay->request_headers);
    buf_free(&relay->reply_headers);
    buf_free(&relay->error_body);
    splice_usage_free(&relay->usage_filter);
    semantic_call_free(relay->semantic);
    free(relay);
}

void relay_refuse(struct relay *relay, int status, const char *code, const char *format, ...)
{
    struct error error;
    va_list args;
    va_start(args, format);
    error_vset(&error, format, args);
    va_end(args);

    struct buf *headers = &relay->request_headers;
    headers->len = relay->id_line_len;
    if (status == 429 || status == 503)
        buf_put(headers, STR("retry-after: 1\r\n"));
    http_reply_error(relay->call, status, buf_str(headers), code, "%s", error.message);
    relay_free(relay, status);
}

void relay_give_up(struct relay *relay)
{
    if (relay->failure == UV_ETIMEDOUT) {
        relay_refuse(relay, 504, "worker_timeout", "the worker did not answer in time");
    } else if (relay->failure) {
        relay_refuse(relay, 502, "worker_failed", "the worker failed before it answered: %s",
                     relay->fetch.problem);
    } else if (relay->status) {
        http_reply(relay->call, relay->status, buf_str(&relay->reply_headers),
                   buf_str(&relay->error_body));
        relay_free(relay, relay->status);
    } else {
        relay_refuse(relay, 503, "no_worker",
                     relay->placement.request.pinned
                         ? "the worker that stores this response is down"
                         : "no worker is up");
    }
}

static struct demand *demand_of(const struct relay *relay)
{
    return &relay->lane->router->membership.demand;
}

void relay_resume(struct placement *placement)
{
    struct relay *relay = CONTAINER_OF(placement, struct relay, placement);
    http_call_set_alarm(relay->call, -1);
    relay->trail.held_us = clock_now_us() - relay->arrived_us;
    histogram_add(&relay->lane->counters.held, relay->trail.held_us);
    if (placement->worker) {
        attempt_start(relay);
    } else {
        /* A first worker has come, or the last has gone. */
        demand_leave(demand_of(relay), &relay->waiter, false);
        attempt_cancel(relay);
        relay_submit(relay);
    }
}

/* Why a call cannot be given to the route. */
enum obstacle {
    OBSTACLE_NONE,
    OBSTACLE_NO_WORKER,
    OBSTACLE_MODEL_UNHEARD, /* a worker that is still loading may have it */
    OBSTACLE_UNKNOWN_MODEL,
    OBSTACLE_UNSALTED,
    OBSTACLE_RESPONSE_UNHEARD, /* not yet, perhaps */
    OBSTACLE_RESPONSE_UNKNOWN,
    OBSTACLE_RESPONSE_LOST,
};

/* Under the lock. */
static enum obstacle bind_to_response(struct relay *relay, const struct fleet *fleet)
{
    struct route_request *request = &relay->placement.request;
    const struct response_owner *owner = responses_find(&fleet->responses, relay->stored_response);
    if (!owner && relay->lane->router->sharing && !relay->awaited_response)
        return OBSTACLE_RESPONSE_UNHEARD;
    /* Without tenants any worker may be asked, and the fleet may have a store in common. */
    if (!owner && !fleet->config->api_keys)
        return OBSTACLE_NONE;
    if (!owner || owner->tenant != request->tenant)
        return OBSTACLE_RESPONSE_UNKNOWN;
    const struct upstream *worker = fleet_find(fleet, owner->worker);
    if (!worker)
        return OBSTACLE_RESPONSE_LOST;
    if (relay->needs_salting && !(worker->salted_apis >> relay->api & 1))
        return OBSTACLE_UNSALTED;
    request->pinned = true;
    request->only_worker = worker->number;
    return OBSTACLE_NONE;
}

/* Under the lock. */
static enum obstacle choose_group(struct relay *relay, const struct fleet *fleet)
{
    const struct model *model = fleet->any_model;
    if (!model->members[API_NONE])
        return OBSTACLE_NO_WORKER;
    if (relay->model.len && !(model = fleet_find_model(fleet, buf_str(&relay->model))))
        return fleet->any_model->members[API_NONE] < fleet->worker_count ? OBSTACLE_MODEL_UNHEARD
                                                                         : OBSTACLE_UNKNOWN_MODEL;
    enum api group = relay->needs_salting ? relay->api : API_NONE;
    if (!model->members[group])
        return OBSTACLE_UNSALTED;
    relay->placement.request.group = model->groups[group];
    relay->trail.model_bytes = model->name.len;
    return relay->stored_response ? bind_to_response(relay, fleet) : OBSTACLE_NONE;
}

static void meet_obstacle(struct relay *relay, enum obstacle obstacle)
{
    if (obstacle == OBSTACLE_RESPONSE_UNHEARD) {
        relay->awaited_response = true;
        http_call_set_alarm(relay->call, RESPONSE_NEWS_US);
    } else if (obstacle == OBSTACLE_NO_WORKER) {
        relay_give_up(relay);
    } else if (obstacle == OBSTACLE_MODEL_UNHEARD) {
        relay_refuse(relay, 503, "no_worker",
                     "no worker that is up serves the model '%.*s', and some have yet to start",
                     STR_FMT(str_clip(buf_str(&relay->model), QUOTED_BYTES_MAX)));
    } else if (obstacle == OBSTACLE_UNKNOWN_MODEL) {
        relay_refuse(relay, 404, "model_not_found",
                     "no worker serves the model '%.*s'; GET /v1/models lists the fleet's",
                     STR_FMT(str_clip(buf_str(&relay->model), QUOTED_BYTES_MAX)));
    } else if (obstacle == OBSTACLE_UNSALTED) {
        relay_refuse(relay, 403, "not_isolated",
                     "no worker of this model is known to keep tenants' caches apart on this API; "
                     "the operator can allow it with --tenant-isolation best-effort");
    } else {
        relay_refuse(relay, 404, "response_not_found",
                     obstacle == OBSTACLE_RESPONSE_LOST
                         ? "the worker that stored this response has left"
                         : "there is no response with this id");
    }
}

void relay_submit(struct relay *relay)
{
    struct fleet *fleet = relay->lane->router->fleet;
    enum route_decision decision = ROUTE_UNSERVED;
    reply_watch_init(&relay->reply, false);

    route_prefetch(fleet->route, &relay->key);
    int64_t now_us = fleet_lock(fleet);
    enum obstacle obstacle = choose_group(relay, fleet);
    if (!obstacle)
        decision = route_submit(fleet->route, &relay->placement.request, now_us);
    if (decision == ROUTE_SENT)
        fleet_place(fleet, &relay->placement);
    /* A worker's own error is an answer, and a stored response has but one worker. */
    if (decision == ROUTE_UNSERVED && !relay->stored_response &&
        (obstacle || !relay->fetch.reached)) {
        decision = demand_join(demand_of(relay), &relay->waiter, &relay->placement,
                               buf_str(&relay->model));
        obstacle = decision == ROUTE_UNSERVED ? obstacle : OBSTACLE_NONE;
    }
    fleet_unlock(fleet, now_us);

    if (relay->waiter.placement) {
        http_call_set_alarm(relay->call,
                            MAX(relay->arrived_us + demand_of(relay)->wait_us - now_us, 0));
        return;
    }
    relay->in_route = decision == ROUTE_SENT || decision == ROUTE_HELD;
    if (obstacle)
        meet_obstacle(relay, obstacle);
    else if (decision == ROUTE_SENT)
        attempt_start(relay);
    else if (decision == ROUTE_HELD)
        http_call_set_alarm(relay->call, fleet->config->hold_timeout_us);
    else if (decision == ROUTE_FULL)
        relay_refuse(relay, 429, "queue_full",
                     "the fleet is overloaded, and the limit of %" PRId64
                     " waiting requests is reached",
                     fleet->config->held_max);
    else
        relay_give_up(relay);
}

static void on_alarm(void *context)
{
    struct relay *relay = context;
    if (relay->worker) {
        attempt_check(relay);
        return;
    }
    if (demand_leave(demand_of(relay), &relay->waiter, true)) {
        relay_refuse(relay, 503, "no_worker", "no worker for this model came up within %g s",
                     (double)demand_of(relay)->wait_us / SECOND_US);
        return;
    }
    if (!relay->in_route) {
        relay_submit(relay);
        return;
    }
    attempt_cancel(relay);
    relay_refuse(relay, 429, "queue_timeout",
                 "the fleet is overloaded: no worker had room within %g s",
                 (double)relay->lane->router->config.hold_timeout_us / SECOND_US);
}

static void on_client_gone(void *context)
{
    struct relay *relay = context;
    demand_leave(demand_of(relay), &relay->waiter, false);
    attempt_cancel(relay);
    relay_free(relay, COUNTERS_CLIENT_LEFT);
}

static void on_client_drained(void *context)
{
    http_fetch_pause(&((struct relay *)context)->fetch, false);
}

struct relay *relay_new(struct lane *lane, struct http_call *call, enum api api,
                        const struct api_key *caller)
{
    struct relay *relay = malloc(sizeof *relay);
    if (!relay)
        return nullptr;
    *relay = (struct relay){
        .placement = {.request = {.key = &relay->key, .prefills = api_prefills(api)},
                      .inbox = &lane->inbox},
        .key.outline = &relay->trail.outline,
        .lane = lane,
        .call = call,
        .api = api,
        .arrived_us = clock_now_us(),
    };
    list_init(&relay->placement.link);

    struct buf *headers = &relay->request_headers;
    struct str worker_key = buf_str(&lane->credentials->worker_key_header);
    headers_put_request_id(headers, call->head, &lane->random);
    relay->id_line_len = headers->len;
    headers_put_passing(headers, call->head, !worker_key.len && !lane->router->config.api_keys);
    buf_put(headers, worker_key);
    if (caller) {
        relay->placement.request.tenant = caller->tenant_id;
        headers_put_tenant(headers, caller->tenant_id);
        trail_set_tenant(&relay->trail, caller->tenant);
    }
    if (headers->failed) {
        buf_free(headers);
        free(relay);
        return nullptr;
    }

    struct str id_line = {headers->data, relay->id_line_len - strlen("\r\n")};
    trail_set_id(&relay->trail, str_skip(id_line, strlen("x-request-id: ")));
    lane->retry_credit = MIN(lane->retry_credit + RETRY_CREDIT_PER_CALL, RELAY_RETRY_CREDIT_MAX);
    call->owner = relay;
    call->on_alarm = on_alarm;
    call->on_gone = on_client_gone;
    call->on_drained = on_client_drained;
    return relay;
}
