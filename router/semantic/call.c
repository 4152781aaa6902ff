#include "router/semantic/call.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/log.h"
#include "common/random.h"
#include "proto/http_get.h"
#include "router/upstream/relay.h"

#define HEADER "x-warmpath-semantic-cache"
constexpr int64_t WARNING_INTERVAL_US = 10 * SECOND_US;
constexpr double FLOAT_MAX = 1e30;

/* What the thread pool works on. It outlives a call that ends meanwhile. */
struct job {
    uv_work_t work;
    struct semantic_call *call; /* null once the job is on its own, and frees itself */
    struct semantic_store *store;
    uint64_t generation;
    bool queued, searches;
    struct semantic_probe probe;
    struct semantic_entry *entry; /* that was found, or is to be added */
    double similarity;
    struct wording_word words[WORDING_WORDS_MAX];
    float vector[];
};

struct semantic_call {
    struct semantic *semantic;
    struct relay *relay;
    struct semantic_owner owner;
    struct semantic_question question;
    bool bypasses, refreshes, stream_usage;

    struct http_call relay_hooks; /* its owner and events, which are ours while we look */
    struct buf embedder_body;
    struct http_get embedding;
    struct job *job;
    struct semantic_reading reading;
};

/* ---- Jobs ---- */

static void job_free(struct job *job)
{
    semantic_entry_release(job->entry);
    free(job);
}

/* Null unless the reply holds a vector. */
static struct job *job_new(struct semantic_call *call, const struct jvalue *reply)
{
    const struct jvalue *numbers = jvalue_get(jvalue_first(jvalue_get(reply, "data")), "embedding");
    if (!jvalue_is(numbers, JVALUE_ARRAY) || numbers->count > SEMANTIC_DIMENSIONS_MAX)
        return nullptr;
    struct job *job = calloc(1, sizeof *job + numbers->count * sizeof *job->vector);
    if (!job)
        return nullptr;
    job->call = call;
    job->store = call->semantic->store;
    job->generation = semantic_store_counts(job->store).generation;
    job->searches = !call->refreshes;
    job->probe.vector = job->vector;
    job->probe.wording = (struct wording){job->words, call->question.word_count};
    memcpy(job->words, call->question.words, sizeof job->words);
    memcpy(job->probe.context, call->question.context, sizeof job->probe.context);
    JVALUE_EACH (number, numbers) {
        double value = jvalue_number(number, NAN);
        job->vector[job->probe.dimensions++] = fabs(value) < FLOAT_MAX ? (float)value : NAN;
    }
    return job;
}

static void job_abandon(struct semantic_call *call)
{
    struct job *job = call->job;
    call->job = nullptr;
    if (job && job->queued) {
        job->call = nullptr;
        uv_cancel((uv_req_t *)&job->work);
    } else if (job) {
        job_free(job);
    }
}

static void search(uv_work_t *work)
{
    struct job *job = CONTAINER_OF(work, struct job, work);
    if (!semantic_probe_finish(&job->probe))
        job->probe.dimensions = 0;
    else if (job->searches)
        job->entry = semantic_store_find(job->store, &job->probe, clock_now_us(), &job->similarity);
}

static void add(uv_work_t *work)
{
    struct job *job = CONTAINER_OF(work, struct job, work);
    semantic_store_add(job->store, &job->probe, job->entry, job->generation);
    job->entry = nullptr;
}

static void on_added(uv_work_t *work, int)
{
    job_free(CONTAINER_OF(work, struct job, work));
}

/* ---- Looking ---- */

static void end_lookup(struct semantic_call *call, enum semantic_result result)
{
    struct http_call *http = call->relay->call;
    call->semantic->results[result]++;
    http_call_set_alarm(http, -1);
    http->owner = call->relay_hooks.owner;
    http->on_alarm = call->relay_hooks.on_alarm;
    http->on_gone = call->relay_hooks.on_gone;
    http->on_drained = call->relay_hooks.on_drained;
    http_get_cancel(&call->embedding);
    buf_free(&call->embedder_body);
}

