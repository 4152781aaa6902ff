#include <stdlib.h>
#include <string.h>

#include "tests/support/unit.h"
#include "worker/cuda/batch.h"

static const struct attention_config attention = {9, 3, 64, 132, true};
static const struct backend backend = {
    .vocab_size = 100,
    .limits = {.pool_pages = 10, .step_tokens_max = 40, .step_spans_max = 3, .context_tokens = 47}};
static const struct sampling greedy = {.top_p = 1};
static const int32_t zeros[64];
static const uint32_t pages[] = {7, 2, 9};

/* Exactly the stated size, so that ASan sees an overrun. */
static int make_block(void **state)
{
    *state = malloc(batch_lay_out(&backend.limits, &attention).bytes);
    return *state ? 0 : -1;
}

static int free_block(void **state)
{
    free(*state);
    return 0;
}

static void tokens_get_their_positions_and_pages(void **state)
{
    const struct backend_span spans[] = {
        {.tokens = (int32_t[]){11, 12}, .count = 2, .cached = 15, .pages = pages},
        {.tokens = (int32_t[]){13}, .count = 1, .cached = 32, .pages = pages, .sampling = &greedy},
        {.tokens = (int32_t[]){14, 99}, .count = 2, .pages = pages + 1, .sampling = &greedy},
    };
    static const struct batch_token want_tokens[] = {
        {11, 15, 7}, {12, 16, 2}, {13, 32, 9}, {14, 0, 2}, {99, 1, 2}};
    static const int32_t want_rows[] = {2, 4}, want_table[] = {7, 2, 7, 2, 9, 2};
    struct batch batch;
    struct error error;
    assert_int_equal(batch_pack(&batch, *state, &backend, &attention, spans, 3, &error), 0);
    assert_int_equal(batch.tokens, COUNT(want_tokens));
    assert_int_equal(batch.samples, COUNT(want_rows));
    assert_memory_equal(*state, want_tokens, sizeof want_tokens);
    struct batch_layout at = batch_lay_out(&backend.limits, &attention);
    assert_memory_equal(*state + at.sample_rows_at, want_rows, sizeof want_rows);
    assert_memory_equal(*state + at.page_table_at, want_table, sizeof want_table);
    assert_int_equal((at.sample_rows_at | at.samplings_at | at.plan_at | at.page_table_at |
                      batch.plan_bytes | batch.page_table_bytes) %
                         16,
                     0);
    assert_int_equal(batch.rows, 8);
    for (uint32_t row = batch.tokens; row < batch.rows; row++)
        assert_int_equal(((struct batch_token *)*state)[row].page, BATCH_PADDING);
}

static void decodes_with_a_common_prefix_become_neighbours(void **state)
{
    const struct sampling hot = {.temperature = 2};
    const struct backend_span spans[] = {
        {(int32_t[]){11}, 1, 40, (uint32_t[]){3, 4, 5}, .sampling = &hot},
        {(int32_t[]){12}, 1, 20, (uint32_t[]){8, 9}, .sampling = &greedy},
        {(int32_t[]){13}, 1, 33, (uint32_t[]){3, 4, 1}, .sampling = &greedy},
    };
    static const struct batch_token want_tokens[] = {{13, 33, 1}, {11, 40, 5}, {12, 20, 9}};
    static const struct attention_sequence want_sequences[] = {
        {1, 34, 0, 0}, {1, 41, 3, 2}, {1, 21, 6, 0}};
    static const int32_t want_rows[] = {1, 2, 0};
    struct batch batch;
    struct error error;
    struct batch_layout at = batch_lay_out(&backend.limits, &attention);
    assert_int_equal(batch_pack(&batch, *state, &backend, &attention, spans, 3, &error), 0);
    assert_memory_equal(*state, want_tokens, sizeof want_tokens);
    assert_memory_equal(*state + at.sequences_at, want_sequences, sizeof want_sequences);
    assert_memory_equal(*state + at.sample_rows_at, want_rows, sizeof want_rows);
    assert_true(((struct sampling *)(*state + at.samplings_at))->temperature == hot.temperature);
}

static void the_largest_step_fits(void **state)
{
    const struct backend_span spans[] = {
        {.tokens = zeros, .count = 38, .cached = 9, .pages = pages, .sampling = &greedy},
        {.tokens = zeros, .count = 1, .cached = 46, .pages = pages, .sampling = &greedy},
        {.tokens = zeros, .count = 1, .cached = 46, .pages = pages, .sampling = &greedy},
    };
    struct batch batch;
    struct error error;
    assert_int_equal(batch_pack(&batch, *state, &backend, &attention, spans, 3, &error), 0);
    struct batch_layout at = batch_lay_out(&backend.limits, &attention);
    assert_int_equal(batch.rows, backend.limits.step_tokens_max);
    assert_true(at.plan_at + batch.plan_bytes <= at.page_table_at);
    assert_true(at.page_table_at + batch.page_table_bytes <= at.sequences_at);
}

static void nothing_out_of_bounds_reaches_the_kernels(void **state)
{
    const struct {
        struct backend_span span;
        size_t repeats;
        const char *want;
    } cases[] = {
        {{.tokens = (int32_t[]){100}, .count = 1, .pages = pages}, 1, "token 100 is outside"},
        {{.tokens = (int32_t[]){-1}, .count = 1, .pages = pages}, 1, "token -1 is outside"},
        {{.tokens = zeros, .count = 17, .pages = (uint32_t[]){0, 10}}, 1, "page 10 is outside"},
        {{.tokens = zeros, .count = 0, .pages = pages}, 1, "0 new tokens"},
        {{.tokens = zeros, .count = 1, .cached = 47, .pages = pages}, 1, "context of 47"},
        {{.tokens = zeros, .count = 21, .pages = pages}, 2, "42 tokens in 2 spans"},
        {{.tokens = zeros, .count = 1, .pages = pages}, 4, "4 tokens in 4 spans"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        const struct backend_span span = cases[i].span, spans[] = {span, span, span, span};
        struct batch batch;
        struct error error;
        CHECK(batch_pack(&batch, *state, &backend, &attention, spans, cases[i].repeats, &error) &&
                  strstr(error.message, cases[i].want),
              "%s", cases[i].want);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tokens_get_their_positions_and_pages),
        cmocka_unit_test(decodes_with_a_common_prefix_become_neighbours),
        cmocka_unit_test(the_largest_step_fits),
        cmocka_unit_test(nothing_out_of_bounds_reaches_the_kernels),
    };
    return cmocka_run_group_tests(tests, make_block, free_block);
}
