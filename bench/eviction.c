#include "bench/eviction.h"

#include <stdio.h>
#include <stdlib.h>

#include "bench/arrivals.h"
#include "bench/prompt.h"
#include "bench/trace.h"
#include "bench/verbs.h"
#include "common/options.h"
#include "worker/timing/timing.h"

enum { BLOCK_TOKENS = KEY_BLOCK_BYTES / KEY_TOKEN_WEIGHT, FLEET_WORKERS = 8 };

struct known_key {
    uint64_t key; /* 0 in an unused entry */
    bool held;
};

struct replay {
    const struct workload *workload;
    struct arrivals arrivals;
    struct backend *backend;
    struct engine *engine;
    struct engine_request *requests;
    uint32_t *promised_tokens; /* by request */
    /* What a router would know: a hash table with room for every key of the workload. */
    struct known_key *known;
    size_t known_size;
    /* Of the request being submitted. */
    int32_t *tokens;
    struct key key;
    struct engine_mark *marks;
};

static struct known_key *find_key(struct replay *replay, uint64_t key)
{
    size_t i = key % replay->known_size;
    while (replay->known[i].key && replay->known[i].key != key)
        i = (i + 1) % replay->known_size;
    return &replay->known[i];
}

static void on_mark(void *replay, uint64_t key, enum engine_tier tier)
{
    *find_key(replay, key) = (struct known_key){key, tier != ENGINE_TIER_GONE};
}

static void replay_close(struct replay *replay)
{
    engine_free(replay->engine);
    if (replay->backend)
        replay->backend->free(replay->backend);
    arrivals_free(&replay->arrivals);
    key_free(&replay->key);
    free(replay->requests);
    free(replay->promised_tokens);
    free(replay->known);
    free(replay->tokens);
    free(replay->marks);
}

/* False when out of memory. */
static bool replay_open(struct replay *replay, const struct eviction_setup *setup)
{
    const struct workload *workload = replay->workload;
    size_t longest = 1;
    replay->known_size = 1;
    for (size_t i = 0; i < workload->passage_count; i++) {
        longest = MAX(longest, workload->passages[i].end_tokens);
        replay->known_size += 2 * howmany(workload->passages[i].tokens, BLOCK_TOKENS);
    }
    replay->requests = calloc(workload->request_count + 1, sizeof(*replay->requests));
    replay->promised_tokens = calloc(workload->request_count + 1, sizeof(uint32_t));
    replay->known = calloc(replay->known_size, sizeof(*replay->known));
    replay->tokens = calloc(longest, sizeof(*replay->tokens));
    replay->marks = calloc(longest, sizeof(*replay->marks));

    struct backend_limits limits = {
        .pool_pages = setup->cache_tokens / PAGE_TOKENS,
        .host_pages = setup->host_tokens / PAGE_TOKENS,
        .step_tokens_max = ENGINE_STEP_TOKENS,
        .step_spans_max = ENGINE_STEP_SPANS,
        .context_tokens = setup->cache_tokens,
    };
    struct engine_config config = {.eviction = setup->policy,
                                   .retention_share = setup->retention_share,
                                   .waiting_max = SIZE_MAX,
                                   .on_mark = on_mark,
                                   .context = replay};
    replay->backend = timing_new(&limits, setup->speed);
    replay->engine = replay->backend ? engine_new(replay->backend, &config) : nullptr;
    struct pace pace = {.load = workload->closed_loop ? setup->conversations : 1, .speed = 1};
    return replay->requests && replay->promised_tokens && replay->known && replay->tokens &&
           replay->marks && replay->engine && !arrivals_init(&replay->arrivals, workload, pace);
}

static int submit(struct replay *replay, size_t index, struct error *error)
{
    const struct key *key = &replay->key;
    if (prompt_build_key(replay->workload, index, &replay->key))
        return error_set(error, "out of memory");
    prompt_write_tokens(replay->workload, index, replay->tokens);
    for (size_t i = 0; i < key->count; i++)
        replay->marks[i] = (struct engine_mark){
            .key = key->blocks[i].hash, .end_tokens = key->blocks[i].end / KEY_TOKEN_WEIGHT};
    for (size_t i = 0; i < key->count && find_key(replay, replay->marks[i].key)->held; i++)
        replay->promised_tokens[index] = replay->marks[i].end_tokens;

    struct engine_request *request = &replay->requests[index];
    *request = (struct engine_request){
        .prompt = replay->tokens,
        .prompt_tokens = workload_prompt_tokens(replay->workload, index),
        .marks = replay->marks,
        .mark_count = key->count,
        .output_tokens_max = MAX(replay->workload->requests[index].output_tokens, 1),
    };
    request->retention.tokens[ENGINE_LIFETIME_5M] =
        MIN(request->prompt_tokens, engine_retained_tokens_max(replay->engine));
    return engine_submit(replay->engine, request, error) ? -1 : 0;
}

static void count_answers(struct replay *replay, const struct engine_step *step,
                          struct eviction_result *result)
{
    for (size_t i = 0; i < step->output_count; i++) {
        if (step->outputs[i].finish == ENGINE_UNFINISHED)
            continue;
        const struct engine_request *request = step->outputs[i].request;
        size_t index = (size_t)(request - replay->requests);
        int64_t miss = (int64_t)request->cached_tokens - replay->promised_tokens[index];
        result->requests++;
        result->prompt_tokens += request->prompt_tokens;
        result->hit_tokens += request->cached_tokens;
        result->predicted += llabs(miss) <= 2 * BLOCK_TOKENS;
        arrivals_answered(&replay->arrivals, index, step->end_us);
    }
}

