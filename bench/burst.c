/* The verbs `burst` and `replay`, which differ only in where the workloads come from. */
#include <string.h>

#include "bench/table.h"
#include "bench/trace.h"
#include "bench/verbs.h"
#include "common/options.h"
#include "worker/timing/timing.h"

enum { WORKLOADS_MAX = 16, SPECS_MAX = 32 };

struct settings {
    struct option_list workloads, rules;
    int64_t workers, routers, kv_cache_tokens, host_cache_mib, seed, duration_us;
    int eviction;
    bool events, capacity, bursts;
    double load, speed, precision, from, to;
    struct option_spec specs[SPECS_MAX]; /* of all the above */
};

static int fail(int status, const struct error *error)
{
    fprintf(stderr, "warmpath-bench: %s\n", error->message);
    return status;
}

/* Marks the names that `list` has, or all of them if it is empty. */
static int select_names(const struct option_list *list, const char *const *names, const char *flag,
                        bool *selected, struct error *error)
{
    for (size_t i = 0; names[i]; i++)
        selected[i] = !list->count;
    for (size_t item = 0; item < list->count; item++) {
        size_t i = 0;
        while (names[i] && strcmp(names[i], list->items[item]) != 0)
            i++;
        if (!names[i])
            return error_set(error, "--%s: there is no \"%s\"; --help lists them", flag,
                             list->items[item]);
        selected[i] = true;
    }
    return 0;
}

/* Exits on bad arguments. `options` brings the verb's own. */
static void parse(struct options *options, struct settings *settings, int argc, char **argv)
{
    const struct option_spec shared[] = {
        {"rule", OPTION_LIST, &settings->rules, "NAME", NULL,
         .help =
             "Compare only these (repeats): warmpath, round-robin, least-load, smg, llm-d-chart, "
             "llm-d-guides, dynamo, dynamo-queue, lmetric, kubeai."},
        {"load", OPTION_REAL, &settings->load, "X", "0",
         "Times the workload's own rate, or conversations at once. 0 takes one that strains the "
         "best "
         "shipped rule.",
         .max = 100000},
        {"capacity", OPTION_BOOL, &settings->capacity, NULL, "true",
         .help = "Search for each rule's capacity."},
        {"precision", OPTION_REAL, &settings->precision, "PERCENT", "12",
         "A search interpolates between a pass and a miss this close.", 1, .max = 100},
        {"duration", OPTION_DURATION, &settings->duration_us, "TIME", NULL,
         "Send requests for this long, instead of the workload's own time.", .min = SECOND_US},
        {"seed", OPTION_INT, &settings->seed, "N", "1", "Seeds the workloads and all tie-breaks.",
         .max = INT64_MAX},
        {"workers", OPTION_INT, &settings->workers, "N", "8", "Modelled workers.", 1, .max = 256},
        {"routers", OPTION_INT, &settings->routers, "N", "1",
         "Warmpath routers that share the traffic.", 1, .max = 16},
        {"speed", OPTION_REAL, &settings->speed, "X", "1",
         "The workers' speed against an H100's. Arrivals and goals keep pace with it.", .max = 100},
        {"kv-cache-tokens", OPTION_INT, &settings->kv_cache_tokens, "N", "420000",
         "Each worker's KV cache. Prompts are shrunk if the longest does not fit.", 1024,
         .max = 16 * MIB},
        {"host-cache-mib", OPTION_INT, &settings->host_cache_mib, "N", "0",
         "Each worker's host-memory tier.", .max = 4 * MIB},
        {"eviction", OPTION_CHOICE, &settings->eviction, "POLICY", "lru", "How workers evict.",
         .choices = engine_eviction_names},
        {"events", OPTION_BOOL, &settings->events, NULL, "false",
         .help = "Workers tell Warmpath what they cache, as warmpath-worker does."},
    };
    struct option_spec *specs = settings->specs;
    memcpy(specs, options->specs, options->count * sizeof *specs);
    memcpy(specs + options->count, shared, sizeof shared);
    options->specs = specs;
    options->count += COUNT(shared);
    options_parse_or_exit(options, argc, argv);
}

static int make_plan(const struct settings *settings, struct compare_plan *plan,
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
    if (settings->speed < 0.001)
        return error_set(error, "--speed must be at least 0.001");
    if (settings->load > 0 && settings->load < 0.01)
        return error_set(error, "--load must be 0, or at least 0.01");
    if (!settings->capacity && settings->load <= 0)
        return error_set(error, "--capacity=false needs a --load");
    return select_names(&settings->rules, rule_names, "rule", plan->rules, error);
}

