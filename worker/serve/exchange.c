#include "worker/serve/exchange.h"

#include <inttypes.h>
#include <stdlib.h>
#include <xxhash.h>

#include "common/clock.h"
#include "common/log.h"
#include "common/random.h"
#include "worker/serve/dialect.h"

struct exchange {
    struct exchanges *owner;
    struct list link;
    struct list turn;       /* in `queued`, or among those that a delivery touched */
    struct http_call *call; /* null once the reply has ended */
    enum api api;
    struct buf headers;
    bool streaming, blocked;

    /* A pool thread's while `intake` is set. */
    uv_work_t work;
    struct intake *intake;
    struct buf body; /* the client's, and later what is being sent back */
    struct request request;
    struct refusal refusal; /* status 0 if there is none */

    struct answer answer;
    struct runner_task *tasks; /* one for each choice */
    uint32_t tasks_open;
};

int exchanges_init(struct exchanges *exchanges)
{
    list_init(&exchanges->all);
    list_init(&exchanges->queued);
    for (size_t i = 0; i < EXCHANGE_READERS; i++) {
        exchanges->idle[exchanges->idle_count++] = &exchanges->intakes[i];
        if (intake_init(&exchanges->intakes[i], exchanges->served))
            return -1;
    }
    return 0;
}

void exchanges_free(struct exchanges *exchanges)
{
    while (exchanges->idle_count)
        intake_free(exchanges->idle[--exchanges->idle_count]);
}

/* ---- Ending ---- */

/* Frees the exchange if nothing needs it any more. */
static void settle(struct exchange *exchange)
{
    if (exchange->call || exchange->intake || exchange->tasks_open)
        return;
    list_remove(&exchange->link);
    list_remove(&exchange->turn);
    answer_free(&exchange->answer);
    request_free(&exchange->request);
    buf_free(&exchange->headers);
    buf_free(&exchange->body);
    free(exchange->tasks);
    free(exchange);
}

/* For every end of a reply. */
static void let_go(struct exchange *exchange)
{
    exchange->call = nullptr;
    for (uint32_t i = 0; exchange->tasks_open && i < exchange->answer.choice_count; i++)
        runner_cancel(exchange->owner->runner, &exchange->tasks[i]);
}

static void fail(struct exchange *exchange, const struct refusal *refusal)
{
    struct http_call *call = exchange->call;
    if (!call)
        return;
    log_debug("a request failed with status %d", refusal->status);
    if (exchange->streaming) {
        struct buf event = {};
        api_error_event(&event, exchange->api, refusal->status, refusal->code,
                        refusal->error.message);
        http_reply_write(call, buf_str(&event));
        (event.failed ? http_reply_abort : http_reply_end)(call);
        buf_free(&event);
    } else {
        http_reply_error(call, refusal->status, buf_str(&exchange->headers), refusal->code, "%s",
                         refusal->error.message);
    }
    let_go(exchange);
}

static void fail_no_memory(struct exchange *exchange)
{
    struct refusal refusal;
    refuse_no_memory(&refusal);
    fail(exchange, &refusal);
}

static void on_gone(void *owner)
{
    struct exchange *exchange = owner;
    bool queued = !list_empty(&exchange->turn);
    exchange->owner->unread -= queued;
    let_go(exchange);
    settle(exchange);
}

/* ---- Replying ---- */

/* Says whether `body` is whole and the reply may begin; if not, it has failed. */
static bool add_type(struct exchange *exchange, struct str type)
{
    if (!exchange->body.failed)
        buf_put(&exchange->headers, type);
    if (exchange->body.failed || exchange->headers.failed)
        fail_no_memory(exchange);
    return exchange->call;
}

static void send_whole(struct exchange *exchange)
{
    if (!add_type(exchange, HTTP_TYPE_JSON))
        return;
    http_reply(exchange->call, 200, buf_str(&exchange->headers), buf_str(&exchange->body));
    let_go(exchange);
}