static int replay_run(struct replay *replay, struct eviction_result *result, struct error *error)
{
    for (int64_t now_us = 0;;) {
        int64_t due_us = arrivals_due_us(&replay->arrivals);
        if (due_us <= now_us) {
            if (submit(replay, arrivals_take(&replay->arrivals), error))
                return -1;
        } else if (engine_busy(replay->engine)) {
            struct engine_step step;
            if (engine_step(replay->engine, now_us, &step, error))
                return -1;
            count_answers(replay, &step, result);
            now_us = step.end_us;
        } else if (due_us < INT64_MAX) {
            now_us = due_us;
        } else {
            return 0;
        }
    }
}

int eviction_replay(const struct workload *workload, const struct eviction_setup *setup,
                    struct eviction_result *result, struct error *error)
{
    *result = (struct eviction_result){};
    struct replay replay = {.workload = workload};
    int status = replay_open(&replay, setup) ? replay_run(&replay, result, error)
                                             : error_set(error, "out of memory");
    replay_close(&replay);
    return status;
}

/* ---- The verb ---- */

struct settings {
    int64_t cache_tokens, host_tokens, conversations;
    double speed, from, to, retention_share;
};

static double percent(uint64_t part, uint64_t whole)
{
    return whole ? 100.0 * (double)part / (double)whole : 0;
}

/* Prints one row, and frees the workload. */
static int compare(const char *name, struct workload *workload, const struct settings *settings,
                   struct error *error)
{
    workload_slice(workload, settings->from, settings->to);
    double scale = workload_fit(workload, settings->cache_tokens / PAGE_TOKENS * PAGE_TOKENS);
    struct eviction_setup setup = {ENGINE_EVICT_LRU,      settings->cache_tokens,
                                   settings->host_tokens, settings->conversations,
                                   settings->speed,       settings->retention_share};
    struct eviction_result lru, reuse;
    int status = eviction_replay(workload, &setup, &lru, error);
    setup.policy = ENGINE_EVICT_REUSE;
    if (!status)
        status = eviction_replay(workload, &setup, &reuse, error);
    workload_free(workload);
    if (status)
        return error_wrap(error, "%s", name);

    double lru_hits = percent(lru.hit_tokens, lru.prompt_tokens);
    double reuse_hits = percent(reuse.hit_tokens, reuse.prompt_tokens);
    printf("%8llu %8.2f%% %8.2f%% %6.3f %9.2f%%  %s", (unsigned long long)reuse.requests, lru_hits,
           reuse_hits, lru_hits > 0 ? reuse_hits / lru_hits : 1,
           percent(reuse.predicted, reuse.requests), name);
    if (scale < 1)
        printf(" (lengths times %.2f, to fit)", scale);
    putchar('\n');
    return 0;
}

static int compare_all(const struct option_list *traces, const struct settings *settings,
                       struct error *error)
{
    if (settings->from >= settings->to)
        return error_set(error, "--from must be less than --to");
    printf("Modelled token hit rates with %lld tokens on the device and %lld in the host tier\n"
           "requests       lru     reuse  ratio  predicted  workload\n",
           (long long)settings->cache_tokens, (long long)settings->host_tokens);
    for (size_t i = 0; traces->count ? i < traces->count : workload_names[i] != nullptr; i++) {
        const char *name = traces->count ? traces->items[i] : workload_names[i];
        struct workload workload = {};
        int status = traces->count ? trace_load(&workload, name, error)
                                   : workload_generate(&workload, (int)i, 1, FLEET_WORKERS, error);
        if (status || compare(name, &workload, settings, error))
            return -1;
    }
    return 0;
}

int verb_eviction(int argc, char **argv)
{
    struct settings settings;
    struct option_list traces = {};
    const struct option_spec specs[] = {
        {"cache-tokens", OPTION_INT, &settings.cache_tokens, "N", "3400000", "the size of the pool",
         .min = 1024, .max = 1 << 30},
        {"host-tokens", OPTION_INT, &settings.host_tokens, "N", "0", "the size of the host tier",
         .max = 1 << 30},
        {"conversations", OPTION_INT, &settings.conversations, "N", "64",
         "how many run at once in an agent trace", .min = 1, .max = 1 << 20},
        {"speed", OPTION_REAL, &settings.speed, "X", "8", "the engine's speed, in H100s", .min = 1,
         .max = 1000},
        {"retention-share", OPTION_REAL, &settings.retention_share, "SHARE", "0",
         "above 0, every prompt is marked for 5 minutes, and so much of the cache may be retained",
         .max = 1},
        {"from", OPTION_REAL, &settings.from, "SHARE", "0", "where in a trace to start", .max = 1},
        {"to", OPTION_REAL, &settings.to, "SHARE", "1", "where in a trace to stop", .max = 1},
    };
    struct options options = {
        .usage = "warmpath-bench eviction [options] [TRACE...]",
        .summary = "Replays traces, or else the built-in workloads, through one cache under each "
                   "eviction policy.\n`predicted` is the share of requests whose hit was within "
                   "two key blocks of what the\nworker's events promised when they arrived.",
        .examples = "  warmpath-bench eviction conversation_trace.jsonl agent_traces/",
        .specs = specs,
        .count = COUNT(specs),
        .operands = &traces,
    };
    options_parse_or_exit(&options, argc, argv);
    struct error error;
    int status = compare_all(&traces, &settings, &error);
    if (status)
        fprintf(stderr, "warmpath-bench eviction: %s\n", error.message);
    options_free(&options);
    return status ? 1 : 0;
}
