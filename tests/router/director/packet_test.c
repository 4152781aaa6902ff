#include "common/random.h"
#include "tests/router/director/station.h"
#include "tests/support/unit.h"

enum { CLIENT = 5000, BACKEND = 11 };
enum kind { TCP, TOO_BIG, ASK_VIP, ANSWER };

static struct sample sample_of(bool v6, enum kind kind)
{
    return kind == TCP       ? sample_tcp(v6, CLIENT, TH_ACK)
           : kind == TOO_BIG ? sample_too_big(v6, CLIENT)
           : kind == ASK_VIP ? sample_question(v6, HOST_VIP)
                             : sample_answer(v6, BACKEND, HOST_DIRECTOR);
}

UNIT_TEST(each_frame_has_its_outcome)
{
    /* A sound frame in which the byte `at` has become `value`. */
    static const struct {
        const char *name;
        uint8_t family, kind, at, value;
        uint8_t want;
        bool is_unsealed;
    } cases[] = {
        {"TCP", 4, TCP, 0, 2, .want = OUTCOME_FORWARDED},
        {"routed to our own address's MAC", 4, TCP, 5, HOST_DIRECTOR, .want = OUTCOME_FORWARDED},
        {"may be fragmented", 4, TCP, 20, 0, .want = OUTCOME_FORWARDED},
        {"another MAC", 4, TCP, 5, 99, .want = OUTCOME_NOT_OURS},
        {"to a group", 4, TCP, 0, 1, .want = OUTCOME_NOT_OURS},
        {"another IP", 4, TCP, 33, 99, .want = OUTCOME_NOT_OURS},
        {"another port", 4, TCP, 37, 0, .want = OUTCOME_NOT_OURS},
        {"VLAN", 4, TCP, 12, 0x81, .want = OUTCOME_UNSUPPORTED},
        {"UDP", 4, TCP, 23, 17, .want = OUTCOME_UNSUPPORTED},
        {"first fragment", 4, TCP, 20, 0x20, .want = OUTCOME_FRAGMENT},
        {"last fragment", 4, TCP, 21, 1, .want = OUTCOME_FRAGMENT},
        {"version 5", 4, TCP, 14, 0x55, .want = OUTCOME_MALFORMED},
        {"short IP header", 4, TCP, 14, 0x44, .want = OUTCOME_MALFORMED},
        {"IP header past the end", 4, TCP, 14, 0x4f, .want = OUTCOME_MALFORMED},
        {"no length", 4, TCP, 17, 0, .want = OUTCOME_MALFORMED},
        {"half a TCP header", 4, TCP, 17, 39, .want = OUTCOME_MALFORMED},
        {"short TCP header", 4, TCP, 46, 0x40, .want = OUTCOME_MALFORMED},
        {"TCP options", 4, TCP, 46, 0x60, .want = OUTCOME_FORWARDED},
        {"TCP options past the end", 4, TCP, 46, 0x70, .want = OUTCOME_MALFORMED},
        {"bad checksum", 4, TCP, 22, 63, OUTCOME_MALFORMED, .is_unsealed = true},
        {"longer than its frame", 4, TCP, 17, 45, .want = OUTCOME_TRUNCATED},

        {"too big", 4, TOO_BIG, 0, 2, .want = OUTCOME_TOO_BIG},
        {"ping", 4, TOO_BIG, 34, 8, .want = OUTCOME_UNSUPPORTED},
        {"port unreachable", 4, TOO_BIG, 35, 3, .want = OUTCOME_UNSUPPORTED},
        {"too big, to another IP", 4, TOO_BIG, 33, 99, .want = OUTCOME_NOT_OURS},
        {"too big, of UDP", 4, TOO_BIG, 51, 17, .want = OUTCOME_NOT_OURS},
        {"too big, of another IP", 4, TOO_BIG, 57, 99, .want = OUTCOME_NOT_OURS},
        {"too big, of another port", 4, TOO_BIG, 63, 0, .want = OUTCOME_NOT_OURS},
        {"too big, quoting too little", 4, TOO_BIG, 17, 55, .want = OUTCOME_MALFORMED},
        {"too big, quoting a long header", 4, TOO_BIG, 42, 0x46, .want = OUTCOME_MALFORMED},
        {"too big, bad checksum", 4, TOO_BIG, 41, 1, OUTCOME_MALFORMED, .is_unsealed = true},

        {"ARP for our own address", 4, ASK_VIP, 41, HOST_DIRECTOR, .want = OUTCOME_ANSWERED},
        {"ARP for another", 4, ASK_VIP, 41, 99, .want = OUTCOME_NOT_OURS},
        {"gratuitous ARP", 4, ASK_VIP, 31, HOST_VIP, .want = OUTCOME_HEARD},
        {"ARP from a group", 4, ASK_VIP, 22, 1, .want = OUTCOME_MALFORMED},
        {"ARP with long MACs", 4, ASK_VIP, 18, 8, .want = OUTCOME_UNSUPPORTED},
        {"reverse ARP", 4, ASK_VIP, 21, 3, .want = OUTCOME_UNSUPPORTED},

        {"TCP", 6, TCP, 0, 2, .want = OUTCOME_FORWARDED},
        {"another IP", 6, TCP, 45, 1, .want = OUTCOME_NOT_OURS},
        {"another port", 6, TCP, 57, 0, .want = OUTCOME_NOT_OURS},
        {"fragment", 6, TCP, 20, 44, .want = OUTCOME_FRAGMENT},
        {"extension header", 6, TCP, 20, 60, .want = OUTCOME_UNSUPPORTED},
        {"version 4", 6, TCP, 14, 0x40, .want = OUTCOME_MALFORMED},
        {"half a TCP header", 6, TCP, 19, 19, .want = OUTCOME_MALFORMED},
        {"longer than its frame", 6, TCP, 19, 25, .want = OUTCOME_TRUNCATED},

        {"too big", 6, TOO_BIG, 0, 2, .want = OUTCOME_TOO_BIG},
        {"ping", 6, TOO_BIG, 54, 128, .want = OUTCOME_UNSUPPORTED},
        {"too big, of another IP", 6, TOO_BIG, 85, 99, .want = OUTCOME_NOT_OURS},
        {"too big, quoting too little", 6, TOO_BIG, 19, 55, .want = OUTCOME_MALFORMED},
        {"too big, bad checksum", 6, TOO_BIG, 61, 1, OUTCOME_MALFORMED, .is_unsealed = true},

        {"asks for our own address", 6, ASK_VIP, 77, HOST_DIRECTOR, .want = OUTCOME_ANSWERED},
        {"asks for another", 6, ASK_VIP, 77, 99, .want = OUTCOME_NOT_OURS},
        {"asks without options", 6, ASK_VIP, 19, 24, .want = OUTCOME_ANSWERED},
        {"asks without a target", 6, ASK_VIP, 19, 16, .want = OUTCOME_MALFORMED},
        {"asks from off the segment", 6, ASK_VIP, 21, 254, .want = OUTCOME_MALFORMED},
        {"an empty option", 6, ASK_VIP, 79, 0, .want = OUTCOME_MALFORMED},
        {"an option past the end", 6, ANSWER, 79, 2, .want = OUTCOME_MALFORMED},
    };
    struct station *stations[] = {station_new(false, 1024), station_new(true, 1024)};
    station_use(stations[0], BACKEND, 1);
    station_use(stations[1], BACKEND, 1);
    for (size_t i = 0; i < COUNT(cases); i++) {
        bool v6 = cases[i].family == 6;
        struct sample sample = sample_of(v6, cases[i].kind);
        sample.bytes[cases[i].at] = cases[i].value;
        if (!cases[i].is_unsealed)
            sample_seal(&sample);
        struct sample before = sample;
        enum outcome got = station_take(stations[v6], &sample);
        CHECK(got == cases[i].want, "IPv%d, %s: %d", cases[i].family, cases[i].name, got);
        if (got == OUTCOME_FORWARDED || got == OUTCOME_TOO_BIG)
            memcpy(before.bytes, (struct mac[]){station_mac(BACKEND), station_mac(HOST_VIP)}, 12);
        CHECK(got == OUTCOME_ANSWERED || !memcmp(before.bytes, sample.bytes, SAMPLE_BYTES_MAX),
              "IPv%d, %s: the bytes", cases[i].family, cases[i].name);
    }
    station_free(stations[0]);
    station_free(stations[1]);
}