static void send_events(struct exchange *exchange)
{
    struct str type = STR("content-type: text/event-stream\r\ncache-control: no-cache\r\n");
    if (!add_type(exchange, exchange->streaming ? STR("") : type))
        return;
    if (!exchange->streaming)
        http_reply_begin(exchange->call, 200, buf_str(&exchange->headers), HTTP_LENGTH_UNKNOWN);
    exchange->streaming = true;
    http_reply_write(exchange->call, buf_str(&exchange->body));
    if (exchange->answer.unfinished) {
        exchange->blocked = !http_reply_flush(exchange->call);
        return;
    }
    http_reply_end(exchange->call);
    let_go(exchange);
}

/* Sends what is due of the answer. */
static void send_news(struct exchange *exchange)
{
    struct answer *answer = &exchange->answer;
    if (!exchange->call || (answer->unfinished && (exchange->blocked || !answer->request->streams)))
        return;
    if (!answer->unfinished) {
        struct usage usage = answer_usage(answer);
        log_debug("answered: %" PRIu64 " prompt tokens, %" PRIu64 " cached, %" PRIu64 " generated",
                  usage.prompt_tokens, usage.cached_tokens, usage.output_tokens);
    }
    buf_clear(&exchange->body);
    dialect_write_answer(&exchange->body, exchange->api, answer);
    if (!answer->request->streams)
        send_whole(exchange);
    else if (exchange->body.len || exchange->body.failed)
        send_events(exchange);
}

static void on_drained(void *owner)
{
    struct exchange *exchange = owner;
    exchange->blocked = false;
    send_news(exchange);
    settle(exchange);
}

static void take_event(struct exchange *exchange, const struct runner_event *event)
{
    exchange->tasks_open -= runner_event_is_last(event);
    struct choice *choice = &exchange->answer.choices[event->task - exchange->tasks];
    if (!exchange->call || choice->finish != CHOICE_UNFINISHED)
        return;
    if (event->kind != RUNNER_TOKEN) {
        int status = event->kind == RUNNER_INVALID ? 400 : 503;
        fail(exchange, &(struct refusal){.status = status, .error = event->task->refusal});
        return;
    }
    choice->cached_tokens = event->cached_tokens;
    struct refusal refusal;
    if (answer_push(&exchange->answer, choice, event->token, event->finish, &refusal))
        fail(exchange, &refusal);
    else if (choice->finish != CHOICE_UNFINISHED)
        runner_cancel(exchange->owner->runner, event->task);
}

void exchanges_deliver(const struct runner_delivery *delivery)
{
    struct list touched;
    list_init(&touched);
    const struct runner_event *events = (const struct runner_event *)delivery->events.data;
    for (size_t i = 0; i < delivery->events.len / sizeof *events; i++) {
        struct exchange *exchange = events[i].task->owner;
        take_event(exchange, &events[i]);
        if (list_empty(&exchange->turn))
            list_append(&touched, &exchange->turn);
    }
    LIST_EACH (link, &touched) {
        struct exchange *exchange = CONTAINER_OF(link, struct exchange, turn);
        list_remove(link);
        send_news(exchange);
        settle(exchange);
    }
}

/* ---- Starting ---- */

static struct engine_request engine_request_for(const struct request *request, uint32_t choice)
{
    uint32_t prompt = choice / request->samples, start = request_prompt_start(request, prompt);
    /* A prompt in a batch gets the answers that it would get alone. */
    uint64_t state = request->seed;
    uint64_t seed = random_next(&state) + choice % request->samples;
    struct engine_request result = {
        .prompt = (const int32_t *)request->tokens.data + start,
        .prompt_tokens = request->prompt_ends[prompt] - start,
        .marks = (const struct engine_mark *)request->marks.data,
        .mark_count = prompt ? 0 : request->marks.len / sizeof(struct engine_mark),
        .public_tokens = request->public_tokens[prompt],
        .retention = request_retention(request, prompt),
        .output_tokens_max = request->output_tokens_max,
        .ignore_eos = request->ignore_eos,
        .sampling = request->sampling,
        .seed = random_next(&seed),
    };
    memcpy(result.scope, request->scope, sizeof result.scope);
    return result;
}

/* Refuses if the engine's queue, with `unread` more, is full. */
static int check_room(const struct exchanges *exchanges, size_t unread, struct refusal *refusal)
{
    struct engine_stats stats;
    runner_stats(exchanges->runner, &stats);
    size_t waiting = unread + stats.waiting;
    if (waiting < exchanges->waiting_max)
        return 0;
    return refuse_as(refusal, 429, "queue_full",
                     "the queue is full: %zu requests are waiting, and --max-waiting is %zu",
                     waiting, exchanges->waiting_max);
}

