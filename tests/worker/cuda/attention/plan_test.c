#include <stdlib.h>
#include <string.h>

#include "common/random.h"
#include "tests/support/unit.h"
#include "worker/cuda/attention/work.h"

enum { SEQUENCES_MAX = 64, TRIALS = 400 };

struct row {
    int sequence;
    int seen;     /* KV tokens covered so far */
    int finished; /* writes to `out` */
};

/* What a plan would do to each row of the output and of the workspace. */
struct replay {
    const struct attention_config *config;
    const struct attention_sequence *sequences; /* `page_begin` is the index */
    struct row *rows;
    struct row **owners; /* of each workspace row */
    int unmerged;
};

static int cohort_rows;

static int between(uint64_t *random, int low, int high)
{
    return low + (int)random_below(random, high - low + 1);
}

static int same_tokens(const struct replay *replay, int first, int last)
{
    int tokens = replay->sequences[last].kv_len;
    for (int i = first + 1; i <= last; i++)
        tokens = MIN(tokens, replay->sequences[i].same_pages * PAGE_TOKENS);
    return tokens;
}

static void replay_item(struct replay *replay, const struct attention_item *item, bool merge)
{
    const struct attention_config *config = replay->config;
    int group = config->q_heads / config->kv_heads;
    assert_true(merge || item->kv_begin < item->kv_end);
    for (int r = 0; r < item->rows; r++) {
        int token = (item->row_begin + r) / group, visible = item->prefix + token + 1;
        int head = item->kv_head * group + (item->row_begin + r) % group;
        struct row *row = &replay->rows[(item->q_begin + token) * config->q_heads + head];
        if (merge) {
            for (int part = 0; part < item->parts; part++, replay->unmerged--)
                assert_ptr_equal(replay->owners[item->partial + part * item->part_stride + r], row);
            for (int part = 0; part < item->shared.parts; part++, replay->unmerged--) {
                int at = item->shared.partial + part * item->shared.part_stride + r;
                assert_ptr_equal(replay->owners[at], row);
                cohort_rows++;
            }
        } else if (visible > item->kv_begin) {
            /* Whichever page table it is read through must have the row's own pages. */
            assert_true(item->kv_end <= same_tokens(replay, item->page_begin, row->sequence));
            row->seen += MIN(visible, item->kv_end) - item->kv_begin;
        }
        if (merge || item->partial < 0) {
            row->finished++;
            continue;
        }
        assert_true(item->partial + r < attention_workspace_rows(config));
        assert_null(replay->owners[item->partial + r]);
        replay->owners[item->partial + r] = row;
        replay->unmerged++;
    }
}

static void replay_plan(struct replay *replay, const struct attention_item *items, size_t bytes)
{
    const struct attention_config *config = replay->config;
    for (int first = 0; first < attention_queue_begin(config, ATTENTION_QUEUES); first++) {
        for (const struct attention_item *it = &items[first]; it->rows; it = &items[it->next]) {
            replay_item(replay, it, first >= attention_queue_begin(config, ATTENTION_MERGE));
            assert_true(it->next * sizeof *it < bytes);
            if (!it->next)
                break;
        }
    }
    assert_int_equal(replay->unmerged, 0);
}

