#include "bench/overhead/driver.h"

#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/printable.h"
#include "common/random.h"
#include "router/cli/children.h"

constexpr int64_t SILENCE_US = 60 * SECOND_US;
constexpr size_t BODIES_BYTES_MAX = 64 * MIB;
enum { QUOTED_BYTES = 160 };

struct driven {
    struct http_fetch fetch;
    struct list link;
    struct driver *driver;
    size_t body;
    int64_t due_us;
    int status;
    bool answered, line_ended;
};

static struct driven *owner(struct http_fetch *fetch)
{
    return CONTAINER_OF(fetch, struct driven, fetch);
}

static void fail(struct driver *driver, const char *format, ...) PRINTF_LIKE(2);

/* The first cause is kept. */
static void fail(struct driver *driver, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    if (!driver->failed)
        error_vset(&driver->error, format, args);
    va_end(args);
    driver->failed = true;
}

static void mark_answered(struct driven *call)
{
    if (call->answered)
        return;
    call->answered = true;
    call->driver->unanswered--;
    call->driver->lent[call->body] = false;
}

static void release(struct driven *call)
{
    mark_answered(call);
    call->driver->open--;
    list_remove(&call->link);
    free(call);
}

static void on_head(struct http_fetch *fetch, const struct http_head *head)
{
    owner(fetch)->status = head->status;
}

static void on_body(struct http_fetch *fetch, struct str data, bool)
{
    struct driven *call = owner(fetch);
    char quoted[QUOTED_BYTES];
    if (call->status != HTTP_STATUS_OK) {
        fail(call->driver, "HTTP %d: %s", call->status,
             printable_copy(quoted, sizeof quoted, data));
        return;
    }
    for (size_t i = 0; i < data.len; i++) {
        bool ends_event = data.data[i] == '\n' && call->line_ended;
        call->line_ended = data.data[i] == '\n';
        call->driver->events += ends_event;
        if (ends_event)
            mark_answered(call);
    }
}

static void on_end(struct http_fetch *fetch, int status)
{
    struct driven *call = owner(fetch);
    struct driver *driver = call->driver;
    if (status)
        fail(driver, "%s", uv_strerror(status));
    else if (!call->answered)
        fail(driver, "HTTP %d without the worker's stream", call->status);
    else if (driver->stub->holding)
        fail(driver, "a stream ended before the worker ended it");
    else if (driver->latencies_us)
        driver->latencies_us[driver->latency_count++] = (double)(clock_now_us() - call->due_us);
    release(call);
}

/* A body must be free. */
static void send_next(struct driver *driver, int64_t due_us)
{
    static const struct http_fetch_events events = {on_head, on_body, on_end};
    do
        driver->next_body = (driver->next_body + 1) % driver->body_count;
    while (driver->lent[driver->next_body]);
    struct corpus_body *body = &driver->bodies[driver->next_body];
    corpus_vary(body, driver->stamp++);

    struct driven *call = malloc(sizeof *call);
    if (!call) {
        fail(driver, "out of memory");
        return;
    }
    *call = (struct driven){{&events, STR("POST"), str_from(corpus_api_paths[driver->api]),
                             HTTP_TYPE_JSON, buf_str(&body->text), .silence_max_us = SILENCE_US},
                            .driver = driver,
                            .body = driver->next_body,
                            .due_us = due_us};
    list_append(&driver->calls, &call->link);
    driver->lent[call->body] = true;
    driver->unanswered++;
    driver->open++;
    int status = http_fetch_start(&call->fetch, &driver->pool);
    if (status)
        on_end(&call->fetch, status);
}

/* Never sleeps, or a proxy would pay for waking us, and our own waking would count as its latency.
 * False once the job has failed. */
static bool turn(struct driver *driver)
{
    if (children_interrupted())
        fail(driver, "interrupted");
    if (!driver->failed)
        uv_run(driver->loop, UV_RUN_NOWAIT);
    sched_yield(); /* for a machine with one core */
    return !driver->failed;
}