static void generate(struct exchange *exchange)
{
    struct exchanges *exchanges = exchange->owner;
    struct answer *answer = &exchange->answer;
    /* Those read before it counted as one each until then, and may have many choices. */
    if (check_room(exchanges, 0, &exchange->refusal)) {
        fail(exchange, &exchange->refusal);
        return;
    }
    if (answer_init(answer, exchanges->served, &exchange->request, random_next(&exchanges->random),
                    clock_unix_us() / SECOND_US) ||
        !(exchange->tasks = calloc(answer->choice_count, sizeof *exchange->tasks))) {
        fail_no_memory(exchange);
        return;
    }
    for (uint32_t i = 0; i < answer->choice_count; i++) {
        exchange->tasks[i].request = engine_request_for(&exchange->request, i);
        exchange->tasks[i].owner = exchange;
    }
    exchange->tasks_open = answer->choice_count;
    runner_submit(exchanges->runner, exchange->tasks, answer->choice_count);
}

static void read_on_pool(uv_work_t *work)
{
    struct exchange *exchange = CONTAINER_OF(work, struct exchange, work);
    int failed = dialect_read(exchange->intake, exchange->api, &exchange->body, &exchange->request,
                              &exchange->refusal);
    buf_free(&exchange->body);
    if (!failed && !api_prefills(exchange->api))
        dialect_write_count(&exchange->body, exchange->api, exchange->intake->served,
                            &exchange->request);
}

static void read_queued(struct exchanges *exchanges);

static void after_read(uv_work_t *work, int)
{
    struct exchange *exchange = CONTAINER_OF(work, struct exchange, work);
    struct exchanges *exchanges = exchange->owner;
    exchanges->idle[exchanges->idle_count++] = exchange->intake;
    exchanges->unread--;
    exchange->intake = nullptr;

    if (exchange->call)
        http_call_drop_body(exchange->call);
    if (exchange->refusal.status)
        fail(exchange, &exchange->refusal);
    if (exchange->call)
        (api_prefills(exchange->api) ? generate : send_whole)(exchange);
    settle(exchange);
    read_queued(exchanges);
}

static void read_queued(struct exchanges *exchanges)
{
    LIST_EACH (link, &exchanges->queued) {
        if (!exchanges->idle_count)
            return;
        struct exchange *exchange = CONTAINER_OF(link, struct exchange, turn);
        list_remove(link);
        exchange->intake = exchanges->idle[--exchanges->idle_count];
        uv_queue_work(exchanges->loop, &exchange->work, read_on_pool, after_read);
    }
}

void exchanges_accept(struct exchanges *exchanges, struct http_call *call, enum api api,
                      struct str headers)
{
    struct refusal full;
    if (check_room(exchanges, exchanges->unread, &full)) {
        http_reply_error(call, full.status, headers, full.code, "%s", full.error.message);
        return;
    }
    struct exchange *exchange = calloc(1, sizeof *exchange);
    if (!exchange) {
        http_reply_error(call, 503, headers, nullptr, "the worker is out of memory");
        return;
    }
    exchange->owner = exchanges;
    exchange->call = call;
    exchange->api = api;
    buf_put(&exchange->headers, headers);
    exchange->body = call->body;
    call->body = (struct buf){};
    exchange->request.seed = random_next(&exchanges->random);
    struct str tenant = http_header_value(call->head, API_TENANT_HEADER);
    exchange->request.retention.tenant = XXH3_64bits(tenant.data, tenant.len);
    call->owner = exchange;
    call->on_gone = on_gone;
    call->on_drained = on_drained;

    list_append(&exchanges->all, &exchange->link);
    list_append(&exchanges->queued, &exchange->turn);
    exchanges->unread++;
    read_queued(exchanges);
}

void exchanges_abandon(struct exchanges *exchanges, const struct refusal *refusal)
{
    exchanges->runner = nullptr;
    LIST_EACH (link, &exchanges->all) {
        struct exchange *exchange = CONTAINER_OF(link, struct exchange, link);
        exchange->tasks_open = 0;
        fail(exchange, refusal);
        settle(exchange);
    }
}
