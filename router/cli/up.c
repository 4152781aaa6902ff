/* warmpath up: a router and its workers on one machine. */
#include <stdio.h>

#include "common/jwrite.h"
#include "common/options.h"
#include "proto/address.h"
#include "router/cli/children.h"
#include "router/cli/client.h"
#include "router/cli/demo.h"
#include "router/cli/verbs.h"

enum { WORKERS_MAX = CHILDREN_MAX - 1, URL_BYTES = ADDRESS_TEXT_BYTES + 48 };
constexpr double GPU_SHARE_OF_ALL = 0.9;

static const char *const devices[] = {"auto", "cuda", "cpu", "timing", nullptr};

struct up {
    const char *model, *listen, *admin;
    int device;
    int64_t workers;
    bool demo;

    struct children children;
    char front_address[ADDRESS_TEXT_BYTES], admin_address[ADDRESS_TEXT_BYTES];
    char worker_addresses[WORKERS_MAX][ADDRESS_TEXT_BYTES];
};

/* Finds out before a long download that the address is free, and which port 0 stands for. */
static int settle_address(char settled[ADDRESS_TEXT_BYTES], const char *wanted, struct error *error)
{
    struct sockaddr_storage address;
    if (address_parse(&address, wanted, error) || address_check_free(&address, error))
        return -1;
    address_format(&address, settled);
    return 0;
}

static const char *url_of(char url[URL_BYTES], const char *address, const char *path)
{
    snprintf(url, URL_BYTES, "http://%s%s", address, path);
    return url;
}

static int await_page(struct up *up, const char *address, const char *path, struct error *error)
{
    for (;;) {
        char url[URL_BYTES];
        struct client_call call = {.url = url_of(url, address, path), .timeout_us = SECOND_US};
        if (children_watch(&up->children, error))
            return -1;
        int result = client_call(&call, error);
        buf_free(&call.reply);
        if (!result)
            return 0;
    }
}

/* One at a time: the first fetches the model and shows its progress, and none can be given a port
 * that another is about to take. */
static int start_workers(struct up *up, struct error *error)
{
    char share[32];
    snprintf(share, sizeof share, "%.4f", GPU_SHARE_OF_ALL / (double)up->workers);
    for (int64_t i = 0; i < up->workers; i++) {
        char *address = up->worker_addresses[i];
        const char *argv[] = {"warmpath-worker",
                              "--model",
                              up->model,
                              "--listen",
                              address,
                              "--device",
                              devices[up->device],
                              "--gpu-memory-share",
                              share,
                              "--drain-timeout",
                              "0s",
                              "--log-level",
                              i ? "warn" : "info",
                              nullptr};
        if (settle_address(address, "127.0.0.1:0", error) ||
            children_start(&up->children, argv, error) || await_page(up, address, "/health", error))
            return -1;
    }
    return 0;
}

static int start_router(struct up *up, struct error *error)
{
    const char *argv[2 * WORKERS_MAX + 10] = {
        "warmpath-router", "--listen", up->front_address, "--admin", up->admin_address,
        "--drain-timeout", "1s",       "--log-level",     "warn"};
    size_t count = 0;
    while (argv[count])
        count++;
    for (int64_t i = 0; i < up->workers; i++) {
        argv[count++] = "--worker";
        argv[count++] = up->worker_addresses[i];
    }
    if (children_start(&up->children, argv, error))
        return -1;
    return await_page(up, up->admin_address, "/readyz", error);
}

static void print_invitation(const struct up *up, const char *chat_url)
{
    struct buf body = {};
    jwrite_take(&body, json_pack("{s:s,s:[{s:s,s:s}],s:i}", "model", up->model, "messages", "role",
                                 "user", "content", "Hello!", "max_tokens", 64));
    printf("\nTry it:\n\n  curl %s -H 'content-type: application/json' \\\n    -d '", chat_url);
    for (size_t i = 0; i < body.len; i++) {
        if (body.data[i] == '\'')
            fputs("'\\'", stdout);
        putchar(body.data[i]);
    }
    printf("'\n\nThe fleet's state is at http://%s/workers. Ctrl-C stops everything.\n",
           up->admin_address);
    buf_free(&body);
}

/* Returns only on an interruption or a failure. */
static void serve(struct up *up, struct error *error)
{
    if (settle_address(up->front_address, up->listen, error)) {
        error_wrap(error, "--listen (or WARMPATH_LISTEN)");
        return;
    }
    if (settle_address(up->admin_address, up->admin, error)) {
        error_wrap(error, "--admin (or WARMPATH_ADMIN)");
        return;
    }
    char chat_url[URL_BYTES];
    url_of(chat_url, up->front_address, "/v1/chat/completions");
    if (start_workers(up, error) || start_router(up, error))
        return;
    struct demo demo = {.chat_url = chat_url, .model = up->model};
    if (up->demo && demo_play(&demo, error) && !children_interrupted())
        printf("\nThe conversations stopped early: %s\n", error->message);
    if (!children_interrupted())
        print_invitation(up, chat_url);
    while (!children_watch(&up->children, error))
        continue;
}

int verb_up(int argc, char **argv)
{
    struct up up = {};
    const struct option_spec specs[] = {
        {"model", OPTION_TEXT, &up.model, "DIR-OR-NAME", "HuggingFaceTB/SmolLM2-135M-Instruct",
         .help = "A Hugging Face folder, or a hub name to download."},
        {"workers", OPTION_INT, &up.workers, "N", "2", "How many workers. They share one GPU.",
         .min = 1, .max = WORKERS_MAX},
        {"device", OPTION_CHOICE, &up.device, nullptr, "auto", "Where the workers compute.",
         .choices = devices},
        {"listen", OPTION_TEXT, &up.listen, "HOST:PORT", "127.0.0.1:8080",
         .help = "Where clients call."},
        {"admin", OPTION_TEXT, &up.admin, "HOST:PORT", "127.0.0.1:9090",
         .help = "The router's admin port."},
        {"demo", OPTION_BOOL, &up.demo, nullptr, "true",
         .help = "Play two short conversations first."},
    };
    struct options options = {
        .usage = "warmpath up [options]",
        .summary = "Starts a router and its workers on this machine, and serves until Ctrl-C.",
        .examples = "  warmpath up\n  warmpath up --model ./qwen3-8b --workers 3 --demo=false",
        .specs = specs,
        .count = COUNT(specs),
    };
    options_parse_or_exit(&options, argc, argv);

    struct error error;
    children_catch_signals();
    serve(&up, &error);
    bool failed = !children_interrupted();
    children_stop(&up.children);
    if (failed)
        fprintf(stderr, "warmpath up: %s\n", error.message);
    options_free(&options);
    return failed;
}
