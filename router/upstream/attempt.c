/* One attempt on one worker: its reply is relayed, or it fails and the relay tries elsewhere. */
#include "router/upstream/relay.h"

#include "common/clock.h"
#include "common/log.h"
#include "router/upstream/ranks.h"
#include "router/upstream/sharing.h"

enum { ERROR_BODY_BYTES_MAX = 64 * 1024 };

/* How an attempt ended, for the worker's health. */
enum conduct {
    CONDUCT_NONE, /* the client's doing, or the worker was only busy */
    CONDUCT_SERVED,
    CONDUCT_SUSPECT, /* it failed, but the request may be what breaks any worker */
    CONDUCT_FAULT,
    CONDUCT_UNREACHABLE,
};

static struct relay *owner(struct http_fetch *fetch)
{
    return CONTAINER_OF(fetch, struct relay, fetch);
}

static void judge(struct relay *relay, enum conduct conduct, int64_t now_us)
{
    struct fleet *fleet = relay->lane->router->fleet;
    struct upstream *worker = relay->worker;
    if (conduct == CONDUCT_SUSPECT) {
        relay->suspects[relay->suspect_count++] = worker->identity;
    } else if (conduct == CONDUCT_FAULT) {
        fleet_blame(fleet, worker, now_us);
    } else if (conduct == CONDUCT_UNREACHABLE) {
        worker->counts.faults++;
        fleet_probed(fleet, worker, PROBE_UNREACHABLE, now_us);
    } else if (conduct == CONDUCT_SERVED) {
        health_served(&worker->engine->health, now_us);
    }
}

/* Another worker has taken the request, so the request was not to blame. Under the lock. */
static void convict_suspects(struct relay *relay, int64_t now_us)
{
    struct fleet *fleet = relay->lane->router->fleet;
    for (; relay->suspect_count; relay->suspect_count--) {
        struct upstream *suspect = fleet_find(fleet, relay->suspects[relay->suspect_count - 1]);
        if (suspect)
            fleet_blame(fleet, suspect, now_us);
    }
}

/* While the placement still keeps the worker alive. */
static void note_ending(const struct relay *relay, enum route_outcome outcome)
{
    const struct ending ending = {
        .model = buf_str(&relay->model),
        .api = relay->api,
        .trail = &relay->trail,
        .request = &relay->placement.request,
        .worker = relay->worker,
        .usage = &relay->reply.usage,
        .outcome = outcome,
        .earlier_attempts = relay->failed_attempts,
        .arrived_us = relay->arrived_us,
        .now_us = clock_now_us(),
    };
    insight_note(relay->lane->router->insight, &ending);
}

/* The one place where an attempt gives back its connection and its load. */
static void end_attempt(struct relay *relay, enum route_outcome outcome, enum conduct conduct)
{
    if (!relay->in_route)
        return;
    struct fleet *fleet = relay->lane->router->fleet;
    struct route_request *request = &relay->placement.request;
    route_prefetch(fleet->route, &relay->key);
    http_fetch_cancel(&relay->fetch);
    reply_watch_end(&relay->reply, relay->lane->jreader);
    if (outcome == ROUTE_SERVED)
        upstream_complete_usage(relay->worker, relay->api, request->cached_tokens,
                                &relay->reply.usage);
    if (outcome == ROUTE_REFUSED && request->prefills)
        sharing_refused(relay->lane->router->sharing, relay->worker, request);
    note_ending(relay, outcome);
    const struct reply_usage *usage = &relay->reply.usage;
    const struct route_result result = {.outcome = outcome,
                                        .prompt_tokens = usage->prompt_tokens,
                                        .cached_tokens = usage->cached_tokens,
                                        .output_tokens = usage->output_tokens};

    int64_t now_us = fleet_lock(fleet);
    list_remove(&relay->placement.link);
    if (relay->worker) {
        struct worker_counts *counts = &relay->worker->counts;
        counts->requests++;
        if (usage->prompt_tokens >= 0 && usage->cached_tokens >= 0) {
            counts->prompt_tokens += (uint64_t)usage->prompt_tokens;
            counts->cached_tokens += (uint64_t)usage->cached_tokens;
            counts->predicted_tokens += (uint64_t)MIN(request->cached_tokens, usage->prompt_tokens);
        }
        judge(relay, conduct, now_us);
    }
    if (conduct == CONDUCT_SERVED)
        convict_suspects(relay, now_us);
    if (relay->placement.worker)
        relay->placement.worker->placements--;
    relay->placement.worker = nullptr;
    route_finish(fleet->route, request, &result, now_us);
    fleet_unlock(fleet, now_us);
    relay->in_route = false;
    relay->worker = nullptr;
}

