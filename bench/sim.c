#include "bench/sim.h"

#include <stdlib.h>

#include "bench/prompt.h"
#include "bench/rules.h"
#include "worker/timing/timing.h"

struct sim {
    const struct scenario *scenario;
    struct results *results;
    struct error *error;
    struct arrivals arrivals;
    struct balancer *balancer;
    struct sim_worker *workers;
    struct list calls;
    int64_t now_us;
    /* Scratch for one prompt. */
    int32_t *tokens;
    struct engine_mark *marks;
};

static int out_of_memory(struct sim *sim)
{
    return error_set(sim->error, "out of memory for the simulation");
}

/* ---- Calls ---- */

static void call_free(struct sim_call *call)
{
    list_remove(&call->link);
    key_free(&call->key);
    free(call);
}

static void call_end(struct sim *sim, struct sim_call *call)
{
    arrivals_answered(&sim->arrivals, call->sample->request, sim->now_us);
    call_free(call);
}

static int forward(struct sim *sim, struct sim_call *call)
{
    const struct workload *workload = sim->scenario->workload;
    struct sim_worker *worker = &sim->workers[call->sample->worker];
    size_t mark_count = sim->balancer->block ? call->key.count : 0;
    for (size_t i = 0; i < mark_count; i++)
        sim->marks[i] =
            (struct engine_mark){.key = call->key.blocks[i].hash,
                                 .end_tokens = call->key.blocks[i].end / KEY_TOKEN_WEIGHT};
    if (mark_count)
        sim->marks[mark_count - 1].covers_output = sim->scenario->rule == RULE_OURS;
    prompt_write_tokens(workload, call->sample->request, sim->tokens);
    call->engine = (struct engine_request){
        .prompt = sim->tokens,
        .prompt_tokens = call->sample->prompt_tokens,
        .marks = sim->marks,
        .mark_count = mark_count,
        .output_tokens_max = workload->requests[call->sample->request].output_tokens,
    };
    if (worker->step.end_us == INT64_MAX)
        worker->step = (struct engine_step){.end_us = sim->now_us};
    return engine_submit(worker->engine, &call->engine, sim->error) == ENGINE_ACCEPTED ? 0 : -1;
}

static int arrive(struct sim *sim)
{
    const struct workload *workload = sim->scenario->workload;
    size_t request = arrivals_take(&sim->arrivals);
    struct sim_call *call = calloc(1, sizeof *call);
    if (!call)
        return out_of_memory(sim);
    list_append(&sim->calls, &call->link);
    call->sample = results_add(sim->results, workload, request, sim->now_us);
    if (prompt_build_key(workload, request, &call->key))
        return out_of_memory(sim);

    enum balancer_decision decision = sim->balancer->submit(sim->balancer, call, sim->now_us);
    if (decision == BALANCER_SENT)
        return forward(sim, call);
    if (decision == BALANCER_REFUSED) {
        call->sample->failed = true;
        call_end(sim, call);
    }
    return 0;
}

static void deliver(struct sim *sim, const struct engine_output *output)
{
    struct sim_call *call = CONTAINER_OF(output->request, struct sim_call, engine);
    if (call->engine.output_tokens == 1) {
        call->sample->first_token_us = sim->now_us;
        sim->balancer->first_token(sim->balancer, call, sim->now_us);
    }
    if (output->finish == ENGINE_UNFINISHED)
        return;
    call->sample->done_us = sim->now_us;
    call->sample->cached_tokens = call->engine.cached_tokens;
    call->sample->output_tokens = call->engine.output_tokens;
    sim->balancer->finish(sim->balancer, call, sim->now_us);
    call_end(sim, call);
}

/* ---- Time ---- */

/* An engine starts its next step at once, before a router can answer the last one's tokens. */
static int step(struct sim *sim, struct sim_worker *worker)
{
    for (size_t i = 0; i < worker->step.output_count; i++)
        deliver(sim, &worker->step.outputs[i]);
    worker->published = worker->stepping;
    worker->step = (struct engine_step){.end_us = INT64_MAX};
    if (!engine_busy(worker->engine))
        return 0;
    int result = engine_step(worker->engine, sim->now_us, &worker->step, sim->error);
    engine_stats(worker->engine, &worker->stepping);
    return result;
}