/* Returns how the job went. After a failure nothing is left open. */
static int conclude(struct driver *driver)
{
    if (!driver->failed)
        return 0;
    LIST_EACH (link, &driver->calls) {
        struct driven *call = CONTAINER_OF(link, struct driven, link);
        http_fetch_cancel(&call->fetch);
        release(call);
    }
    driver->stub->holding = driver->failed = false;
    stub_end_streams(driver->stub);
    return -1;
}

static int await_all(struct driver *driver)
{
    while (driver->open && turn(driver)) {
    }
    return conclude(driver);
}

int driver_open_connections(struct driver *driver)
{
    uv_update_time(driver->loop);
    while (driver->open < driver->body_count && !driver->failed)
        send_next(driver, 0);
    return await_all(driver);
}

int driver_saturate(struct driver *driver, int64_t for_us, size_t *count)
{
    int64_t end_us = clock_now_us() + for_us;
    *count = 0;
    uv_update_time(driver->loop);
    do {
        for (; driver->open < (for_us ? DRIVER_AT_ONCE : 1) && !driver->failed; ++*count)
            send_next(driver, 0);
    } while (turn(driver) && clock_now_us() < end_us);
    return await_all(driver);
}

int driver_pace(struct driver *driver, double gap_us, size_t count, double *latencies_us)
{
    uint64_t random = count;
    double due_us = (double)clock_now_us();
    driver->latencies_us = latencies_us;
    driver->latency_count = 0;
    for (size_t sent = 0; (sent < count || driver->open) && !driver->failed;) {
        int64_t at_us = (int64_t)due_us;
        if (sent < count && driver->unanswered < driver->body_count && at_us <= clock_now_us()) {
            send_next(driver, at_us);
            due_us -= gap_us * log(1 - random_unit(&random));
            sent++;
        }
        turn(driver);
    }
    driver->latencies_us = nullptr;
    return conclude(driver);
}

int driver_open_streams(struct driver *driver, size_t count)
{
    driver->stub->holding = true;
    do {
        while (driver->open < count && driver->unanswered < DRIVER_AT_ONCE && !driver->failed)
            send_next(driver, 0);
    } while (turn(driver) && (driver->unanswered || driver->open < count));
    return conclude(driver);
}

int driver_pass_tokens(struct driver *driver)
{
    driver->events = 0;
    stub_send_tokens(driver->stub);
    while (driver->events < driver->open && turn(driver)) {
    }
    return conclude(driver);
}

int driver_end_streams(struct driver *driver)
{
    driver->stub->holding = false;
    stub_end_streams(driver->stub);
    return await_all(driver);
}

static void hang_up(struct driver *driver)
{
    http_pool_clear(&driver->pool);
    while (driver->pool.links)
        uv_run(driver->loop, UV_RUN_ONCE);
    url_free(&driver->url);
}

int driver_aim(struct driver *driver, uint16_t port)
{
    char address[32];
    snprintf(address, sizeof address, "127.0.0.1:%u", port);
    hang_up(driver);
    return url_parse(&driver->url, address, "http", "80", &driver->error);
}

static void drop_bodies(struct driver *driver)
{
    for (; driver->body_count; driver->body_count--)
        buf_free(&driver->bodies[driver->body_count - 1].text);
}

int driver_load(struct driver *driver, const struct corpus_shape *shape)
{
    drop_bodies(driver);
    driver->api = shape->api;
    driver->body_count = MIN(MAX(BODIES_BYTES_MAX / shape->bytes, (size_t)DRIVER_AT_ONCE),
                             (size_t)DRIVER_BODIES_MAX);
    for (size_t i = 0; i < driver->body_count; i++) {
        /* Staggered, so that new conversations come evenly. */
        driver->bodies[i] = (struct corpus_body){.uses = i};
        corpus_write(&driver->bodies[i], shape, i + 1);
        if (driver->bodies[i].text.failed)
            fail(driver, "out of memory for the bodies");
    }
    return conclude(driver);
}

void driver_init(struct driver *driver, uv_loop_t *loop, struct stub *stub)
{
    *driver = (struct driver){.loop = loop, .stub = stub};
    list_init(&driver->calls);
    http_pool_init(&driver->pool, loop, &driver->url, SILENCE_US);
}

void driver_free(struct driver *driver)
{
    hang_up(driver);
    drop_bodies(driver);
}
