#include "worker/cpu/team.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"

/* Jobs follow each other within microseconds during a step, and waking a thread takes about this
 * long. Polling for longer would only take the core from another worker. */
enum { POLL_US = 50, CACHE_LINE = 64 };

/* Where threads wait for a condition on atomics. */
struct gate {
    pthread_mutex_t lock;
    pthread_cond_t opened;
    atomic_uint sleepers;
};

struct member {
    struct team *team;
    pthread_t thread;
};

struct team {
    /* Read only after claiming a task, which keeps the job from ending. */
    team_task *task;
    void *context;
    uint32_t count;

    atomic_uint unclaimed;
    char apart[CACHE_LINE];
    atomic_uint unfinished;
    atomic_bool stopping;
    struct gate work, done;

    uint32_t started;
    struct member members[]; /* the first stands for the caller */
};

static void gate_wait(struct gate *gate, bool (*is_open)(struct team *), struct team *team)
{
    for (int64_t start_us = clock_now_us(); clock_now_us() - start_us < POLL_US;)
        if (is_open(team))
            return;
    pthread_mutex_lock(&gate->lock);
    gate->sleepers++; /* before the check, so that a waker sees this or the check sees its change */
    while (!is_open(team))
        pthread_cond_wait(&gate->opened, &gate->lock);
    gate->sleepers--;
    pthread_mutex_unlock(&gate->lock);
}

static void gate_wake(struct gate *gate)
{
    if (!gate->sleepers)
        return;
    pthread_mutex_lock(&gate->lock);
    pthread_mutex_unlock(&gate->lock);
    pthread_cond_broadcast(&gate->opened);
}

static bool has_work(struct team *team)
{
    return team->unclaimed || team->stopping;
}

static bool is_done(struct team *team)
{
    return !team->unfinished;
}

static void work(struct team *team, uint32_t thread)
{
    uint32_t finished = 0;
    for (unsigned left; (left = team->unclaimed);) {
        if (atomic_compare_exchange_weak(&team->unclaimed, &left, left - 1)) {
            team->task(team->context, team->count - left, thread);
            finished++;
        }
    }
    if (finished && atomic_fetch_sub(&team->unfinished, finished) == finished)
        gate_wake(&team->done);
}

static void *help(void *argument)
{
    struct member *member = argument;
    struct team *team = member->team;
    while (!team->stopping) {
        work(team, (uint32_t)(member - team->members));
        gate_wait(&team->work, has_work, team);
    }
    return nullptr;
}

struct team *team_new(uint32_t threads, struct error *error)
{
    struct team *team = calloc(1, sizeof *team + threads * sizeof(struct member));
    if (!team) {
        error_set(error, "out of memory");
        return nullptr;
    }
    team->work = team->done = (struct gate){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0};
    for (team->started = 1; team->started < threads; team->started++) {
        struct member *member = &team->members[team->started];
        member->team = team;
        int failure = pthread_create(&member->thread, nullptr, help, member);
        if (failure) {
            error_set(error, "cannot start %u threads: %s", threads, strerror(failure));
            team_free(team);
            return nullptr;
        }
    }
    return team;
}

void team_free(struct team *team)
{
    if (!team)
        return;
    team->stopping = true;
    gate_wake(&team->work);
    for (uint32_t i = 1; i < team->started; i++)
        pthread_join(team->members[i].thread, nullptr);
    free(team);
}

void team_run(struct team *team, team_task *task, void *context, uint32_t count)
{
    if (count == 1) {
        task(context, 0, 0);
        return;
    }
    team->task = task;
    team->context = context;
    team->count = count;
    team->unfinished = count;
    team->unclaimed = count;
    gate_wake(&team->work);
    work(team, 0);
    gate_wait(&team->done, is_done, team);
}
