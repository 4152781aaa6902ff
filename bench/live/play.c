#include "bench/live/play.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "bench/quantile.h"
#include "common/clock.h"

/* The pace was kept if 99% of sends were less late than this share of the first token's goal. */
constexpr double LATE_SHARE_MAX = 0.025;
enum { WORKERS_MAX = 1024, SENDS_PER_TURN = 16, TERMINAL_EVERY_MS = 250, LOG_EVERY_MS = 10000 };

struct player {
    struct endpoint *endpoint;
    const struct workload *workload;
    struct results *results;
    struct play_notes *notes;
    struct arrivals arrivals;
    uv_timer_t due, progress;
    int64_t start_us;
    size_t open, failed;
    bool terminal;
    double *lates_us;
    char workers[WORKERS_MAX][CALL_WORKER_BYTES];
};

struct flight {
    struct call call;
    struct player *player;
    struct sample *sample;
};

static int64_t elapsed_us(const struct player *player)
{
    return clock_now_us() - player->start_us;
}

static void show_progress(uv_timer_t *timer)
{
    const struct player *player = timer->data;
    fprintf(stderr, "%s%s, load %.3g: %.0f s", player->terminal ? "\r\033[K" : "",
            player->endpoint->name, player->results->pace.load,
            (double)elapsed_us(player) / SECOND_US);
    if (player->arrivals.end_us < INT64_MAX)
        fprintf(stderr, " of %.0f", (double)player->arrivals.end_us / SECOND_US);
    fprintf(stderr, ", %zu sent", player->results->count);
    if (player->arrivals.end_us == INT64_MAX)
        fprintf(stderr, " of %zu", player->workload->request_count);
    fprintf(stderr, ", %zu open, %zu failed%s", player->open, player->failed,
            player->terminal ? "" : "\n");
}

static uint32_t number_worker(struct player *player, const char *name)
{
    uint32_t number = 0, *count = &player->results->workers;
    while (number < *count && strcmp(player->workers[number], name) != 0)
        number++;
    if (!*name || number == WORKERS_MAX)
        return SAMPLE_NO_WORKER;
    memcpy(player->workers[number], name, CALL_WORKER_BYTES);
    *count = MAX(*count, number + 1);
    return number;
}

static void count_failure(struct play_notes *notes, const struct call *call)
{
    struct play_failure *failure = notes->failures, *end = failure + notes->cause_count;
    while (failure < end && strcmp(failure->cause, call->cause) != 0)
        failure++;
    if (failure == notes->failures + PLAY_CAUSES_MAX) {
        failure--;
        *failure = (struct play_failure){"other causes", "", failure->count};
    } else if (failure == end) {
        memcpy(failure->cause, call->cause, sizeof failure->cause);
        memcpy(failure->detail, call->detail, sizeof failure->detail);
        notes->cause_count++;
    }
    failure->count++;
    notes->starved += call->starved;
}

static void record(struct player *player, struct sample *sample, const struct call *call)
{
    const struct reply_usage *usage = &call->watch.usage;
    sample->failed = *call->cause;
    if (sample->failed) {
        player->failed++;
        count_failure(player->notes, call);
        return;
    }
    sample->worker = number_worker(player, call->worker);
    sample->first_token_us = call->first_token_us - player->start_us;
    sample->done_us = call->done_us - player->start_us;
    if (usage->prompt_tokens > 0)
        sample->prompt_tokens = (uint32_t)usage->prompt_tokens;
    sample->cached_tokens = (uint32_t)MIN(MAX(usage->cached_tokens, 0), sample->prompt_tokens);
    sample->output_tokens =
        usage->output_tokens >= 0
            ? (uint32_t)usage->output_tokens
            : MIN(call->events, player->workload->requests[sample->request].output_tokens);
    player->notes->hits_known |= usage->cached_tokens >= 0;
}

static void send_due(uv_timer_t *timer);

