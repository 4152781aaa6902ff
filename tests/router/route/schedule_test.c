/* When requests leave: holding reorders a queue, and never idles a worker or loses a request. */
#include "common/random.h"
#include "tests/router/route/rig.h"
#include "tests/support/unit.h"

enum { HELD_MAX = 1000 };

/* A fleet that the router has seen queue, and that is idle again. */
static struct rig *queueing_rig(uint32_t workers, double token_us, bool reports, size_t held_max)
{
    struct rig *rig = rig_new(1, workers, ROUTE_CACHE_AWARE, held_max);
    for (uint32_t i = 0; i < workers; i++) {
        rig->engines[i].token_us = token_us;
        rig->engines[i].reports = reports;
    }
    for (uint32_t i = 0; i < 12 * workers; i++)
        rig_submit_cold(rig, 4000 + 500 * (i % 7));
    rig_drain(rig);
    return rig;
}

/* Keeps its one worker busy until the router holds requests for it. */
static void saturate(struct rig *rig, int64_t prefill_us)
{
    for (int i = 0; i < 20; i++) {
        struct call *call = rig_submit_cold(rig, 8000);
        if (call->state == CALL_HELD && i > 4)
            return;
        rig_run(rig, prefill_us / 2);
    }
    fail_msg("nothing was held");
}

UNIT_TEST(a_cheap_request_passes_dear_ones_at_any_speed)
{
    static const struct {
        double token_us;
        bool reports;
    } cases[] = {{4, true}, {20, true}, {2000, true}, {20, false}, {2000, false}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct rig *rig = queueing_rig(1, cases[i].token_us, cases[i].reports, HELD_MAX);
        saturate(rig, (int64_t)(8000 * cases[i].token_us));
        struct call *dear = rig_submit_cold(rig, 30000);
        rig->priority = 1;
        struct call *humble = rig_submit_cold(rig, 100);
        rig->priority = 0;
        struct call *cheap = rig_submit_cold(rig, 200);
        rig_drain(rig);
        CHECK(cheap->first_token_us < dear->first_token_us &&
                  dear->first_token_us < humble->first_token_us,
              "case %zu: out of order", i);
        rig_free(rig);
    }
}

UNIT_TEST(held_requests_keep_the_worker_busy)
{
    for (int streams = 0; streams < 2; streams++) {
        struct rig *rig = queueing_rig(1, 20, true, HELD_MAX);
        rig->streams = streams;
        int64_t start_us = rig->now_us;
        for (int i = 0; i < 50; i++)
            rig_submit_cold(rig, 6000);
        assert_true(route_held(rig->routes[0]) > 40);
        rig_drain(rig);
        assert_in_range(rig->engines[0].free_at_us - start_us, 0, 50 * 6000 * 20 * 1.03);
        rig_free(rig);
    }
}

UNIT_TEST(holding_never_idles_workers_that_do_not_queue)
{
    static const double learnt_token_us[] = {4, 20, 2000};
    static const uint32_t prompt_tokens[] = {20, 4000};
    for (unsigned i = 0; i < 16 * COUNT(learnt_token_us); i++) {
        bool reports = i & 1;
        struct rig *rig = queueing_rig(i & 2 ? 4 : 1, learnt_token_us[i / 16], reports, HELD_MAX);
        for (uint32_t engine = 0; engine < rig->workers; engine++)
            rig->engines[engine] = (struct stand_in){.delay_us = SECOND_US, .reports = reports};
        rig->streams = i & 4;
        int64_t start_us = rig->now_us;
        for (int call = 0; call < 200; call++)
            rig_submit_cold(rig, prompt_tokens[(i & 8) != 0]);
        rig_drain(rig);
        CHECK(rig->now_us - start_us < 2 * SECOND_US, "case %u took %.2f s", i,
              (double)(rig->now_us - start_us) / SECOND_US);
        rig_free(rig);
    }
}