void attempt_cancel(struct relay *relay)
{
    end_attempt(relay, ROUTE_CANCELLED, CONDUCT_NONE);
}

static int status_of(const struct relay *relay)
{
    return relay->reply.error_status ? relay->reply.error_status : relay->status;
}

static bool is_worth_retrying(const struct relay *relay)
{
    int status = status_of(relay);
    return status == 429 || (status >= 500 && status != 501);
}

static bool hides_usage(const struct relay *relay)
{
    return relay->splices.hides_usage && relay->reply.streamed;
}

static void on_head(struct http_fetch *fetch, const struct http_head *head)
{
    struct relay *relay = owner(fetch);
    struct buf *headers = &relay->reply_headers;
    relay->status = head->status;
    relay->length = head->length;
    reply_watch_init(&relay->reply,
                     str_starts(http_header_value(head, "content-type"), "text/event-stream"));
    relay->reply.wants_id = relay->api == API_RESPONSES && head->status == 200;
    relay->reply.opens_with_output = relay->worker->engine->kind == UPSTREAM_WARMPATH;
    if (hides_usage(relay))
        relay->length = HTTP_LENGTH_UNKNOWN;
    buf_clear(&relay->error_body);
    buf_clear(headers);
    headers_put_passing(headers, head, true);
    buf_append(headers, relay->request_headers.data, relay->id_line_len);
    semantic_call_on_head(relay->semantic, head->status, relay->reply.streamed, headers);
    buf_put(headers, STR("x-warmpath-worker: "));
    buf_put(headers, str_from(relay->worker->tag));
    buf_put(headers, STR("\r\n"));
}

/* The head waits for the body's first bytes: an engine may send it at once and die in prefill. */
static void commit(struct relay *relay)
{
    relay->committed = true;
    http_call_set_alarm(relay->call, -1);
    http_reply_begin(relay->call, relay->status, buf_str(&relay->reply_headers), relay->length);
    http_reply_write(relay->call, buf_str(&relay->error_body));
    buf_free(&relay->reply_headers);
    buf_free(&relay->request_headers);
    if (!http_fetch_sending(&relay->fetch))
        http_call_drop_body(relay->call);
    if (!relay->reply.streamed)
        relay->fetch.silence_max_us = relay->lane->router->config.gap_timeout_us;
}

static void note_first_token(struct relay *relay)
{
    struct router *router = relay->lane->router;
    int64_t now_us = fleet_lock(router->fleet);
    route_first_token(router->fleet->route, &relay->placement.request, now_us);
    convict_suspects(relay, now_us);
    fleet_unlock(router->fleet, now_us);
    relay->trail.first_token_us = now_us - relay->arrived_us;
    histogram_add(&relay->lane->counters.first_token, relay->trail.first_token_us);
    relay->fetch.silence_max_us = router->config.gap_timeout_us;
}

static void note_response(struct relay *relay)
{
    struct router *router = relay->lane->router;
    const struct response_owner owner = {response_id_of(str_from(relay->reply.id)),
                                         relay->worker->identity, relay->placement.request.tenant};
    int64_t now_us = fleet_lock(router->fleet);
    responses_add(&router->fleet->responses, &owner);
    fleet_unlock(router->fleet, now_us);
    sharing_stored(router->sharing, &owner);
    relay->response_noted = true;
}

static void on_body(struct http_fetch *fetch, struct str data, bool last)
{
    struct relay *relay = owner(fetch);
    bool had_first_token = relay->reply.first_token;
    reply_watch_feed(&relay->reply, relay->lane->jreader, data);
    semantic_call_on_body(relay->semantic, data);
    if (!relay->committed) {
        if (is_worth_retrying(relay) && relay->error_body.len + data.len <= ERROR_BODY_BYTES_MAX) {
            buf_put(&relay->error_body, data);
            return;
        }
        commit(relay);
    }
    if (hides_usage(relay))
        data = splice_usage_pass(&relay->usage_filter, relay->lane->jreader, data);
    http_reply_write(relay->call, data);
    if (!last && !http_reply_flush(relay->call)) {
        relay->held_up = true;
        http_fetch_pause(fetch, true);
    }

    /* Read before writing, so that the lanes do not pass this cache line around. */
    if (!atomic_load_explicit(&relay->worker->advanced, memory_order_relaxed))
        relay->worker->advanced = true;
    if (relay->reply.first_token && !had_first_token)
        note_first_token(relay);
    if (relay->reply.id[0] && !relay->response_noted)
        note_response(relay);
}

