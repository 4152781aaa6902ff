#include <math.h>

#include "common/random.h"
#include "tests/router/director/station.h"
#include "tests/support/unit.h"

static struct maglev table, other;

/* Backend N is host `first + N`. */
static void fill(struct maglev *into, uint32_t first, size_t count, size_t left_out)
{
    struct maglev_member members[MAGLEV_MEMBERS_MAX];
    size_t used = 0;
    for (size_t i = 0; i < count; i++)
        if (i != left_out)
            members[used++] = (struct maglev_member){station_ip(first % 2, first + i), (uint16_t)i};
    maglev_fill(into, members, used);
}

UNIT_TEST(shares_are_within_a_hundredth_of_even)
{
    static const size_t counts[] = {1, 2, 3, 20, 100, 255, MAGLEV_MEMBERS_MAX};
    for (size_t i = 0; i < COUNT(counts); i++) {
        double shares[MAGLEV_MEMBERS_MAX] = {}, worst = 0;
        fill(&table, 10, counts[i], SIZE_MAX);
        for (size_t entry = 0; entry < MAGLEV_ENTRIES; entry++)
            shares[table.backends[entry]] += (double)counts[i] / MAGLEV_ENTRIES;
        for (size_t backend = 0; backend < counts[i]; backend++)
            worst = fmax(worst, fabs(shares[backend] - 1));
        print_message("%zu backends: at worst %.2f%% from even\n", counts[i], 100 * worst);
        assert_true(worst < 0.01);
    }
}

UNIT_TEST(removing_one_of_twenty_moves_few_of_the_others_entries)
{
    uint64_t seed = 1;
    double worst = 0;
    for (size_t fleet = 0; fleet < 5; fleet++) {
        uint32_t first = random_below(&seed, 1 << 23);
        fill(&table, first, 20, SIZE_MAX);
        for (size_t gone = 0; gone < 20; gone++) {
            fill(&other, first, 20, gone);
            double others = 0, moved = 0;
            for (size_t entry = 0; entry < MAGLEV_ENTRIES; entry++) {
                bool is_others = table.backends[entry] != gone;
                others += is_others;
                moved += is_others && table.backends[entry] != other.backends[entry];
            }
            worst = fmax(worst, moved / others);
        }
    }
    print_message("at worst %.2f%% moved\n", 100 * worst);
    assert_true(worst < 0.02);
}

UNIT_TEST(one_clients_ports_spread_evenly)
{
    size_t flows[4] = {};
    struct ip_address client = station_ip(false, 5000);
    fill(&table, 10, COUNT(flows), SIZE_MAX);
    for (uint16_t port = 20000; port < 60000; port += 2)
        flows[maglev_choose(&table, &client, htons(port))]++;
    for (size_t i = 0; i < COUNT(flows); i++)
        assert_in_range(flows[i], 4800, 5200);
}

/* Directors of two releases stand side by side during an upgrade. */
UNIT_TEST(the_choices_never_change)
{
    char choices[33] = "";
    fill(&table, 10, 10, SIZE_MAX);
    for (uint32_t i = 0; i < sizeof choices - 1; i++) {
        struct ip_address client = station_ip(i % 2, 5000 + i);
        choices[i] = (char)('0' + maglev_choose(&table, &client, htons(40000 + i)));
    }
    assert_string_equal(choices, "57248061459119247890684827846972");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shares_are_within_a_hundredth_of_even),
        cmocka_unit_test(removing_one_of_twenty_moves_few_of_the_others_entries),
        cmocka_unit_test(one_clients_ports_spread_evenly),
        cmocka_unit_test(the_choices_never_change),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
