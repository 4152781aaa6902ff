#include "router/route/index.h"

#include <malloc.h>
#include <stdlib.h>

#include "common/random.h"
#include "tests/router/route/rig.h"
#include "tests/support/unit.h"

enum { PROMPT_TOKENS = 1024, PROMPT_BLOCKS = 16, PROMPT_WEIGHT = PROMPT_TOKENS * KEY_TOKEN_WEIGHT };

static struct index *index_with(size_t bytes, uint32_t workers)
{
    struct index *index = index_new(bytes);
    for (uint32_t i = 0; i < workers; i++)
        index_reset(index, i);
    return index;
}

static void write_prompt(struct index *index, uint32_t worker, uint64_t text)
{
    struct key key = key_of(text, PROMPT_TOKENS);
    index_write(index, worker, &key, nullptr, 0);
    key_free(&key);
}

static struct index_match match_prompt(struct index *index, uint32_t worker, uint64_t text)
{
    struct key key = key_of(text, PROMPT_TOKENS);
    struct index_match match = index_match(index, worker, &key, 0);
    key_free(&key);
    return match;
}

UNIT_TEST(every_holder_has_its_own_length_whatever_the_guess)
{
    enum { WORKERS = 100 };
    struct index *index = index_with(MIB, WORKERS);
    struct key key = key_of(1, WORKERS * 64);
    for (uint32_t worker = 0; worker < WORKERS; worker++)
        index_write(index, worker, &(struct key){.blocks = key.blocks, .count = worker}, nullptr,
                    0);
    for (uint32_t worker = 0; worker < WORKERS; worker++)
        for (uint32_t guess = 0; guess < WORKERS + 2; guess++)
            assert_int_equal(index_match(index, worker, &key, guess).blocks, worker);

    uint32_t holders[4], longest = 0;
    for (size_t count = index_holders(index, &key, 0, holders, COUNT(holders)); count--;)
        longest = MAX(longest, holders[count]);
    assert_int_equal(longest, WORKERS - 1);
    key_free(&key);
    index_free(index);
}

UNIT_TEST(it_mirrors_both_tiers_of_an_lru_cache)
{
    struct index *index = index_with(MIB, 1);
    index_set_capacity(index, 0, 100 * PROMPT_WEIGHT, 200 * PROMPT_WEIGHT);
    for (uint64_t text = 1; text <= 5000; text++) {
        write_prompt(index, 0, text);
        if (text % 50 == 0)
            write_prompt(index, 0, 0);
    }
    assert_int_equal(match_prompt(index, 0, 0).host_from, PROMPT_BLOCKS);
    assert_int_equal(match_prompt(index, 0, 5000 - 90).host_from, PROMPT_BLOCKS);
    assert_int_equal(match_prompt(index, 0, 5000 - 110).host_from, 0);
    assert_int_equal(match_prompt(index, 0, 5000 - 290).host_to, PROMPT_BLOCKS);
    assert_int_equal(match_prompt(index, 0, 5000 - 310).blocks, 0);
    index_free(index);
}

UNIT_TEST(reuse_of_a_few_prompts_evicts_nothing)
{
    struct index *index = index_with(MIB, 1);
    index_set_capacity(index, 0, 20 * PROMPT_WEIGHT, 0);
    write_prompt(index, 0, 99);
    for (uint64_t use = 0; use < 5000; use++)
        write_prompt(index, 0, use % 10);
    assert_int_equal(match_prompt(index, 0, 99).blocks, PROMPT_BLOCKS);
    index_free(index);
}

/* The share of wrong predictions, late in a run against a true LRU cache of whole prompts. */
static double error_against_lru(uint32_t true_prompts, uint32_t reported_prompts)
{
    enum { STEPS = 3000 };
    struct index *index = index_with(MIB, 1);
    if (reported_prompts)
        index_set_capacity(index, 0, reported_prompts * PROMPT_WEIGHT, 0);
    uint32_t prompts = 3 * true_prompts, wrong = 0;
    uint32_t *used_at = calloc(prompts, sizeof *used_at);
    uint64_t random = 1;
    for (uint32_t step = 1; step <= STEPS; step++) {
        uint32_t text = random_below(&random, prompts), newer = 0;
        for (uint32_t other = 0; other < prompts; other++)
            newer += used_at[other] > used_at[text];
        bool hit = used_at[text] && newer < true_prompts;
        used_at[text] = step;
        wrong += step > STEPS / 2 && hit != (match_prompt(index, 0, text).blocks > 0);

        struct key key = key_of(text, PROMPT_TOKENS);
        struct index_question question = index_ask(index, 0, &key, nullptr);
        index_write(index, 0, &key, nullptr, 0);
        index_answer(index, 0, &question, hit ? PROMPT_WEIGHT : 0);
        key_free(&key);
    }
    free(used_at);
    index_free(index);
    return wrong / (STEPS / 2.0);
}

