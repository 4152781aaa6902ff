#include "router/cli/demo.h"

#include <inttypes.h>
#include <stdio.h>

#include "common/clock.h"
#include "common/jwrite.h"
#include "common/printable.h"
#include "proto/reply_watch.h"
#include "router/cli/children.h"
#include "router/cli/client.h"

enum { TURNS = 3, ANSWER_TOKENS = 32, SHOWN_BYTES_MAX = 44 };

static const struct script {
    const char *name, *system, *questions[TURNS];
} scripts[] = {
    {"ferry",
     "You answer questions for the Harbour Ferry, in one short sentence. The ferry leaves the "
     "north "
     "pier every hour from seven in the morning until nine at night. The crossing to Gull Island "
     "takes twenty-five minutes. An adult ticket costs six dollars and a child ticket costs three. "
     "Bicycles travel free, and cars are not carried. Dogs are welcome on the open deck if they "
     "are "
     "on a lead. The cafe on board sells coffee, soup and sandwiches. Tickets are sold at the "
     "kiosk "
     "on the pier, which takes cards and cash. In fog or high wind the captain may cancel a "
     "crossing, and the ticket is then good for any later one. Lost property is kept at the kiosk "
     "for a month. The last ferry back from the island leaves at half past nine.",
     {"How long is the crossing?", "What does an adult ticket cost?", "Can I bring my dog?"}},
    {"library",
     "You answer questions for the Mill Street Library, in one short sentence. The library opens "
     "at "
     "nine in the morning and closes at six, and it is shut on Sundays. A member may borrow twelve "
     "books at a time and keep them for three weeks. A loan can be renewed twice, unless another "
     "reader is waiting for the book. Membership is free for anyone who lives in the town. The "
     "quiet reading room is on the second floor, and the children's room is beside the entrance. "
     "Printing costs ten cents a page. There is a story hour every Saturday at eleven. Books can "
     "be "
     "returned at any time through the slot by the front door. A book from another branch can be "
     "ordered at the desk, and usually comes within four days.",
     {"How many books may I borrow?", "Where is the reading room?", "What does printing cost?"}},
};

struct turn {
    struct client_call call;
    struct jreader *reader;
    struct reply_watch watch;
    int64_t first_token_us;
};

static void on_data(struct client_call *call, struct str data)
{
    struct turn *turn = CONTAINER_OF(call, struct turn, call);
    reply_watch_feed(&turn->watch, turn->reader, data);
    if (turn->watch.first_token && !turn->first_token_us)
        turn->first_token_us = clock_now_us();
}

static void put_answer(struct buf *answer, struct jreader *reader, struct str events)
{
    while (events.len) {
        struct str line = str_cut(&events, '\n');
        struct error ignored;
        str_cut(&line, ' ');
        const struct jvalue *choices = jvalue_get(jreader_parse(reader, line, &ignored), "choices");
        buf_put(answer,
                jvalue_text(jvalue_get(jvalue_get(jvalue_first(choices), "delta"), "content")));
    }
}

static void add_message(json_t *messages, const char *role, const char *content)
{
    json_array_append_new(messages, json_pack("{s:s,s:s}", "role", role, "content", content));
}

static void print_turn(const char *name, size_t number, const struct turn *turn, int64_t sent_us,
                       struct str answer)
{
    char shown[SHOWN_BYTES_MAX + 1];
    printable_copy(shown, sizeof shown, answer);
    printf("  %-7s %4zu  %s  %6" PRId64 "  %6" PRId64 "  %8.0f ms  %s%s\n", name, number,
           turn->call.worker, turn->watch.usage.prompt_tokens, turn->watch.usage.cached_tokens,
           (double)(turn->first_token_us - sent_us) / MILLISECOND_US, shown,
           answer.len > SHOWN_BYTES_MAX ? "..." : "");
}

static int play_turn(struct turn *turn, const char *model, const struct script *script,
                     size_t number, json_t *messages, struct error *error)
{
    struct buf body = {}, answer = {};
    add_message(messages, "user", script->questions[number]);
    jwrite_take(&body, json_pack("{s:s,s:O,s:i,s:i,s:b,s:{s:b}}", "model", model, "messages",
                                 messages, "max_tokens", ANSWER_TOKENS, "temperature", 0, "stream",
                                 true, "stream_options", "include_usage", true));
    turn->call.body = buf_str(&body);
    reply_watch_init(&turn->watch, true);
    int64_t sent_us = clock_now_us();
    int result = client_call(&turn->call, error);
    reply_watch_end(&turn->watch, turn->reader);
    if (!result) {
        put_answer(&answer, turn->reader, buf_str(&turn->call.reply));
        add_message(messages, "assistant", buf_cstr(&answer));
        print_turn(script->name, number + 1, turn, sent_us, str_trim(buf_str(&answer)));
    }
    buf_free(&turn->call.reply);
    buf_free(&body);
    buf_free(&answer);
    return result;
}

static void count_turn(struct demo *demo, const struct reply_usage *usage, int64_t earlier_tokens)
{
    demo->later_turns++;
    demo->reported_turns += usage->cached_tokens >= 0;
    /* Any prompt shares its chat template's opening with others, which proves nothing. */
    demo->hit_turns += usage->cached_tokens > earlier_tokens / 2;
}

int demo_play(struct demo *demo, struct error *error)
{
    struct jreader *reader = jreader_new();
    if (!reader)
        return error_set(error, "out of memory");
    demo->later_turns = demo->reported_turns = demo->hit_turns = 0;
    json_t *messages[COUNT(scripts)];
    int64_t prompt_tokens[COUNT(scripts)] = {};
    for (size_t i = 0; i < COUNT(scripts); i++) {
        /* The number keeps an earlier run's cache from being taken for this one's. */
        struct buf system = {};
        buf_printf(&system, "Desk %" PRId64 ".", clock_now_us() % 100000);
        for (size_t copy = 0; copy <= demo->extra_copies; copy++)
            buf_printf(&system, " %s", scripts[i].system);
        add_message(messages[i] = json_array(), "system", buf_cstr(&system));
        buf_free(&system);
    }

    puts("\nTwo conversations, turn about. Each goes back to the worker that holds its KV:\n\n"
         "  chat    turn  worker    prompt  cached  first token  answer");
    int result = 0;
    for (size_t step = 0; step < TURNS * COUNT(scripts) && !result; step++) {
        size_t i = step % COUNT(scripts), number = step / COUNT(scripts);
        struct turn turn = {{.url = demo->chat_url,
                             .token = demo->api_key,
                             .gives_up = children_interrupted,
                             .on_data = on_data},
                            .reader = reader};
        result = play_turn(&turn, demo->model, &scripts[i], number, messages[i], error);
        if (!result && number)
            count_turn(demo, &turn.watch.usage, prompt_tokens[i]);
        prompt_tokens[i] = turn.watch.usage.prompt_tokens;
    }
    for (size_t i = 0; i < COUNT(scripts); i++)
        json_decref(messages[i]);
    jreader_free(reader);
    return result;
}
