/* Where requests go: conversations return, new ones spread, and routers agree. */
#include "common/random.h"
#include "tests/router/route/rig.h"
#include "tests/support/unit.h"

enum { HELD_MAX = 1000 };

static void add_turn(struct key *key, uint64_t text, uint32_t tokens)
{
    key_append(key, text, tokens, true);
    key_append(key, text + 1, tokens, false);
}

UNIT_TEST(a_conversation_returns_to_its_worker)
{
    static const struct {
        const char *name;
        uint32_t workers, system_tokens, turn_tokens, token_us;
        bool beside_others;
    } cases[] = {
        {"long system prompt", 2, 2000, 12, 20, false},
        {"lightly used workers", 2, 2000, 12, 20, true},
        {"155 tokens", 2, 155, 12, 20, true},
        {"three words", 2, 0, 3, 20, true},
        {"slow workers", 2, 2000, 12, 2000, true},
        {"workers that take no time", 2, 155, 12, 0, true},
        {"a fleet too large to search whole", RIG_WORKERS_MAX, 155, 12, 20, true},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct rig *rig = rig_new(1, cases[i].workers, ROUTE_CACHE_AWARE, HELD_MAX);
        for (uint32_t engine = 0; engine < rig->workers; engine++)
            rig->engines[engine].token_us = cases[i].token_us;
        struct key key = key_of(1, cases[i].system_tokens);
        key_append(&key, 2, cases[i].turn_tokens, false);
        uint32_t home = rig_serve(rig, 0, &key)->engine;
        for (int turn = 1; turn < 12; turn++) {
            for (int other = 0; cases[i].beside_others && other < 3; other++)
                rig_submit_cold(rig, 300);
            add_turn(&key, 10 * turn, cases[i].turn_tokens);
            struct call *call = rig_serve(rig, 0, &key);
            CHECK(call->engine == home, "%s: turn %d moved", cases[i].name, turn);
            CHECK(call->request.prompt_tokens - call->request.cached_tokens == cases[i].turn_tokens,
                  "%s: all but the question should be predicted as cached", cases[i].name);
        }
        key_free(&key);
        rig_free(rig);
    }
}

struct spread {
    double largest_share, returned_share, hit_rate;
};

/* 200 conversations of five turns on one system prompt, `at_once` at a time. */
static struct spread converse(struct rig *rig, uint32_t system_tokens, int at_once)
{
    enum { CONVERSATIONS = 200, TURNS = 5 };
    struct key keys[CONVERSATIONS];
    struct call *last[CONVERSATIONS] = {};
    int started[RIG_WORKERS_MAX] = {}, largest = 0, returned = 0;
    double cached = 0, total = 0;
    uint64_t random = 1;
    for (int i = 0; i < CONVERSATIONS; i++) {
        keys[i] = key_of(1, system_tokens);
        key_append(&keys[i], 100 + i, 40, false);
    }
    for (int turn = 0; turn < TURNS; turn++) {
        size_t first = rig->call_count;
        for (int i = 0; i < CONVERSATIONS; i++) {
            rig_submit(rig, random_below(&random, rig->routers), &keys[i]);
            add_turn(&keys[i], 10 * turn, 40);
            if ((i + 1) % at_once == 0)
                rig_drain(rig);
        }
        for (int i = 0; i < CONVERSATIONS; i++) {
            struct call *call = &rig->calls[first + i];
            started[call->engine] += !turn;
            largest = MAX(largest, started[call->engine]);
            returned += turn && call->engine == last[i]->engine;
            cached += (double)call->cached_tokens;
            total += (double)call->request.prompt_tokens;
            last[i] = call;
        }
    }
    for (int i = 0; i < CONVERSATIONS; i++)
        key_free(&keys[i]);
    rig_free(rig);
    return (struct spread){(double)largest / CONVERSATIONS,
                           (double)returned / (CONVERSATIONS * (TURNS - 1)), cached / total};
}