static void await_next(struct player *player)
{
    int64_t due_us = arrivals_due_us(&player->arrivals);
    if (due_us == INT64_MAX)
        return;
    /* A timer of 0 that is set from its own callback would run again before any reply is read. */
    int64_t wait_ms = (due_us - elapsed_us(player) + MILLISECOND_US - 1) / MILLISECOND_US;
    uv_update_time(player->due.loop);
    uv_timer_start(&player->due, send_due, (uint64_t)MAX(wait_ms, 1), 0);
}

static void on_done(struct call *call)
{
    struct flight *flight = CONTAINER_OF(call, struct flight, call);
    struct player *player = flight->player;
    record(player, flight->sample, call);
    player->open--;
    arrivals_answered(&player->arrivals, flight->sample->request, elapsed_us(player));
    if (player->workload->closed_loop)
        await_next(player);
    free(flight);
}

static void send_one(struct player *player, int64_t due_us)
{
    size_t request = arrivals_take(&player->arrivals), number = player->results->count;
    struct sample *sample = results_add(player->results, player->workload, request, due_us);
    struct flight *flight = malloc(sizeof *flight);
    if (!flight) {
        record(player, sample, &(struct call){.cause = "not enough memory", .starved = true});
        arrivals_answered(&player->arrivals, request, elapsed_us(player));
        return;
    }
    *flight = (struct flight){{.on_done = on_done}, player, sample};
    player->open++;
    body_write(&flight->call.body, player->workload, request, &player->endpoint->style);
    player->lates_us[number] = (double)(elapsed_us(player) - due_us);
    call_start(&flight->call, player->endpoint);
}

static void send_due(uv_timer_t *timer)
{
    struct player *player = timer->data;
    for (int sent = 0; sent < SENDS_PER_TURN; sent++) {
        int64_t due_us = arrivals_due_us(&player->arrivals);
        if (due_us > elapsed_us(player))
            break;
        send_one(player, due_us);
    }
    await_next(player);
}

static void judge_pace(struct player *player)
{
    struct play_notes *notes = player->notes;
    size_t count = player->results->count;
    quantile_sort(player->lates_us, count);
    notes->late_p99_us = quantile_of(player->lates_us, count, 0.99);
    notes->late_max_us = quantile_of(player->lates_us, count, 1);
    notes->kept_pace = !notes->starved && notes->late_p99_us * player->results->pace.speed <=
                                              LATE_SHARE_MAX * GOAL_TTFT_US;
}

static void play(struct player *player)
{
    uv_loop_t *loop = &player->endpoint->loop;
    uint64_t every_ms = player->terminal ? TERMINAL_EVERY_MS : LOG_EVERY_MS;
    uv_update_time(loop);
    uv_timer_init(loop, &player->due);
    uv_timer_init(loop, &player->progress);
    player->due.data = player->progress.data = player;
    uv_timer_start(&player->progress, show_progress, every_ms, every_ms);

    endpoint_resalt(player->endpoint);
    player->start_us = clock_now_us();
    await_next(player);
    while (player->open || arrivals_due_us(&player->arrivals) < INT64_MAX)
        uv_run(loop, UV_RUN_ONCE);

    show_progress(&player->progress);
    if (player->terminal)
        fputc('\n', stderr);
    uv_close((uv_handle_t *)&player->due, nullptr);
    uv_close((uv_handle_t *)&player->progress, nullptr);
    endpoint_rest(player->endpoint);
    judge_pace(player);
}

int play_run(struct endpoint *endpoint, const struct workload *workload, struct pace pace,
             struct results *results, struct play_notes *notes)
{
    *notes = (struct play_notes){};
    struct player player = {endpoint, workload, results, notes, .terminal = isatty(STDERR_FILENO)};
    player.lates_us = calloc(workload->request_count + 1, sizeof *player.lates_us);
    bool ready = !results_init(results, workload, pace) && player.lates_us &&
                 !arrivals_init(&player.arrivals, workload, pace);
    if (ready)
        play(&player);
    else
        results_free(results);
    arrivals_free(&player.arrivals);
    free(player.lates_us);
    return ready ? 0 : -1;
}
