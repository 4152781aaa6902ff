/* scripted_probe MODEL HOST:PORT SCRIPT: a worker whose model says what a test wants it to.
 *
 * It takes one request at a time, and for each reads SCRIPT, a file of int32_t tokens. The last
 * token repeats, and a negative one makes the back end fail. */
#include <stdio.h>

#include "proto/address.h"
#include "worker/serve/load.h"
#include "worker/serve/server.h"

static struct {
    const char *path;
    struct buf tokens;
    size_t next;
    uint32_t length; /* of the sequence after the last step */
} script;

static int step(struct backend *, struct backend_span *spans, size_t count, int64_t *elapsed_us,
                struct error *error)
{
    if (count != 1)
        return error_set(error, "the script is for one request at a time");
    if (spans->count > 1 || spans->cached != script.length) {
        script.next = 0;
        buf_clear(&script.tokens);
        if (buf_read_file(&script.tokens, script.path, error))
            return -1;
    }
    script.length = spans->cached + spans->count;
    size_t last = script.tokens.len / sizeof(int32_t) - 1;
    spans->sampled = ((const int32_t *)script.tokens.data)[MIN(script.next, last)];
    script.next++;
    *elapsed_us = 2 * MILLISECOND_US;
    return spans->sampled < 0 ? error_set(error, "the device fell off the bus") : 0;
}

static int serve(struct loaded *loaded, const char *listen, struct error *error)
{
    loaded->backend->step = step;
    int32_t eos = tokenizer_eos(loaded->tokenizer);
    struct server_config config = {
        .served = {.name = "test", .tokenizer = loaded->tokenizer, .chat = loaded->chat},
        .backend = loaded->backend,
        .eos_tokens = &eos,
        .eos_count = 1,
        .waiting_max = 8,
    };
    return address_parse(&config.address, listen, error) || server_run(&config, error);
}

int main(int argc, char **argv)
{
    if (argc != 4)
        return 2;
    script.path = argv[3];
    struct load_settings settings = {
        .model = argv[1],
        .device = "timing",
        .step_tokens = ENGINE_STEP_TOKENS,
        .running_max = ENGINE_STEP_SPANS,
        .timing_speed = 1,
    };
    struct loaded loaded;
    struct error error;
    int failed = load_all(&loaded, &settings, &error) || serve(&loaded, argv[2], &error);
    if (failed)
        fprintf(stderr, "%s\n", error.message);
    load_free(&loaded);
    buf_free(&script.tokens);
    return failed ? 3 : 0;
}
