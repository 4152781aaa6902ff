/* The verbs `burst` and `replay`, which differ only in where the workloads come from. */
#include <stdlib.h>

#include "bench/output.h"
#include "bench/report/charts.h"
#include "bench/report/html.h"
#include "bench/report/json.h"
#include "bench/report/table.h"
#include "bench/trace.h"
#include "bench/verbs.h"
#include "common/options.h"
#include "common/printable.h"
#include "worker/timing/timing.h"

enum { SPECS_MAX = 48 };

struct settings {
    struct option_list workloads, rules;
    int64_t workers, routers, kv_cache_tokens, host_cache_mib, seed, duration_us;
    int eviction;
    bool events, capacity, bursts;
    double load, speed, precision, from, to;

    struct option_list targets, models, key_files;
    const char *sweep;
    int64_t context_tokens, timeout_us;
    int api;
    bool ignore_eos;

    const char *json, *html, *svg;
    int chart;
    struct option_spec specs[SPECS_MAX]; /* of all the above */
};

struct bench {
    const struct settings *settings;
    struct compare_plan modelled;
    struct live_plan live;
    struct report report;
    struct error error;
};

/* Exits on bad arguments. `options` brings the verb's own. */
static void parse(struct options *options, struct settings *settings, int argc, char **argv)
{
    const struct option_spec shared[] = {
        {"load", OPTION_REAL, &settings->load, "X", "0",
         "Times the workload's own rate, or conversations at once. 0 strains the best shipped "
         "rule; for a target it is the sweep's highest, or else 1 (8 conversations).",
         .max = 100000},
        {"duration", OPTION_DURATION, &settings->duration_us, "TIME", nullptr,
         "Send requests for this long, instead of the workload's own time.", .min = SECOND_US},
        {"seed", OPTION_INT, &settings->seed, "N", "1", "Seeds the workloads and all tie-breaks.",
         .max = INT64_MAX},
        {"workers", OPTION_INT, &settings->workers, "N", "8",
         "Modelled workers. The built-in workloads grow with it, for a target too.", 1, .max = 256},
        {"speed", OPTION_REAL, &settings->speed, "X", "1",
         "The workers' speed against an H100's. Arrivals and goals keep pace with it.", .max = 100},
        {"precision", OPTION_REAL, &settings->precision, "PERCENT", "12",
         "A search interpolates between a pass and a miss this close.", 1, .max = 100},

        {"json", OPTION_TEXT, &settings->json, "FILE", .help = "Also write the figures as JSON."},
        {"html", OPTION_TEXT, &settings->html, "FILE", .help = "Also write a page with charts."},
        {"svg", OPTION_TEXT, &settings->svg, "FILE",
         .help = "Also write one chart of the first workload."},
        {"chart", OPTION_CHOICE, &settings->chart, "NAME", "timeline", "Which one.",
         .choices = chart_names},

        {"target", OPTION_LIST, &settings->targets, "[NAME=]URL",
         .help = "Measure this OpenAI-compatible endpoint instead of modelling. Repeats."},
        {"model", OPTION_LIST, &settings->models, "NAME",
         .help = "Targets: the model, once for all or once for each (default: the first listed)."},
        {"api-key-file", OPTION_LIST, &settings->key_files, "FILE",
         .help = "Targets: the bearer token, once for all or once for each; \"none\" for no key."},
        {"sweep", OPTION_TEXT, &settings->sweep, "LOADS",
         .help = "Targets: also run these loads, as in 1,2,4; auto searches for the capacity."},
        {"context-tokens", OPTION_INT, &settings->context_tokens, "N", nullptr,
         "Targets: shrink prompts to fit this (default: what /v1/models states).", 64,
         .max = INT32_MAX},
        {"api", OPTION_CHOICE, &settings->api, "API", "chat", "Targets: what to call.",
         .choices = body_api_names},
        {"ignore-eos", OPTION_BOOL, &settings->ignore_eos, nullptr, "true",
         .help = "Targets: send ignore_eos, so that answers run to their length."},
        {"timeout", OPTION_DURATION, &settings->timeout_us, "TIME", "5m",
         "Targets: a request fails after this much silence.", .min = MILLISECOND_US},

        {"rule", OPTION_LIST, &settings->rules, "NAME",
         .help = "Modelled: compare only these (repeats): warmpath, round-robin, least-load, smg, "
                 "llm-d-chart, llm-d-guides, dynamo, dynamo-queue, lmetric, kubeai."},
        {"capacity", OPTION_BOOL, &settings->capacity, nullptr, "true",
         .help = "Modelled: search for each rule's capacity."},
        {"routers", OPTION_INT, &settings->routers, "N", "1",
         "Modelled: Warmpath routers that share the traffic.", 1, .max = 16},
        {"kv-cache-tokens", OPTION_INT, &settings->kv_cache_tokens, "N", "420000",
         "Modelled: each worker's KV cache. Prompts are shrunk if the longest does not fit.", 1024,
         .max = 16 * MIB},
        {"host-cache-mib", OPTION_INT, &settings->host_cache_mib, "N", "0",
         "Modelled: each worker's host-memory tier.", .max = 4 * MIB},
        {"eviction", OPTION_CHOICE, &settings->eviction, "POLICY", "lru",
         "Modelled: how workers evict.", .choices = engine_eviction_names},
        {"events", OPTION_BOOL, &settings->events, nullptr, "false",
         .help = "Modelled: workers tell Warmpath what they cache, as warmpath-worker does."},
    };
    struct option_spec *specs = settings->specs;
    memcpy(specs, options->specs, options->count * sizeof *specs);
    memcpy(specs + options->count, shared, sizeof shared);
    options->specs = specs;
    options->count += COUNT(shared);
    options_parse_or_exit(options, argc, argv);
}

