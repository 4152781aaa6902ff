#include "router/semantic/store.h"

#include <math.h>
#include <stdio.h>

#include "common/random.h"
#include "tests/support/unit.h"

enum { DIMENSIONS = 96 };
constexpr int64_t TTL_US = 60 * SECOND_US;

struct question {
    struct semantic_probe probe;
    float vector[DIMENSIONS];
};

static void fill_unit(double *vector, uint64_t seed, double common)
{
    double squares = 0;
    for (size_t i = 0; i < DIMENSIONS; i++) {
        vector[i] = random_unit(&seed) - 0.5 + (i % 2 ? common : -common);
        squares += vector[i] * vector[i];
    }
    for (size_t i = 0; i < DIMENSIONS; i++)
        vector[i] /= sqrt(squares);
}

/* At exactly `cosine` from question `number`. All lean one way, as a real model's vectors do: two
 * strangers have a cosine of about 0.7. */
static struct semantic_probe *ask(struct question *question, uint64_t number, double cosine,
                                  uint8_t context)
{
    double own[DIMENSIONS], aside[DIMENSIONS], along = 0;
    fill_unit(own, number * 1000003, 0.45);
    fill_unit(aside, ~number * 7919, 0);
    for (size_t i = 0; i < DIMENSIONS; i++)
        along += own[i] * aside[i];
    double scale = sqrt((1 - cosine * cosine) / (1 - along * along));
    for (size_t i = 0; i < DIMENSIONS; i++)
        question->vector[i] = (float)(5 * (cosine * own[i] + scale * (aside[i] - along * own[i])));
    question->probe = (struct semantic_probe){.vector = question->vector, .dimensions = DIMENSIONS};
    question->probe.context[SEMANTIC_CONTEXT_BYTES - 1] = context;
    assert_true(semantic_probe_finish(&question->probe));
    return &question->probe;
}

static void add(struct semantic_store *store, uint64_t number, const char *text,
                struct semantic_owner owner, int64_t now_us)
{
    struct question question;
    const struct semantic_probe *probe = ask(&question, number, 1, 0);
    const struct semantic_answer answer = {.text = str_from(text)};
    semantic_store_add(store, probe, semantic_entry_new(probe, &answer, owner, now_us),
                       semantic_store_counts(store).generation);
}

/* The answer, or "" for a miss. */
static const char *find(struct semantic_store *store, uint64_t number, double cosine,
                        uint8_t context, int64_t now_us)
{
    static char text[32];
    struct question question;
    double similarity;
    struct semantic_entry *entry =
        semantic_store_find(store, ask(&question, number, cosine, context), now_us, &similarity);
    snprintf(text, sizeof text, "%.*s", STR_FMT(entry ? entry->answer.text : STR("")));
    assert_true(!entry || fabs(similarity - cosine) < 1e-5);
    semantic_entry_release(entry);
    return text;
}

static const struct semantic_owner anyone = {1, 1};

UNIT_TEST(a_hit_needs_the_threshold_the_whole_context_and_an_answer_in_date)
{
    struct semantic_store *store = semantic_store_new(MIB, TTL_US, 0.95);
    add(store, 1, "one", anyone, 0);
    assert_string_equal(find(store, 1, 0.9501, 0, 0), "one");
    assert_string_equal(find(store, 1, 0.9499, 0, 0), "");
    assert_string_equal(find(store, 1, 1, 1, 0), "");
    assert_string_equal(find(store, 1, 1, 0, TTL_US - 1), "one");
    assert_string_equal(find(store, 1, 1, 0, TTL_US), "");
    assert_int_equal(semantic_store_counts(store).entries, 0);
    semantic_store_free(store);
}

UNIT_TEST(a_new_answer_replaces_the_old_even_at_a_threshold_of_one)
{
    struct semantic_store *store = semantic_store_new(MIB, TTL_US, 1);
    for (uint64_t number = 0; number < 50; number++) {
        add(store, number, "old", anyone, 0);
        add(store, number, "new", anyone, 0);
        assert_string_equal(find(store, number, 1, 0, 0), "new");
    }
    assert_int_equal(semantic_store_counts(store).entries, 50);
    semantic_store_free(store);
}

UNIT_TEST(invalidation_takes_its_owners_answers_and_those_still_on_their_way)
{
    struct semantic_store *store = semantic_store_new(MIB, TTL_US, 0.95);
    for (uint64_t number = 0; number < 6; number++)
        add(store, number, "kept", (struct semantic_owner){1 + number % 2, 1 + number % 3}, 0);
    uint64_t generation = semantic_store_counts(store).generation;
    assert_int_equal(semantic_store_invalidate(store, (struct semantic_owner){1, 1}, 0), 1);
    assert_int_equal(semantic_store_invalidate(store, (struct semantic_owner){.tenant = 2}, 0), 3);
    assert_string_equal(find(store, 0, 1, 0, 0), "");
    assert_string_equal(find(store, 2, 1, 0, 0), "kept");

    struct question question;
    const struct semantic_probe *probe = ask(&question, 0, 1, 0);
    const struct semantic_answer stale = {.text = STR("stale")};
    semantic_store_add(store, probe, semantic_entry_new(probe, &stale, anyone, 0), generation);
    assert_string_equal(find(store, 0, 1, 0, 0), "");
    assert_int_equal(semantic_store_invalidate(store, (struct semantic_owner){}, 0), 2);
    semantic_store_free(store);
}

UNIT_TEST(the_oldest_make_room_and_the_codes_lose_no_hit)
{
    enum { ADDED = 3000 };
    static char long_answer[4000];
    memset(long_answer, 'a', sizeof long_answer - 1);
    struct semantic_store *store = semantic_store_new(2 * MIB, TTL_US, 0.95);
    for (uint64_t number = 0; number < ADDED; number++) {
        add(store, number, number < ADDED / 2 && number % 3 ? long_answer : "short", anyone, 0);
        assert_in_range(semantic_store_counts(store).bytes, 1, 2 * MIB);
    }
    assert_string_equal(find(store, 0, 1, 0, 0), "");
    for (uint64_t number = ADDED / 2; number < ADDED; number += 3)
        CHECK(!strcmp(find(store, number, 0.951, 0, 0), "short"), "question %ju", number);
    semantic_store_free(store);
}

UNIT_TEST(a_vector_without_a_direction_is_refused)
{
    float zero[] = {0, 0}, broken[] = {1, NAN};
    assert_false(semantic_probe_finish(&(struct semantic_probe){.vector = zero, .dimensions = 2}));
    assert_false(
        semantic_probe_finish(&(struct semantic_probe){.vector = broken, .dimensions = 2}));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_hit_needs_the_threshold_the_whole_context_and_an_answer_in_date),
        cmocka_unit_test(a_new_answer_replaces_the_old_even_at_a_threshold_of_one),
        cmocka_unit_test(invalidation_takes_its_owners_answers_and_those_still_on_their_way),
        cmocka_unit_test(the_oldest_make_room_and_the_codes_lose_no_hit),
        cmocka_unit_test(a_vector_without_a_direction_is_refused),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
