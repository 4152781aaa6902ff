/* The built-in workloads. Sizes are log-normal, since real ones have a long tail. At load 1 an open
 * loop sends about four requests a second. */
#include <math.h>

#include "bench/workload.h"
#include "common/random.h"

enum {
    PROMPT_TOKENS_MAX = 120000,
    OUTPUT_TOKENS_MAX = 2000,
    /* Enough for each worker that the run's duration ends first, even in overload. */
    REQUESTS_PER_WORKER = 2000,
    CONVERSATIONS_PER_WORKER = 64,
};

constexpr double REQUEST_GAP_S = 0.25;

struct generator {
    struct workload *workload;
    uint64_t random;
    uint32_t workers;
    double now_s;
};

static double exponential(struct generator *gen, double mean)
{
    return -mean * log(1 - random_unit(&gen->random));
}

static double log_normal(struct generator *gen, double median, double sigma)
{
    double radius = sqrt(exponential(gen, 2));
    return median * exp(sigma * radius * cos(2 * M_PI * random_unit(&gen->random)));
}

static bool chance(struct generator *gen, double probability)
{
    return random_unit(&gen->random) < probability;
}

/* Index i is about 1/(i + 1) as likely as the first. */
static uint32_t zipf(struct generator *gen, uint32_t count)
{
    return (uint32_t)pow(count + 1, random_unit(&gen->random)) - 1;
}

static uint32_t tokens_through(const struct generator *gen, uint32_t passage)
{
    return passage ? gen->workload->passages[passage].end_tokens : 0;
}

static uint32_t say(struct generator *gen, uint32_t parent, enum passage_role role, double tokens)
{
    double room = (double)PROMPT_TOKENS_MAX - tokens_through(gen, parent);
    return workload_add_passage(gen->workload, parent, random_next(&gen->random),
                                (uint32_t)MAX(MIN(tokens, room), 8), role);
}

/* Adds the request, and returns its reply as the next turn will quote it. */
static uint32_t ask(struct generator *gen, uint32_t question, double at_s, double output_median,
                    bool opens)
{
    double output = MIN(ceil(log_normal(gen, output_median, 0.7)), OUTPUT_TOKENS_MAX);
    workload_add_request(
        gen->workload,
        (struct workload_request){(int64_t)(at_s * SECOND_US), question, (uint32_t)output, opens});
    return say(gen, question, PASSAGE_ASSISTANT, output);
}

static bool has_room(const struct generator *gen, uint32_t passage)
{
    return tokens_through(gen, passage) < PROMPT_TOKENS_MAX;
}

/* Moves on to the next arrival of something that makes `requests`. False once there are enough. */
static bool arrive(struct generator *gen, double requests)
{
    gen->now_s += exponential(gen, requests * REQUEST_GAP_S);
    return !gen->workload->failed &&
           gen->workload->request_count < (size_t)REQUESTS_PER_WORKER * gen->workers;
}

/* Short follow-ups to an opening message, each with probability `continues`. */
static void converse(struct generator *gen, uint32_t question, double continues)
{
    for (double at_s = gen->now_s;;) {
        uint32_t reply = ask(gen, question, at_s, 200, false);
        if (!chance(gen, continues) || !has_room(gen, reply))
            return;
        at_s += 20 + log_normal(gen, 40, 0.8);
        question = say(gen, reply, PASSAGE_USER, log_normal(gen, 120, 1.2));
    }
}

static void generate_chat(struct generator *gen)
{
    uint32_t systems[16];
    for (size_t i = 0; i < COUNT(systems); i++)
        systems[i] = say(gen, PASSAGE_ROOT, PASSAGE_SYSTEM, log_normal(gen, 500, 0.5));
    while (arrive(gen, 2)) {
        uint32_t system = systems[zipf(gen, COUNT(systems))];
        converse(gen, say(gen, system, PASSAGE_USER, log_normal(gen, 5000, 1.3)), 0.5);
    }
}

