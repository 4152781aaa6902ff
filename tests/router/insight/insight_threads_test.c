/* Lanes note prompts of every size while the control thread reads, in rings that wrap many times.
 */
#include <inttypes.h>

#include "common/random.h"
#include "router/insight/requests.h"
#include "tests/support/unit.h"

enum { LANES = 3, CONVERSATIONS = 150, RECORDS = 64 };

struct lane {
    pthread_t thread;
    struct insight *insight;
    uint64_t tenant;
    _Atomic size_t *running;
};

/* Each message is its own, but the second of two turns has another first one. */
static void write_turn(struct buf *body, uint64_t conversation, size_t messages, int turn)
{
    buf_clear(body);
    buf_printf(body, "{\"messages\":[{\"role\":\"user\",\"content\":\"%d\"}", turn);
    for (size_t i = 1; i < messages + 2 * (size_t)turn; i++)
        buf_printf(body, ",{\"role\":\"%s\",\"content\":\"%" PRIu64 "%90zu\"}",
                   i % 2 ? "assistant" : "user", conversation, i);
    buf_put(body, STR("]}"));
}

static void *run_lane(void *context)
{
    struct lane *lane = context;
    struct jreader *reader = jreader_new();
    struct buf body = {};
    struct trail trail = {};
    struct key key = {.outline = &trail.outline};
    static const struct upstream worker;
    struct error error;
    uint64_t random = lane->tenant;
    for (uint64_t conversation = 0; conversation < CONVERSATIONS; conversation++) {
        size_t messages =
            conversation == 7 ? KEY_FIELDS_MAX + 101 : 3 + 2 * random_below(&random, 60);
        for (int turn = 0; turn < 2; turn++) {
            write_turn(&body, conversation, messages, turn);
            key_build(&key, API_CHAT, jreader_borrow(reader, &body, &error));
            const struct route_request request = {
                .key = &key, .prefills = true, .tenant = lane->tenant};
            const struct reply_usage usage = {.prompt_tokens = key.weight / KEY_TOKEN_WEIGHT};
            insight_note(lane->insight, &(struct ending){.api = API_CHAT,
                                                         .trail = &trail,
                                                         .request = &request,
                                                         .worker = &worker,
                                                         .usage = &usage,
                                                         .outcome = ROUTE_SERVED});
        }
    }
    key_free(&key);
    key_outline_free(&trail.outline);
    buf_free(&body);
    jreader_free(reader);
    (*lane->running)--;
    return nullptr;
}

UNIT_TEST(every_request_is_counted_and_only_changes_are_called_changes)
{
    struct error error;
    struct route *route = route_new(&(struct route_config){.index_bytes = MIB});
    struct insight *insight = insight_new(nullptr, RECORDS, route, &error);
    _Atomic size_t running = LANES;
    struct lane lanes[LANES];
    for (size_t i = 0; i < LANES; i++) {
        lanes[i] = (struct lane){.insight = insight, .tenant = i, .running = &running};
        pthread_create(&lanes[i].thread, nullptr, run_lane, &lanes[i]);
    }
    while (running)
        json_decref(requests_list(insight, VERDICT_PROMPT_CHANGED, 0));
    for (size_t i = 0; i < LANES; i++)
        pthread_join(lanes[i].thread, nullptr);

    struct tally sum;
    insight_account(insight, 0, LEDGER_ALL_TIME, 0, &sum);
    uint64_t changed = sum.verdicts[VERDICT_PROMPT_CHANGED];
    assert_int_equal(changed + sum.verdicts[VERDICT_FIRST_SEEN], 2 * LANES * CONVERSATIONS);
    /* Other lanes may fill the ring between two turns. */
    assert_in_range(changed, LANES * CONVERSATIONS / 2, LANES * CONVERSATIONS);
    json_t *places = requests_places(insight, 0);
    assert_int_equal(json_array_size(places), 1);
    assert_string_equal(json_string_value(json_object_get(json_array_get(places, 0), "changed_at")),
                        "messages[0].content");
    json_decref(places);
    insight_free(insight);
    route_free(route);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_request_is_counted_and_only_changes_are_called_changes),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
