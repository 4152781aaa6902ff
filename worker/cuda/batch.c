#include "worker/cuda/batch.h"

enum { PART_ALIGNMENT = 16 };

struct layout {
    size_t sample_rows_at, sequences_at, page_table_at, plan_at;
};

static struct layout lay_out(size_t tokens, size_t spans, size_t pages)
{
    struct layout at;
    at.sample_rows_at = roundup(tokens * sizeof(struct batch_token), PART_ALIGNMENT);
    at.sequences_at = at.sample_rows_at + roundup(spans * sizeof(int32_t), PART_ALIGNMENT);
    at.page_table_at =
        at.sequences_at + roundup(spans * sizeof(struct attention_sequence), PART_ALIGNMENT);
    at.plan_at = at.page_table_at + roundup(pages * sizeof(int32_t), PART_ALIGNMENT);
    return at;
}

static size_t pages_for(size_t tokens)
{
    return howmany(tokens, PAGE_TOKENS);
}

static size_t span_length(const struct backend_span *span)
{
    return (size_t)span->cached + span->count;
}

size_t batch_bytes_max(const struct backend_limits *limits,
                       const struct attention_config *attention)
{
    size_t pages = limits->step_spans_max * pages_for(limits->context_tokens);
    return lay_out(limits->step_tokens_max, limits->step_spans_max, pages).plan_at +
           attention_plan_bytes(attention, limits->step_spans_max, limits->step_tokens_max);
}

static int check_span(const struct backend *backend, const struct backend_span *span,
                      struct error *error)
{
    if (span->count == 0 || span_length(span) > backend->limits.context_tokens)
        return error_set(error, "%u new tokens after %u do not suit a context of %u", span->count,
                         span->cached, backend->limits.context_tokens);
    for (uint32_t i = 0; i < span->count; i++)
        if ((uint32_t)span->tokens[i] >= backend->vocab_size)
            return error_set(error, "token %d is outside the vocabulary", span->tokens[i]);
    for (size_t i = 0; i < pages_for(span_length(span)); i++)
        if (span->pages[i] >= backend->limits.pool_pages)
            return error_set(error, "page %u is outside the pool", span->pages[i]);
    return 0;
}

int batch_pack(struct batch *batch, void *block, const struct backend *backend,
               const struct attention_config *attention, const struct backend_span *spans,
               size_t count, struct error *error)
{
    size_t token_count = 0, page_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (check_span(backend, &spans[i], error))
            return -1;
        token_count += spans[i].count;
        page_count += pages_for(span_length(&spans[i]));
    }
    if (count > backend->limits.step_spans_max || token_count > backend->limits.step_tokens_max)
        return error_set(error, "a step of %zu tokens in %zu spans is over the limit", token_count,
                         count);

    struct layout at = lay_out(token_count, count, page_count);
    *batch = (struct batch){.sample_rows_at = at.sample_rows_at,
                            .page_table_at = at.page_table_at,
                            .plan_at = at.plan_at};
    struct batch_token *tokens = block;
    int32_t *sample_rows = block + at.sample_rows_at, *page_table = block + at.page_table_at;
    struct attention_sequence *sequences = block + at.sequences_at;
    int32_t next_page = 0;
    for (size_t i = 0; i < count; i++) {
        const struct backend_span *span = &spans[i];
        sequences[i] = (struct attention_sequence){span->count, span_length(span), next_page};
        for (size_t page = 0; page < pages_for(span_length(span)); page++)
            page_table[next_page++] = span->pages[page];
        for (uint32_t t = 0, position = span->cached; t < span->count; t++, position++)
            tokens[batch->tokens++] = (struct batch_token){span->tokens[t], position,
                                                           span->pages[position / PAGE_TOKENS]};
        if (span->sampling)
            sample_rows[batch->samples++] = batch->tokens - 1;
    }

    struct attention_plan_info plan;
    if (attention_plan(attention, sequences, count, block + at.plan_at,
                       batch_bytes_max(&backend->limits, attention) - at.plan_at, &plan, error))
        return -1;
    batch->bytes = at.plan_at + plan.bytes;
    batch->attention_kernels = plan.kernels;
    return 0;
}
