#include "router/director/claim.h"
#include "tests/router/director/station.h"
#include "tests/support/unit.h"

UNIT_TEST(an_answer_decides_at_once_and_silence_the_second_time)
{
    static const struct {
        int status;
        enum backend_health want;
    } steps[] = {{-1, BACKEND_UNKNOWN},    {200, BACKEND_READY}, {-1, BACKEND_READY},
                 {200, BACKEND_READY},     {-1, BACKEND_READY},  {-1, BACKEND_UNREACHABLE},
                 {503, BACKEND_NOT_READY}, {200, BACKEND_READY}, {404, BACKEND_NOT_READY}};
    struct backend backend = {};
    for (size_t i = 0; i < COUNT(steps); i++) {
        backend_take_probe(&backend, steps[i].status);
        CHECK(backend.health == steps[i].want, "step %zu", i);
    }
}

UNIT_TEST(the_first_table_waits_for_every_backend)
{
    static struct roster roster;
    const struct ip_address ips[] = {station_ip(false, 11), station_ip(false, 12)};
    const int64_t now_us = 100 * SECOND_US;
    roster_list(&roster, ips, COUNT(ips));
    backend_take_probe(&roster.backends[0], 200);
    roster_hear(&roster, &(struct sighting){ips[0], station_mac(11)}, now_us);
    assert_false(roster_is_complete(&roster, now_us + 60 * SECOND_US));

    backend_take_probe(&roster.backends[1], 200);
    assert_false(roster_is_complete(&roster, now_us + SECOND_US));
    assert_true(roster_is_complete(&roster, now_us + 2 * SECOND_US));
    roster_hear(&roster, &(struct sighting){ips[1], station_mac(12)}, now_us);
    assert_true(roster_is_complete(&roster, now_us));
}

UNIT_TEST(a_backend_that_left_keeps_its_flows_through_much_turnover)
{
    struct station *station = station_new(false, 1024);
    station_use(station, 11, 1);
    station_send(station, 5000, TH_ACK);
    for (uint32_t round = 0; round < 8; round++) {
        station_use(station, 1000 + round * MAGLEV_MEMBERS_MAX, MAGLEV_MEMBERS_MAX);
        uint32_t backend = station_send(station, 6000 + round, TH_SYN);
        assert_int_equal((backend - 1000) / MAGLEV_MEMBERS_MAX, round);
        assert_true(round >= 3 || station_send(station, 5000, TH_ACK) == 11);
    }
    station_free(station);
}

UNIT_TEST(one_director_holds_the_vip)
{
    enum { NOBODY, LOWER, OWN, HIGHER };
    static const struct {
        const char *name;
        int64_t at_ms;
        uint32_t rival;
        bool is_able, announces, holds;
    } steps[] = {
        {"starting", 0, NOBODY, false, false, false},
        {"finds a holder", 100, HIGHER, true, false, false},
        {"stands by", 2099, NOBODY, true, false, false},
        {"takes over", 2100, NOBODY, true, true, true},
        {"hears itself", 2200, OWN, true, false, true},
        {"outranks a rival", 2600, HIGHER, true, true, true},
        {"is outranked", 2700, LOWER, true, false, false},
        {"takes over again", 4700, NOBODY, true, true, true},
        {"has lost its backends", 6000, NOBODY, false, false, true},
        {"gives way to any", 7000, HIGHER, false, false, false},
        {"the holder has lost them too", 20000, NOBODY, false, false, false},
        {"lets it get them back", 21999, NOBODY, true, false, false},
        {"but not for ever", 22000, NOBODY, true, true, true},
    };
    struct claim claim = {};
    for (size_t i = 0; i < COUNT(steps); i++) {
        struct mac own = station_mac(OWN), rival = station_mac(steps[i].rival);
        int64_t now_us = steps[i].at_ms * MILLISECOND_US;
        if (steps[i].rival)
            claim_hear_rival(&claim, &own, &rival, steps[i].is_able, now_us);
        CHECK(claim_tick(&claim, steps[i].is_able, now_us) == steps[i].announces &&
                  claim.holds == steps[i].holds,
              "%s", steps[i].name);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_answer_decides_at_once_and_silence_the_second_time),
        cmocka_unit_test(the_first_table_waits_for_every_backend),
        cmocka_unit_test(a_backend_that_left_keeps_its_flows_through_much_turnover),
        cmocka_unit_test(one_director_holds_the_vip),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