static int play(struct sim *sim)
{
    struct sim_worker *end = sim->workers + sim->scenario->fleet.workers;
    for (;;) {
        int64_t due_us = arrivals_due_us(&sim->arrivals);
        if (due_us == INT64_MAX && list_empty(&sim->calls))
            return 0;
        struct sim_worker *soonest = sim->workers;
        for (struct sim_worker *worker = sim->workers; worker < end; worker++)
            soonest = worker->step.end_us < soonest->step.end_us ? worker : soonest;
        sim->now_us = MIN(MIN(due_us, soonest->step.end_us), sim->balancer->wake_us);

        if (due_us == sim->now_us ? arrive(sim)
                                  : soonest->step.end_us == sim->now_us && step(sim, soonest))
            return -1;
        for (struct sim_call *call; (call = sim->balancer->next(sim->balancer, sim->now_us));)
            if (forward(sim, call))
                return -1;
    }
}

/* ---- The fleet ---- */

static void on_mark(void *context, uint64_t key, enum engine_tier tier)
{
    struct sim_worker *worker = context;
    worker->balancer->block(worker->balancer, worker->number, key, tier);
}

static bool start_worker(struct sim *sim, uint32_t number)
{
    const struct fleet *fleet = &sim->scenario->fleet;
    struct sim_worker *worker = &sim->workers[number];
    struct backend_limits limits = {.pool_pages = fleet->kv_cache_tokens / PAGE_TOKENS,
                                    .host_pages = fleet->host_cache_tokens / PAGE_TOKENS,
                                    .step_tokens_max = ENGINE_STEP_TOKENS,
                                    .step_spans_max = ENGINE_STEP_SPANS,
                                    .context_tokens = fleet->kv_cache_tokens};
    struct engine_config config = {.eviction = fleet->eviction,
                                   .waiting_max = SIZE_MAX,
                                   .on_mark = sim->balancer->block ? on_mark : nullptr,
                                   .context = worker};
    *worker =
        (struct sim_worker){.step.end_us = INT64_MAX, .balancer = sim->balancer, .number = number};
    worker->backend = timing_new(&limits, sim->scenario->pace.speed);
    worker->engine = worker->backend ? engine_new(worker->backend, &config) : nullptr;
    return worker->engine;
}

static bool start(struct sim *sim)
{
    const struct scenario *scenario = sim->scenario;
    const struct fleet *fleet = &scenario->fleet;
    sim->workers = calloc(fleet->workers, sizeof *sim->workers);
    sim->tokens = reallocarray(nullptr, fleet->kv_cache_tokens, sizeof *sim->tokens);
    sim->marks = reallocarray(nullptr, fleet->kv_cache_tokens, sizeof *sim->marks);
    sim->balancer =
        rule_start(scenario->rule, &(struct balancer_setup){fleet, sim->workers, scenario->workload,
                                                            scenario->seed});
    bool started = !results_init(sim->results, scenario->workload, scenario->pace) &&
                   !arrivals_init(&sim->arrivals, scenario->workload, scenario->pace) &&
                   sim->workers && sim->tokens && sim->marks && sim->balancer;
    for (uint32_t i = 0; started && i < fleet->workers; i++)
        started = start_worker(sim, i);
    sim->results->workers = fleet->workers;
    return started;
}

static void stop(struct sim *sim)
{
    for (uint32_t i = 0; sim->workers && i < sim->scenario->fleet.workers; i++) {
        engine_free(sim->workers[i].engine);
        if (sim->workers[i].backend)
            sim->workers[i].backend->free(sim->workers[i].backend);
    }
    if (sim->balancer)
        sim->balancer->free(sim->balancer);
    LIST_EACH (link, &sim->calls)
        call_free(CONTAINER_OF(link, struct sim_call, link));
    arrivals_free(&sim->arrivals);
    free(sim->marks);
    free(sim->tokens);
    free(sim->workers);
}

int sim_run(const struct scenario *scenario, struct results *results, struct error *error)
{
    struct sim sim = {.scenario = scenario, .results = results, .error = error};
    list_init(&sim.calls);
    int result = start(&sim) ? play(&sim) : out_of_memory(&sim);
    stop(&sim);
    if (result)
        results_free(results);
    return result;
}