UNIT_TEST(replies_teach_it_the_capacity)
{
    static const struct {
        uint32_t real, reported;
    } cases[] = {{100, 100}, {100, 0}, {10, 0}, {100, 400}, {100, 30}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        double error = error_against_lru(cases[i].real, cases[i].reported);
        CHECK(error < 0.05, "room for %u, reported as %u: %.3f wrong", cases[i].real,
              cases[i].reported, error);
    }
}

/* Under a sanitizer the resident size tells nothing, since freed memory is held back. */
static size_t heap_bytes(void)
{
    extern size_t __sanitizer_get_current_allocated_bytes(void) __attribute__((weak));
    if (__sanitizer_get_current_allocated_bytes)
        return __sanitizer_get_current_allocated_bytes();
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

UNIT_TEST(a_hot_prefix_survives_twenty_times_the_budget)
{
    enum { BYTES = 64 * 1024, WORKERS = 8 };
    struct index *index = index_with(BYTES, WORKERS);
    struct key hot = key_of(0, 2048);
    uint32_t whole = 0, steps = 20 * BYTES / 8 / PROMPT_BLOCKS;
    size_t bytes_when_full = 0;
    for (uint32_t step = 0; step < steps; step++) {
        uint32_t worker = step % WORKERS;
        if (step == steps / 20)
            bytes_when_full = heap_bytes();
        if (step % 1001 == 0)
            index_reset(index, worker);
        whole += index_match(index, worker, &hot, 0).blocks == hot.count;
        struct key key = key_copy(&hot);
        key_append(&key, step, PROMPT_TOKENS, false);
        index_write(index, worker, &key, nullptr, 0);
        key_free(&key);
    }
    assert_in_range(whole, steps * 0.99, steps);
    assert_in_range(heap_bytes(), BYTES, bytes_when_full);
    key_free(&hot);
    index_free(index);
}

UNIT_TEST(an_exact_worker_overrules_what_was_sent)
{
    struct index *index = index_with(MIB, 1);
    index_set_exact(index, 0, true);
    index_set_capacity(index, 0, 4 * PROMPT_WEIGHT, 0);
    struct key key = key_of(0, PROMPT_TOKENS);
    write_prompt(index, 0, 0);
    assert_int_equal(match_prompt(index, 0, 0).blocks, PROMPT_BLOCKS);

    for (uint32_t i = 0; i < 12; i++)
        index_place(index, 0, key.blocks[i].hash, i < 5 ? INDEX_DEVICE : INDEX_HOST);
    index_place(index, 0, key.blocks[11].hash, INDEX_NOWHERE);
    assert_int_equal(match_prompt(index, 0, 0).blocks, 11);

    for (uint64_t text = 1; text < 50; text++)
        write_prompt(index, 0, text);
    index_retract(index, 0, &key, nullptr, 0);
    struct index_match match = match_prompt(index, 0, 0);
    assert_true(match.host_from == 5 && match.host_to == 11 && match.blocks == 11);
    assert_int_equal(match_prompt(index, 0, 1).blocks, 0);
    key_free(&key);
    index_free(index);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_holder_has_its_own_length_whatever_the_guess),
        cmocka_unit_test(it_mirrors_both_tiers_of_an_lru_cache),
        cmocka_unit_test(reuse_of_a_few_prompts_evicts_nothing),
        cmocka_unit_test(replies_teach_it_the_capacity),
        cmocka_unit_test(a_hot_prefix_survives_twenty_times_the_budget),
        cmocka_unit_test(an_exact_worker_overrules_what_was_sent),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
