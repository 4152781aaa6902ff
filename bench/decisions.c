/* The verb `decisions`: how long the routing core takes, on this machine, in a large fleet.
 *
 * Workers here are only a clock: each answers its prefills in order at an H100's pace. Half of the
 * prompts continue an earlier one, and all open with one system prompt. */
#include <stdio.h>
#include <stdlib.h>

#include "bench/quantile.h"
#include "bench/verbs.h"
#include "common/clock.h"
#include "common/options.h"
#include "common/random.h"
#include "router/route/route.h"

enum {
    PROMPT_TOKENS = 8192,
    PROMPT_BLOCKS = PROMPT_TOKENS * KEY_TOKEN_WEIGHT / KEY_BLOCK_BYTES,
    SYSTEM_BLOCKS = 16,
    HISTORY_BLOCKS = 96,
    KV_CACHE_TOKENS = 420000,
    TOKEN_US = 20,
    /* Each is played twice, and only the second half is timed, when the caches are full. */
    REQUESTS_PER_WORKER = 70,
};

struct timed_call {
    struct route_request request;
    struct key key;
    struct key_block blocks[PROMPT_BLOCKS];
    int64_t done_us;
    struct timed_call *next; /* on its worker, or among the unused */
};

struct timed_worker {
    struct timed_call *first, *last;
};

struct timings {
    double *us;
    size_t count;
};

struct trial {
    struct route *route;
    struct route_group *group;
    struct timed_worker *workers;
    struct timed_call *calls, *unused;
    uint32_t worker_count;
    uint64_t random, conversations;
    int64_t now_us;
    struct timings arrivals, releases;
};

static double clock_fine_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * SECOND_US + (double)now.tv_nsec / 1000;
}

static void write_prompt(struct trial *trial, struct timed_call *call)
{
    uint64_t recent = MIN(trial->conversations, 10 * (uint64_t)trial->worker_count);
    uint64_t conversation = recent && random_below(&trial->random, 2)
                                ? trial->conversations - random_below(&trial->random, recent)
                                : ++trial->conversations;
    uint64_t state = 0;
    for (uint32_t i = 0; i < PROMPT_BLOCKS; i++) {
        state = i == SYSTEM_BLOCKS    ? conversation
                : i == HISTORY_BLOCKS ? random_next(&trial->random)
                                      : state;
        call->blocks[i] =
            (struct key_block){.hash = random_next(&state), .end = (i + 1) * KEY_BLOCK_BYTES};
    }
    call->key =
        (struct key){call->blocks, PROMPT_BLOCKS, .weight = PROMPT_BLOCKS * KEY_BLOCK_BYTES};
    call->request =
        (struct route_request){trial->group, &call->key, .streams = true, .prefills = true};
}

static void start(struct trial *trial, struct timed_call *call)
{
    struct timed_worker *worker = &trial->workers[call->request.worker];
    call->done_us = MAX(trial->now_us, worker->first ? worker->last->done_us : 0) +
                    TOKEN_US * (PROMPT_TOKENS - call->request.cached_tokens);
    call->next = nullptr;
    *(worker->first ? &worker->last->next : &worker->first) = call;
    worker->last = call;
}

static void submit(struct trial *trial)
{
    struct timed_call *call = trial->unused;
    trial->unused = call->next;
    write_prompt(trial, call);
    double before_us = clock_fine_us();
    route_prefetch(trial->route, &call->key);
    enum route_decision decision = route_submit(trial->route, &call->request, trial->now_us);
    trial->arrivals.us[trial->arrivals.count++] = clock_fine_us() - before_us;
    if (decision == ROUTE_SENT)
        start(trial, call);
}

/* One call may decide for several requests, which then share its time. */
static void collect(struct trial *trial)
{
    size_t count = 0;
    double before_us = clock_fine_us();
    for (struct route_request *request; (request = route_next(trial->route, trial->now_us));
         count++)
        start(trial, CONTAINER_OF(request, struct timed_call, request));
    double elapsed_us = clock_fine_us() - before_us;
    for (size_t i = 0; i < count; i++)
        trial->releases.us[trial->releases.count++] = elapsed_us / (double)count;
}