UNIT_TEST(a_shared_system_prompt_spreads_and_its_conversations_stay)
{
    static const int at_once[] = {1, 8, 50, 200};
    for (size_t i = 0; i < COUNT(at_once); i++) {
        struct spread got = converse(rig_new(1, 4, ROUTE_CACHE_AWARE, HELD_MAX), 20000, at_once[i]);
        CHECK(got.largest_share <= 0.35 && got.returned_share >= 0.95,
              "%d at once: one worker has %.2f, and %.2f return", at_once[i], got.largest_share,
              got.returned_share);
    }
}

UNIT_TEST(a_system_prompt_that_takes_seconds_to_copy_spreads_too)
{
    for (int at_once = 1; at_once <= 200; at_once *= 7) {
        struct spread got = converse(rig_new(1, 4, ROUTE_CACHE_AWARE, HELD_MAX), 60000, at_once);
        CHECK(got.largest_share <= 0.4 && got.returned_share >= 0.95,
              "%d at once: one worker has %.2f, and %.2f return", at_once, got.largest_share,
              got.returned_share);
    }
}

UNIT_TEST(a_system_prompt_that_follows_other_traffic_spreads_too)
{
    static const int at_once[] = {1, 8, 50, 200};
    for (unsigned i = 0; i < 6 * COUNT(at_once); i++) {
        uint32_t system_tokens = i % 2 ? 20000 : 2000;
        struct rig *rig = rig_new(1, 4, ROUTE_CACHE_AWARE, HELD_MAX);
        for (unsigned other = 0; other < 300 + 190 * (i / 2 % 3); other++)
            rig_submit_cold(rig, 100);
        rig_drain(rig);
        struct spread got = converse(rig, system_tokens, at_once[i / 6]);
        CHECK(got.largest_share <= 0.35 && got.returned_share >= 0.95,
              "case %u: one worker has %.2f, and %.2f return", i, got.largest_share,
              got.returned_share);
    }
}

UNIT_TEST(an_idle_fleet_gives_each_worker_a_conversation_in_turn)
{
    struct rig *rig = rig_new(1, 4, ROUTE_CACHE_AWARE, HELD_MAX);
    unsigned used = 0;
    for (int i = 0; i < 4; i++) {
        used |= 1U << rig_submit_cold(rig, 100)->engine;
        rig_drain(rig);
    }
    assert_int_equal(used, 0xf);
    rig_free(rig);
}

UNIT_TEST(three_routers_do_as_well_as_one)
{
    static const uint32_t system_tokens[] = {0, 200, 20000};
    for (size_t i = 0; i < COUNT(system_tokens); i++) {
        struct spread one =
            converse(rig_new(1, 4, ROUTE_CACHE_AWARE, HELD_MAX), system_tokens[i], 8);
        struct spread three =
            converse(rig_new(3, 4, ROUTE_CACHE_AWARE, HELD_MAX), system_tokens[i], 8);
        CHECK(three.hit_rate > one.hit_rate - 0.02 && three.largest_share <= 0.35,
              "%u system tokens: hit rate %.3f against %.3f, and one worker has %.2f",
              system_tokens[i], three.hit_rate, one.hit_rate, three.largest_share);
    }
}

UNIT_TEST(routers_that_do_not_talk_agree_on_a_cold_prompt)
{
    for (uint64_t text = 0; text < 8; text++) {
        struct rig *rig = rig_new(3, 5, ROUTE_CACHE_AWARE, HELD_MAX);
        struct key key = key_of(text, 500);
        uint32_t first = rig_submit(rig, 0, &key)->engine;
        assert_int_equal(rig_submit(rig, 1, &key)->engine, first);
        assert_int_equal(rig_submit(rig, 2, &key)->engine, first);
        key_free(&key);
        rig_free(rig);
    }
}