static int make_v4(void **state)
{
    return !(*state = station_new(false, 4096));
}

static int make_v6(void **state)
{
    return !(*state = station_new(true, 4096));
}

static int unmake(void **state)
{
    station_free(*state);
    return 0;
}

#define STATION_TEST(name)                                                                         \
    static void name##_body(struct station *station, bool v6);                                     \
    static void name(void **state)                                                                 \
    {                                                                                              \
        name##_body(*state, ((struct station *)*state)->context.site.is_v6);                       \
    }                                                                                              \
    static void name##_body(struct station *station, [[maybe_unused]] bool v6)
#define BOTH_FAMILIES(name)                                                                        \
    cmocka_unit_test_setup_teardown(name, make_v4, unmake),                                        \
        cmocka_unit_test_setup_teardown(name, make_v6, unmake)

STATION_TEST(a_frame_cut_anywhere_is_dropped)
{
    station_use(station, BACKEND, 1);
    for (enum kind kind = TCP; kind <= ANSWER; kind++)
        for (uint32_t len = 0; len < sample_of(v6, kind).len; len++) {
            struct sample sample = sample_of(v6, kind);
            sample.len = len;
            CHECK(station_take(station, &sample) > OUTCOME_HEARD, "kind %d at %u", kind, len);
        }
}