static int plan_modelled(const struct settings *settings, struct compare_plan *plan,
                         struct error *error)
{
    *plan = (struct compare_plan){
        .scenario.fleet = {.workers = settings->workers,
                           .kv_cache_tokens = settings->kv_cache_tokens / PAGE_TOKENS * PAGE_TOKENS,
                           .host_cache_tokens =
                               settings->host_cache_mib * MIB / TIMING_PAGE_BYTES * PAGE_TOKENS,
                           .eviction = settings->eviction,
                           .routers = settings->routers,
                           .events = settings->events},
        .scenario.pace = {settings->load, settings->speed},
        .scenario.seed = settings->seed,
        .capacities = settings->capacity,
        .precision = settings->precision / 100,
    };
    if (settings->sweep || settings->models.count || settings->key_files.count ||
        settings->context_tokens)
        return error_set(error,
                         "--sweep, --model, --api-key-file and --context-tokens need a --target");
    if (!settings->capacity && settings->load <= 0)
        return error_set(error, "--capacity=false needs a --load");
    return verb_select(&settings->rules, rule_names, "rule", plan->rules, error);
}

static int plan_live(const struct settings *settings, struct live_plan *plan, struct error *error)
{
    size_t count = settings->targets.count;
    plan->pace = (struct pace){settings->load, settings->speed};
    plan->precision = settings->precision / 100;
    if (count > LIVE_TARGETS_MAX)
        return error_set(error, "--target may be given at most %d times", LIVE_TARGETS_MAX);
    if (settings->rules.count)
        return error_set(error, "--rule is for modelled runs; a --target routes by its own");
    if ((settings->models.count > 1 && settings->models.count != count) ||
        (settings->key_files.count > 1 && settings->key_files.count != count))
        return error_set(error, "give --model and --api-key-file once, or once for each --target");
    if (settings->sweep && live_read_sweep(plan, settings->sweep, error))
        return error_wrap(error, "--sweep");
    return 0;
}

/* Finds every fault of the arguments, so that none shows only after a long run. */
static int plan(struct bench *bench)
{
    const struct settings *settings = bench->settings;
    struct error *error = &bench->error;
    if (settings->speed < 0.001)
        return error_set(error, "--speed must be at least 0.001");
    if (settings->load > 0 && settings->load < 0.01)
        return error_set(error, "--load must be 0, or at least 0.01");
    if (settings->targets.count ? plan_live(settings, &bench->live, error)
                                : plan_modelled(settings, &bench->modelled, error))
        return -1;
    bench->report.live = settings->targets.count ? &bench->live : nullptr;
    bench->report.fleet = bench->modelled.scenario.fleet;
    bench->report.speed = settings->speed;
    bench->report.seed = settings->seed;
    return output_check(settings->json, error) || output_check(settings->html, error) ||
           output_check(settings->svg, error);
}