/* The client has part of a reply, so it must see a failure, and never a clean end. */
static void break_off(struct relay *relay, int failure)
{
    log_warn("worker %s broke off a reply: %s", relay->worker->name, relay->fetch.problem);
    if (reply_watch_between_events(&relay->reply) && relay->length == HTTP_LENGTH_UNKNOWN) {
        struct buf event = {};
        api_error_event(&event, relay->api, 502, "worker_failed",
                        "the worker failed in the middle of its answer");
        http_reply_write(relay->call, buf_str(&event));
        buf_free(&event);
    }
    /* Its silence is timed only while the router reads, so that is always its own. */
    bool excused = relay->held_up && failure != UV_ETIMEDOUT;
    end_attempt(relay, ROUTE_CANCELLED, excused ? CONDUCT_NONE : CONDUCT_FAULT);
    http_reply_abort(relay->call);
    relay_free(relay, 502);
}

/* Failed connections are always retried, since they cost a fleet nothing. Error replies and
 * timeouts draw on the lane's credit, so that an overloaded fleet is not sent everything thrice. */
static void retry(struct relay *relay, int failure)
{
    struct lane *lane = relay->lane;
    bool reached = relay->fetch.reached, costly = reached && (!failure || failure == UV_ETIMEDOUT);
    bool busy = !failure && (status_of(relay) == 429 || status_of(relay) == 503);
    bool our_shortage = http_failure_is_shortage(failure);
    log_debug("worker %s failed a request: %s", relay->worker->name,
              failure ? relay->fetch.problem : "it answered with an error");
    relay->failure = failure;
    /* Two workers that die on one request may have died of it. */
    bool is_poison =
        (reached || relay->fetch.resent) && failure && !costly && ++relay->broken_attempts == 2;
    end_attempt(relay, ROUTE_REFUSED,
                busy || our_shortage ? CONDUCT_NONE
                : reached            ? CONDUCT_SUSPECT
                                     : CONDUCT_UNREACHABLE);

    if (our_shortage) {
        relay_refuse(relay, 503, "overloaded", "the router has run out of connections or memory");
    } else if (++relay->failed_attempts == ROUTE_TRIES_MAX || is_poison ||
               (costly && lane->retry_credit < 1)) {
        relay_give_up(relay);
    } else {
        lane->retry_credit -= costly;
        relay_submit(relay);
    }
}

static void on_end(struct http_fetch *fetch, int failure)
{
    struct relay *relay = owner(fetch);
    if (!failure && fetch->unframed && relay->reply.streamed && !relay->reply.finished)
        failure = UV_EOF; /* as `problem` says */
    if (relay->usage_filter.failed)
        failure = UV_ENOMEM;
    if (!relay->committed && (failure || is_worth_retrying(relay))) {
        retry(relay, failure);
    } else if (failure) {
        break_off(relay, failure);
    } else {
        if (!relay->committed)
            commit(relay);
        http_reply_write(relay->call, splice_usage_rest(&relay->usage_filter));
        semantic_call_on_success(relay->semantic);
        bool served = status_of(relay) < 300;
        /* Learn first: the client's next turn may arrive the moment that this one ends. */
        end_attempt(relay, served ? ROUTE_SERVED : ROUTE_REFUSED,
                    served ? CONDUCT_SERVED : CONDUCT_NONE);
        http_reply_end(relay->call);
        relay_free(relay, relay->status);
    }
}

void attempt_check(struct relay *relay)
{
    if (relay->worker->engine->is_frozen && !relay->placement.request.pinned) {
        relay->fetch.problem = "it has stopped answering";
        retry(relay, UV_ECONNABORTED);
    } else {
        http_call_set_alarm(relay->call, relay->lane->router->config.health_interval_us);
    }
}

void attempt_start(struct relay *relay)
{
    static const struct http_fetch_events events = {on_head, on_body, on_end};
    struct lane *lane = relay->lane;
    const struct config *config = &lane->router->config;
    const struct route_request *request = &relay->placement.request;
    relay->worker = relay->placement.worker;
    if (relay->failed_attempts)
        counter_add(&lane->counters.retries, 1);
    if (request->prefills)
        sharing_sent(lane->router->sharing, relay->worker, &relay->key);

    relay->request_headers.len -= relay->rank_line_len;
    relay->rank_line_len = ranks_put_header(&relay->request_headers, relay->worker);
    http_call_set_alarm(relay->call, config->health_interval_us);
    relay->fetch = (struct http_fetch){
        .events = &events,
        .method = relay->call->head->method,
        .target = relay->call->head->target,
        .headers = buf_str(&relay->request_headers),
        .body = buf_str(&relay->call->body),
        .silence_max_us =
            request->streams ? config->first_token_timeout_us : config->reply_timeout_us,
    };
    int failure = http_fetch_start(&relay->fetch, lane_pool(lane, relay->worker));
    if (failure)
        retry(relay, failure);
}
