/* warmpath warm: sends a file's prefixes through a router, so that traffic finds them cached. */
#include <inttypes.h>
#include <stdio.h>

#include "common/clock.h"
#include "proto/reply_watch.h"
#include "proto/url.h"
#include "router/cli/client.h"
#include "router/cli/verbs.h"
#include "router/upstream/warm_file.h"

struct warm {
    const char *url;
    struct config keys; /* only its `api_keys` is set */
    int64_t timeout_us;
    struct option_list files;

    struct url base;
    struct warm_file *file;
    struct credentials *credentials;
    struct jreader *reader;
    size_t loaded, failed;
};

/* Only a key's digest is kept, but the key is the word before its tenant in the file's text. */
static struct str secret_of(const struct credentials *credentials, const struct api_key *caller)
{
    struct str text = str_without_bom(buf_str(&credentials->keys_text));
    text.len = (size_t)(caller->tenant.data - text.data);
    const char *newline = memrchr(text.data, '\n', text.len);
    return str_trim(str_skip(text, newline ? (size_t)(newline - text.data) : 0));
}

static void print_loaded(struct warm *warm, const struct client_call *call, int64_t took_us)
{
    struct reply_watch reply;
    reply_watch_init(&reply, false);
    reply_watch_feed(&reply, warm->reader, buf_str(&call->reply));
    reply_watch_end(&reply, warm->reader);
    if (reply.usage.prompt_tokens >= 0)
        printf("%" PRId64 " tokens ", reply.usage.prompt_tokens);
    if (reply.usage.cached_tokens > 0)
        printf("(%" PRId64 " were cached) ", reply.usage.cached_tokens);
    printf("loaded%s%s in %.2f s\n", *call->worker ? " on worker " : "", call->worker,
           (double)took_us / SECOND_US);
}

/* Fails only if there was no answer at all, which the next call would not get either. */
static int send_prefix(struct warm *warm, const struct warm_walk *walk, struct error *error)
{
    struct buf url = {};
    url_put(&url, &warm->base, api_path(walk->prefix->api));
    struct client_call call = {
        .url = buf_cstr(&url),
        .body = buf_str(&walk->prefix->body),
        .token = walk->caller ? secret_of(warm->credentials, walk->caller) : STR(""),
        .timeout_us = warm->timeout_us,
    };
    int64_t began_us = clock_now_us();
    int result = client_call(&call, error);
    if (call.status) {
        printf("line %zu", walk->prefix->line);
        if (walk->caller)
            printf(", tenant %.*s", STR_FMT(walk->caller->tenant));
        printf(": ");
    }
    if (!result)
        print_loaded(warm, &call, clock_now_us() - began_us);
    else if (call.status)
        printf("%s%s\n", error->message, call.status == 401 ? " (see --api-keys)" : "");
    *(result ? &warm->failed : &warm->loaded) += 1;
    buf_free(&call.reply);
    buf_free(&url);
    return call.status ? 0 : error_wrap(error, "line %zu", walk->prefix->line);
}

static int run(struct warm *warm, struct error *error)
{
    if (warm->files.count != 1)
        return error_set(error, "it takes one file of request bodies; see --help");
    if (url_parse(&warm->base, warm->url, "http", "80", error))
        return error_wrap(error, "--url");
    url_drop_v1(&warm->base);
    if (!(warm->file = warm_file_load(warm->files.items[0], error)) ||
        (warm->keys.api_keys && !(warm->credentials = credentials_read(&warm->keys, error))))
        return -1;
    if (warm_file_check_tenants(warm->file, warm->credentials, error))
        return error_wrap(error, "%s", warm->files.items[0]);

    struct warm_walk walk;
    if (!(warm->reader = jreader_new()) || warm_walk_begin(&walk, warm->file, warm->credentials))
        return error_set(error, "out of memory");
    int result = 0;
    while (!result && warm_walk_next(&walk))
        result = send_prefix(warm, &walk, error);
    warm_walk_end(&walk);
    if (!result && warm->failed)
        return error_set(error, "%zu of %zu calls failed", warm->failed,
                         warm->failed + warm->loaded);
    return result;
}

int verb_warm(int argc, char **argv)
{
    struct warm warm = {};
    const struct option_spec specs[] = {
        {"url", OPTION_TEXT, &warm.url, "URL", "http://127.0.0.1:8080",
         .help = "Where the router's clients call."},
        {"api-keys", OPTION_TEXT, &warm.keys.api_keys, "FILE",
         .help = "Lines of KEY TENANT, as for the router. Each tenant's cache is warmed."},
        {"timeout", OPTION_DURATION, &warm.timeout_us, "DURATION", "5m", "For each prefix.",
         .min = MILLISECOND_US},
    };
    struct options options = {
        .usage = "warmpath warm FILE [options]",
        .summary =
            "Loads prefixes ahead of traffic. FILE has a request's body on each line, which is\n"
            "sent to the router with next to no output asked for. Each lands on one worker;\n"
            "the router's --warm FILE loads them on every worker.",
        .examples = "  warmpath warm prefixes.jsonl --url https://llm.internal --api-keys keys.txt",
        .specs = specs,
        .count = COUNT(specs),
        .operands = &warm.files,
    };
    options_parse_or_exit(&options, argc, argv);

    struct error error;
    int result = run(&warm, &error);
    if (result)
        fprintf(stderr, "warmpath warm: %s\n", error.message);
    url_free(&warm.base);
    jreader_free(warm.reader);
    credentials_release(warm.credentials);
    warm_file_release(warm.file);
    options_free(&options);
    return result ? 1 : 0;
}
