/* Runs the engine on a thread of its own.
 *
 *   loop --- submit, cancel, snapshot --> engine thread
 *        <------ one delivery a step ----
 *
 * Every function here is called, and every delivery made, on the loop's thread. */
#pragma once

#include <uv.h>

#include "common/buf.h"
#include "common/list.h"
#include "worker/engine/engine.h"

/* The caller zeroes it and sets the first two members. It and what its request points to stay in
 * place until its last event, or runner_stop(). */
struct runner_task {
    struct engine_request request;
    void *owner;

    struct error refusal; /* with RUNNER_INVALID and RUNNER_FULL */
    struct list link;     /* this and the flags: under the runner's lock */
    bool submitted, cancelled, ended;
};

enum runner_event_kind { RUNNER_TOKEN, RUNNER_CANCELLED, RUNNER_INVALID, RUNNER_FULL };

struct runner_event {
    struct runner_task *task;
    enum runner_event_kind kind;
    int32_t token;
    enum engine_finish finish;
    uint32_t cached_tokens;
};

static inline bool runner_event_is_last(const struct runner_event *event)
{
    return event->kind != RUNNER_TOKEN || event->finish != ENGINE_UNFINISHED;
}

/* Marks and their tiers, in order. */
struct runner_marks {
    struct buf keys;  /* uint64_t */
    struct buf tiers; /* one byte each: an enum engine_tier */
};

struct runner_delivery {
    struct buf events; /* struct runner_event */
    /* The changes may begin before the snapshot, so applying them after it gives the present. */
    struct runner_marks snapshot, changes;
    bool has_snapshot;
    const char *failure; /* if set, the engine has stopped for good */
};

typedef void runner_delivery_fn(void *context, const struct runner_delivery *delivery);

struct runner;

/* Borrows `backend` until runner_stop(). Null with `error` set. The runner does not keep the loop
 * alive. */
struct runner *runner_start(uv_loop_t *loop, struct backend *backend, struct engine_config config,
                            runner_delivery_fn *on_delivery, void *context, struct error *error);
/* Waits for the step in progress and lets go of all tasks. The runner frees itself as the loop runs
 * on. May be called from a delivery, which stays valid. */
void runner_stop(struct runner *runner);

uint32_t runner_tokens_max(const struct runner *runner);
uint32_t runner_retained_tokens_max(const struct runner *runner);
/* `waiting` includes the tasks that came during the step in progress. */
void runner_stats(struct runner *runner, struct engine_stats *stats);

/* The engine accepts or refuses all of them before its next step. */
void runner_submit(struct runner *runner, struct runner_task *tasks, size_t count);
/* Tokens may still come before the task's last event. Does nothing if that is on its way. */
void runner_cancel(struct runner *runner, struct runner_task *task);
/* A later delivery will have a snapshot. */
void runner_ask_snapshot(struct runner *runner);