static void fail(struct semantic_call *call, const char *problem)
{
    struct semantic *semantic = call->semantic;
    int64_t now_us = clock_now_us();
    if (now_us >= semantic->next_warning_us) {
        semantic->next_warning_us = now_us + WARNING_INTERVAL_US;
        log_warn("the semantic cache is missing for want of embeddings from %s: %s",
                 semantic->url.authority, problem);
    }
    job_abandon(call);
    end_lookup(call, SEMANTIC_FAILURE);
    relay_submit(call->relay);
}

static void answer(struct semantic_call *call)
{
    struct relay *relay = call->relay;
    const struct job *job = call->job;
    const struct semantic_reply_form form = {relay->api, relay->placement.request.streams,
                                             call->stream_usage, random_next(&relay->lane->random),
                                             clock_unix_us() / SECOND_US};
    struct buf headers = {}, body = {};
    semantic_answer_write(&body, &job->entry->answer, &form);
    buf_put(&headers, form.streams ? STR("content-type: text/event-stream; charset=utf-8\r\n")
                                   : HTTP_TYPE_JSON);
    buf_append(&headers, relay->request_headers.data, relay->id_line_len);
    buf_printf(&headers, HEADER ": hit\r\nx-warmpath-similarity: %.4f\r\nage: %" PRId64 "\r\n",
               job->similarity, (clock_now_us() - job->entry->stored_us) / SECOND_US);
    if (headers.failed || body.failed) {
        fail(call, "out of memory");
    } else {
        end_lookup(call, SEMANTIC_HIT);
        http_reply(relay->call, 200, buf_str(&headers), buf_str(&body));
        relay_free(relay, 200);
    }
    buf_free(&headers);
    buf_free(&body);
}

static void on_searched(uv_work_t *work, int)
{
    struct job *job = CONTAINER_OF(work, struct job, work);
    struct semantic_call *call = job->call;
    job->queued = false;
    if (!call) {
        job_free(job);
    } else if (!job->probe.dimensions) {
        fail(call, "its vector is empty, zero or not numbers");
    } else if (job->entry) {
        answer(call);
    } else {
        end_lookup(call, SEMANTIC_MISS);
        relay_submit(call->relay);
    }
}

static void on_embedding(struct http_get *embedding)
{
    struct semantic_call *call = CONTAINER_OF(embedding, struct semantic_call, embedding);
    struct lane *lane = call->relay->lane;
    struct error error;
    if (embedding->status < 0) {
        fail(call, embedding->fetch.problem ? embedding->fetch.problem : "out of memory");
    } else if (embedding->status != 200) {
        error_set(&error, "status %d", embedding->status);
        fail(call, error.message);
    } else if (!(call->job =
                     job_new(call, jreader_borrow(lane->jreader, &embedding->body, &error)))) {
        fail(call, "its reply has no data[0].embedding of up to 8,192 numbers");
    } else {
        call->job->queued = true;
        uv_queue_work(&lane->loop, &call->job->work, search, on_searched);
    }
}

static void on_timeout(void *call)
{
    fail(call, "no answer within --semantic-timeout");
}

static void on_client_gone(void *call)
{
    relay_free(((struct semantic_call *)call)->relay, COUNTERS_CLIENT_LEFT);
}

void semantic_call_start(struct semantic_call *call)
{
    struct semantic *semantic = call->semantic;
    struct relay *relay = call->relay;
    if (call->bypasses) {
        semantic->results[SEMANTIC_BYPASS]++;
        relay_submit(relay);
        return;
    }
    struct http_pool *pool = &semantic->pools[relay->lane->number];
    if (!pool->loop) {
        http_pool_init(pool, &relay->lane->loop, &semantic->url, semantic->settings.timeout_us);
        pool->tls = semantic->tls;
    }
    call->relay_hooks = *relay->call;
    relay->call->owner = call;
    relay->call->on_gone = on_client_gone;
    relay->call->on_alarm = on_timeout;
    relay->call->on_drained = nullptr;
    http_call_set_alarm(relay->call, semantic->settings.timeout_us);

    struct buf *body = &call->embedder_body;
    buf_put(body, buf_str(&semantic->body_opening));
    buf_put(body, buf_str(&call->question.spelt));
    buf_put(body, STR("\"}"));
    if (body->failed)
        fail(call, "out of memory");
    else
        http_post_start(&call->embedding, pool, semantic->target, buf_str(&semantic->headers),
                        buf_str(body), 2 * semantic->settings.timeout_us, on_embedding);
}