STATION_TEST(it_answers_for_the_vip_only_while_it_holds_it)
{
    struct sample sample = sample_question(v6, HOST_VIP),
                  want = sample_answer(v6, HOST_VIP, HOST_GATEWAY);
    assert_int_equal(station_take(station, &sample), OUTCOME_ANSWERED);
    assert_int_equal(sample.len, MAX(want.len, ETH_ZLEN));
    assert_memory_equal(sample.bytes, want.bytes, sample.len);

    station->plan.holds_vip = false;
    sample = sample_question(v6, HOST_VIP);
    assert_int_equal(station_take(station, &sample), OUTCOME_NOT_OURS);
}

STATION_TEST(it_hears_answers_and_announcements)
{
    struct sample answer = sample_answer(v6, BACKEND, HOST_DIRECTOR), announcement = {};
    struct frame frame = {announcement.bytes, 0};
    neighbour_announce(&station->context.site, &frame);
    announcement.len = frame.len;
    assert_int_equal(station_take(station, &answer), OUTCOME_HEARD);
    assert_int_equal(station_take(station, &announcement), OUTCOME_HEARD);
    const struct sighting want[] = {{station_ip(v6, BACKEND), station_mac(BACKEND)},
                                    {station_ip(v6, HOST_VIP), station_mac(HOST_VIP)}};
    assert_memory_equal(&answer.sighting, &want[0], sizeof *want);
    assert_memory_equal(&announcement.sighting, &want[1], sizeof *want);
}

STATION_TEST(flows_and_their_errors_stay_while_backends_come_and_go)
{
    uint32_t given[2000];
    assert_int_equal(station_send(station, CLIENT, TH_SYN), 0);
    station_use(station, BACKEND, 5);
    for (uint32_t i = 0; i < COUNT(given); i++)
        given[i] = station_send(station, CLIENT + i, TH_SYN);

    /* One more; one gone; all others; none. */
    static const uint32_t lists[][2] = {{BACKEND, 6}, {BACKEND + 1, 5}, {30, 3}, {0, 0}};
    for (size_t list = 0; list < COUNT(lists); list++) {
        station_use(station, lists[list][0], lists[list][1]);
        for (uint32_t i = 0; i < COUNT(given); i++) {
            struct sample error = sample_too_big(v6, CLIENT + i);
            assert_int_equal(station_send(station, CLIENT + i, TH_ACK), given[i]);
            assert_int_equal(station_take(station, &error), OUTCOME_TOO_BIG);
            assert_int_equal(error.bytes[5], given[i]);
        }
        station->context.now_s += STATION_TIMEOUT_S;
    }
}