UNIT_TEST(a_busy_worker_that_stops_queueing_is_opened)
{
    for (int i = 0; i < 4; i++) {
        bool reports = i & 1;
        struct rig *rig = queueing_rig(1, 20, reports, HELD_MAX);
        saturate(rig, 160 * MILLISECOND_US);
        rig->streams = i & 2;
        rig->engines[0] = (struct stand_in){.delay_us = 5 * SECOND_US, .reports = reports};
        for (int call = 0; call < 200; call++)
            rig_submit_cold(rig, 4000);
        rig_run(rig, 2 * SECOND_US);
        assert_int_equal(route_held(rig->routes[0]), 0);
        rig_free(rig);
    }
}

UNIT_TEST(a_worker_that_queues_does_not_idle_one_that_does_not)
{
    struct rig *rig = queueing_rig(1, 20, true, HELD_MAX);
    rig->engines[1] = (struct stand_in){.delay_us = SECOND_US, .reports = true};
    rig_join(rig, 0, rig->workers++);
    for (int call = 0; call < 200; call++)
        rig_submit_cold(rig, 4000);
    rig_run(rig, 4 * SECOND_US);
    assert_int_equal(route_held(rig->routes[0]), 0);
    rig_free(rig);
}

UNIT_TEST(a_dear_request_is_not_starved_by_cheap_ones)
{
    struct rig *rig = queueing_rig(1, 20, true, HELD_MAX);
    saturate(rig, 160 * MILLISECOND_US);
    struct call *dear = rig_submit_cold(rig, 30000);
    for (int i = 0; i < 1500 && dear->state == CALL_HELD; i++) {
        rig_submit_cold(rig, 5500);
        rig_run(rig, 100 * MILLISECOND_US);
    }
    assert_int_not_equal(dear->state, CALL_HELD);
    rig_free(rig);
}

/* Its first worker has memory for 100,000 tokens, and says that all of it is in use. */
static void run_short_of_memory(struct rig *rig, int64_t duration_us)
{
    const struct route_report report = {1, 1, 100000, ROUTE_UNKNOWN, 1};
    for (int64_t end_us = rig->now_us + duration_us; rig->now_us < end_us;) {
        route_worker_report(rig->routes[0], rig->numbers[0][0], &report, rig->now_us);
        rig_run(rig, 50 * MILLISECOND_US);
    }
}

UNIT_TEST(a_late_request_leaves_memory_for_prompt_ones_but_not_for_long)
{
    struct rig *rig = queueing_rig(1, 20, true, HELD_MAX);
    rig->engines[0].reports = false;
    rig->engines[0].decode_us = 60 * SECOND_US;
    struct call *lasting = rig_submit_cold(rig, 60000);
    run_short_of_memory(rig, 2 * SECOND_US);
    struct call *leaving = rig_submit_cold(rig, 30000);
    run_short_of_memory(rig, SECOND_US);

    struct call *late = rig_submit_cold(rig, 30000);
    run_short_of_memory(rig, 4 * SECOND_US);
    rig_cancel(rig, leaving);
    run_short_of_memory(rig, SECOND_US / 4);
    assert_int_equal(late->state, CALL_HELD);
    /* The second ranks behind it, and must not be kept from the memory that it leaves. */
    for (rig->priority = 0; rig->priority < 2; rig->priority++) {
        struct call *prompt = rig_submit_cold(rig, 1000);
        run_short_of_memory(rig, SECOND_US / 4);
        assert_int_equal(prompt->state, CALL_SENT);
    }

    run_short_of_memory(rig, 3 * SECOND_US);
    assert_int_equal(late->state, CALL_SENT);
    assert_int_equal(lasting->state, CALL_SENT);
    rig_drain(rig);
    rig_free(rig);
}

/* Sends a prompt that no worker has to that worker. */
static void block(struct rig *rig, uint32_t engine, uint32_t tokens)
{
    struct route *route = rig->routes[0];
    route_worker_set_up(route, rig->numbers[0][!engine], false);
    assert_int_equal(rig_submit_cold(rig, tokens)->state, CALL_SENT);
    route_worker_set_up(route, rig->numbers[0][!engine], true);
}

