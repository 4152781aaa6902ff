/* Random admits, forks, cancels, preemptions and evictions, on the checking back end. The seed
 * picks the sizes, the policy, the quota and whether hashes collide. TEST_SEEDS runs more of them.
 */
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "common/random.h"
#include "tests/support/unit.h"
#include "tests/worker/engine/checker.h"

enum {
    CLIENTS = 12,
    TOKENS_MAX = 400,
    ACTIONS = 1500,
    STEPS_MAX = 200000,
    EOS_TOKEN = CHECKER_VOCAB - 1,
    MARK_TOKENS = 11, /* so that some pages have one mark and some two */
    KEYS_MAX = 1 << 14,
    PUBLIC_TOKENS = 40, /* so many zeros are the public prefix */
};

/* Its last prompt and what has come of the answer stay in `tokens`, for others to fork. */
struct client {
    int32_t tokens[TOKENS_MAX], answer[TOKENS_MAX];
    uint32_t length, answer_length;
    struct engine_mark marks[TOKENS_MAX];
};

struct key_tier {
    uint64_t key;
    enum engine_tier tier;
};

struct world {
    uint64_t seed, random;
    int64_t now_us;
    struct checker *checker;
    struct engine *engine;
    struct engine_request requests[CLIENTS];
    struct client clients[CLIENTS];
    /* What a router would know from the events: a hash table, and its counts by tier. */
    struct key_tier keys[KEYS_MAX];
    size_t key_count, in_tier[ENGINE_TIER_DEVICE + 1], in_snapshot;
};

/* What all seeds have exercised between them. */
static struct {
    uint64_t finished, cancelled, preemptions, hit_tokens, host_hit_tokens, predicted_tokens;
} seen;