static void serve(struct trial *trial, uint32_t number)
{
    struct timed_worker *worker = &trial->workers[number];
    struct route_report report = {0, 1, KV_CACHE_TOKENS, 0, 0};
    while (worker->first && worker->first->done_us <= trial->now_us) {
        struct timed_call *call = worker->first;
        worker->first = call->next;
        route_first_token(trial->route, &call->request, trial->now_us);
        route_finish(
            trial->route, &call->request,
            &(struct route_result){ROUTE_SERVED, PROMPT_TOKENS, call->request.cached_tokens, 1},
            trial->now_us);
        call->next = trial->unused;
        trial->unused = call;
    }
    report.waiting = worker->first && worker->first->next;
    route_worker_report(trial->route, number, &report, trial->now_us);
}

/* Keeps `calls` in the system. The workers are visited in turn, each every 50 ms. */
static void play(struct trial *trial, size_t requests)
{
    trial->arrivals.count = trial->releases.count = 0;
    for (uint32_t turn = 0; trial->arrivals.count < requests; turn++) {
        trial->now_us += MAX(50 * MILLISECOND_US / trial->worker_count, 1);
        serve(trial, turn % trial->worker_count);
        collect(trial);
        if (trial->unused)
            submit(trial);
        collect(trial);
    }
}

static void print_timings(struct timings *timings)
{
    quantile_sort(timings->us, timings->count);
    printf(" %9zu %6.1f %6.1f", timings->count, quantile_of(timings->us, timings->count, 0.5),
           quantile_of(timings->us, timings->count, 0.99));
}

static int measure(uint32_t workers, size_t calls)
{
    size_t requests = (size_t)REQUESTS_PER_WORKER * workers + calls;
    struct trial trial = {
        .route =
            route_new(&(struct route_config){ROUTE_CACHE_AWARE, MIB + workers * 96 * KIB, calls}),
        .workers = calloc(workers, sizeof *trial.workers),
        .calls = calloc(calls, sizeof *trial.calls),
        .worker_count = workers,
        .arrivals.us = calloc(requests, sizeof(double)),
        .releases.us = calloc(requests + calls, sizeof(double)),
    };
    trial.group = trial.route ? route_group_new(trial.route) : nullptr;
    bool allocated =
        trial.group && trial.workers && trial.calls && trial.arrivals.us && trial.releases.us;
    if (allocated) {
        for (uint32_t i = 0; i < workers; i++) {
            route_group_set(trial.route, trial.group, route_worker_add(trial.route, i), true);
            route_worker_set_up(trial.route, i, true);
        }
        for (size_t i = 0; i < calls; i++) {
            trial.calls[i].next = trial.unused;
            trial.unused = &trial.calls[i];
        }
        play(&trial, requests);
        play(&trial, requests);
        printf("%7zu", route_held(trial.route));
        print_timings(&trial.arrivals);
        print_timings(&trial.releases);
        putchar('\n');
    }
    route_free(trial.route);
    free(trial.releases.us);
    free(trial.arrivals.us);
    free(trial.calls);
    free(trial.workers);
    return allocated ? 0 : -1;
}

int verb_decisions(int argc, char **argv)
{
    int64_t workers;
    const struct option_spec specs[] = {
        {"workers", OPTION_INT, &workers, "N", "1000", "The size of the fleet.", 2,
         .max = ROUTE_WORKERS_MAX},
    };
    struct options options = {
        .usage = "warmpath-bench decisions [options]",
        .summary =
            "Times the routing core on 8,192-token prompts, with few and with many requests held.",
        .examples = "  warmpath-bench decisions --workers 4000\n",
        .specs = specs,
        .count = COUNT(specs),
    };
    options_parse_or_exit(&options, argc, argv);
    options_free(&options);

    printf("Microseconds a decision, with %jd workers and %d-token prompts; the index's update "
           "included.\n"
           "        ------ on arrival ------ ------ on release ------\n"
           "   held decisions    P50    P99 decisions    P50    P99\n",
           workers, PROMPT_TOKENS);
    const size_t calls[] = {workers / 2, 2 * workers + 1000, 2 * workers + 10000};
    for (size_t i = 0; i < COUNT(calls); i++) {
        if (measure((uint32_t)workers, calls[i])) {
            fputs("warmpath-bench: out of memory\n", stderr);
            return 1;
        }
    }
    return 0;
}
