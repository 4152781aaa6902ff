#include "tests/support/unit.h"
#include "worker/serve/place.h"

enum { BLOCKS = 5 };

UNIT_TEST(is_exact_at_edges_and_in_proportion_between)
{
    struct key_block blocks[BLOCKS] = {
        {.hash = 10, .end = 100, .part = KEY_PART_SYSTEM},
        {.hash = 11, .end = 200, .part = KEY_PART_MESSAGES},
        {.hash = 12, .end = 456, .part = KEY_PART_MESSAGES + 1},
        {.hash = 13, .end = 712, .part = KEY_PART_MESSAGES + 1},
        {.hash = 14, .end = 1000, .part = KEY_PART_MESSAGES + 2},
    };
    static const struct {
        const char *name;
        size_t edges[3];
        uint32_t want[BLOCKS];
        size_t system_edge;
    } cases[] = {
        {"all edges", {400, 1200, 1900}, {20, 40, 80, 120, 190}, 0},
        {"the system's too", {400, 1200, 1900}, {33, 40, 80, 120, 190}, 325},
        {"one unknown", {400, PLACE_NO_EDGE, 1200}, {20, 40, 66, 92, 120}, 0},
        {"none", {PLACE_NO_EDGE, PLACE_NO_EDGE, PLACE_NO_EDGE}, {20, 40, 92, 143, 200}, 0},
    };
    uint32_t offsets[200];
    for (uint32_t i = 0; i < COUNT(offsets); i++)
        offsets[i] = 10 * i;

    for (size_t i = 0; i < COUNT(cases); i++) {
        struct place_prompt prompt = {
            2000,           cases[i].edges,     3,
            COUNT(offsets), .offsets = offsets, .system_edge = cases[i].system_edge};
        struct buf out = {};
        place_marks(&(struct key){.blocks = blocks, .count = BLOCKS}, &prompt, &out);
        const struct engine_mark *marks = (const struct engine_mark *)out.data;
        CHECK(out.len == BLOCKS * sizeof *marks, "%s", cases[i].name);
        for (size_t block = 0; block < BLOCKS; block++)
            CHECK(marks[block].key == blocks[block].hash &&
                      marks[block].end_tokens == cases[i].want[block],
                  "%s: block %zu ends at token %u", cases[i].name, block, marks[block].end_tokens);
        buf_free(&out);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(is_exact_at_edges_and_in_proportion_between),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
