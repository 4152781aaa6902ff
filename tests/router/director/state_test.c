#include "router/director/state.h"

#include <stdlib.h>
#include <unistd.h>

#include "tests/router/director/station.h"
#include "tests/support/unit.h"

enum { CLIENT = 5000, BACKEND = 11, STREAMS = 500, FLOWS = 1024 };

static char path[] = "/tmp/warmpath-state-XXXXXX";
static struct error error;

static int open_empty(void)
{
    assert_int_equal(truncate(path, 0), 0);
    int file = state_open(path, &error);
    assert_true(file >= 0);
    return file;
}

static void stop(struct station *station, int file)
{
    struct packet_context *context = &station->context;
    assert_int_equal(state_put(file, &context->site, &context->flows, &station->roster, &error), 0);
    station_free(station);
}

static int take(struct station *station, int file)
{
    struct packet_context *context = &station->context;
    int result = state_take(file, &context->site, &context->flows, &station->roster, &error);
    roster_write_plan(&station->roster, &station->plan);
    return result;
}

UNIT_TEST(flows_come_back_to_backends_that_get_no_new_ones)
{
    int file = open_empty();
    struct station *station = station_new(false, FLOWS);
    assert_int_equal(take(station, file), 0);
    uint32_t given[STREAMS];
    station_use(station, BACKEND, 3);
    for (uint32_t i = 0; i < STREAMS; i++)
        given[i] = station_send(station, CLIENT + i, TH_ACK);
    stop(station, file);

    station = station_new(false, FLOWS);
    assert_int_equal(take(station, file), 0);
    assert_int_equal(lseek(file, 0, SEEK_END), 0);
    assert_int_equal(station_send(station, CLIENT, TH_ACK), given[0]);
    assert_int_equal(station_send(station, CLIENT + STREAMS, TH_SYN), 0);
    station_use(station, BACKEND + 2, 3);
    for (uint32_t i = 0; i < STREAMS; i++)
        assert_int_equal(station_send(station, CLIENT + i, TH_ACK), given[i]);
    station_free(station);
    close(file);
}

UNIT_TEST(a_file_that_does_not_fit_gives_no_flows)
{
    static const struct {
        bool v6;
        size_t flows;
        off_t cut_at, spoilt_at;
        const char *want;
    } cases[] = {
        {true, FLOWS, .want = "another --vip"},
        {false, 4096, .want = "--flows"},
        {false, FLOWS, .cut_at = 10, .want = "cut short"},
        {false, FLOWS, .cut_at = 45000, .want = "cut short"},
        {false, FLOWS, .spoilt_at = 1000, .want = "damaged"},
        {false, FLOWS, .spoilt_at = 45000, .want = "damaged"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        int file = open_empty();
        struct station *station = station_new(false, FLOWS);
        station_use(station, BACKEND, 1);
        for (uint32_t client = CLIENT; client < CLIENT + STREAMS; client++)
            station_send(station, client, TH_ACK);
        stop(station, file);
        assert_true(!cases[i].cut_at || !ftruncate(file, cases[i].cut_at));
        assert_true(!cases[i].spoilt_at || pwrite(file, "spoilt", 6, cases[i].spoilt_at) == 6);

        station = station_new(cases[i].v6, cases[i].flows);
        CHECK(take(station, file) && strstr(error.message, cases[i].want), "case %zu", i);
        uint32_t counts[FLOWS_BACKENDS] = {};
        flows_count(&station->context.flows, station->context.now_s, counts);
        CHECK(!counts[0] && !station->roster.backends[0].last_listing, "case %zu", i);
        station_free(station);
        close(file);
    }
}

UNIT_TEST(it_leaves_other_files_alone)
{
    int file = open_empty();
    assert_int_equal(state_open(path, &error), -1);
    assert_non_null(strstr(error.message, "another director"));
    assert_int_equal(write(file, "vip: 10.0.0.100:80\n", 19), 19);
    close(file);
    assert_int_equal(state_open(path, &error), -1);
    assert_non_null(strstr(error.message, "something else"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(flows_come_back_to_backends_that_get_no_new_ones),
        cmocka_unit_test(a_file_that_does_not_fit_gives_no_flows),
        cmocka_unit_test(it_leaves_other_files_alone),
    };
    close(mkstemp(path));
    int failures = cmocka_run_group_tests(tests, nullptr, nullptr);
    unlink(path);
    return failures;
}
