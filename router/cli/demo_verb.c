/* warmpath demo: proves a cache hit through a running router. The chart's test runs it. */
#include <stdio.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/jread.h"
#include "common/options.h"
#include "common/secret.h"
#include "proto/url.h"
#include "router/cli/client.h"
#include "router/cli/demo.h"
#include "router/cli/verbs.h"

constexpr int64_t LIST_TIMEOUT_US = 10 * SECOND_US;
/* Engines cache whole blocks, and those of a hybrid model can be a thousand tokens or two. */
enum { LONG_PROMPT_COPIES = 16 };

struct proof {
    const char *url, *model, *api_key_file;
    int64_t wait_us;

    struct demo demo;
    struct url base;
    struct buf address, api_key, listed_model;
    struct jreader *reader;
};

/* Good until the next call. */
static const char *address_of(struct proof *proof, const char *path)
{
    buf_clear(&proof->address);
    url_put(&proof->address, &proof->base, path);
    return buf_cstr(&proof->address);
}

static int read_first_model(struct proof *proof, struct str list, struct error *error)
{
    const struct jvalue *root = jreader_parse(proof->reader, list, error);
    buf_put(&proof->listed_model,
            jvalue_text(jvalue_get(jvalue_first(jvalue_get(root, "data")), "id")));
    if (proof->model || proof->listed_model.len)
        return 0;
    return error_set(error,
                     "%s lists no model: no worker is ready. A fleet that scales from zero "
                     "starts for a call that names its model with --model",
                     proof->base.authority);
}

static int await_models(struct proof *proof, struct error *error)
{
    for (int64_t deadline_us = clock_now_us() + proof->wait_us;; sleep(1)) {
        struct client_call call = {.url = address_of(proof, "/v1/models"),
                                   .token = proof->demo.api_key,
                                   .timeout_us = LIST_TIMEOUT_US};
        int result = client_call(&call, error);
        if (!result)
            result = read_first_model(proof, buf_str(&call.reply), error);
        buf_free(&call.reply);
        if (!result || call.status / 100 == 4 || clock_now_us() >= deadline_us)
            return result;
    }
}

/* A model's context may be too short for them, and then the first result stands. */
static void try_long_prompts(struct demo *demo)
{
    struct demo longer = *demo;
    struct error error;
    longer.extra_copies = LONG_PROMPT_COPIES - 1;
    puts("\nNo hit yet. The cache's blocks may be longer than those prompts, so here are longer "
         "ones.");
    if (demo_play(&longer, &error))
        printf("\nThey stopped early: %s\n", error.message);
    else
        *demo = longer;
}

static int prove(struct proof *proof, struct error *error)
{
    struct demo *demo = &proof->demo;
    if (!(proof->reader = jreader_new()))
        return error_set(error, "out of memory");
    if (url_parse(&proof->base, proof->url, "http", "80", error))
        return error_wrap(error, "--url");
    url_drop_v1(&proof->base);
    if (secret_read(&proof->api_key, proof->api_key_file, error))
        return error_wrap(error, "--api-key-file");
    demo->api_key = buf_str(&proof->api_key);
    if (await_models(proof, error))
        return -1;
    demo->model = proof->model ? proof->model : buf_cstr(&proof->listed_model);
    demo->chat_url = address_of(proof, "/v1/chat/completions");
    if (demo_play(demo, error))
        return -1;
    if (!demo->hit_turns)
        try_long_prompts(demo);

    if (!demo->reported_turns)
        return error_set(error, "the engine does not report cached tokens; `warmpath doctor` "
                                "names the flag that makes it");
    printf("\n%zu of %zu later turns hit the cache.\n", demo->hit_turns, demo->later_turns);
    if (!demo->hit_turns)
        return error_set(error, "no hit: prefix caching may be off; see `warmpath doctor`");
    return 0;
}

int verb_demo(int argc, char **argv)
{
    struct proof proof = {};
    const struct option_spec specs[] = {
        {"url", OPTION_TEXT, &proof.url, "URL", "http://127.0.0.1:8080", .help = "The router."},
        {"model", OPTION_TEXT, &proof.model, "NAME",
         .help = "The model to call, in place of the first listed."},
        {"api-key-file", OPTION_TEXT, &proof.api_key_file, "FILE", .help = "The key to call with."},
        {"wait", OPTION_DURATION, &proof.wait_us, "DURATION", "0s",
         .help = "How long the router may take to answer and list a model."},
    };
    struct options options = {
        .usage = "warmpath demo [options]",
        .summary =
            "Plays two short conversations through a running router. It fails unless the engine\n"
            "reports that a later turn hit the cache.",
        .examples = "  warmpath demo\n  warmpath demo --url https://llm.example --api-key-file key",
        .specs = specs,
        .count = COUNT(specs),
    };
    options_parse_or_exit(&options, argc, argv);

    struct error error;
    bool failed = prove(&proof, &error);
    if (failed)
        fprintf(stderr, "warmpath demo: %s\n", error.message);
    url_free(&proof.base);
    jreader_free(proof.reader);
    buf_free(&proof.address);
    buf_free(&proof.api_key);
    buf_free(&proof.listed_model);
    options_free(&options);
    return failed;
}