STATION_TEST(a_director_with_another_history_chooses_alike)
{
    struct station *other = station_new(v6, 1024);
    station_use(other, BACKEND + 10, 20);
    station_use(other, BACKEND, 20);
    station_use(station, BACKEND, 20);
    for (uint32_t client = CLIENT; client < CLIENT + 1000; client++) {
        struct sample error = sample_too_big(v6, client);
        uint32_t backend = station_send(station, client, TH_SYN);
        station_take(other, &error);
        assert_int_equal(error.bytes[5], backend);
        assert_int_equal(station_send(other, client, TH_ACK), backend);
    }
    station_free(other);
}

STATION_TEST(a_syn_moves_only_a_flow_that_is_not_open)
{
    static const struct {
        const char *name;
        uint8_t flags[4];
        uint32_t silence_s;
        bool moves;
        bool backend_stays; /* it gets new flows, though the hash gives this one to another */
    } cases[] = {
        {"unanswered", {TH_SYN}, 1, .moves = true},
        {"established", {TH_SYN, TH_ACK}, FLOWS_BRIEF_S, .moves = false},
        {"adopted", {TH_ACK}, FLOWS_BRIEF_S, .moves = false},
        {"reset by its backend, unseen", {TH_SYN, TH_ACK}, FLOWS_BRIEF_S + 1, .moves = true},
        {"repeated", {TH_SYN}, 1, false, .backend_stays = true},
        {"silent", {TH_SYN, TH_ACK}, STATION_TIMEOUT_S, false, .backend_stays = true},
        {"silent and adopted", {TH_ACK}, STATION_TIMEOUT_S, false, .backend_stays = true},
        {"forgotten", {TH_SYN, TH_ACK}, STATION_TIMEOUT_S + 1, true, .backend_stays = true},
        {"closed", {TH_SYN, TH_ACK, TH_FIN | TH_ACK, TH_ACK}, 0, true, .backend_stays = true},
        {"reset", {TH_SYN, TH_ACK, TH_RST}, 0, true, .backend_stays = true},
    };
    for (uint32_t i = 0; i < COUNT(cases); i++) {
        station_use(station, BACKEND, 1);
        for (size_t j = 0; j < COUNT(cases[i].flags) && cases[i].flags[j]; j++)
            station_send(station, CLIENT + i, cases[i].flags[j]);
        station->context.now_s += cases[i].silence_s;
        station_use(station, BACKEND + 1, 1);
        station->plan.takes_flows[0] |= cases[i].backend_stays;
        uint32_t want = BACKEND + cases[i].moves;
        CHECK(station_send(station, CLIENT + i, TH_SYN) == want &&
                  station_send(station, CLIENT + i, TH_ACK) == want,
              "%s", cases[i].name);
    }
}

STATION_TEST(floods_push_out_no_stream_and_keep_out_none)
{
    enum { STREAMS = 1000, FLOOD = 30000 };
    static const uint8_t floods[] = {TH_SYN, TH_ACK, TH_RST};
    uint32_t stranger = 100000;
    for (uint32_t round = 0; round < COUNT(floods); round++) {
        /* Each round's streams open in a table that the last flood has filled. */
        station_use(station, BACKEND + round, 1);
        for (uint32_t i = round * STREAMS; i < (round + 1) * STREAMS; i++)
            for (size_t packet = 0; packet < 3; packet++)
                station_send(station, CLIENT + i, packet ? TH_ACK : TH_SYN);
        station_use(station, 50, 1);
        for (uint32_t i = 0; i < FLOOD; i++) {
            station->context.now_s += i % 1000 == 0;
            assert_int_equal(station_send(station, stranger++, floods[round]), 50);
        }
        for (uint32_t i = 0; i < (round + 1) * STREAMS; i++)
            assert_int_equal(station_send(station, CLIENT + i, TH_ACK), BACKEND + i / STREAMS);
    }
}

STATION_TEST(a_full_table_still_forwards)
{
    station_use(station, BACKEND, 1);
    for (uint32_t client = CLIENT; client < CLIENT + 10000; client++) {
        assert_int_equal(station_send(station, client, TH_SYN), BACKEND);
        assert_int_equal(station_send(station, client, TH_ACK), BACKEND);
        assert_true(client > CLIENT + 3500 || !station->counts.untracked);
    }
    assert_true(station->counts.untracked);
}