UNIT_TEST(a_router_that_starts_later_keeps_conversations_in_place)
{
    enum { CONVERSATIONS = 60 };
    struct rig *rig = rig_new(1, 4, ROUTE_CACHE_AWARE, HELD_MAX);
    for (int i = 0; i < CONVERSATIONS; i++) {
        struct key key = key_of(1, 3000);
        key_append(&key, 100 + i, 30, false);
        rig_serve(rig, 0, &key);
        key_free(&key);
    }
    uint32_t late = rig_add_router(rig, ROUTE_CACHE_AWARE, HELD_MAX);
    for (struct call *call = rig->calls; call < rig->calls + CONVERSATIONS; call++)
        route_remote_sent(rig->routes[late], rig->numbers[late][call->engine], call->key.blocks,
                          call->key.count);
    for (int i = 0; i < CONVERSATIONS; i++) {
        struct key key = key_copy(&rig->calls[i].key);
        add_turn(&key, 5, 30);
        CHECK(rig_serve(rig, late, &key)->engine == rig->calls[i].engine, "conversation %d moved",
              i);
        key_free(&key);
    }
    rig_free(rig);
}

UNIT_TEST(conversations_that_differ_only_at_the_end_keep_their_own_workers)
{
    struct rig *rig = rig_new(1, 3, ROUTE_CACHE_AWARE, HELD_MAX);
    struct key keys[2];
    for (uint32_t i = 0; i < 2; i++) {
        keys[i] = key_of(1, 100000);
        key_append(&keys[i], 2 + i, 20, false);
        route_remote_sent(rig->routes[0], rig->numbers[0][i], keys[i].blocks, keys[i].count);
    }
    for (uint32_t turn = 0; turn < 6; turn++) {
        add_turn(&keys[turn % 2], 7, 20);
        assert_int_equal(rig_serve(rig, 0, &keys[turn % 2])->engine, turn % 2);
    }
    key_free(&keys[0]);
    key_free(&keys[1]);
    rig_free(rig);
}

UNIT_TEST(scopes_share_nothing)
{
    static const struct {
        uint64_t scope;
        int64_t cached_tokens;
    } calls[] = {{'x', 0}, {'y', 0}, {'x', 1000}};
    struct rig *rig = rig_new(1, 2, ROUTE_CACHE_AWARE, HELD_MAX);
    for (size_t i = 0; i < COUNT(calls); i++) {
        struct key key = {.scope = calls[i].scope};
        key_append(&key, 1, 1000, false);
        assert_int_equal(rig_serve(rig, 0, &key)->request.cached_tokens, calls[i].cached_tokens);
        key_free(&key);
    }
    rig_free(rig);
}

UNIT_TEST(a_restarted_or_replaced_worker_is_cold)
{
    struct rig *rig = rig_new(1, 1, ROUTE_CACHE_AWARE, HELD_MAX);
    struct key key = key_of(1, 1000);
    rig_serve(rig, 0, &key);

    route_worker_set_up(rig->routes[0], 0, false);
    assert_int_equal(rig_serve(rig, 0, &key)->decision, ROUTE_UNSERVED);
    route_worker_set_up(rig->routes[0], 0, true);
    assert_int_equal(rig_submit(rig, 0, &key)->request.cached_tokens, 1000);

    /* The call in flight ends after the restart, and must not warm the new process. */
    route_worker_forget(rig->routes[0], 0);
    rig_drain(rig);
    assert_int_equal(rig_serve(rig, 0, &key)->request.cached_tokens, 0);

    route_worker_remove(rig->routes[0], 0);
    rig_join(rig, 0, 0);
    assert_int_equal(rig->numbers[0][0], 0);
    assert_int_equal(rig_serve(rig, 0, &key)->request.cached_tokens, 0);
    key_free(&key);
    rig_free(rig);
}

