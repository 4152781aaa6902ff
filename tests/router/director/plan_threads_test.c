/* Lanes steer the same flows through one table, while their plan is swapped under them. */
#include <pthread.h>
#include <sched.h>

#include "tests/router/director/station.h"
#include "tests/support/unit.h"

enum { LANES = 2, SWAPS = 12, STREAMS = 32, CLIENT = 5000, BACKEND = 11 };

static struct plans plans;
static atomic_bool is_stopping;

struct lane {
    pthread_t thread;
    size_t number, faults;
    struct station *station;
};

static void *run_lane(void *argument)
{
    struct lane *lane = argument;
    struct packet_context *context = &lane->station->context;
    uint32_t newest = 0;
    for (uint32_t turn = 0; !is_stopping; turn++) {
        context->plan = plans_take(&plans, lane->number);
        context->now_s = 1 + turn / STREAMS % 2;
        lane->faults += station_send(lane->station, CLIENT + turn % STREAMS, TH_ACK) != BACKEND;
        /* Each plan has one backend, the next; a torn one would give another. */
        uint32_t backend = station_send(lane->station, 100000 + turn % 4096, TH_SYN);
        lane->faults += backend < newest;
        newest = backend;
        sched_yield();
    }
    lane->faults += newest < BACKEND + SWAPS - 1;
    return nullptr;
}

static void swap_in(const struct station *control)
{
    struct plan *plan;
    while (!(plan = plans_draft(&plans)))
        sched_yield();
    roster_write_plan(&control->roster, plan);
    plans_publish(&plans);
}

UNIT_TEST(lanes_see_whole_plans_and_keep_their_flows)
{
    struct station *control = station_new(false, 1024);
    plans_init(&plans, LANES);
    station_use(control, BACKEND, 1);
    swap_in(control);
    for (uint32_t i = 0; i < STREAMS; i++)
        station_send(control, CLIENT + i, TH_ACK);
    assert_null(plans_draft(&plans));

    static struct station stations[LANES];
    struct lane lanes[LANES];
    for (size_t i = 0; i < LANES; i++) {
        stations[i].context = control->context;
        stations[i].context.counts = &stations[i].counts;
        lanes[i] = (struct lane){.number = i, .station = &stations[i]};
        assert_int_equal(pthread_create(&lanes[i].thread, nullptr, run_lane, &lanes[i]), 0);
    }
    for (uint32_t swap = 1; swap <= SWAPS; swap++) {
        station_use(control, BACKEND + swap, 1);
        swap_in(control);
        uint32_t counts[FLOWS_BACKENDS] = {};
        flows_count(&control->context.flows, 2, counts);
        assert_int_equal(counts[0], STREAMS);
    }
    is_stopping = true;
    for (size_t i = 0; i < LANES; i++) {
        pthread_join(lanes[i].thread, nullptr);
        assert_int_equal(lanes[i].faults, 0);
    }
    station_free(control);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lanes_see_whole_plans_and_keep_their_flows),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