/* ---- Asking ---- */

/* Gateways name their callers in many ways: api-key, x-goog-api-key, cookie, x-user-id and so on.
 */
static bool names_a_caller(struct str header)
{
    static const char *const parts[] = {
        "auth",     "key",       "token",  "secret",   "cookie", "session", "jwt",
        "identity", "user",      "client", "consumer", "tenant", "account", "org",
        "project",  "workspace", "team",   "customer", "email",  "oidc",
    };
    if (str_is(header, "user-agent") || str_contains(header, "idempotency") ||
        str_contains(header, "request-id"))
        return false;
    for (size_t i = 0; i < COUNT(parts); i++)
        if (str_contains(header, parts[i]))
            return true;
    return false;
}

/* Without tenants the worker knows who asks, and a hit would go round its checks. */
static void put_asker(struct buf *out, const struct http_call *call, struct str tenant)
{
    buf_printf(out, "%.*s %.*s\n", STR_FMT(tenant), STR_FMT(call->head->target));
    struct str fields = call->head->fields;
    for (struct http_header header; http_next_header(&fields, &header);)
        if (str_starts(header.name, "anthropic-") || (!tenant.len && names_a_caller(header.name)))
            buf_printf(out, "%.*s:%.*s\n", STR_FMT(header.name), STR_FMT(header.value));
}

struct semantic_call *semantic_call_new(struct semantic *semantic, struct relay *relay,
                                        const struct jvalue *body, struct str tenant)
{
    struct str wish = semantic ? http_header_value(relay->call->head, HEADER) : STR("");
    struct semantic_call *call =
        wish.len && !str_is_nocase(wish, "off") ? calloc(1, sizeof *call) : nullptr;
    if (!call)
        return nullptr;
    call->semantic = semantic;
    call->relay = relay;
    call->owner = (struct semantic_owner){semantic_name_hash(tenant),
                                          semantic_name_hash(buf_str(&relay->model))};
    call->refreshes = str_is_nocase(wish, "refresh");
    call->stream_usage =
        jvalue_is(jvalue_get(jvalue_get(body, "stream_options"), "include_usage"), JVALUE_TRUE);

    struct buf asker = {};
    put_asker(&asker, relay->call, tenant);
    call->bypasses = !(call->refreshes || str_is_nocase(wish, "on")) || asker.failed ||
                     !semantic_question_read(&call->question, relay->api, body, buf_str(&asker),
                                             (size_t)semantic->settings.question_bytes_max);
    buf_free(&asker);
    return call;
}

void semantic_call_free(struct semantic_call *call)
{
    if (!call)
        return;
    http_get_cancel(&call->embedding);
    job_abandon(call);
    semantic_reading_free(&call->reading);
    buf_free(&call->embedder_body);
    buf_free(&call->question.spelt);
    free(call);
}

/* ---- Keeping ---- */

void semantic_call_on_head(struct semantic_call *call, int status, bool streamed,
                           struct buf *headers)
{
    if (!call)
        return;
    buf_put(headers, call->bypasses ? STR(HEADER ": bypass\r\n") : STR(HEADER ": miss\r\n"));
    semantic_reading_free(&call->reading);
    call->reading = (struct semantic_reading){
        call->relay->api, streamed, .state = status == 200 ? SEMANTIC_READING : SEMANTIC_UNUSABLE};
}

static void keep_if_whole(struct semantic_call *call)
{
    if (call->reading.state != SEMANTIC_WHOLE)
        return;
    struct job *job = call->job;
    const struct semantic_answer whole = semantic_reading_answer(&call->reading);
    call->job = nullptr;
    job->call = nullptr;
    if ((job->entry = semantic_entry_new(&job->probe, &whole, call->owner, clock_now_us())))
        uv_queue_work(&call->relay->lane->loop, &job->work, add, on_added);
    else
        job_free(job);
}

void semantic_call_on_body(struct semantic_call *call, struct str data)
{
    if (!call || !call->job)
        return;
    semantic_reading_feed(&call->reading, call->relay->lane->jreader, data);
    keep_if_whole(call);
}

void semantic_call_on_success(struct semantic_call *call)
{
    if (!call || !call->job)
        return;
    semantic_reading_end(&call->reading, call->relay->lane->jreader);
    keep_if_whole(call);
}