UNIT_TEST(a_conversation_waits_for_its_worker_unless_it_is_short_and_would_be_late)
{
    static const struct {
        uint32_t history_tokens, blocking_tokens;
        bool stays;
    } cases[] = {{4000, 30000, true}, {4000, 100000, false}, {30000, 100000, true}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct rig *rig = queueing_rig(2, 20, true, HELD_MAX);
        struct key key = key_of(1, cases[i].history_tokens);
        uint32_t home = rig_serve(rig, 0, &key)->engine;
        block(rig, home, cases[i].blocking_tokens);
        key_append(&key, 2, 100, false);
        CHECK((rig_serve(rig, 0, &key)->engine == home) == cases[i].stays, "case %zu", i);
        key_free(&key);
        rig_free(rig);
    }
}

/* Gives one of two workers a conversation, and returns its next turn. */
static struct key converse_on(struct rig *rig, uint32_t engine, uint32_t history_tokens,
                              uint32_t new_tokens)
{
    struct key key = key_of(1, history_tokens);
    route_worker_set_up(rig->routes[0], rig->numbers[0][!engine], false);
    rig_serve(rig, 0, &key);
    route_worker_set_up(rig->routes[0], rig->numbers[0][!engine], true);
    key_append(&key, 2, new_tokens, false);
    return key;
}

UNIT_TEST(a_backlog_makes_a_conversation_late_sooner_on_a_worker_that_has_just_joined)
{
    for (uint32_t home = 0; home < 2; home++) {
        struct rig *rig = queueing_rig(1, 20, true, HELD_MAX);
        rig_join(rig, 0, rig->workers++);
        struct key key = converse_on(rig, home, 8000, 100);
        block(rig, home, 36000);
        assert_int_equal(rig_serve(rig, 0, &key)->engine, 0);
        key_free(&key);
        rig_free(rig);
    }
}

UNIT_TEST(a_short_conversation_does_not_wait_for_memory_until_it_is_late)
{
    struct rig *rig = queueing_rig(2, 20, true, HELD_MAX);
    struct key key = converse_on(rig, 0, 4000, 7000);
    rig->engines[0].reports = false;
    rig->engines[0].decode_us = 60 * SECOND_US;
    block(rig, 0, 90000);
    run_short_of_memory(rig, 3 * SECOND_US);
    struct call *turn = rig_submit(rig, 0, &key);
    assert_int_equal(turn->state, CALL_HELD);
    run_short_of_memory(rig, SECOND_US);
    assert_true(turn->state != CALL_HELD && turn->engine == 1);
    rig_drain(rig);
    key_free(&key);
    rig_free(rig);
}

UNIT_TEST(a_crowd_on_a_worker_that_does_not_queue_drives_no_conversation_away)
{
    struct rig *rig = rig_new(1, 2, ROUTE_CACHE_AWARE, HELD_MAX);
    rig->engines[0].token_us = rig->engines[1].token_us = 0;
    struct key key = converse_on(rig, 0, 500, 8000);
    rig->engines[0].decode_us = 10 * SECOND_US;
    for (int i = 0; i < 600; i++)
        block(rig, 0, 10);
    rig_run(rig, SECOND_US);
    assert_int_equal(rig_serve(rig, 0, &key)->engine, 0);
    key_free(&key);
    rig_free(rig);
}

UNIT_TEST(the_queue_is_bounded_and_empties_when_the_last_worker_goes)
{
    struct rig *rig = queueing_rig(1, 20, true, 5);
    struct call *last = nullptr;
    for (int i = 0; i < 20; i++)
        last = rig_submit_cold(rig, 8000);
    assert_int_equal(last->decision, ROUTE_FULL);
    assert_int_equal(route_held(rig->routes[0]), 5);

    route_worker_set_up(rig->routes[0], 0, false);
    rig_drain(rig);
    int stranded = 0;
    for (size_t i = 0; i < rig->call_count; i++)
        stranded += rig->calls[i].decision == ROUTE_UNSERVED;
    assert_int_equal(stranded, 5);
    assert_int_equal(route_wake_us(rig->routes[0]), INT64_MAX);
    rig_free(rig);
}

