#include "cluster/ring.h"

#include "common/random.h"
#include "tests/support/unit.h"

enum { MEMBERS = 10, KEYS = 20000 };

static uint32_t owner(const struct ring *ring, uint64_t key)
{
    size_t position = ring_find(ring, random_next(&key));
    return ring_step(ring, &position);
}

static struct ring ring_of(uint32_t members, bool reversed)
{
    struct ring ring = {};
    for (uint32_t i = 0; i < members; i++) {
        uint32_t member = reversed ? members - 1 - i : i;
        assert_int_equal(ring_add(&ring, member, 1000 + member), 0);
    }
    return ring;
}

UNIT_TEST(the_order_of_members_does_not_matter)
{
    struct ring forward = ring_of(MEMBERS, false), backward = ring_of(MEMBERS, true);
    for (uint64_t key = 0; key < KEYS; key++)
        assert_int_equal(owner(&forward, key), owner(&backward, key));
    ring_free(&forward);
    ring_free(&backward);
}

UNIT_TEST(only_the_keys_of_a_member_that_leaves_move)
{
    struct ring before = ring_of(MEMBERS, false), after = ring_of(MEMBERS, false);
    ring_remove(&after, 3);
    int moved = 0;
    for (uint64_t key = 0; key < KEYS; key++) {
        bool moves = owner(&before, key) != owner(&after, key);
        assert_int_equal(moves, owner(&before, key) == 3);
        moved += moves;
    }
    assert_in_range(moved, 0.75 * KEYS / MEMBERS, 1.25 * KEYS / MEMBERS);
    ring_free(&before);
    ring_free(&after);
}

UNIT_TEST(the_bound_holds_when_every_key_is_the_same)
{
    struct ring ring = ring_of(MEMBERS, false);
    int loads[MEMBERS] = {};
    for (int total = 0; total < 1000; total++) {
        size_t position = ring_find(&ring, UINT64_MAX);
        uint32_t member = ring_step(&ring, &position);
        while (!ring_admits(loads[member], total, MEMBERS))
            member = ring_step(&ring, &position);
        assert_in_range(++loads[member], 1, 1.125 * (total + 1) / MEMBERS + 1);
    }
    ring_free(&ring);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_order_of_members_does_not_matter),
        cmocka_unit_test(only_the_keys_of_a_member_that_leaves_move),
        cmocka_unit_test(the_bound_holds_when_every_key_is_the_same),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
