#include "router/director/flows.h"
#include "tests/support/unit.h"

enum { TIMEOUT_S = 100 };

UNIT_TEST(nearly_all_of_the_stated_flows_find_room)
{
    enum { FLOWS = 1 << 20 };
    /* Many clients on one port, then a few clients on many. */
    for (unsigned port_bits = 0; port_bits <= 16; port_bits += 16) {
        struct flows flows;
        assert_int_equal(flows_init(&flows, FLOWS, TIMEOUT_S, port_bits), 0);
        for (uint32_t i = 0; i < FLOWS; i++) {
            uint32_t client = htonl(i >> port_bits);
            uint64_t hash = flows_hash_v4(&flows, (uint8_t *)&client, port_bits ? htons(i) : 1);
            flows_add(&flows, hash, 7, TH_ACK, 1);
        }
        uint32_t counts[FLOWS_BACKENDS] = {};
        flows_count(&flows, 1, counts);
        print_message("%u of %d found no room\n", FLOWS - counts[7], FLOWS);
        assert_in_range(counts[7], FLOWS - FLOWS / 10000, FLOWS);
        flows_free(&flows);
    }
}

UNIT_TEST(a_full_window_gives_up_only_what_it_should)
{
    static const struct {
        const char *name;
        uint8_t first, second; /* the packets of each flow in the window */
        int16_t silence_s;
        uint8_t newcomer;
        bool is_added;
    } cases[] = {
        {"opening, to a SYN", TH_SYN, 0, 0, TH_SYN, true},
        {"adopted, to a SYN", TH_ACK, 0, TIMEOUT_S, TH_SYN, false},
        {"adopted, to its like", TH_ACK, 0, 0, TH_ACK, true},
        {"established", TH_SYN, TH_ACK, TIMEOUT_S, TH_ACK, false},
        {"established, by a clock that is ahead", TH_SYN, TH_ACK, -1, TH_ACK, false},
        {"established and silent", TH_SYN, TH_ACK, TIMEOUT_S + 1, TH_SYN, true},
        {"half closed", TH_ACK, TH_FIN, FLOWS_BRIEF_S, TH_ACK, false},
        {"closed", TH_ACK, TH_FIN, FLOWS_BRIEF_S + 1, TH_SYN, true},
    };
    /* The stamp wraps during the silence, and the window is the table's last. */
    const uint32_t then_s = (1 << 22) - 2;
    const uint64_t home = UINT32_MAX;
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct flows flows;
        struct flow flow;
        assert_int_equal(flows_init(&flows, 1024, TIMEOUT_S, 1), 0);
        for (uint64_t tag = 1; tag <= FLOWS_WINDOW; tag++) {
            uint64_t hash = tag << FLOWS_TAG_SHIFT | home;
            assert_true(flows_add(&flows, hash, 1, cases[i].first, then_s));
            assert_true(flows_find(&flows, hash, &flow));
            if (cases[i].second)
                flows_update(&flow, 1, cases[i].second, then_s);
        }
        bool is_added = flows_add(&flows, home, 2, cases[i].newcomer, then_s + cases[i].silence_s);
        CHECK(is_added == cases[i].is_added && flows_find(&flows, home, &flow) == is_added, "%s",
              cases[i].name);
        flows_free(&flows);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nearly_all_of_the_stated_flows_find_room),
        cmocka_unit_test(a_full_window_gives_up_only_what_it_should),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
