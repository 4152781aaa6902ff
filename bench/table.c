#include "bench/table.h"

void table_print_fleet(FILE *out, const struct fleet *fleet, double speed)
{
    fprintf(out, "Modelled, not measured: %u workers, each an 8B model on an H100", fleet->workers);
    if (speed != 1)
        fprintf(out, " at %g times its speed", speed);
    fprintf(out, ",\nwith %u tokens of KV cache", fleet->kv_cache_tokens);
    if (fleet->host_cache_tokens)
        fprintf(out, " and %u in host memory", fleet->host_cache_tokens);
    fprintf(out, ", %s eviction, first come first served.\n",
            engine_eviction_names[fleet->eviction]);
    fprintf(out, "Warmpath has %u router%s and sees %s. The peers know every cache exactly.\n",
            fleet->routers, fleet->routers == 1 ? "" : "s",
            fleet->events ? "cache events" : "only replies and metrics");
}

static void print_seconds(FILE *out, double us)
{
    double seconds = us / SECOND_US;
    fprintf(out, " %7.*f", seconds < 10 ? 3 : seconds < 1000 ? 1 : 0, seconds);
}

static void print_row(FILE *out, const struct row *row, bool closed_loop)
{
    const struct summary *summary = &row->summary;
    const double ttfts_us[] = {summary->ttft_mean_us, summary->ttft_p50_us, summary->ttft_p95_us,
                               summary->ttft_p99_us, summary->ttft_max_us};
    fprintf(out, "%-12s", row->name);
    for (size_t i = 0; i < COUNT(ttfts_us); i++)
        print_seconds(out, ttfts_us[i]);
    fprintf(out, " %6.1f", summary->token_mean_us / MILLISECOND_US);
    print_seconds(out, summary->total_mean_us);
    fprintf(out, " %5.1f %7.1f %6.2f %6.1f", 100 * summary->hit_rate, 100 * summary->hit_ceiling,
            summary->imbalance, 100 * summary->attainment);
    if (row->capacity >= 0)
        fprintf(out, " %8.*f%s", closed_loop ? 0 : 2, row->capacity,
                row->capacity_capped ? "+" : "");
    else
        fprintf(out, " %8s", "-");
    if (summary->failures)
        fprintf(out, "  %zu failed", summary->failures);
    fputc('\n', out);
}

void table_print(FILE *out, const struct comparison *comparison)
{
    fprintf(out, "\n%s: %s\n", comparison->name, comparison->description);
    fprintf(out, comparison->closed_loop ? "%.0f conversations at once" : "Load %.2f",
            comparison->pace.load);
    fprintf(out, ", %zu requests\n", comparison->rows[0].summary.requests);
    fputs("             ---------- first token, s -------------  token   total  hits ceiling  "
          "imba- served\n"
          "rule            mean     P50     P95     P99 longest     ms       s     %       %  "
          "lance well % capacity\n",
          out);
    for (size_t i = 0; i < comparison->row_count; i++)
        print_row(out, &comparison->rows[i], comparison->closed_loop);
}

void table_print_legend(FILE *out, double speed)
{
    fprintf(out,
            "\nServed well: a first token within %g s, and then %g tokens a second.\n"
            "Capacity: the highest load at which %.0f%% are, as a multiple of the workload's own "
            "rate or\n"
            "in conversations at once; with a +, the workload ran out first.\n"
            "Ceiling: the hits of one endless cache. Imbalance: the most tokens that a worker "
            "computed,\n"
            "over the mean.\n",
            (double)GOAL_TTFT_US / SECOND_US / speed, (double)SECOND_US / GOAL_TOKEN_US * speed,
            100 * GOAL_SHARE);
}