/* Frees the workload. */
static int compare_and_print(const struct settings *settings, struct compare_plan *plan,
                             struct workload *workload, const char *name, const char *description,
                             struct error *error)
{
    if (settings->duration_us)
        workload->duration_us = settings->duration_us;
    double factor = workload_fit(workload, plan->scenario.fleet.kv_cache_tokens);
    plan->scenario.workload = workload;
    struct comparison comparison;
    int result = compare_run(plan, &comparison, error);
    workload_free(workload);
    if (result)
        return -1;
    comparison.name = name;
    comparison.description = description;
    table_print(stdout, &comparison);
    if (factor < 1)
        printf("All lengths were shrunk to %.1f%%, so that the longest fits.\n", 100 * factor);
    fflush(stdout);
    comparison_free(&comparison);
    return 0;
}

static int burst(const struct settings *settings, struct error *error)
{
    struct compare_plan plan;
    bool selected[WORKLOADS_MAX] = {0};
    if (make_plan(settings, &plan, error) ||
        select_names(&settings->workloads, workload_names, "workload", selected, error))
        return fail(2, error);
    table_print_fleet(stdout, &plan.scenario.fleet, settings->speed);
    for (int kind = 0; workload_names[kind]; kind++) {
        struct workload workload;
        if (selected[kind] &&
            (workload_generate(&workload, kind, settings->seed, settings->workers, error) ||
             compare_and_print(settings, &plan, &workload, workload_names[kind],
                               workload_describe(kind), error)))
            return fail(1, error);
    }
    table_print_legend(stdout, settings->speed);
    return 0;
}

int verb_burst(int argc, char **argv)
{
    struct settings settings = {0};
    const struct option_spec specs[] = {
        {"workload", OPTION_LIST, &settings.workloads, "NAME", NULL,
         .help = "Play only these (repeats): chat, agents, documents, system-prompt, stampede, "
                 "unique."},
    };
    struct options options = {
        .usage = "warmpath-bench burst [options]",
        .summary =
            "Plays seeded workloads in virtual time, through the router's real scheduler and the\n"
            "worker's real engine, beside other routers' rules. Needs no GPU or network.",
        .examples = "  warmpath-bench burst\n"
                    "  warmpath-bench burst --workload chat --workers 16 --routers 3\n",
        .specs = specs,
        .count = COUNT(specs),
    };
    parse(&options, &settings, argc, argv);
    struct error error;
    int status = burst(&settings, &error);
    options_free(&options);
    return status;
}

static int replay(const struct settings *settings, struct error *error)
{
    struct compare_plan plan;
    if (settings->workloads.count != 1)
        error_set(error, "replay takes one trace: a file, or a folder of agent files");
    if (settings->workloads.count != 1 || make_plan(settings, &plan, error))
        return fail(2, error);

    const char *path = settings->workloads.items[0];
    struct workload workload;
    if (trace_load(&workload, path, error))
        return fail(1, error);
    workload_slice(&workload, settings->from, settings->to);
    if (!workload.request_count) {
        workload_free(&workload);
        error_set(error, "%s has no requests between --from and --to", path);
        return fail(2, error);
    }
    workload.bursts = settings->bursts && !workload.closed_loop;
    const char *description = workload.closed_loop ? "agent conversations"
                              : workload.bursts    ? "a trace, in bursts"
                                                   : "a trace";
    table_print_fleet(stdout, &plan.scenario.fleet, settings->speed);
    if (compare_and_print(settings, &plan, &workload, path, description, error))
        return fail(1, error);
    table_print_legend(stdout, settings->speed);
    return 0;
}

int verb_replay(int argc, char **argv)
{
    struct settings settings = {0};
    const struct option_spec specs[] = {
        {"bursts", OPTION_BOOL, &settings.bursts, NULL, "true",
         .help = "Make 10 s of each minute 4 times as busy as the rest, at the same mean rate."},
        {"from", OPTION_REAL, &settings.from, "SHARE", "0", "Start this far into the trace.",
         .max = 1},
        {"to", OPTION_REAL, &settings.to, "SHARE", "1", "End this far into it.", .max = 1},
    };
    struct options options = {
        .usage = "warmpath-bench replay [options] TRACE",
        .summary = "Like burst, but plays a trace: a Mooncake .jsonl file, or a folder of agent "
                   ".json files.",
        .examples = "  warmpath-bench replay conversation_trace.jsonl\n"
                    "  warmpath-bench replay agent_traces --host-cache-mib 256000 --events\n",
        .specs = specs,
        .count = COUNT(specs),
        .operands = &settings.workloads,
    };
    parse(&options, &settings, argc, argv);
    struct error error;
    int status = replay(&settings, &error);
    options_free(&options);
    return status;
}
