/* The verb `overhead`: what a proxy costs, beside others. The proxies take turns in short rounds,
 * so that a machine's noise falls on all alike, and each figure is the median of its rounds. */
#include <math.h>

#include "bench/output.h"
#include "bench/overhead/measure.h"
#include "bench/quantile.h"
#include "bench/verbs.h"
#include "common/descriptors.h"
#include "common/jwrite.h"
#include "common/options.h"
#include "common/printable.h"
#include "router/cli/children.h"

enum {
    PROXIES_MAX = 10,
    ROUNDS_MAX = 99,
    SPARE_DESCRIPTORS = 400,
    LABEL_WIDTH = 36,
    CELL_WIDTH = 12
};

enum kind { KIND_REQUEST, KIND_LOCK, KIND_TOKEN, KIND_LATENCY, KIND_MEMORY, KIND_COUNT };
static const char *const kind_names[] = {"request", "lock", "token", "latency", "memory", nullptr};

enum size { SIZE_1K, SIZE_32K, SIZE_512K, SIZE_5M, SIZE_MANY, SIZE_COUNT };
static const char *const size_names[] = {"1KB", "32KB", "512KB", "5MB", "10000-messages", nullptr};
static const struct corpus_shape shapes[SIZE_COUNT] = {
    {.bytes = KIB, .messages = 5},         {.bytes = 32 * KIB, .messages = 25},
    {.bytes = 512 * KIB, .messages = 250}, {.bytes = 5 * MIB, .messages = 2500},
    {.bytes = MIB, .messages = 10000},
};

static const struct {
    measure_fn *measure;
    const char *heading, *figures[MEASURE_FIGURES_MAX];
    int size; /* of the chat bodies that it uses; unless it is KIND_REQUEST, which uses all */
} kinds[KIND_COUNT] = {
    {measure_request, "CPU for a request", {"cpu_us"}, 0},
    {measure_lock,
     "CPU for a request, and the time under the scheduler's lock",
     {"cpu_us", "lock_us"},
     SIZE_32K},
    {measure_token, "CPU for a relayed token event", {"cpu_us"}, SIZE_1K},
    {measure_latency,
     "Latency added",
     {"p50_us", "p99_us", "direct_p99_us", "per_second"},
     SIZE_32K},
    {measure_memory, "Memory for an open stream", {"kib"}, SIZE_32K},
};

struct settings {
    struct option_list proxies, kinds, apis, sizes;
    int64_t rounds, round_us, per_second, streams;
    bool nginx;
    const char *json;
};

struct overhead {
    struct settings settings;
    bool kinds[KIND_COUNT], apis[CORPUS_APIS], sizes[SIZE_COUNT];
    struct proxy proxies[PROXIES_MAX];
    size_t proxy_count;
    size_t column_count; /* the first few, which the current measurement applies to */
    struct rig rig;
    json_t *rows;
    struct error error;
};

/* One proxy's rounds of one measurement. */
struct cell {
    double rounds[MEASURE_FIGURES_MAX][ROUNDS_MAX];
    struct error failure; /* empty unless a round failed */
};

static int add_proxy(struct overhead *run, struct proxy proxy)
{
    if (run->proxy_count == PROXIES_MAX)
        return error_set(&run->error, "at most %d proxies can be compared", PROXIES_MAX);
    for (size_t i = 0; i < run->proxy_count; i++)
        if (!strcmp(run->proxies[i].name, proxy.name))
            return error_set(&run->error, "--proxy: the name %s is taken", proxy.name);
    run->proxies[run->proxy_count++] = proxy;
    return 0;
}

static int plan(struct overhead *run)
{
    const struct settings *settings = &run->settings;
    struct error *error = &run->error;
    if (verb_select(&settings->kinds, kind_names, "measure", run->kinds, error) ||
        verb_select(&settings->apis, corpus_api_names, "api", run->apis, error) ||
        verb_select(&settings->sizes, size_names, "size", run->sizes, error) ||
        output_check(settings->json, error) || add_proxy(run, proxy_warmpath()))
        return -1;
    if (settings->nginx && !proxy_nginx_is_installed())
        puts("nginx is not installed, so it is left out.");
    else if (settings->nginx && add_proxy(run, proxy_nginx()))
        return -1;
    for (size_t i = 0; i < settings->proxies.count; i++) {
        struct str command = str_from(settings->proxies.items[i]), name = str_cut(&command, '=');
        if (!name.len || !command.len || str_contains(name, " "))
            return error_set(error, "--proxy takes NAME=COMMAND");
        struct proxy proxy = {.command = command.data};
        printable_copy(proxy.name, sizeof proxy.name, name);
        if (add_proxy(run, proxy))
            return -1;
    }
    return 0;
}

