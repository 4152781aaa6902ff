#include "worker/serve/runner.h"

#include <pthread.h>
#include <stdlib.h>

#include "common/clock.h"

/* A step starts where the last one ended, even if the thread wakes this much later, so that
 * oversleeping does not slow the timing device. */
constexpr int64_t LAG_MAX_US = 2 * MILLISECOND_US;

struct runner {
    uv_async_t wake_loop;
    runner_delivery_fn *on_delivery;
    void *context;
    pthread_t thread;

    /* The engine thread's own. */
    struct engine *engine;
    struct runner_delivery filling;
    int64_t now_us;
    struct error failure; /* the loop reads it once `ready.failure` says so */

    /* Under the lock, which is never held while the engine works. */
    pthread_mutex_t lock;
    pthread_cond_t wake_engine;
    struct list inbox; /* tasks to submit or to cancel */
    uint32_t unsubmitted;
    bool snapshot_asked, stopping;
    struct runner_delivery ready;
    struct engine_stats stats;
};

static void marks_add(void *context, uint64_t key, enum engine_tier tier)
{
    struct runner_marks *marks = context;
    buf_append(&marks->keys, &key, sizeof key);
    buf_append(&marks->tiers, &(uint8_t){tier}, 1);
}

static void marks_free(struct runner_marks *marks)
{
    buf_free(&marks->keys);
    buf_free(&marks->tiers);
}

static void delivery_free(struct runner_delivery *delivery)
{
    buf_free(&delivery->events);
    marks_free(&delivery->snapshot);
    marks_free(&delivery->changes);
}

/* Moves the contents of `from` to the end of `to`, and says whether none were ever lost. */
static bool pour(struct buf *to, struct buf *from)
{
    buf_put(to, buf_str(from));
    bool whole = !to->failed && !from->failed;
    buf_clear(from);
    return whole;
}

static bool marks_pour(struct runner_marks *to, struct runner_marks *from)
{
    return pour(&to->keys, &from->keys) && pour(&to->tiers, &from->tiers);
}

/* ---- The engine's thread ---- */

/* With the lock held. */
static void add_event(struct runner *runner, struct runner_event event)
{
    buf_append(&runner->filling.events, &event, sizeof event);
    if (runner_event_is_last(&event)) {
        event.task->ended = true;
        list_remove(&event.task->link);
    }
}

/* With the lock held. Returns false if the engine must stop. */
static bool publish(struct runner *runner)
{
    struct runner_delivery *filling = &runner->filling, *ready = &runner->ready;
    bool whole = pour(&ready->events, &filling->events);
    whole &= marks_pour(&ready->changes, &filling->changes);
    if (filling->has_snapshot) {
        marks_free(&ready->snapshot);
        whole &= marks_pour(&ready->snapshot, &filling->snapshot);
        marks_free(&filling->snapshot);
        ready->has_snapshot = true;
        filling->has_snapshot = false;
    }
    if (!whole && !filling->failure) {
        error_set(&runner->failure, "out of memory");
        filling->failure = runner->failure.message;
    }
    ready->failure = filling->failure;
    uv_async_send(&runner->wake_loop);
    return !ready->failure;
}

/* With the lock held, which it releases around the engine's work. */
static void take_task(struct runner *runner)
{
    struct runner_task *task = CONTAINER_OF(runner->inbox.next, struct runner_task, link);
    list_remove(&task->link);
    bool is_new = !task->submitted, cancelled = task->cancelled;
    task->submitted = true;

    pthread_mutex_unlock(&runner->lock);
    enum engine_admission admission = ENGINE_ACCEPTED;
    if (!cancelled)
        admission = engine_submit(runner->engine, &task->request, &task->refusal);
    else if (!is_new)
        engine_cancel(runner->engine, &task->request, runner->now_us);
    pthread_mutex_lock(&runner->lock);

    runner->unsubmitted -= is_new;
    engine_stats(runner->engine, &runner->stats);
    if (cancelled) {
        add_event(runner, (struct runner_event){.task = task, .kind = RUNNER_CANCELLED});
    } else if (admission != ENGINE_ACCEPTED) {
        enum runner_event_kind kind = admission == ENGINE_FULL ? RUNNER_FULL : RUNNER_INVALID;
        add_event(runner, (struct runner_event){.task = task, .kind = kind});
    }
}

/* With the lock held, which it releases around the engine's work. */
static void take_snapshot(struct runner *runner)
{
    runner->snapshot_asked = false;
    pthread_mutex_unlock(&runner->lock);
    engine_marks_each(runner->engine, marks_add, &runner->filling.snapshot);
    runner->filling.has_snapshot = true;
    pthread_mutex_lock(&runner->lock);
}

/* With the lock held, which it releases until the step has ended. */
static void take_step(struct runner *runner)
{
    pthread_mutex_unlock(&runner->lock);
    struct engine_step step;
    int failed = engine_step(runner->engine, runner->now_us, &step, &runner->failure);
    pthread_mutex_lock(&runner->lock);
    if (failed) {
        runner->filling.failure = runner->failure.message;
        return;
    }

    engine_stats(runner->engine, &runner->stats);
    struct timespec end = {step.end_us / SECOND_US, step.end_us % SECOND_US * 1000};
    while (!runner->stopping && clock_now_us() < step.end_us)
        pthread_cond_timedwait(&runner->wake_engine, &runner->lock, &end);
    runner->now_us = MAX(step.end_us, clock_now_us() - LAG_MAX_US);

    for (size_t i = 0; i < step.output_count; i++) {
        const struct engine_output *output = &step.outputs[i];
        add_event(runner, (struct runner_event){
                              .task = CONTAINER_OF(output->request, struct runner_task, request),
                              .token = output->token,
                              .finish = output->finish,
                              .cached_tokens = output->request->cached_tokens,
                          });
    }
}