UNIT_TEST(a_flooding_tenant_neither_starves_nor_shuts_out_another)
{
    struct rig *rig = queueing_rig(1, 20, true, 50);
    struct call *flood = nullptr;
    for (int i = 0; i < 100; i++)
        flood = rig_submit_cold(rig, 4000);
    assert_int_equal(flood->decision, ROUTE_FULL);
    rig->tenant = 7;
    struct call *first = rig_submit_cold(rig, 12000), *second = rig_submit_cold(rig, 12000);
    assert_int_equal(second->decision, ROUTE_HELD);
    rig_drain(rig);
    assert_in_range(first->first_token_us - first->submitted_us, 0, SECOND_US);
    assert_in_range(second->first_token_us - second->submitted_us, 0, 3 * SECOND_US / 2);
    rig_free(rig);
}

UNIT_TEST(a_herd_that_waits_for_one_worker_does_not_idle_another)
{
    struct rig *rig = queueing_rig(2, 20, true, HELD_MAX);
    for (int i = 0; i < 30; i++) {
        struct key key = key_of(1, 100000);
        key_append(&key, i, 10, false);
        rig_submit(rig, 0, &key);
        key_free(&key);
    }
    assert_true(route_held(rig->routes[0]) > 20);
    assert_int_equal(rig_view(rig, 0, 0).load.in_flight * rig_view(rig, 0, 1).load.in_flight, 0);
    assert_int_equal(rig_submit_cold(rig, 5000)->decision, ROUTE_SENT);
    rig_drain(rig);
    rig_free(rig);
}

static struct call *ask_about(struct rig *rig, uint64_t document, uint32_t tokens,
                              uint32_t question_tokens)
{
    struct key key = key_of(document, tokens);
    key_append(&key, rig->call_count, question_tokens, false);
    struct call *call = rig_submit(rig, 0, &key);
    key_free(&key);
    return call;
}

UNIT_TEST(tenants_take_turns_among_those_parked_on_one_worker)
{
    struct rig *rig = queueing_rig(1, 20, true, HELD_MAX);
    for (int i = 0; i < 100; i++)
        rig_submit_cold(rig, 100);
    rig_drain(rig);
    struct call *last = nullptr;
    for (int i = 0; i < 30; i++)
        last = ask_about(rig, 1, 100000, 3000);
    rig->tenant = 7;
    struct call *other = ask_about(rig, 1, 100000, 6000);
    assert_true(last->request.ticket.state == TICKET_PARKED && other->state == CALL_HELD);
    rig_drain(rig);
    int ahead = 0;
    for (const struct call *call = last - 29; call <= last; call++)
        ahead += call->first_token_us < other->first_token_us;
    assert_in_range(ahead, 0, 6);
    rig_free(rig);
}

UNIT_TEST(questions_about_one_cold_document_share_its_cost)
{
    struct rig *rig = queueing_rig(1, 20, true, HELD_MAX);
    saturate(rig, 160 * MILLISECOND_US);
    struct call *alone = rig_submit_cold(rig, 20000), *last = nullptr;
    for (int i = 0; i < 3; i++)
        last = ask_about(rig, 1, 24000, 50);
    rig_drain(rig);
    for (const struct call *call = last - 2; call <= last; call++)
        assert_true(call->first_token_us < alone->first_token_us);
    rig_free(rig);
}

