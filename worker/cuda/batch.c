#include "worker/cuda/batch.h"

#include <stdlib.h>
#include <string.h>

enum { PART_ALIGNMENT = 16 };

/* Row counts are powers of two up to the first, and then multiples of a power of two. */
enum { FINE_ROWS = 16, FINE_ROWS_MAX = 128, COARSE_ROWS = 32 };

struct placed_span {
    const struct backend_span *span;
    uint32_t sample; /* its place among those that sample */
};

static size_t pages_for(size_t tokens)
{
    return howmany(tokens, PAGE_TOKENS);
}

static size_t span_length(const struct backend_span *span)
{
    return (size_t)span->cached + span->count;
}

static size_t after(size_t at, size_t bytes)
{
    return at + roundup(bytes, PART_ALIGNMENT);
}

struct batch_layout batch_lay_out(const struct backend_limits *limits,
                                  const struct attention_config *attention)
{
    size_t spans = limits->step_spans_max, tokens = limits->step_tokens_max;
    struct batch_layout at;
    at.sample_rows_at = after(0, tokens * sizeof(struct batch_token));
    at.samplings_at = after(at.sample_rows_at, spans * sizeof(int32_t));
    at.plan_at = after(at.samplings_at, spans * sizeof(struct sampling));
    at.page_table_at = after(at.plan_at, attention_plan_bytes(attention, spans, tokens));
    at.sequences_at =
        after(at.page_table_at, spans * pages_for(limits->context_tokens) * sizeof(int32_t));
    at.order_at = after(at.sequences_at, spans * sizeof(struct attention_sequence));
    at.bytes = after(at.order_at, spans * sizeof(struct placed_span));
    return at;
}

uint32_t batch_rows(const struct backend_limits *limits, uint32_t tokens)
{
    if (tokens > BATCH_PADDED_ROWS_MAX)
        return tokens;
    uint32_t rows = 1;
    while (rows < tokens)
        rows += rows < FINE_ROWS_MAX ? MIN(rows, FINE_ROWS) : COARSE_ROWS;
    return MIN(rows, limits->step_tokens_max);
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

static int check_spans(const struct backend *backend, const struct backend_span *spans,
                       size_t count, struct error *error)
{
    size_t tokens = 0;
    for (size_t i = 0; i < count; i++) {
        if (check_span(backend, &spans[i], error))
            return -1;
        tokens += spans[i].count;
    }
    if (count > backend->limits.step_spans_max || tokens > backend->limits.step_tokens_max)
        return error_set(error, "a step of %zu tokens in %zu spans is over the limit", tokens,
                         count);
    return 0;
}

static size_t same_pages(const struct backend_span *a, const struct backend_span *b)
{
    size_t same = 0, most = pages_for(MIN(span_length(a), span_length(b)));
    while (same < most && a->pages[same] == b->pages[same])
        same++;
    return same;
}

static int by_pages(const void *left, const void *right)
{
    const struct backend_span *a = ((const struct placed_span *)left)->span;
    const struct backend_span *b = ((const struct placed_span *)right)->span;
    size_t a_pages = pages_for(span_length(a)), b_pages = pages_for(span_length(b));
    int order = memcmp(a->pages, b->pages, MIN(a_pages, b_pages) * sizeof *a->pages);
    return order ? order : (a_pages > b_pages) - (a_pages < b_pages);
}

/* Returns how many of them sample. */
static uint32_t put_in_order(struct placed_span *order, const struct backend_span *spans,
                             size_t count)
{
    uint32_t samples = 0;
    for (size_t i = 0; i < count; i++) {
        order[i] = (struct placed_span){&spans[i], samples};
        samples += spans[i].sampling != nullptr;
    }
    size_t decodes = 0;
    while (decodes < count && spans[decodes].count == 1)
        decodes++;
    qsort(order, decodes, sizeof *order, by_pages);
    return samples;
}

int batch_pack(struct batch *batch, void *block, const struct backend *backend,
               const struct attention_config *attention, const struct backend_span *spans,
               size_t count, struct error *error)
{
    if (check_spans(backend, spans, count, error))
        return -1;
    struct batch_layout at = batch_lay_out(&backend->limits, attention);
    struct batch_token *tokens = block;
    int32_t *sample_rows = block + at.sample_rows_at, *page_table = block + at.page_table_at;
    struct sampling *samplings = block + at.samplings_at;
    struct attention_sequence *sequences = block + at.sequences_at;
    struct placed_span *order = block + at.order_at;
    *batch = (struct batch){.samples = put_in_order(order, spans, count)};

    int32_t next_page = 0;
    for (size_t i = 0; i < count; i++) {
        const struct backend_span *span = order[i].span;
        size_t pages = pages_for(span_length(span));
        sequences[i] = (struct attention_sequence){span->count, span_length(span), next_page,
                                                   i ? same_pages(order[i - 1].span, span) : 0};
        memcpy(page_table + next_page, span->pages, pages * sizeof *page_table);
        next_page += pages;
        for (uint32_t t = 0, position = span->cached; t < span->count; t++, position++)
            tokens[batch->tokens++] = (struct batch_token){span->tokens[t], position,
                                                           span->pages[position / PAGE_TOKENS]};
        if (span->sampling) {
            sample_rows[order[i].sample] = batch->tokens - 1;
            samplings[order[i].sample] = *span->sampling;
        }
    }
    batch->rows = batch_rows(&backend->limits, batch->tokens);
    for (uint32_t row = batch->tokens; row < batch->rows; row++)
        tokens[row] = (struct batch_token){.page = BATCH_PADDING};

    struct attention_plan_info plan;
    if (attention_plan(attention, sequences, count, block + at.plan_at,
                       at.page_table_at - at.plan_at, &plan, error))
        return -1;
    batch->plan_bytes = plan.bytes;
    batch->page_table_bytes = after(0, next_page * sizeof *page_table);
    batch->attention_kernels = plan.kernels;
    return 0;
}
