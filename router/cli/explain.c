/* warmpath explain: where prompts stop sharing a prefix, why, and what that costs. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/jwrite.h"
#include "common/options.h"
#include "common/printable.h"
#include "router/cli/explain_log.h"
#include "router/cli/verbs.h"

enum { EXIT_BELOW_MINIMUM = 1, EXIT_BAD_INPUT = 2, SHOWN_MAX = 10, ORIGIN_BYTES = 256 };
constexpr size_t HISTORY_BYTES = 16 * MIB;

static double share_of(const struct explain_log *log, uint64_t weight)
{
    return (double)weight / (double)MAX(log->prompt, 1);
}

static const char *origin_text(char text[ORIGIN_BYTES], struct origin origin)
{
    char file[ORIGIN_BYTES - 24];
    snprintf(text, ORIGIN_BYTES, "%s:%zu", printable_copy(file, sizeof file, str_from(origin.file)),
             origin.line);
    return text;
}

static void print_finding(const struct finding *finding, bool costs)
{
    const struct difference *difference = &finding->difference;
    char before[ORIGIN_BYTES], after[ORIGIN_BYTES];
    int width = (int)MAX(strlen(origin_text(before, finding->before)),
                         strlen(origin_text(after, finding->after)));
    printf("\n%s", difference->path);
    if (difference->in_text)
        printf(", byte %zu", difference->same_head_bytes);
    printf(": %s\n  %-*s  %s\n  %-*s  %s\n", cause_words[difference->cause].title, width, before,
           difference->before, width, after, difference->after);
    if (costs)
        printf("  It costs about %" PRIu64 " tokens in %" PRIu64 " request%s.\n  %s\n",
               finding->lost / KEY_TOKEN_WEIGHT, finding->requests,
               finding->requests == 1 ? "" : "s", cause_words[difference->cause].advice);
    else
        puts("  Next to nothing after it is the same in both, so there is nothing to move.");
}

static void print_text(const struct explain_log *log, const struct finding *findings, size_t count)
{
    printf("Hit rate after the first request: %.1f%% of about %" PRIu64
           " tokens in %zu request%s.\n",
           100 * share_of(log, log->cached), log->prompt / KEY_TOKEN_WEIGHT, log->requests - 1,
           log->requests == 2 ? "" : "s");
    if (log->lost)
        printf("Expect %.1f%% once what follows is mended.\n",
               100 * share_of(log, log->cached + log->lost));
    else if (!count)
        puts("No change costs a hit: what is not cached is new.");
    for (size_t i = 0; i < MIN(count, (size_t)SHOWN_MAX); i++)
        print_finding(&findings[i], log->lost);
    if (count > SHOWN_MAX)
        printf("\n--json lists %zu more.\n", count - SHOWN_MAX);
}

static json_t *describe_side(struct origin origin, const char *excerpt)
{
    char text[ORIGIN_BYTES];
    return json_pack("{s:s,s:s}", "at", origin_text(text, origin), "text", excerpt);
}

static json_t *describe(const struct finding *finding, bool costs)
{
    const struct difference *difference = &finding->difference;
    return json_pack("{s:s,s:s,s:o,s:s,s:s?,s:I,s:I,s:o,s:o}", "changed_at", finding->changed_at,
                     "path", difference->path, "byte",
                     difference->in_text ? json_integer((json_int_t)difference->same_head_bytes)
                                         : json_null(),
                     "cause", cause_words[difference->cause].name, "advice",
                     costs ? cause_words[difference->cause].advice : nullptr, "requests",
                     (json_int_t)finding->requests, "lost_tokens",
                     (json_int_t)(costs ? finding->lost / KEY_TOKEN_WEIGHT : 0), "before",
                     describe_side(finding->before, difference->before), "after",
                     describe_side(finding->after, difference->after));
}

static void print_json(const struct explain_log *log, const struct finding *findings, size_t count)
{
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, describe(&findings[i], log->lost));
    json_t *all = json_pack("{s:I,s:I,s:f,s:f,s:o}", "requests", (json_int_t)log->requests,
                            "prompt_tokens", (json_int_t)(log->prompt / KEY_TOKEN_WEIGHT),
                            "hit_rate", share_of(log, log->cached), "expected_hit_rate",
                            share_of(log, log->cached + log->lost), "findings", list);
    json_dumpf(all, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(4));
    json_decref(all);
    putchar('\n');
}

static int dearest_first(const void *left, const void *right)
{
    const struct finding *a = left, *b = right;
    return (a->lost < b->lost) - (a->lost > b->lost);
}

static int read_files(struct explain_log *log, const struct option_list *files, struct error *error)
{
    if (!log)
        return error_set(error, "out of memory");
    for (size_t i = 0; i < files->count; i++)
        if (body_log_load(log->file = files->items[i], explain_log_add, log, error))
            return -1;
    return log->requests < 2 ? error_set(error, "it takes two requests or more to compare: give "
                                                "two files of a body each, or a JSONL log")
                             : 0;
}

static int report(struct explain_log *log, bool json, double hit_rate_min)
{
    qsort(log->findings, log->finding_count, sizeof *log->findings, dearest_first);
    /* Of just two, the first difference is wanted even if it is harmless. */
    bool pair_only = log->requests == 2 && !log->finding_count;
    (json ? print_json : print_text)(log, pair_only ? &log->first_pair : log->findings,
                                     pair_only ? log->first_pair.requests : log->finding_count);
    if (share_of(log, log->cached) >= hit_rate_min)
        return 0;
    fprintf(stderr, "warmpath explain: the hit rate of %.4f is under --min-hit-rate %g\n",
            share_of(log, log->cached), hit_rate_min);
    return EXIT_BELOW_MINIMUM;
}

int verb_explain(int argc, char **argv)
{
    struct option_list files = {};
    double hit_rate_min;
    bool json = false;
    const struct option_spec specs[] = {
        {"min-hit-rate", OPTION_REAL, &hit_rate_min, "SHARE", "0",
         "Exit with 1 if the hit rate is lower, such as 0.9.", .max = 1},
        {"json", OPTION_BOOL, &json, .help = "Print JSON."},
    };
    struct options options = {
        .usage = "warmpath explain A.json B.json | LOG.jsonl [options]",
        .summary =
            "Shows where request bodies stop sharing a prefix, what to move, and the hit rate\n"
            "to expect from a cache that evicts nothing. Tokens are taken as four bytes.",
        .examples = "  warmpath explain turn-1.json turn-2.json\n"
                    "  warmpath explain requests.jsonl --min-hit-rate 0.9",
        .specs = specs,
        .count = COUNT(specs),
        .operands = &files,
    };
    options_parse_or_exit(&options, argc, argv);

    struct error error;
    struct explain_log *log = explain_log_new(HISTORY_BYTES);
    int status = EXIT_BAD_INPUT;
    if (read_files(log, &files, &error))
        fprintf(stderr, "warmpath explain: %s\n", error.message);
    else
        status = report(log, json, hit_rate_min);
    explain_log_free(log);
    options_free(&options);
    return status;
}