UNIT_TEST(another_routers_cheap_request_passes_this_ones_dear_one)
{
    struct rig *rig = queueing_rig(1, 20, true, HELD_MAX);
    saturate(rig, 160 * MILLISECOND_US);
    struct call *dear = rig_submit_cold(rig, 30000);
    struct route_load own = rig_view(rig, 0, 0).load, sum = {};
    route_load_add(&sum, &own);
    route_load_add(&sum, &(struct route_load){.holds = true, .held_rank = own.held_rank - 1});
    route_load_add(&sum, &(struct route_load){.held_rank = own.held_rank - 2});
    assert_true(own.holds && sum.holds && sum.held_rank == own.held_rank - 1);

    /* That one never comes, so the wait must end too. */
    route_remote_load(rig->routes[0], 0, &(struct route_load){.holds = true, .held_rank = -100},
                      rig->now_us);
    rig_drain(rig);
    assert_in_range(dear->sent_us - (dear - 1)->sent_us, 200 * MILLISECOND_US, 2 * SECOND_US);
    rig_free(rig);
}

UNIT_TEST(workers_that_join_saturated_ones_are_ramped_up)
{
    for (int reports = 0; reports < 2; reports++) {
        struct rig *rig = queueing_rig(2, 20, true, HELD_MAX);
        size_t first = rig->call_count;
        for (int i = 0; i < 90; i++)
            rig_submit_cold(rig, 8000);
        for (int i = 0; i < 2; i++) {
            rig->engines[rig->workers].reports = reports;
            rig_join(rig, 0, rig->workers++);
        }
        rig_run(rig, 100 * MILLISECOND_US);
        assert_in_range(rig_view(rig, 0, 2).load.in_flight, 1, 3);
        assert_in_range(rig_view(rig, 0, 3).load.in_flight, 1, 3);
        rig_drain(rig);
        int taken = 0;
        for (size_t i = first; i < rig->call_count; i++)
            taken += rig->calls[i].engine >= 2;
        assert_in_range(taken, 30, 50);
        rig_free(rig);
    }
}

UNIT_TEST(a_freed_group_lasts_until_its_requests_have_ended)
{
    struct rig *rig = queueing_rig(1, 20, true, HELD_MAX);
    struct call *last = nullptr;
    for (int i = 0; i < 10; i++)
        last = rig_submit_cold(rig, 8000);
    route_group_set(rig->routes[0], rig->groups[0], 0, false);
    route_group_free(rig->groups[0]);
    rig_drain(rig);
    assert_int_equal(last->decision, ROUTE_UNSERVED);
    assert_int_equal(rig_view(rig, 0, 0).load.in_flight, 0);
    rig_free(rig);
}

static void inject_fault(struct rig *rig, uint64_t *random)
{
    uint32_t router = random_below(random, rig->routers),
             engine = random_below(random, rig->workers);
    struct route *route = rig->routes[router];
    uint32_t number = rig->numbers[router][engine];
    struct call *call =
        &rig->calls[rig->call_count - 1 - random_below(random, MIN(rig->call_count, 20))];
    switch (random_below(random, 12)) {
    case 0:
        route_worker_set_up(route, number, random_below(random, 3));
        break;
    case 1:
        route_group_set(route, rig->groups[router], number, random_below(random, 3));
        break;
    case 2:
        rig->engines[engine].generation++;
        route_worker_forget(route, number);
        break;
    case 3:
        route_worker_remove(route, number);
        rig_join(rig, router, engine);
        break;
    case 4:
        rig->engines[engine].fails = !random_below(random, 4);
        break;
    case 5:
        rig->engines[engine].reports = random_below(random, 2);
        break;
    case 6:
        rig->engines[engine].token_us = (double)random_below(random, 100);
        break;
    case 7:
        route_worker_set_exact(route, number, random_below(random, 2));
        break;
    case 8:
        route_worker_report(route, number,
                            &(struct route_report){1, 1, 20000, 0, random_unit(random)},
                            rig->now_us);
        break;
    default:
        rig_cancel(rig, call);
    }
}

