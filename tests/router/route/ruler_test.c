#include "router/route/ruler.h"
#include "tests/support/unit.h"

static struct ruler ruler;

/* A system prompt of 1,000 bytes, a question of 1,000, an answer of 500 and another question. */
static struct key_block blocks[] = {
    {0x1100000011, 500, 1, 0},  {0x2200000022, 1000, 1, 0}, {0x3300000033, 1500, 2, 0},
    {0x4400000044, 2000, 2, 0}, {0x5500000055, 2500, 3, 1}, {0x6600000066, 2600, 4, 0},
};

static struct key first(size_t count)
{
    return (struct key){.blocks = blocks, .count = count, .weight = blocks[count - 1].end};
}

static int measure(size_t count)
{
    struct key key = first(COUNT(blocks));
    return (int)(ruler_measure(&ruler, &key, count, 0.25) + 0.5);
}

UNIT_TEST(replies_teach_a_conversations_own_token_counts)
{
    struct key turn = first(4);
    assert_int_equal(measure(4), 500);
    ruler_note_reply(&ruler, &turn, 1200, 100);
    assert_int_equal(measure(0), 0);
    assert_int_equal(measure(2), 600);
    assert_int_equal(measure(4), 1200);
    assert_int_equal(measure(5), 1300);
    assert_int_equal(measure(6), 1352);

    ruler_note_hit(&ruler, &turn, 2, 600, 400);
    ruler_note_hit(&ruler, &turn, 2, 400, 1100);
    assert_int_equal(measure(2), 400);
    assert_int_equal(measure(3), 800);

    /* The answer that came back is far shorter than what was generated. */
    ruler_note_reply(&ruler, &turn, 1200, 5000);
    assert_int_equal(measure(5), 1500);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(replies_teach_a_conversations_own_token_counts),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