#define EXPECT(world, condition)                                                                   \
    CHECK(condition, "seed %llu: %s", (unsigned long long)(world)->seed, #condition)

static uint32_t below(struct world *world, uint32_t bound)
{
    return (uint32_t)random_below(&world->random, bound);
}

static struct key_tier *key_entry(struct world *world, uint64_t key)
{
    size_t i = key % KEYS_MAX;
    while (world->keys[i].key && world->keys[i].key != key)
        i = (i + 1) % KEYS_MAX;
    return &world->keys[i];
}

static void on_mark(void *context, uint64_t key, enum engine_tier tier)
{
    struct world *world = context;
    struct key_tier *entry = key_entry(world, key);
    EXPECT(world, entry->tier != tier);
    world->key_count += !entry->key;
    EXPECT(world, world->key_count < KEYS_MAX);
    world->in_tier[entry->tier]--;
    world->in_tier[tier]++;
    *entry = (struct key_tier){key, tier};
}

static void on_snapshot_mark(void *context, uint64_t key, enum engine_tier tier)
{
    struct world *world = context;
    EXPECT(world, tier != ENGINE_TIER_GONE && key_entry(world, key)->tier == tier);
    world->in_snapshot++;
}

static void check_snapshot(struct world *world)
{
    world->in_snapshot = 0;
    engine_marks_each(world->engine, on_snapshot_mark, world);
    EXPECT(world, world->in_snapshot ==
                      world->in_tier[ENGINE_TIER_HOST] + world->in_tier[ENGINE_TIER_DEVICE]);
}

static void step(struct world *world)
{
    struct engine_step result;
    struct error error;
    EXPECT(world, engine_step(world->engine, world->now_us, &result, &error) == 0);
    EXPECT(world, result.end_us > world->now_us);
    world->now_us = result.end_us;
    for (size_t i = 0; i < result.output_count; i++) {
        const struct engine_output *output = &result.outputs[i];
        const struct engine_request *request = output->request;
        struct client *client = &world->clients[request - world->requests];
        uint32_t index = client->length - request->prompt_tokens;
        EXPECT(world, index < client->answer_length && output->token == client->answer[index]);
        EXPECT(world, request->output_tokens == index + 1);
        EXPECT(world, request->host_tokens <= request->cached_tokens);
        EXPECT(world, request->cached_tokens < request->prompt_tokens);
        client->tokens[client->length++] = output->token;

        bool ends = index + 1 == client->answer_length;
        bool at_eos = output->token == EOS_TOKEN && !request->ignore_eos;
        EXPECT(world, ends == (output->finish != ENGINE_UNFINISHED) && ends == !request->sequence);
        EXPECT(world, at_eos == (output->finish == ENGINE_FINISH_EOS));
        seen.finished += ends;
    }
}

static void drain(struct world *world)
{
    for (int steps = 0; engine_busy(world->engine); steps++) {
        EXPECT(world, steps < STEPS_MAX);
        step(world);
    }
}

/* Submits the client's tokens, with a mark at every multiple of `mark_tokens`. */
static void submit(struct world *world, size_t index, uint32_t mark_tokens)
{
    struct engine_request *request = &world->requests[index];
    struct client *client = &world->clients[index];
    request->prompt = client->tokens;
    request->prompt_tokens = client->length;
    request->marks = client->marks;
    request->mark_count = 0;
    uint64_t key = XXH3_64bits(request->scope, ENGINE_SCOPE_BYTES);
    for (uint32_t end = 1; end <= client->length; end++) {
        key = random_next(&key) + client->tokens[end - 1];
        if (end % mark_tokens == 0)
            client->marks[request->mark_count++] =
                (struct engine_mark){key, end, .covers_output = end == request->prompt_tokens};
    }
    uint32_t room = engine_tokens_max(world->engine) - client->length;
    client->answer_length =
        checker_answer(request, MIN(room, request->output_tokens_max), EOS_TOKEN, client->answer);
    struct error error;
    EXPECT(world, engine_submit(world->engine, request, &error) == ENGINE_ACCEPTED);
}

static void extend(struct world *world, struct client *client, uint32_t length)
{
    /* Runs of one token make equal pages under different parents. */
    bool plain = below(world, 3) == 0;
    while (client->length < length)
        client->tokens[client->length++] = plain ? 0 : (int32_t)below(world, CHECKER_VOCAB);
}

/* A new prompt, or all or part of some client's tokens with more added, in its scope or another. */
static void fork_client(struct world *world, size_t index)
{
    size_t from = below(world, CLIENTS);
    struct client *client = &world->clients[index];
    uint32_t length_max = engine_tokens_max(world->engine) - 1;
    uint32_t length = world->clients[from].length;
    if (below(world, 2) || length >= length_max)
        length = below(world, 4) ? below(world, length + 1) : 0;
    memmove(client->tokens, world->clients[from].tokens, length * sizeof(*client->tokens));
    client->length = MIN(length, length_max);
    uint32_t added = below(world, 3) ? below(world, 80) : 0;
    extend(world, client, MIN(MAX(length + added, 1), length_max));

    uint8_t scope = world->requests[from].scope[ENGINE_SCOPE_BYTES - 1];
    struct engine_request *request = &world->requests[index];
    *request = (struct engine_request){};
    request->scope[ENGINE_SCOPE_BYTES - 1] = below(world, 5) ? scope : below(world, 3);
    request->output_tokens_max = 1 + below(world, 70);
    request->ignore_eos = below(world, 4);
    request->sampling.temperature = (float)below(world, 2);
    request->seed = below(world, 2);
    while (request->public_tokens < MIN(client->length, PUBLIC_TOKENS) &&
           !client->tokens[request->public_tokens])
        request->public_tokens++;
    request->retention.tenant = below(world, 3);
    while (below(world, 2))
        request->retention.tokens[below(world, ENGINE_LIFETIMES)] = below(world, client->length);
    submit(world, index, MARK_TOKENS);
}

/* On an idle engine, every mark that is held must be delivered, and from the tier that it names. */
static void check_prediction(struct world *world, size_t index)
{
    drain(world);
    fork_client(world, index);
    const struct engine_request *request = &world->requests[index];
    uint32_t held = 0, on_device = 0;
    for (size_t i = 0; i < request->mark_count; i++) {
        enum engine_tier tier = key_entry(world, request->marks[i].key)->tier;
        uint32_t end = MIN(request->marks[i].end_tokens, request->prompt_tokens - 1);
        held = tier != ENGINE_TIER_GONE ? end - end % PAGE_TOKENS : held;
        on_device = tier == ENGINE_TIER_DEVICE ? end - end % PAGE_TOKENS : on_device;
    }
    drain(world);
    EXPECT(world, request->cached_tokens >= held);
    EXPECT(world, request->cached_tokens - request->host_tokens >= on_device);
    EXPECT(world, request->host_tokens >= held - MIN(held, on_device + PAGE_TOKENS));
    seen.predicted_tokens += held;
}

static void act(struct world *world)
{
    size_t index = below(world, CLIENTS);
    struct engine_request *request = &world->requests[index];
    uint32_t dice = below(world, 100);
    if (dice < 70) {
        step(world);
    } else if (dice < 74) {
        seen.cancelled += request->sequence != nullptr;
        engine_cancel(world->engine, request, world->now_us);
    } else if (dice < 76) {
        world->now_us += below(world, 100) * SECOND_US;
        check_snapshot(world);
    } else if (dice < 77) {
        check_prediction(world, index);
    } else if (!request->sequence) {
        fork_client(world, index);
    }
}

/* New prompts with a mark on every page push all else out. Then each slot in use must be a mark's.
 */
static void check_no_leak(struct world *world)
{
    struct engine_stats stats;
    world->now_us += 1000000000 * SECOND_US; /* so that either policy gives up on all it has */
    for (uint32_t round = 1;; round++) {
        EXPECT(world, round < 1000);
        world->requests[0] = (struct engine_request){.output_tokens_max = 1};
        memcpy(world->requests[0].scope, &round, sizeof(round));
        world->clients[0].length = 0;
        extend(world, &world->clients[0], engine_tokens_max(world->engine) - 1);
        submit(world, 0, PAGE_TOKENS);
        drain(world);
        engine_stats(world->engine, &stats);
        EXPECT(world, stats.kv_usage == 0 && !stats.waiting && !stats.running);
        EXPECT(world, !stats.retained_tokens);
        if (stats.device_used_tokens == world->in_tier[ENGINE_TIER_DEVICE] * PAGE_TOKENS &&
            stats.host_used_tokens == world->in_tier[ENGINE_TIER_HOST] * PAGE_TOKENS)
            break;
    }
    seen.preemptions += stats.preemptions;
    seen.hit_tokens += stats.hit_tokens;
    seen.host_hit_tokens += stats.host_hit_tokens;
}

static void run_seed(uint64_t seed)
{
    static const uint32_t host_pages_max[] = {0, 4, 40, 200};
    static const int32_t eos_token = EOS_TOKEN;
    struct world *world = calloc(1, sizeof(*world));
    CHECK(world, "out of memory");
    world->seed = world->random = seed;
    struct backend_limits limits = {.context_tokens = TOKENS_MAX};
    limits.pool_pages = 1 + below(world, 60);
    limits.host_pages = below(world, host_pages_max[seed / 2 % 4] + 1);
    limits.step_tokens_max = 1 + below(world, 100);
    limits.step_spans_max = 1 + below(world, CLIENTS);
    world->checker = checker_new(&limits, seed, world->requests, CLIENTS);
    world->checker->copies_a_poll_max = 1 + below(world, 12);
    struct engine_config config = {
        .eviction = seed % 2 ? ENGINE_EVICT_LRU : ENGINE_EVICT_REUSE,
        .waiting_max = CLIENTS,
        .retention_share = (const double[]){0, 0.1, 0.3, 0.6, 1}[seed % 5],
        .eos_tokens = &eos_token,
        .eos_count = 1,
        .on_mark = on_mark,
        .context = world,
        .hash_bits_dropped = (const unsigned[]){0, 62, 64}[seed % 3],
    };
    world->engine = engine_new(&world->checker->backend, &config);
    EXPECT(world, world->engine);

    for (int i = 0; i < ACTIONS; i++)
        act(world);
    drain(world);
    check_snapshot(world);
    check_no_leak(world);
    engine_free(world->engine);
    world->checker->backend.free(&world->checker->backend);
    free(world);
}

UNIT_TEST(random_histories_keep_every_promise)
{
    const char *wanted = getenv("TEST_SEEDS");
    uint64_t seeds = wanted ? strtoull(wanted, nullptr, 10) : 120;
    for (uint64_t seed = 0; seed < seeds; seed++)
        run_seed(seed);
    CHECK(seen.finished > seeds && seen.cancelled > seeds && seen.preemptions > seeds &&
              seen.host_hit_tokens > seeds && seen.hit_tokens > seen.host_hit_tokens &&
              seen.predicted_tokens > seeds,
          "the histories missed a kind of event");
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(random_histories_keep_every_promise)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