static void check_gauges(struct rig *rig, uint64_t seed)
{
    for (uint32_t router = 0; router < rig->routers; router++) {
        size_t held = 0;
        uint32_t in_flight[RIG_WORKERS_MAX] = {};
        for (const struct call *call = rig->calls; call < rig->calls + rig->call_count; call++) {
            held += call->router == router && call->state == CALL_HELD;
            in_flight[call->engine] += call->router == router && call->state == CALL_SENT &&
                                       call->request.worker == rig->numbers[router][call->engine];
        }
        CHECK(held == route_held(rig->routes[router]), "seed %ju: a held request is lost", seed);
        for (uint32_t engine = 0; engine < rig->workers; engine++) {
            struct route_load load = rig_view(rig, router, engine).load;
            CHECK(load.in_flight == in_flight[engine], "seed %ju: in flight is wrong", seed);
            CHECK(load.in_flight || (!load.backlog_us && !load.active_tokens),
                  "seed %ju: an idle worker has load", seed);
        }
    }
}

UNIT_TEST(random_faults_keep_every_invariant)
{
    for (uint64_t seed = 0; seed < 24; seed++) {
        uint64_t random = seed;
        struct rig *rig = rig_new(1 + seed % 2, seed % 8 == 7 ? 40 : 1 + seed % 5,
                                  seed % 12 < 10 ? ROUTE_CACHE_AWARE : seed % 12 - 9, 30);
        for (int step = 0; step < 400; step++) {
            struct key key = key_of(random_below(&random, 6), random_below(&random, 3) * 2000);
            key_append(&key, random_below(&random, 99), random_below(&random, 8000), step % 2);
            rig->streams = random_below(&random, 4);
            rig->priority = (int)random_below(&random, 2);
            rig->tenant = random_below(&random, 1 + seed % 3 * 50);
            rig_submit(rig, random_below(&random, rig->routers), &key);
            key_free(&key);
            if (!random_below(&random, 3))
                inject_fault(rig, &random);
            rig_run(rig, 1 + (int64_t)random_below(&random, 60 * MILLISECOND_US / rig->workers));
            check_gauges(rig, seed);
        }
        rig_drain(rig);
        check_gauges(rig, seed);
        rig_free(rig);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_cheap_request_passes_dear_ones_at_any_speed),
        cmocka_unit_test(held_requests_keep_the_worker_busy),
        cmocka_unit_test(holding_never_idles_workers_that_do_not_queue),
        cmocka_unit_test(a_busy_worker_that_stops_queueing_is_opened),
        cmocka_unit_test(a_worker_that_queues_does_not_idle_one_that_does_not),
        cmocka_unit_test(a_dear_request_is_not_starved_by_cheap_ones),
        cmocka_unit_test(a_late_request_leaves_memory_for_prompt_ones_but_not_for_long),
        cmocka_unit_test(a_conversation_waits_for_its_worker_unless_it_is_short_and_would_be_late),
        cmocka_unit_test(
            a_backlog_makes_a_conversation_late_sooner_on_a_worker_that_has_just_joined),
        cmocka_unit_test(a_short_conversation_does_not_wait_for_memory_until_it_is_late),
        cmocka_unit_test(a_crowd_on_a_worker_that_does_not_queue_drives_no_conversation_away),
        cmocka_unit_test(the_queue_is_bounded_and_empties_when_the_last_worker_goes),
        cmocka_unit_test(a_flooding_tenant_neither_starves_nor_shuts_out_another),
        cmocka_unit_test(a_herd_that_waits_for_one_worker_does_not_idle_another),
        cmocka_unit_test(tenants_take_turns_among_those_parked_on_one_worker),
        cmocka_unit_test(questions_about_one_cold_document_share_its_cost),
        cmocka_unit_test(another_routers_cheap_request_passes_this_ones_dear_one),
        cmocka_unit_test(workers_that_join_saturated_ones_are_ramped_up),
        cmocka_unit_test(a_freed_group_lasts_until_its_requests_have_ended),
        cmocka_unit_test(random_faults_keep_every_invariant),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
