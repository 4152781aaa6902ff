#include <math.h>

#include "proto/kv_events.h"
#include "tests/support/unit.h"

static Warmpath__KvEvents message_of(uint64_t start_id, uint64_t sequence)
{
    Warmpath__KvEvents message = WARMPATH__KV_EVENTS__INIT;
    message.version = KV_EVENTS_VERSION;
    message.start_id = start_id;
    message.sequence = sequence;
    message.snapshot_begins = sequence == 0;
    return message;
}

static enum kv_events_result pass(struct kv_events_reader *reader, Warmpath__KvEvents message,
                                  struct error *error)
{
    struct buf wire = {};
    kv_events_write(&wire, &message);
    struct str input = buf_str(&wire);
    enum kv_events_result result = kv_events_next(reader, &input, error);
    buf_free(&wire);
    return result;
}

UNIT_TEST(messages_ignore_read_boundaries)
{
    uint64_t hashes[] = {1, UINT64_MAX, 3};
    Warmpath__KvBlocks blocks = WARMPATH__KV_BLOCKS__INIT, *runs[] = {&blocks};
    blocks.hashes = hashes;
    struct buf wire = {};
    for (blocks.n_hashes = 1; blocks.n_hashes <= COUNT(hashes); blocks.n_hashes++) {
        Warmpath__KvEvents message = message_of(7, blocks.n_hashes - 1);
        message.blocks = runs;
        message.n_blocks = 1;
        kv_events_write(&wire, &message);
    }

    for (size_t piece = 1; piece <= wire.len; piece++) {
        struct kv_events_reader reader = {};
        struct error error;
        size_t seen = 0;
        for (size_t at = 0; at < wire.len; at += piece) {
            struct str input = {wire.data + at, MIN(piece, wire.len - at)};
            enum kv_events_result result;
            while ((result = kv_events_next(&reader, &input, &error)) == KV_EVENTS_MESSAGE) {
                assert_int_equal(reader.events->blocks[0]->n_hashes, ++seen);
                assert_memory_equal(reader.events->blocks[0]->hashes, hashes, seen * 8);
            }
            CHECK(result == KV_EVENTS_MORE && !input.len, "pieces of %zu", piece);
        }
        assert_int_equal(seen, COUNT(hashes));
        kv_events_reader_close(&reader);
    }
    buf_free(&wire);
}

UNIT_TEST(a_restart_shows_across_connections)
{
    static const struct {
        uint64_t start_id;
        bool restarted;
    } connections[] = {{5, false}, {5, false}, {6, true}, {6, false}};
    struct kv_events_reader reader = {};
    struct error error;
    for (size_t i = 0; i < COUNT(connections); i++) {
        for (uint64_t sequence = 0; sequence < 2; sequence++) {
            assert_int_equal(pass(&reader, message_of(connections[i].start_id, sequence), &error),
                             KV_EVENTS_MESSAGE);
            assert_int_equal(reader.restarted, connections[i].restarted && sequence == 0);
        }
        kv_events_reader_close(&reader);
    }
}

static void expect_bad(Warmpath__KvEvents second, const char *words)
{
    struct kv_events_reader reader = {};
    struct error error;
    assert_int_equal(pass(&reader, message_of(1, 0), &error), KV_EVENTS_MESSAGE);
    assert_int_equal(pass(&reader, second, &error), KV_EVENTS_BAD);
    CHECK(strstr(error.message, words), "'%s' lacks '%s'", error.message, words);
    kv_events_reader_close(&reader);
}

UNIT_TEST(faults_are_named)
{
    expect_bad(message_of(1, 2), "message 2 came in place of message 1");
    expect_bad(message_of(2, 1), "identity");

    Warmpath__KvEvents message = message_of(1, 1);
    message.version++;
    expect_bad(message, "version 2");

    message = message_of(1, 1);
    message.kv_usage = NAN;
    expect_bad(message, "usage");

    static uint64_t hashes[KV_EVENTS_BYTES_MAX / 8];
    Warmpath__KvBlocks blocks = WARMPATH__KV_BLOCKS__INIT, *runs[] = {&blocks};
    message = message_of(1, 1);
    message.blocks = runs;
    message.n_blocks = 1;
    blocks.tier = 3;
    expect_bad(message, "tier 3");
    blocks.hashes = hashes;
    blocks.n_hashes = COUNT(hashes);
    expect_bad(message, "over the limit");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(messages_ignore_read_boundaries),
        cmocka_unit_test(a_restart_shows_across_connections),
        cmocka_unit_test(faults_are_named),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