STATION_TEST(a_burst_does_what_its_frames_do_singly)
{
    struct station *single = station_new(v6, 4096);
    uint64_t seed = 1;
    for (uint32_t round = 0; round < 300; round++) {
        if (round % 50 == 0) {
            station_use(station, BACKEND + round / 50, 3);
            station_use(single, BACKEND + round / 50, 3);
        }
        single->context.now_s = station->context.now_s += round % 10 == 0;
        struct sample together[PACKET_BURST], apart[PACKET_BURST];
        struct packet_burst burst = {.count = 1 + random_below(&seed, PACKET_BURST)};
        for (size_t i = 0; i < burst.count; i++) {
            static const uint8_t flags[] = {TH_SYN, TH_FIN, TH_ACK, TH_ACK, TH_ACK, TH_ACK};
            together[i] = random_below(&seed, 4)
                              ? sample_tcp(v6, CLIENT + random_below(&seed, 40),
                                           flags[random_below(&seed, COUNT(flags))])
                              : sample_of(v6, random_below(&seed, ANSWER + 1));
            if (!random_below(&seed, 8))
                together[i].bytes[random_below(&seed, together[i].len)] ^= 4;
            apart[i] = together[i];
            burst.frames[i] = (struct frame){together[i].bytes, together[i].len};
        }
        packet_steer(&station->context, &burst);
        for (size_t i = 0; i < burst.count; i++) {
            bool is_sent = outcome_is_sent(station_take(single, &apart[i]));
            assert_int_equal(burst.dropped >> i & 1, !is_sent);
            assert_memory_equal(together[i].bytes, apart[i].bytes, SAMPLE_BYTES_MAX);
        }
    }
    assert_memory_equal(&station->counts, &single->counts, sizeof single->counts);
    station_free(single);
}

static void ip_options_and_padding_leave_the_flow_the_same(void **state)
{
    struct station *station = *state;
    station_use(station, BACKEND, 1);
    station_send(station, CLIENT, TH_SYN);
    station_use(station, BACKEND + 1, 1);
    struct sample sample = sample_tcp(false, CLIENT, TH_ACK);
    memmove(&sample.bytes[38], &sample.bytes[34], 24);
    memset(&sample.bytes[34], 1, 4);
    sample.bytes[14]++;
    sample.bytes[17] += 4;
    sample.len += 10;
    sample_seal(&sample);
    assert_int_equal(station_take(station, &sample), OUTCOME_FORWARDED);
    assert_int_equal(sample.bytes[5], BACKEND);
}

static void a_check_for_duplicates_is_answered_to_all(void **state)
{
    struct sample sample = sample_question(true, HOST_VIP), want = {};
    memset(&sample.bytes[22], 0, 16);
    sample.bytes[19] = 24;
    sample_seal(&sample);
    assert_int_equal(station_take(*state, &sample), OUTCOME_ANSWERED);
    neighbour_announce(&((struct station *)*state)->context.site, &(struct frame){want.bytes, 0});
    assert_memory_equal(sample.bytes, want.bytes, sample.len);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_frame_has_its_outcome),
        BOTH_FAMILIES(a_frame_cut_anywhere_is_dropped),
        BOTH_FAMILIES(it_answers_for_the_vip_only_while_it_holds_it),
        BOTH_FAMILIES(it_hears_answers_and_announcements),
        BOTH_FAMILIES(flows_and_their_errors_stay_while_backends_come_and_go),
        BOTH_FAMILIES(a_director_with_another_history_chooses_alike),
        BOTH_FAMILIES(a_syn_moves_only_a_flow_that_is_not_open),
        BOTH_FAMILIES(floods_push_out_no_stream_and_keep_out_none),
        BOTH_FAMILIES(a_full_table_still_forwards),
        BOTH_FAMILIES(a_burst_does_what_its_frames_do_singly),
        cmocka_unit_test_setup_teardown(ip_options_and_padding_leave_the_flow_the_same, make_v4,
                                        unmake),
        cmocka_unit_test_setup_teardown(a_check_for_duplicates_is_answered_to_all, make_v6, unmake),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