static const char *item_for_target(const struct option_list *list, size_t target)
{
    return list->count ? list->items[list->count > 1 ? target : 0] : nullptr;
}

static int begin(struct bench *bench)
{
    const struct settings *settings = bench->settings;
    struct live_plan *live = &bench->live;
    for (size_t i = 0; i < settings->targets.count; i++, live->endpoint_count++) {
        const char *key_file = item_for_target(&settings->key_files, i);
        struct endpoint_config config = {
            .target = settings->targets.items[i],
            .model = item_for_target(&settings->models, i),
            .key_file = str_is(str_from(key_file), "none") ? nullptr : key_file,
            .api = settings->api,
            .ignore_eos = settings->ignore_eos,
            .timeout_us = settings->timeout_us,
        };
        live->endpoints[i] = endpoint_open(&config, &bench->error);
        if (!live->endpoints[i])
            return -1;
    }
    live->context_tokens =
        settings->context_tokens ? settings->context_tokens : live_least_context(live);
    table_print_origin(stdout, &bench->report);
    return 0;
}

static int compare_live(struct bench *bench, struct workload *workload, struct section *section)
{
    section->shrunk_to = live_fit(&bench->live, workload, &bench->error);
    if (!section->shrunk_to)
        return -1;
    section->live = calloc(bench->live.endpoint_count, sizeof *section->live);
    if (!section->live)
        return error_set(&bench->error, "out of memory for the results");
    return live_compare(&bench->live, workload, &section->comparison, section->live, &bench->error);
}

static int compare_modelled(struct bench *bench, struct workload *workload, struct section *section)
{
    struct compare_plan plan = bench->modelled;
    plan.scenario.workload = workload;
    section->shrunk_to = workload_fit(workload, plan.scenario.fleet.kv_cache_tokens);
    return compare_run(&plan, &section->comparison, &bench->error);
}

/* Frees the workload. */
static int add_section(struct bench *bench, struct workload *workload, const char *name,
                       const char *description)
{
    struct section *section = &bench->report.sections[bench->report.section_count];
    printable_copy(section->name, sizeof section->name, str_from(name));
    section->bursts = workload->bursts;
    if (bench->settings->duration_us)
        workload->duration_us = bench->settings->duration_us;
    int result = (bench->report.live ? compare_live : compare_modelled)(bench, workload, section);
    workload_free(workload);
    if (result) {
        free(section->live);
        return error_wrap(&bench->error, "%s", section->name);
    }
    section->comparison.name = section->name;
    section->comparison.description = description;
    bench->report.section_count++;
    table_print_section(stdout, section);
    return 0;
}

static void put_chosen_chart(struct buf *out, const struct report *report)
{
    const struct bench *bench = CONTAINER_OF(report, struct bench, report);
    chart_put(out, &report->sections[0], bench->settings->chart);
}

static int finish(struct bench *bench)
{
    const struct {
        const char *path;
        void (*put)(struct buf *out, const struct report *report);
    } files[] = {{bench->settings->json, report_put_json},
                 {bench->settings->html, report_put_html},
                 {bench->settings->svg, put_chosen_chart}};
    table_print_legend(stdout, &bench->report);
    for (size_t i = 0; i < COUNT(files); i++) {
        if (!files[i].path)
            continue;
        struct buf content = {};
        files[i].put(&content, &bench->report);
        if (output_write(files[i].path, &content, &bench->error))
            return -1;
    }
    for (size_t i = 0; bench->report.live && i < bench->report.section_count; i++) {
        const struct comparison *comparison = &bench->report.sections[i].comparison;
        for (const struct row *row = comparison->rows;
             row < comparison->rows + comparison->row_count; row++)
            if (row->summary.failures == row->summary.requests)
                return error_set(&bench->error, "every request to %s failed", row->name);
    }
    return 0;
}

/* `play` returns the exit status, and leaves the cause of a failure in the bench. */
static int run(struct options *options, struct settings *settings, int (*play)(struct bench *),
               int argc, char **argv)
{
    parse(options, settings, argc, argv);
    struct bench bench = {.settings = settings};
    int status = plan(&bench) ? VERB_BAD_USAGE : play(&bench);
    if (status)
        verb_complain(&bench.error);
    report_free(&bench.report);
    for (size_t i = 0; i < bench.live.endpoint_count; i++)
        endpoint_close(bench.live.endpoints[i]);
    options_free(options);
    return status;
}