static void generate_agents(struct generator *gen)
{
    uint32_t tools = say(gen, PASSAGE_ROOT, PASSAGE_SYSTEM, 12000);
    for (uint32_t i = 0; i < CONVERSATIONS_PER_WORKER * gen->workers; i++) {
        uint32_t question = say(gen, tools, PASSAGE_USER, log_normal(gen, 15000, 0.6));
        uint32_t reply = ask(gen, question, 0, 150, true);
        while (has_room(gen, reply) && !chance(gen, 0.02)) {
            question = say(gen, reply, PASSAGE_USER, log_normal(gen, 900, 1.2));
            reply = ask(gen, question, MIN(log_normal(gen, 4, 1.2), 60), 150, false);
        }
    }
}

static void generate_documents(struct generator *gen)
{
    uint32_t system = say(gen, PASSAGE_ROOT, PASSAGE_SYSTEM, 300), count = 64 * gen->workers;
    for (uint32_t i = 0; i < count; i++)
        say(gen, system, PASSAGE_USER, log_normal(gen, 16000, 0.6));
    while (arrive(gen, 1)) {
        uint32_t document = system + 1 + zipf(gen, count);
        ask(gen, say(gen, document, PASSAGE_USER, log_normal(gen, 60, 0.5)), gen->now_s, 120,
            false);
    }
}

static void generate_system_prompt(struct generator *gen)
{
    uint32_t system = say(gen, PASSAGE_ROOT, PASSAGE_SYSTEM, 16000);
    while (arrive(gen, 2))
        converse(gen, say(gen, system, PASSAGE_USER, log_normal(gen, 1500, 1)), 0.5);
}

static void generate_stampede(struct generator *gen)
{
    enum { HERD = 32 };
    while (arrive(gen, HERD)) {
        uint32_t prefix = say(gen, PASSAGE_ROOT, PASSAGE_USER, log_normal(gen, 16000, 0.4));
        for (int i = 0; i < HERD; i++) {
            uint32_t question = say(gen, prefix, PASSAGE_USER, log_normal(gen, 300, 0.7));
            ask(gen, question, gen->now_s + exponential(gen, 1), 100, false);
        }
    }
}

static void generate_unique(struct generator *gen)
{
    while (arrive(gen, 1))
        ask(gen, say(gen, PASSAGE_ROOT, PASSAGE_USER, log_normal(gen, 6000, 0.9)), gen->now_s, 150,
            false);
}

const char *const workload_names[] = {"chat",     "agents", "documents", "system-prompt",
                                      "stampede", "unique", nullptr};

static const struct {
    void (*generate)(struct generator *gen);
    const char *description;
    struct workload shape;
} kinds[] = {
    {generate_chat,
     "conversations that often open with pasted text, in bursts",
     {.bursts = true, .duration_us = 180 * SECOND_US, .usual_load = 3}},
    {generate_agents,
     "coding agents whose context grows with every tool call",
     {.closed_loop = true, .duration_us = 240 * SECOND_US, .usual_load = 48}},
    {generate_documents,
     "questions about a library of long documents, a few of them popular",
     {.duration_us = 60 * SECOND_US, .usual_load = 8}},
    {generate_system_prompt,
     "short conversations on one 16,000-token system prompt",
     {.duration_us = 40 * SECOND_US, .usual_load = 12}},
    {generate_stampede,
     "herds of 32 requests that arrive together on a cold prefix",
     {.duration_us = 40 * SECOND_US, .usual_load = 12}},
    {generate_unique,
     "prompts that share nothing",
     {.duration_us = 60 * SECOND_US, .usual_load = 6}},
};

const char *workload_describe(int kind)
{
    return kinds[kind].description;
}

int workload_generate(struct workload *workload, int kind, uint64_t seed, uint32_t workers,
                      struct error *error)
{
    *workload = kinds[kind].shape;
    kinds[kind].generate(&(struct generator){workload, random_next(&seed), workers, 0});
    if (workload->failed) {
        workload_free(workload);
        return error_set(error, "out of memory for the workload");
    }
    if (!workload->closed_loop)
        workload_sort(workload);
    return 0;
}
