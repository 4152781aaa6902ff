/* warmpath-bench turns: one conversation through a router, with and without a timestamp on top. */
#include <inttypes.h>
#include <stdlib.h>

#include "bench/live/body.h"
#include "bench/verbs.h"
#include "common/clock.h"
#include "common/jwrite.h"
#include "common/printable.h"
#include "common/secret.h"
#include "router/cli/admin_page.h"
#include "router/cli/client.h"

enum { ANSWER_TOKENS = 8, QUESTION_WORDS = 3, WORD_BYTES = 32 };

struct turns {
    const char *url, *model, *key_file;
    int64_t count, prefix_tokens;
    struct admin_page admin;
    bool json;

    struct buf key, listed_model;
    struct jreader *reader;
    uint64_t seed; /* new for each run, so that none finds the last one's cache */
};

/* The reply lasts until the next call. */
static const struct jvalue *call_router(struct turns *turns, const char *path,
                                        struct client_call *call, struct error *error)
{
    struct buf url = {};
    struct str base = str_from(turns->url);
    base.len -= base.len && base.data[base.len - 1] == '/';
    buf_printf(&url, "%.*s%s", STR_FMT(base), path);
    call->url = buf_cstr(&url);
    call->token = buf_str(&turns->key);
    const struct jvalue *reply = client_call(call, error)
                                     ? nullptr
                                     : jreader_parse(turns->reader, buf_str(&call->reply), error);
    buf_free(&call->reply);
    buf_free(&url);
    return reply;
}

static int find_model(struct turns *turns, struct error *error)
{
    if (turns->model)
        return 0;
    const struct jvalue *list = call_router(turns, "/v1/models", &(struct client_call){}, error);
    if (!list)
        return error_wrap(error, "--url");
    buf_put(&turns->listed_model,
            jvalue_text(jvalue_get(jvalue_first(jvalue_get(list, "data")), "id")));
    turns->model = buf_cstr(&turns->listed_model);
    return *turns->model ? 0 : error_set(error, "the router lists no model");
}

static json_t *message_of(const char *role, struct str content)
{
    return json_pack("{s:s,s:s%}", "role", role, "content", content.data ? content.data : "",
                     content.len);
}

static json_t *system_message(const struct turns *turns, bool stamped)
{
    struct buf text = {};
    if (stamped) {
        int64_t now_us = clock_unix_us();
        char stamp[WORD_BYTES];
        strftime(stamp, sizeof stamp, "%FT%T",
                 gmtime_r(&(time_t){now_us / SECOND_US}, &(struct tm){}));
        buf_printf(&text, "%s.%06" PRId64 "Z\n", stamp, now_us % SECOND_US);
    }
    body_put_words(&text, turns->seed, (size_t)turns->prefix_tokens);
    json_t *message = message_of("system", buf_str(&text));
    buf_free(&text);
    return message;
}

/* Appends the router's own account of that request to `played`. */
static int ask_router(const struct turns *turns, const char *id, int64_t reply_us, json_t *played,
                      struct error *error)
{
    struct admin_page page = {turns->admin.address, .token_file = turns->admin.token_file};
    struct buf path = {};
    buf_printf(&path, "/requests/%s", id);
    int result = admin_page_get(&page, buf_cstr(&path), error);
    if (!result && !jvalue_get(page.root, "delivered_cached_tokens"))
        result = error_set(error, "the engine does not report cached tokens");
    if (!result) {
        json_t *turn = json_loadb(page.text.data, page.text.len, 0, nullptr);
        json_object_set_new(turn, "reply_seconds", json_real((double)reply_us / SECOND_US));
        json_array_append_new(played, turn);
    }
    admin_page_free(&page);
    buf_free(&path);
    return result;
}

static int play_turn(struct turns *turns, json_t *messages, json_t *played, struct error *error)
{
    struct buf question = {}, body = {};
    body_put_words(&question, turns->seed + json_array_size(messages), QUESTION_WORDS);
    buf_put(&question, STR("?"));
    json_array_append_new(messages, message_of("user", str_trim(buf_str(&question))));
    jwrite_take(&body, json_pack("{s:s,s:O,s:i,s:i}", "model", turns->model, "messages", messages,
                                 "max_tokens", ANSWER_TOKENS, "temperature", 0));
    struct client_call call = {.body = buf_str(&body)};
    int64_t sent_us = clock_now_us();
    const struct jvalue *reply = call_router(turns, "/v1/chat/completions", &call, error);
    buf_free(&question);
    buf_free(&body);
    if (!reply)
        return -1;
    const struct jvalue *answer = jvalue_get(jvalue_first(jvalue_get(reply, "choices")), "message");
    json_array_append_new(messages,
                          message_of("assistant", jvalue_text(jvalue_get(answer, "content"))));
    return ask_router(turns, call.request_id, clock_now_us() - sent_us, played, error);
}