static void *run(void *argument)
{
    struct runner *runner = argument;
    pthread_mutex_lock(&runner->lock);
    while (!runner->stopping) {
        if (!list_empty(&runner->inbox)) {
            take_task(runner);
        } else if (runner->snapshot_asked && !runner->filling.has_snapshot) {
            take_snapshot(runner);
        } else if (runner->filling.events.len || runner->filling.has_snapshot) {
            if (!publish(runner))
                break;
        } else if (engine_busy(runner->engine)) {
            take_step(runner);
            if (!publish(runner))
                break;
        } else {
            pthread_cond_wait(&runner->wake_engine, &runner->lock);
            runner->now_us = MAX(runner->now_us, clock_now_us());
        }
    }
    pthread_mutex_unlock(&runner->lock);
    return nullptr;
}

/* ---- The loop's thread ---- */

static void deliver(uv_async_t *handle)
{
    struct runner *runner = CONTAINER_OF(handle, struct runner, wake_loop);
    pthread_mutex_lock(&runner->lock);
    struct runner_delivery delivery = runner->ready;
    runner->ready = (struct runner_delivery){};
    pthread_mutex_unlock(&runner->lock);
    runner->on_delivery(runner->context, &delivery);
    delivery_free(&delivery);
}

static void free_runner(uv_handle_t *handle)
{
    struct runner *runner = CONTAINER_OF(handle, struct runner, wake_loop);
    if (runner->engine)
        engine_free(runner->engine);
    delivery_free(&runner->filling);
    delivery_free(&runner->ready);
    pthread_cond_destroy(&runner->wake_engine);
    pthread_mutex_destroy(&runner->lock);
    free(runner);
}

struct runner *runner_start(uv_loop_t *loop, struct backend *backend, struct engine_config config,
                            runner_delivery_fn *on_delivery, void *context, struct error *error)
{
    struct runner *runner = calloc(1, sizeof *runner);
    if (!runner || uv_async_init(loop, &runner->wake_loop, deliver)) {
        free(runner);
        error_set(error, "cannot start the engine: out of memory or of file descriptors");
        return nullptr;
    }
    uv_unref((uv_handle_t *)&runner->wake_loop);
    runner->on_delivery = on_delivery;
    runner->context = context;
    runner->now_us = clock_now_us();
    list_init(&runner->inbox);
    pthread_mutex_init(&runner->lock, nullptr);
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&runner->wake_engine, &monotonic);
    pthread_condattr_destroy(&monotonic);

    config.on_mark = marks_add;
    config.context = &runner->filling.changes;
    runner->engine = engine_new(backend, &config);
    if (runner->engine) {
        engine_stats(runner->engine, &runner->stats);
        if (pthread_create(&runner->thread, nullptr, run, runner) == 0)
            return runner;
    }
    uv_close((uv_handle_t *)&runner->wake_loop, free_runner);
    error_set(error, "cannot start the engine: out of memory or of threads");
    return nullptr;
}

static void unlock_and_wake(struct runner *runner)
{
    pthread_cond_signal(&runner->wake_engine);
    pthread_mutex_unlock(&runner->lock);
}

void runner_stop(struct runner *runner)
{
    pthread_mutex_lock(&runner->lock);
    runner->stopping = true;
    unlock_and_wake(runner);
    pthread_join(runner->thread, nullptr);
    engine_free(runner->engine);
    runner->engine = nullptr;
    uv_close((uv_handle_t *)&runner->wake_loop, free_runner);
}

uint32_t runner_tokens_max(const struct runner *runner)
{
    return engine_tokens_max(runner->engine);
}

uint32_t runner_retained_tokens_max(const struct runner *runner)
{
    return engine_retained_tokens_max(runner->engine);
}

void runner_stats(struct runner *runner, struct engine_stats *stats)
{
    pthread_mutex_lock(&runner->lock);
    *stats = runner->stats;
    stats->waiting += runner->unsubmitted;
    pthread_mutex_unlock(&runner->lock);
}

void runner_submit(struct runner *runner, struct runner_task *tasks, size_t count)
{
    pthread_mutex_lock(&runner->lock);
    for (size_t i = 0; i < count; i++)
        list_append(&runner->inbox, &tasks[i].link);
    runner->unsubmitted += count;
    unlock_and_wake(runner);
}

void runner_cancel(struct runner *runner, struct runner_task *task)
{
    pthread_mutex_lock(&runner->lock);
    task->cancelled = true;
    if (!task->ended && list_empty(&task->link))
        list_append(&runner->inbox, &task->link);
    unlock_and_wake(runner);
}

void runner_ask_snapshot(struct runner *runner)
{
    pthread_mutex_lock(&runner->lock);
    runner->snapshot_asked = true;
    unlock_and_wake(runner);
}