static void run_rounds(struct overhead *run, enum kind kind, size_t rounds, struct cell *cells)
{
    for (size_t round = 0; round < rounds; round++) {
        for (size_t turn = 0; turn < run->column_count && !children_interrupted(); turn++) {
            size_t i = (round + turn) % run->column_count;
            double figures[MEASURE_FIGURES_MAX] = {};
            if (!*cells[i].failure.message &&
                kinds[kind].measure(&run->rig, &run->proxies[i], figures))
                cells[i].failure = run->rig.driver.error;
            for (size_t figure = 0; figure < MEASURE_FIGURES_MAX; figure++)
                cells[i].rounds[figure][round] = figures[figure];
        }
    }
}

static int cell_width(const struct proxy *proxy)
{
    return MAX(CELL_WIDTH, (int)strlen(proxy->name) + 2);
}

/* Prints its line of the table, and returns it as JSON. */
static json_t *report_figure(const struct overhead *run, struct cell *cells, size_t figure,
                             size_t rounds)
{
    json_t *values = json_object();
    for (size_t i = 0; i < run->column_count; i++) {
        const struct proxy *proxy = &run->proxies[i];
        double *sorted = cells[i].rounds[figure];
        quantile_sort(sorted, rounds);
        double median = quantile_of(sorted, rounds, 0.5);
        bool failed = *cells[i].failure.message;
        if (failed)
            printf("%*s", cell_width(proxy), "-");
        else
            printf("%*.*f", cell_width(proxy), fabs(median) < 10 ? 2 : fabs(median) < 100, median);
        json_object_set_new(values, proxy->name,
                            failed ? json_pack("{s:s}", "failure", cells[i].failure.message)
                                   : json_pack("{s:f,s:f,s:f}", "median", median, "least",
                                               sorted[0], "most", sorted[rounds - 1]));
    }
    putchar('\n');
    return values;
}

static int measure_row(struct overhead *run, enum kind kind, enum corpus_api api, enum size size)
{
    struct corpus_shape shape = shapes[size];
    shape.api = api;
    struct cell cells[PROXIES_MAX] = {};
    size_t rounds = kind == KIND_MEMORY ? 1 : (size_t)run->settings.rounds;
    if (driver_load(&run->rig.driver, &shape))
        return error_set(&run->error, "%s", run->rig.driver.error.message);
    run_rounds(run, kind, rounds, cells);
    if (children_interrupted())
        return error_set(&run->error, "interrupted");

    for (size_t figure = 0; figure < MEASURE_FIGURES_MAX && kinds[kind].figures[figure]; figure++) {
        const char *name = kinds[kind].figures[figure];
        int width = printf("  %s %s", corpus_api_names[api], size_names[size]);
        printf("%*s", LABEL_WIDTH - width, name);
        json_array_append_new(
            run->rows, json_pack("{s:s,s:s,s:s,s:s,s:o}", "measure", kind_names[kind], "api",
                                 corpus_api_names[api], "size", size_names[size], "figure", name,
                                 "proxies", report_figure(run, cells, figure, rounds)));
    }
    for (size_t i = 0; i < run->proxy_count; i++)
        if (*cells[i].failure.message)
            printf("    %s: %s\n", run->proxies[i].name, cells[i].failure.message);
    fflush(stdout);
    return 0;
}

static int measure_kind(struct overhead *run, enum kind kind)
{
    run->column_count = kind == KIND_LOCK ? 1 : run->proxy_count;
    printf("\n%s", kinds[kind].heading);
    if (kind == KIND_LATENCY && !run->rig.per_second)
        printf(" at half of each one's highest rate");
    if (kind == KIND_MEMORY)
        printf(", with %zu open", run->rig.streams);
    if (kind == KIND_MEMORY && run->rig.streams < (size_t)run->settings.streams)
        printf(" (the limit on open files allows no more)");
    printf("\n%*s", LABEL_WIDTH, "");
    for (size_t i = 0; i < run->column_count; i++)
        printf("%*s", cell_width(&run->proxies[i]), run->proxies[i].name);
    putchar('\n');
    /* The streams need the descriptors that idle connections to the stub hold. */
    for (size_t i = 0; kind == KIND_MEMORY && i < run->proxy_count; i++)
        proxy_stop(&run->proxies[i]);
    if (kind != KIND_REQUEST)
        return measure_row(run, kind, CORPUS_CHAT, kinds[kind].size);
    for (enum size size = 0; size < SIZE_COUNT; size++)
        for (enum corpus_api api = 0; api < CORPUS_APIS; api++)
            if (run->sizes[size] && run->apis[api] && measure_row(run, kind, api, size))
                return -1;
    return 0;
}

