/* Answers the same prompts greedily under several regimes, on a real back end:
 *
 *   device_probe FOLDER DEVICE
 *
 * Prints one JSON object a regime, with the engine's figures and each prompt with its answer. */
#include <stdio.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/random.h"
#include "worker/engine/engine.h"
#include "worker/model/device.h"

enum { PROMPTS = 6, SHARED_TOKENS = 50, OUTPUT_TOKENS = 40, CONTEXT_TOKENS = 256 };

static const struct regime {
    const char *name;
    uint32_t pool_pages, host_pages, step_tokens;
    bool together, shares;
    int rounds; /* only the last is printed */
} regimes[] = {
    {"plain", 128, 0, CONTEXT_TOKENS, .rounds = 1},
    {"cached", 128, 0, CONTEXT_TOKENS, .shares = true, .rounds = 2},
    {"chunked", 128, 0, 23, .rounds = 1},
    {"batched", 128, 0, 100, .together = true, .shares = true, .rounds = 1},
    {"host", 16, 128, CONTEXT_TOKENS, .shares = true, .rounds = 2},
    {"preempted", 18, 0, 64, .together = true, .rounds = 1},
    {"preempted-to-host", 18, 128, 64, .together = true, .rounds = 1},
};

static struct error error;
static struct engine_request requests[PROMPTS];
static int32_t tokens[PROMPTS][CONTEXT_TOKENS];

static void require(bool condition)
{
    if (!condition) {
        fprintf(stderr, "%s\n", error.message[0] ? error.message : "bad arguments, or no memory");
        exit(2);
    }
}

static void submit(struct engine *engine, size_t index, bool shares, uint32_t vocab_size)
{
    struct engine_request *request = &requests[index];
    *request = (struct engine_request){
        .prompt = tokens[index],
        .prompt_tokens = SHARED_TOKENS + 14 + 9 * index,
        .scope = {shares ? 0 : index},
        .output_tokens_max = OUTPUT_TOKENS,
        .sampling = {.top_p = 1},
    };
    uint64_t shared = 0, own = index + 1;
    for (uint32_t i = 0; i < request->prompt_tokens; i++)
        tokens[index][i] = (int32_t)random_below(i < SHARED_TOKENS ? &shared : &own, vocab_size);
    require(engine_submit(engine, request, &error) == ENGINE_ACCEPTED);
}

static void drain(struct engine *engine)
{
    while (engine_busy(engine)) {
        struct engine_step step;
        require(!engine_step(engine, clock_now_us(), &step, &error));
        for (size_t i = 0; i < step.output_count; i++) {
            const struct engine_request *request = step.outputs[i].request;
            tokens[request - requests][request->prompt_tokens + request->output_tokens - 1] =
                step.outputs[i].token;
        }
    }
}

static void print(const struct regime *regime, const struct engine_stats *stats)
{
    printf("{\"regime\": \"%s\", \"hits\": %llu, \"host_hits\": %llu, \"preemptions\": %llu, "
           "\"steps\": %llu, \"output_tokens\": %d, \"sequences\": [",
           regime->name, (unsigned long long)stats->hit_tokens,
           (unsigned long long)stats->host_hit_tokens, (unsigned long long)stats->preemptions,
           (unsigned long long)stats->steps, OUTPUT_TOKENS);
    for (size_t i = 0; i < PROMPTS; i++) {
        for (uint32_t j = 0; j < requests[i].prompt_tokens + requests[i].output_tokens; j++)
            printf("%s%d", j ? "," : "[", tokens[i][j]);
        printf("]%s", i + 1 < PROMPTS ? "," : "]}\n");
    }
}

static void run(const struct regime *regime, const struct model *model, const char *device)
{
    struct backend_limits limits = {
        .pool_pages = regime->pool_pages,
        .host_pages = regime->host_pages,
        .step_tokens_max = regime->step_tokens,
        .step_spans_max = PROMPTS,
        .context_tokens = CONTEXT_TOKENS,
    };
    struct backend *backend = device_open(device, model, &limits, 1, &error);
    require(backend);
    struct engine *engine = engine_new(backend, &(struct engine_config){.waiting_max = PROMPTS});
    require(engine);
    for (int i = 0; i < regime->rounds * PROMPTS; i++) {
        submit(engine, i % PROMPTS, regime->shares, backend->vocab_size);
        if (!regime->together || i % PROMPTS == PROMPTS - 1)
            drain(engine);
    }
    struct engine_stats stats;
    engine_stats(engine, &stats);
    print(regime, &stats);
    engine_free(engine);
    backend->free(backend);
}

int main(int argc, char **argv)
{
    static struct model model;
    require(argc == 3 && !model_load(&model, argv[1], &error));
    for (size_t i = 0; i < COUNT(regimes); i++)
        run(&regimes[i], &model, argv[2]);
    model_free(&model);
    return 0;
}