static double number_in(const json_t *turn, const char *name)
{
    return json_number_value(json_object_get(turn, name));
}

static const char *word_in(char word[WORD_BYTES], const json_t *turn, const char *name)
{
    return printable_copy(word, WORD_BYTES,
                          str_from(json_string_value(json_object_get(turn, name))));
}

static void print_turn(size_t number, const json_t *turn)
{
    char verdict[WORD_BYTES], place[WORD_BYTES];
    printf("  %4zu  %6.0f  %6.0f  %7.2f s  %s", number, number_in(turn, "prompt_tokens"),
           number_in(turn, "delivered_cached_tokens"), number_in(turn, "reply_seconds"),
           word_in(verdict, turn, "verdict"));
    if (*word_in(place, turn, "changed_at"))
        printf(" at %s; %.0f tokens would have been reused", place,
               number_in(turn, "reusable_tokens"));
    putchar('\n');
    fflush(stdout);
}

static double hit_rate_from(const json_t *played, size_t first)
{
    double cached = 0, prompt = 0;
    for (size_t i = first; i < json_array_size(played); i++) {
        cached += number_in(json_array_get(played, i), "delivered_cached_tokens");
        prompt += number_in(json_array_get(played, i), "prompt_tokens");
    }
    return cached / MAX(prompt, 1);
}

static int play(struct turns *turns, bool stamped, json_t *results, struct error *error)
{
    json_t *messages = json_pack("[n]"), *played = json_array();
    int result = 0;
    turns->seed = (uint64_t)arc4random() << 32 | arc4random();
    if (!turns->json)
        printf("%s\n  turn  prompt  cached      reply  the router's verdict\n",
               stamped ? "\nThe same with a timestamp on top" : "A stable prefix");
    for (size_t i = 0; !result && i < (size_t)turns->count; i++) {
        json_array_set_new(messages, 0, system_message(turns, stamped));
        result = play_turn(turns, messages, played, error);
        if (!result && !turns->json)
            print_turn(i + 1, json_array_get(played, i));
    }
    if (!result && !turns->json)
        printf("  Hit rate %.2f%% after the first turn, which is cold; %.2f%% with it.\n",
               100 * hit_rate_from(played, 1), 100 * hit_rate_from(played, 0));
    json_object_set_new(results, stamped ? "timestamp" : "stable",
                        json_pack("{s:f,s:f,s:O}", "hit_rate", hit_rate_from(played, 1),
                                  "hit_rate_with_first_turn", hit_rate_from(played, 0), "turns",
                                  played));
    json_decref(played);
    json_decref(messages);
    return result;
}

static int run(struct turns *turns, json_t *results, struct error *error)
{
    if (!(turns->reader = jreader_new()))
        return error_set(error, "out of memory");
    if (secret_read(&turns->key, turns->key_file, error) || find_model(turns, error) ||
        play(turns, false, results, error) || play(turns, true, results, error))
        return -1;
    if (turns->json) {
        json_dumpf(results, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(6));
        putchar('\n');
    }
    return 0;
}

int verb_turns(int argc, char **argv)
{
    struct turns turns = {};
    const struct option_spec specs[] = {
        {"url", OPTION_TEXT, &turns.url, "URL", "http://127.0.0.1:8080", .help = "The router."},
        ADMIN_PAGE_OPTIONS(turns.admin),
        {"api-key-file", OPTION_TEXT, &turns.key_file, "FILE", .help = "A key that it takes."},
        {"model", OPTION_TEXT, &turns.model, "NAME",
         .help = "The first that it lists, unless given."},
        {"turns", OPTION_INT, &turns.count, "N", "12", "In each conversation.", .min = 2,
         .max = 1000},
        {"prefix-tokens", OPTION_INT, &turns.prefix_tokens, "N", "2080",
         "The system prompt's words, each one token to the usual tokenizers.", .min = 1,
         .max = 1000000},
        {"json", OPTION_BOOL, &turns.json, .help = "Print JSON."},
    };
    struct options options = {
        .usage = "warmpath-bench turns [options]",
        .summary =
            "Plays short turns after a stable system prompt through a running router, and then\n"
            "the same with a timestamp on top. Prints the hits, and the router's verdicts.",
        .examples = "  warmpath-bench turns   # once `warmpath up --demo=false` is ready",
        .specs = specs,
        .count = COUNT(specs),
    };
    options_parse_or_exit(&options, argc, argv);

    struct error error;
    json_t *results = json_object();
    int result = run(&turns, results, &error);
    if (result)
        verb_complain(&error);
    json_decref(results);
    jreader_free(turns.reader);
    buf_free(&turns.key);
    buf_free(&turns.listed_model);
    options_free(&options);
    return result ? VERB_FAILED : 0;
}