static int measure_all(struct overhead *run)
{
    struct rig *rig = &run->rig;
    if (driver_load(&rig->driver, &shapes[SIZE_1K]))
        return error_set(&run->error, "%s", rig->driver.error.message);
    for (struct proxy *proxy = run->proxies; proxy < run->proxies + run->proxy_count; proxy++)
        if (measure_restart(rig, proxy))
            return error_set(&run->error, "%s: %s", proxy->name, rig->driver.error.message);

    printf("Measured on loopback, in front of %d stub workers. Medians of %jd rounds.\n",
           STUB_WORKERS, (intmax_t)run->settings.rounds);
    for (enum kind kind = 0; kind < KIND_COUNT; kind++)
        if (run->kinds[kind] && measure_kind(run, kind))
            return -1;
    if (!run->settings.json)
        return 0;
    struct buf text = {};
    jwrite_take(&text, json_pack("{s:s,s:I,s:I,s:O}", "version", WARMPATH_VERSION, "rounds",
                                 (json_int_t)run->settings.rounds, "streams",
                                 (json_int_t)rig->streams, "rows", run->rows));
    buf_put(&text, STR("\n"));
    return output_write(run->settings.json, &text, &run->error);
}

static int run_on_rig(struct overhead *run)
{
    struct rig *rig = &run->rig;
    int status = uv_loop_init(&rig->loop);
    if (status)
        return error_set(&run->error, "cannot start a loop: %s", uv_strerror(status));
    /* A stream takes two descriptors here, and two in the proxy. */
    rlim_t descriptors = MAX(descriptors_raise_limit(), (rlim_t)SPARE_DESCRIPTORS + 2);
    rig->streams = MIN((rlim_t)run->settings.streams, (descriptors - SPARE_DESCRIPTORS) / 2);
    rig->proxy_cores = proxy_set_cores_aside();
    rig->round_us = run->settings.round_us;
    rig->per_second = run->settings.per_second;
    run->rows = json_array();
    children_catch_signals();

    driver_init(&rig->driver, &rig->loop, &rig->stub);
    int result = stub_start(&rig->stub, &rig->loop, &run->error) ? -1 : measure_all(run);

    for (size_t i = 0; i < run->proxy_count; i++)
        proxy_stop(&run->proxies[i]);
    driver_free(&rig->driver);
    stub_stop(&rig->stub);
    uv_run(&rig->loop, UV_RUN_DEFAULT);
    uv_loop_close(&rig->loop);
    json_decref(run->rows);
    return result;
}

int verb_overhead(int argc, char **argv)
{
    struct overhead run = {};
    struct settings *settings = &run.settings;
    const struct option_spec specs[] = {
        {"proxy", OPTION_LIST, &settings->proxies, "NAME=COMMAND",
         .help =
             "Also measure this proxy (repeats). The shell runs the command in a scratch folder, "
             "with $PORT to listen on, a $SPARE_PORT, and the workers' URLs in $WORKERS."},
        {"nginx", OPTION_BOOL, &settings->nginx, nullptr, "true",
         .help = "Measure nginx too, if it is installed."},
        {"measure", OPTION_LIST, &settings->kinds, "WHAT",
         .help = "Only these (repeats): request, lock, token, latency, memory."},
        {"api", OPTION_LIST, &settings->apis, "API",
         .help = "Only requests to these (repeats): chat, completions, messages, responses."},
        {"size", OPTION_LIST, &settings->sizes, "SIZE",
         .help = "Only requests of these (repeats): 1KB, 32KB, 512KB, 5MB, 10000-messages."},
        {"rounds", OPTION_INT, &settings->rounds, "N", "5",
         "Turns that each proxy takes at each figure.", 1, .max = ROUNDS_MAX},
        {"round-time", OPTION_DURATION, &settings->round_us, "TIME", "200ms",
         "The length of a turn.", .min = MILLISECOND_US},
        {"rate", OPTION_INT, &settings->per_second, "N", nullptr,
         "Requests a second, for the latency (default: half of each proxy's highest).", 100,
         .max = 1000000},
        {"streams", OPTION_INT, &settings->streams, "N", "20000",
         "Streams open at once, for the memory.", 1, .max = 25000},
        {"json", OPTION_TEXT, &settings->json, "FILE", .help = "Also write the figures as JSON."},
    };
    struct options options = {
        .usage = "warmpath-bench overhead [options]",
        .summary =
            "Measures the CPU, latency and memory that warmpath-router costs, side by side with\n"
            "nginx and other proxies, in front of workers that answer at once.",
        .examples =
            "  warmpath-bench overhead\n"
            "  warmpath-bench overhead --measure request --api chat --size 32KB --rounds 21\n"
            "  warmpath-bench overhead --proxy 'other=/opt/other --port $PORT $WORKERS'\n",
        .specs = specs,
        .count = COUNT(specs),
    };
    options_parse_or_exit(&options, argc, argv);
    int status = plan(&run) ? VERB_BAD_USAGE : run_on_rig(&run) ? VERB_FAILED : 0;
    if (status)
        verb_complain(&run.error);
    options_free(&options);
    return status;
}