static int burst(struct bench *bench)
{
    const struct settings *settings = bench->settings;
    bool selected[REPORT_SECTIONS_MAX] = {};
    /* In real time all of them would take ten minutes a target. */
    if (bench->report.live && !settings->workloads.count)
        selected[0] = true;
    else if (verb_select(&settings->workloads, workload_names, "workload", selected, &bench->error))
        return VERB_BAD_USAGE;
    if (begin(bench))
        return VERB_FAILED;
    for (int kind = 0; workload_names[kind]; kind++) {
        struct workload workload;
        if (selected[kind] &&
            (workload_generate(&workload, kind, settings->seed, settings->workers, &bench->error) ||
             add_section(bench, &workload, workload_names[kind], workload_describe(kind))))
            return VERB_FAILED;
    }
    return finish(bench) ? VERB_FAILED : 0;
}

int verb_burst(int argc, char **argv)
{
    struct settings settings = {};
    const struct option_spec specs[] = {
        {"workload", OPTION_LIST, &settings.workloads, "NAME", nullptr,
         .help = "Play only these (repeats): chat, agents, documents, system-prompt, stampede, "
                 "unique. The default is all, or for a target chat."},
    };
    struct options options = {
        .usage = "warmpath-bench burst [options]",
        .summary =
            "Plays seeded workloads in virtual time, through the router's real scheduler and the\n"
            "worker's real engine, beside other routers' rules. Needs no GPU or network.\n"
            "With --target, it sends them over HTTP instead, and measures that endpoint.",
        .examples =
            "  warmpath-bench burst\n"
            "  warmpath-bench burst --workload chat --workers 16 --routers 3 --html report.html\n"
            "  warmpath-bench burst --target http://localhost:8080 --sweep auto\n"
            "  warmpath-bench burst --target new=http://a:8080 --target old=http://b:30000\n",
        .specs = specs,
        .count = COUNT(specs),
    };
    return run(&options, &settings, burst, argc, argv);
}

static int replay(struct bench *bench)
{
    const struct settings *settings = bench->settings;
    if (settings->workloads.count != 1) {
        error_set(&bench->error, "replay takes one trace: a file, or a folder of agent files");
        return VERB_BAD_USAGE;
    }
    const char *path = settings->workloads.items[0];
    struct workload workload;
    if (trace_load(&workload, path, &bench->error))
        return VERB_FAILED;
    workload_slice(&workload, settings->from, settings->to);
    if (!workload.request_count) {
        workload_free(&workload);
        error_set(&bench->error, "%s has no requests between --from and --to", path);
        return VERB_BAD_USAGE;
    }
    if (begin(bench)) {
        workload_free(&workload);
        return VERB_FAILED;
    }
    workload.bursts = settings->bursts && !workload.closed_loop;
    const char *description = workload.closed_loop ? "agent conversations"
                              : workload.bursts    ? "a trace, in bursts"
                                                   : "a trace";
    return add_section(bench, &workload, path, description) || finish(bench) ? VERB_FAILED : 0;
}

int verb_replay(int argc, char **argv)
{
    struct settings settings = {};
    const struct option_spec specs[] = {
        {"bursts", OPTION_BOOL, &settings.bursts, nullptr, "true",
         .help = "Make 10 s of each minute 4 times as busy as the rest, at the same mean rate."},
        {"from", OPTION_REAL, &settings.from, "SHARE", "0", "Start this far into the trace.",
         .max = 1},
        {"to", OPTION_REAL, &settings.to, "SHARE", "1", "End this far into it.", .max = 1},
    };
    struct options options = {
        .usage = "warmpath-bench replay [options] TRACE",
        .summary = "Like burst, but plays a trace: a Mooncake .jsonl file, or a folder of agent "
                   ".json files.",
        .examples =
            "  warmpath-bench replay conversation_trace.jsonl\n"
            "  warmpath-bench replay agent_traces --host-cache-mib 256000 --events\n"
            "  warmpath-bench replay trace.jsonl --target http://localhost:8080 --duration 5m\n",
        .specs = specs,
        .count = COUNT(specs),
        .operands = &settings.workloads,
    };
    return run(&options, &settings, replay, argc, argv);
}