UNIT_TEST(a_retry_avoids_the_worker_that_refused_and_credits_the_one_that_served)
{
    struct rig *rig = rig_new(1, 2, ROUTE_CACHE_AWARE, HELD_MAX);
    struct route *route = rig->routes[0];
    struct key key = key_of(1, 1000);
    struct route_request request = {.group = rig->groups[0], .key = &key, .prefills = true};
    struct route_result result = {ROUTE_REFUSED, ROUTE_UNKNOWN, ROUTE_UNKNOWN, ROUTE_UNKNOWN};

    assert_int_equal(route_submit(route, &request, 0), ROUTE_SENT);
    uint32_t refuser = request.worker;
    route_finish(route, &request, &result, 0);
    assert_int_equal(rig_view(rig, 0, refuser).indexed_tokens, 0);

    assert_int_equal(route_submit(route, &request, 0), ROUTE_SENT);
    assert_int_equal(request.worker, 1 - refuser);
    result.outcome = ROUTE_SERVED;
    route_finish(route, &request, &result, 0);
    assert_int_equal(route_submit(route, &request, 0), ROUTE_UNSERVED);
    assert_int_equal(rig_serve(rig, 0, &key)->engine, 1 - refuser);
    key_free(&key);
    rig_free(rig);
}

UNIT_TEST(a_request_that_misses_its_cache_says_why)
{
    struct rig *rig = rig_new(1, 2, ROUTE_CACHE_AWARE, HELD_MAX);
    struct key key = key_of(1, 1000);
    uint32_t home = rig->numbers[0][rig_serve(rig, 0, &key)->engine];
    const struct route_request *request = &rig_serve(rig, 0, &key)->request;
    assert_true(request->detour == ROUTE_DETOUR_NONE && request->best_tokens == 1000);
    route_worker_set_up(rig->routes[0], home, false);
    request = &rig_serve(rig, 0, &key)->request;
    assert_true(request->detour == ROUTE_DETOUR_DOWN && request->best_tokens == 1000 &&
                !request->cached_tokens);
    rig_free(rig);

    rig = rig_new(1, 2, ROUTE_ROUND_ROBIN, HELD_MAX);
    rig_serve(rig, 0, &key);
    assert_int_equal(rig_serve(rig, 0, &key)->request.detour, ROUTE_DETOUR_FORCED);
    key_free(&key);
    rig_free(rig);
}

UNIT_TEST(newcomers_take_their_share_and_no_more)
{
    struct rig *rig = rig_new(1, 2, ROUTE_CACHE_AWARE, HELD_MAX);
    for (int i = 0; i < 100; i++)
        rig_submit_cold(rig, 200);
    rig_drain(rig);
    rig_join(rig, 0, rig->workers++);
    rig->engines[2].reports = false;
    int taken = 0;
    for (int i = 0; i < 90; i++)
        rig_submit_cold(rig, 200);
    rig_drain(rig);
    for (size_t i = 100; i < rig->call_count; i++)
        taken += rig->calls[i].engine == 2;
    assert_in_range(taken, 20, 45);
    rig_free(rig);
}

UNIT_TEST(a_much_slower_worker_gets_less)
{
    struct rig *rig = rig_new(1, 2, ROUTE_CACHE_AWARE, HELD_MAX);
    rig->engines[1].token_us *= 20;
    int slow = 0;
    for (int i = 0; i < 300; i++) {
        rig_submit_cold(rig, 2000 + 10 * i);
        rig_run(rig, 300 * MILLISECOND_US);
    }
    rig_drain(rig);
    for (size_t i = 100; i < rig->call_count; i++)
        slow += rig->calls[i].engine == 1;
    assert_in_range(slow, 0, 20);
    rig_free(rig);
}

