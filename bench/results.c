#include "bench/results.h"

#include <stdlib.h>

#include "bench/quantile.h"

int results_init(struct results *results, const struct workload *workload, struct pace pace)
{
    *results = (struct results){.pace = pace};
    results->samples = calloc(workload->request_count + 1, sizeof *results->samples);
    return results->samples ? 0 : -1;
}

void results_free(struct results *results)
{
    free(results->samples);
    *results = (struct results){};
}

struct sample *results_add(struct results *results, const struct workload *workload, size_t request,
                           int64_t due_us)
{
    struct sample *sample = &results->samples[results->count++];
    *sample = (struct sample){.request = (uint32_t)request,
                              .worker = SAMPLE_NO_WORKER,
                              .due_us = due_us,
                              .prompt_tokens = workload_prompt_tokens(workload, request)};
    return sample;
}

static double token_us(const struct sample *sample)
{
    return sample->output_tokens > 1
               ? (double)(sample->done_us - sample->first_token_us) / (sample->output_tokens - 1)
               : 0;
}

bool sample_served_well(const struct sample *sample, struct pace pace)
{
    return !sample->failed &&
           (double)(sample->first_token_us - sample->due_us) * pace.speed <= GOAL_TTFT_US &&
           token_us(sample) * pace.speed <= GOAL_TOKEN_US;
}

static void summarize_times(const struct results *results, double *ttfts_us,
                            struct summary *summary)
{
    size_t count = 0, decoded = 0, well = 0;
    for (const struct sample *sample = results->samples; sample < results->samples + results->count;
         sample++) {
        if (sample->failed)
            continue;
        ttfts_us[count] = (double)(sample->first_token_us - sample->due_us);
        summary->ttft_mean_us += ttfts_us[count++];
        summary->total_mean_us += (double)(sample->done_us - sample->due_us);
        summary->token_mean_us += token_us(sample);
        decoded += sample->output_tokens > 1;
        well += sample_served_well(sample, results->pace);
    }
    summary->failures = results->count - count;
    if (!count)
        return;
    quantile_sort(ttfts_us, count);
    summary->ttft_mean_us /= (double)count;
    summary->total_mean_us /= (double)count;
    summary->token_mean_us /= (double)MAX(decoded, 1);
    summary->ttft_p50_us = quantile_of(ttfts_us, count, 0.5);
    summary->ttft_p95_us = quantile_of(ttfts_us, count, 0.95);
    summary->ttft_p99_us = quantile_of(ttfts_us, count, 0.99);
    summary->ttft_max_us = ttfts_us[count - 1];
    summary->attainment = (double)well / (double)results->count;
}

static void summarize_tokens(const struct results *results, double *computed,
                             struct summary *summary)
{
    double prompt = 0, cached = 0, total = 0, most = 0;
    for (const struct sample *sample = results->samples; sample < results->samples + results->count;
         sample++) {
        if (sample->failed)
            continue;
        prompt += sample->prompt_tokens;
        cached += sample->cached_tokens;
        if (sample->worker == SAMPLE_NO_WORKER)
            continue;
        double tokens =
            (double)sample->prompt_tokens - sample->cached_tokens + sample->output_tokens;
        total += tokens;
        computed[sample->worker] += tokens;
        most = MAX(most, computed[sample->worker]);
    }
    summary->hit_rate = prompt > 0 ? cached / prompt : 0;
    summary->imbalance = total > 0 ? most * results->workers / total : 0;
}

static double hit_ceiling(const struct results *results, const struct workload *workload,
                          bool *seen)
{
    double prompt = 0, cached = 0;
    seen[PASSAGE_ROOT] = true;
    for (size_t i = 0; i < results->count; i++) {
        uint32_t passage = workload->requests[results->samples[i].request].passage;
        prompt += workload->passages[passage].end_tokens;
        for (; !seen[passage]; passage = workload->passages[passage].parent)
            seen[passage] = true;
        cached += workload->passages[passage].end_tokens;
    }
    return prompt > 0 ? cached / prompt : 0;
}

int results_summarize(const struct results *results, const struct workload *workload,
                      struct summary *summary)
{
    *summary = (struct summary){.requests = results->count};
    double *ttfts_us = calloc(results->count + 1, sizeof *ttfts_us);
    double *computed = calloc(results->workers + 1, sizeof *computed);
    bool *seen = calloc(workload->passage_count + 1, sizeof *seen);
    bool allocated = ttfts_us && computed && seen;
    if (allocated) {
        summarize_times(results, ttfts_us, summary);
        summarize_tokens(results, computed, summary);
        summary->hit_ceiling = hit_ceiling(results, workload, seen);
    }
    free(seen);
    free(computed);
    free(ttfts_us);
    return allocated ? 0 : -1;
}