static void try_random_batch(uint64_t seed)
{
    uint64_t random = seed;
    struct attention_config config = {.kv_heads = between(&random, 1, 8), .head_dim = 128};
    config.q_heads = config.kv_heads * between(&random, 1, 8);
    config.sm_count = between(&random, 1, 140);
    config.hopper = between(&random, 0, 1);
    struct attention_sequence seqs[SEQUENCES_MAX];
    int count = between(&random, 0, seed % 2 ? 3 : SEQUENCES_MAX), tokens = 0;
    for (int i = 0; i < count; i++) {
        int q_len = between(&random, 0, 1) ? 1 : between(&random, 1, 1 << between(&random, 1, 10));
        int cached = between(&random, 0, 1 << between(&random, 0, 16));
        int same = 0;
        if (seed % 4 == 0 && i && between(&random, 0, 15)) {
            q_len = between(&random, 0, 20) ? 1 : q_len;
            same = (seqs[i - 1].kv_len - between(&random, 0, 1) * (seqs[i - 1].kv_len / 9)) /
                   PAGE_TOKENS;
            cached = same * PAGE_TOKENS + between(&random, 0, 300);
        }
        seqs[i] = (struct attention_sequence){q_len, cached + q_len, i, same};
        tokens += q_len;
    }

    size_t capacity = attention_plan_bytes(&config, count, tokens);
    struct attention_item *items = malloc(capacity);
    struct replay replay = {.config = &config,
                            .sequences = seqs,
                            .rows = calloc(tokens * config.q_heads + 1, sizeof *replay.rows),
                            .owners =
                                calloc(attention_workspace_rows(&config), sizeof *replay.owners)};
    struct attention_plan_info info;
    struct error error;
    CHECK(!attention_plan(&config, seqs, count, items, capacity, &info, &error), "%s",
          error.message);
    for (int i = 0, next = 0; i < count; i++)
        for (int r = 0; r < seqs[i].q_len * config.q_heads; r++)
            replay.rows[next++].sequence = i;
    replay_plan(&replay, items, info.bytes);
    const struct row *row = replay.rows;
    for (int i = 0; i < count; i++)
        for (int r = 0; r < seqs[i].q_len * config.q_heads; r++, row++)
            CHECK(row->finished == 1 &&
                      row->seen == seqs[i].kv_len - seqs[i].q_len + r / config.q_heads + 1,
                  "seed %ju, sequence %d, row %d", (uintmax_t)seed, i, r);
    free(items);
    free(replay.rows);
    free(replay.owners);
}

UNIT_TEST(each_row_sees_its_visible_tokens_once_and_is_written_once)
{
    for (uint64_t seed = 0; seed < TRIALS; seed++)
        try_random_batch(seed);
    assert_true(cohort_rows > 0);
}

UNIT_TEST(impossible_sequences_and_small_buffers_are_refused)
{
    static const struct {
        struct attention_sequence sequence;
        size_t capacity;
        const char *want;
    } cases[] = {
        {{0, 4, 0, 0}, MIB, "0 new tokens of 4"},
        {{5, 4, 0, 0}, MIB, "5 new tokens of 4"},
        {{4, 4, 0, 0}, 64, "does not fit in 64 bytes"},
    };
    static char plan[MIB];
    const struct attention_config config = {32, 8, 128, 132, true};
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct attention_plan_info info;
        struct error error;
        CHECK(attention_plan(&config, &cases[i].sequence, 1, plan, cases[i].capacity, &info,
                             &error) &&
                  strstr(error.message, cases[i].want),
              "%s", cases[i].want);
    }
}

UNIT_TEST(unsupported_heads_are_refused_by_name)
{
    static const struct {
        int q_heads, kv_heads, head_dim;
        const char *want; /* null if accepted */
    } cases[] = {
        {32, 8, 128, nullptr},          {128, 1, 64, nullptr},
        {32, 8, 96, "head_dim is 96"},  {32, 5, 128, "32 attention heads share 5"},
        {8, 0, 64, "share 0 KV heads"}, {129, 1, 64, "up to 128"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct error error;
        int failed =
            attention_check_heads(cases[i].q_heads, cases[i].kv_heads, cases[i].head_dim, &error);
        CHECK(cases[i].want ? failed && strstr(error.message, cases[i].want) : !failed, "case %zu",
              i);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_row_sees_its_visible_tokens_once_and_is_written_once),
        cmocka_unit_test(impossible_sequences_and_small_buffers_are_refused),
        cmocka_unit_test(unsupported_heads_are_refused_by_name),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