UNIT_TEST(noisy_timings_never_move_a_conversation)
{
    enum { CONVERSATIONS = 60 };
    for (uint64_t seed = 0; seed < 6; seed++) {
        struct rig *rig = rig_new(1 + seed % 3, 4, ROUTE_CACHE_AWARE, HELD_MAX);
        rig->streams = seed % 2;
        uint64_t random = seed;
        for (size_t i = 0; i < 6 * CONVERSATIONS; i++) {
            const struct call *last = i < CONVERSATIONS ? nullptr : &rig->calls[i - CONVERSATIONS];
            struct key key = last ? key_copy(&last->key) : key_of(1, 500);
            add_turn(&key, 10 * i, last ? 20 : 120);
            for (uint32_t engine = 0; engine < rig->workers; engine++)
                rig->engines[engine] = (struct stand_in){
                    1, (int64_t)random_below(&random, random_below(&random, 10) ? 5000 : 300000),
                    25000, .reports = true};
            struct call *call = rig_submit(rig, random_below(&random, rig->routers), &key);
            key_free(&key);
            if (i % 6 == 5)
                rig_drain(rig);
            CHECK(!last || call->state == CALL_HELD || call->engine == last->engine,
                  "seed %ju: call %zu moved", seed, i);
            rig_run(rig, 20 * MILLISECOND_US);
        }
        rig_free(rig);
    }
}

UNIT_TEST(a_pinned_request_goes_to_its_worker_or_nowhere)
{
    struct rig *rig = rig_new(1, 2, ROUTE_CACHE_AWARE, HELD_MAX);
    struct key key = key_of(1, 5000);
    uint32_t other = 1 - rig_serve(rig, 0, &key)->engine;
    struct route_request request = {rig->groups[0], &key, .prefills = true, .pinned = true,
                                    .only_worker = other};
    assert_int_equal(route_submit(rig->routes[0], &request, rig->now_us), ROUTE_SENT);
    assert_int_equal(request.worker, other);
    route_finish(rig->routes[0], &request, &(struct route_result){.outcome = ROUTE_REFUSED},
                 rig->now_us);
    assert_int_equal(route_submit(rig->routes[0], &request, rig->now_us), ROUTE_UNSERVED);
    key_free(&key);
    rig_free(rig);
}

UNIT_TEST(the_plain_policies_ignore_the_cache)
{
    struct key key = key_of(1, 5000);
    struct rig *rig = rig_new(1, 3, ROUTE_ROUND_ROBIN, HELD_MAX);
    for (uint32_t i = 0; i < 9; i++)
        assert_int_equal(rig_submit(rig, 0, &key)->engine, i % 3);
    rig_free(rig);

    rig = rig_new(1, 3, ROUTE_LEAST_LOAD, HELD_MAX);
    for (uint32_t i = 0; i < 6; i++)
        rig_submit(rig, 0, &key);
    rig_cancel(rig, &rig->calls[4]);
    assert_int_equal(rig_submit(rig, 0, &key)->engine, rig->calls[4].engine);
    rig_free(rig);
    key_free(&key);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_conversation_returns_to_its_worker),
        cmocka_unit_test(a_shared_system_prompt_spreads_and_its_conversations_stay),
        cmocka_unit_test(a_system_prompt_that_takes_seconds_to_copy_spreads_too),
        cmocka_unit_test(a_system_prompt_that_follows_other_traffic_spreads_too),
        cmocka_unit_test(an_idle_fleet_gives_each_worker_a_conversation_in_turn),
        cmocka_unit_test(three_routers_do_as_well_as_one),
        cmocka_unit_test(routers_that_do_not_talk_agree_on_a_cold_prompt),
        cmocka_unit_test(a_router_that_starts_later_keeps_conversations_in_place),
        cmocka_unit_test(conversations_that_differ_only_at_the_end_keep_their_own_workers),
        cmocka_unit_test(scopes_share_nothing),
        cmocka_unit_test(a_restarted_or_replaced_worker_is_cold),
        cmocka_unit_test(a_retry_avoids_the_worker_that_refused_and_credits_the_one_that_served),
        cmocka_unit_test(a_request_that_misses_its_cache_says_why),
        cmocka_unit_test(newcomers_take_their_share_and_no_more),
        cmocka_unit_test(a_much_slower_worker_gets_less),
        cmocka_unit_test(noisy_timings_never_move_a_conversation),
        cmocka_unit_test(a_pinned_request_goes_to_its_worker_or_nowhere),
        cmocka_unit_test(the_plain_policies_ignore_the_cache),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
