/* Runs a script of steps and copies on a back end:
 *
 *   backend_probe FOLDER DEVICE POOL_PAGES HOST_PAGES THREADS < SCRIPT
 *
 * DEVICE is auto, cuda, cpu, or cpu:N for the Nth fastest set of kernels; the exit status is 3 if
 * this processor has no such set. The script is words and numbers:
 *
 *   span OUTPUT CACHED COUNT TOKEN... PAGE...   OUTPUT: 0 nothing, 1 a token, 2 also its logits
 *   step                                        runs the spans so far
 *   copy TO_HOST PAGE HOST_PAGE
 *   wait                                        starts the copies so far, and waits for them
 *
 * A step writes, in binary, its int64 microseconds, then each span's int32 token and float logits.
 */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "worker/cpu/cpu.h"
#include "worker/cpu/kernels.h"
#include "worker/model/device.h"

enum { SPANS_MAX = 128, STEP_TOKENS_MAX = 4096, COPIES_MAX = 1024, NO_SUCH_KERNELS = 3 };

static struct error error;
static struct backend *backend;
static struct backend_span spans[SPANS_MAX];
static struct backend_copy copies[COPIES_MAX];
static size_t span_count, copy_count;
static uint64_t copies_started;

static void require(bool condition)
{
    if (!condition) {
        fprintf(stderr, "%s\n", error.message[0] ? error.message : "bad script or arguments");
        exit(2);
    }
}

static uint32_t number_of(const char *word)
{
    char *end;
    unsigned long number = strtoul(word, &end, 10);
    require(end != word && !*end);
    return (uint32_t)number;
}

static uint32_t read_number(void)
{
    char word[16];
    require(scanf("%15s", word) == 1);
    return number_of(word);
}

static void *read_numbers(size_t count)
{
    /* NOLINTNEXTLINE(*.TaintedAlloc): the script is the test's own */
    uint32_t *numbers = calloc(count, sizeof *numbers);
    require(numbers);
    for (size_t i = 0; i < count; i++)
        numbers[i] = read_number();
    return numbers;
}

static void read_span(void)
{
    static const struct sampling greedy = {.top_p = 1};
    require(span_count < SPANS_MAX);
    struct backend_span *span = &spans[span_count++];
    uint32_t output = read_number();
    span->cached = read_number();
    span->count = read_number();
    span->tokens = read_numbers(span->count);
    span->pages = read_numbers(howmany(span->cached + span->count, PAGE_TOKENS));
    span->sampling = output ? &greedy : nullptr;
    span->logits = output == 2 ? calloc(backend->vocab_size, sizeof(float)) : nullptr;
}

static void run_step(void)
{
    int64_t elapsed_us;
    require(!backend->step(backend, spans, span_count, &elapsed_us, &error));
    fwrite(&elapsed_us, sizeof elapsed_us, 1, stdout);
    for (struct backend_span *span = spans; span < spans + span_count; span++) {
        if (span->sampling)
            fwrite(&span->sampled, sizeof span->sampled, 1, stdout);
        if (span->logits)
            fwrite(span->logits, sizeof(float), backend->vocab_size, stdout);
        free((void *)span->tokens);
        free((void *)span->pages);
        free(span->logits);
    }
    span_count = 0;
}

static void read_copy(void)
{
    require(copy_count < COPIES_MAX);
    struct backend_copy *copy = &copies[copy_count++];
    copy->to_host = read_number();
    copy->page = read_number();
    copy->host_page = read_number();
}

static void run_copies(void)
{
    require(!backend->copy(backend, copies, copy_count, clock_now_us(), &error));
    copies_started += copy_count;
    copy_count = 0;
    while (backend->copies_done(backend, clock_now_us()) < copies_started)
        usleep(100);
}

static struct backend *open_backend(const struct model *model, char **argv)
{
    struct backend_limits limits = {
        .pool_pages = number_of(argv[3]),
        .host_pages = number_of(argv[4]),
        .step_tokens_max = STEP_TOKENS_MAX,
        .step_spans_max = SPANS_MAX,
        .context_tokens = model->config.context_tokens,
    };
    uint32_t threads = number_of(argv[5]);
    if (strncmp(argv[2], "cpu:", strlen("cpu:")) != 0)
        return device_open(argv[2], model, &limits, threads, &error);
    uint32_t rank = number_of(argv[2] + strlen("cpu:"));
    if (!kernels_supported(rank))
        exit(NO_SUCH_KERNELS);
    return cpu_open_with(kernels_supported(rank), model, &limits, threads, &error);
}

int main(int argc, char **argv)
{
    static struct model model;
    require(argc == 6 && !model_load(&model, argv[1], &error));
    backend = open_backend(&model, argv);
    require(backend);
    error.message[0] = '\0';

    for (char word[8]; scanf("%7s", word) == 1;) {
        if (!strcmp(word, "span"))
            read_span();
        else if (!strcmp(word, "step"))
            run_step();
        else if (!strcmp(word, "copy"))
            read_copy();
        else if (!strcmp(word, "wait"))
            run_copies();
        else
            require(false);
    }
    backend->free(backend);
    model_free(&model);
    return 0;
}
