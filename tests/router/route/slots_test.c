#include "router/route/slots.h"

#include "common/random.h"
#include "tests/router/route/rig.h"
#include "tests/support/unit.h"

static const struct ruler ruler;
static const struct index_scale scale = {&ruler, 1.0 / KEY_TOKEN_WEIGHT};

/* A system prompt, and a question of 512 tokens. */
static struct key chat(uint64_t system, uint32_t system_tokens, uint64_t question)
{
    struct key key = key_of(system, system_tokens);
    key_append(&key, question, 512, false);
    return key;
}

static int64_t expected_tokens(const struct slots *slots, const struct key *key)
{
    uint32_t blocks = slots_match(slots, key, &scale).blocks;
    return blocks ? key->blocks[blocks - 1].end / KEY_TOKEN_WEIGHT : 0;
}

/* Serves the chat, which hits `cached_tokens`. Returns whether that was expected. */
static bool serve(struct slots *slots, struct key key, int64_t cached_tokens)
{
    bool was_expected = expected_tokens(slots, &key) == cached_tokens;
    slots_end(slots, slots_begin(slots, &key, &scale, true), &key, &scale,
              &(struct slots_reply){true, key.weight / KEY_TOKEN_WEIGHT, cached_tokens, 0});
    key_free(&key);
    return was_expected;
}

static struct slots *new_slots(uint32_t count)
{
    struct slots *slots = slots_new(count);
    CHECK(slots, "out of memory");
    slots_set_answers_return(slots, true);
    return slots;
}

UNIT_TEST(a_slot_that_is_mostly_reused_is_not_saved)
{
    struct slots *slots = new_slots(4);
    assert_true(serve(slots, chat(1, 1024, 10), 0));
    assert_true(serve(slots, chat(1, 1024, 11), 1024));
    assert_true(serve(slots, chat(1, 1024, 10), 1024));
    struct key lost = chat(1, 1024, 11);
    assert_int_equal(slots_match(slots, &lost, &scale).hoped_blocks, lost.count);
    key_free(&lost);

    assert_true(serve(slots, chat(2, 256, 10), 0));
    assert_true(serve(slots, chat(2, 256, 11), 256));
    assert_true(serve(slots, chat(2, 256, 10), 768));

    slots_reset(slots);
    assert_true(serve(slots, chat(2, 256, 10), 0));
    slots_free(slots);
}

UNIT_TEST(a_saved_prompt_is_taken_for_its_start_unless_that_is_under_a_quarter)
{
    struct slots *slots = new_slots(4);
    assert_true(serve(slots, chat(1, 256, 10), 0));
    assert_true(serve(slots, chat(2, 128, 10), 0));
    assert_true(serve(slots, chat(3, 128, 10), 0));
    assert_true(serve(slots, chat(2, 128, 11), 0));
    assert_true(serve(slots, chat(1, 256, 11), 256));
    assert_true(serve(slots, chat(1, 256, 10), 256));
    assert_true(serve(slots, chat(2, 128, 10), 640));
    slots_free(slots);
}

UNIT_TEST(a_busy_slot_shares_nothing_and_a_refused_call_leaves_nothing)
{
    struct slots *slots = new_slots(4);
    struct key key = chat(1, 1024, 10);
    uint64_t call = slots_begin(slots, &key, &scale, true);
    assert_int_equal(expected_tokens(slots, &key), 0);
    slots_end(slots, call, &key, &scale, &(struct slots_reply){false, -1, -1, -1});
    assert_int_equal(expected_tokens(slots, &key), 0);

    slots_begin(slots, &key, &scale, false);
    assert_int_equal(expected_tokens(slots, &key), 1536);
    key_free(&key);
    slots_free(slots);
}

UNIT_TEST(replies_show_that_slots_are_not_chosen_by_similarity)
{
    struct slots *slots = new_slots(1);
    assert_true(serve(slots, chat(1, 1024, 10), 0));
    assert_true(serve(slots, chat(1, 1024, 11), 1024));
    assert_false(serve(slots, chat(1, 1024, 10), 1536));
    assert_true(serve(slots, chat(1, 1024, 11), 1536));
    slots_free(slots);
}

UNIT_TEST(misses_of_prompts_that_a_call_could_have_overwritten_prove_no_eviction)
{
    struct slots *slots = new_slots(1);
    serve(slots, chat(9, 128, 10), 0);
    for (uint64_t system = 1; system <= 3; system++) {
        serve(slots, chat(system, 256, 10), 0);
        serve(slots, chat(system, 256, 11), 256);
    }
    for (uint64_t system = 1; system <= 3; system++)
        serve(slots, chat(system, 256, 12), 256);
    for (uint64_t system = 1; system <= 3; system++)
        assert_false(serve(slots, chat(system, 256, 11), 256));
    assert_true(serve(slots, chat(9, 128, 10), 640));
    slots_free(slots);
}

/* Unrelated prompts of one size, on a server that keeps the last nine. */
UNIT_TEST(replies_show_the_capacity_of_host_memory)
{
    enum { PROMPTS = 20, KEPT = 9, CALLS = 1000 };
    struct slots *slots = new_slots(1);
    int last_call[PROMPTS] = {}, wrong = 0;
    uint64_t seed = 1;
    for (int call = 1; call <= CALLS; call++) {
        uint64_t prompt = random_next(&seed) % PROMPTS;
        int newer = 0;
        for (size_t i = 0; i < PROMPTS; i++)
            newer += last_call[i] > last_call[prompt];
        wrong += !serve(slots, key_of(prompt, 512), last_call[prompt] && newer < KEPT ? 512 : 0);
        last_call[prompt] = call;
    }
    assert_in_range(wrong, 1, 10);
    slots_free(slots);
}

UNIT_TEST(calls_may_end_in_any_order_and_with_any_counts)
{
    enum { OPEN_MAX = 300 };
    static const int64_t counts[] = {-1, 0, 1, 600, INT64_MAX};
    struct slots *slots = new_slots(3);
    struct key keys[OPEN_MAX] = {};
    uint64_t calls[OPEN_MAX] = {}, seed = 2;
    for (int step = 0; step < 3000; step++) {
        uint64_t dice = random_next(&seed), i = random_next(&seed) % (step % 2 ? OPEN_MAX : 2);
        slots_end(slots, calls[i], &keys[i], &scale,
                  &(struct slots_reply){dice % 7, counts[dice % 5], counts[dice / 5 % 5],
                                        counts[dice / 25 % 5]});
        key_free(&keys[i]);
        keys[i] = dice % 11 ? chat(dice % 3, dice % 3 * 200, dice % 401) : (struct key){};
        assert_true(slots_match(slots, &keys[i], &scale).blocks <= keys[i].count);
        calls[i] = slots_begin(slots, &keys[i], &scale, dice % 13);
    }
    for (size_t i = 0; i < OPEN_MAX; i++)
        key_free(&keys[i]);
    slots_free(slots);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_slot_that_is_mostly_reused_is_not_saved),
        cmocka_unit_test(a_saved_prompt_is_taken_for_its_start_unless_that_is_under_a_quarter),
        cmocka_unit_test(a_busy_slot_shares_nothing_and_a_refused_call_leaves_nothing),
        cmocka_unit_test(replies_show_that_slots_are_not_chosen_by_similarity),
        cmocka_unit_test(replies_show_the_capacity_of_host_memory),
        cmocka_unit_test(misses_of_prompts_that_a_call_could_have_overwritten_prove_no_eviction),
        cmocka_unit_test(calls_may_end_in_any_order_and_with_any_counts),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
