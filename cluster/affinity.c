#include "cluster/affinity.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/log.h"

/* A table keeps its newest 2,048 prompts, for half an hour at most. */
#define TABLE_LAST_DROPPED_RANK "-2049"
#define TABLE_AGE_MAX_MS (INT64_C(30) * 60 * 1000)
#define COMPLAINT_INTERVAL_US (60 * SECOND_US)
/* A silent connection is given up after 2 s, and clocks differ a little. */
enum { UNHEARD_MARGIN_MS = 5000 };

struct word {
    char text[48];
};

static struct str table_name(struct word *word, uint64_t worker)
{
    snprintf(word->text, sizeof word->text, "warmpath:affinity:%016" PRIx64, worker);
    return str_from(word->text);
}

static struct str number(struct word *word, int64_t value)
{
    snprintf(word->text, sizeof word->text, "%" PRId64, value);
    return str_from(word->text);
}

static int64_t unix_ms(void)
{
    return clock_unix_us() / MILLISECOND_US;
}

static struct affinity *of_commands(struct redis *redis)
{
    return CONTAINER_OF(redis, struct affinity, commands);
}

static struct affinity *of_subscription(struct redis *redis)
{
    return CONTAINER_OF(redis, struct affinity, subscription);
}

static void complain(struct affinity *affinity, const char *problem)
{
    int64_t now_us = clock_now_us();
    if (affinity->complained_us && now_us - affinity->complained_us < COMPLAINT_INTERVAL_US)
        return;
    affinity->complained_us = now_us;
    log_warn("Redis: %s", problem);
}

void affinity_drop_table(struct affinity *affinity, uint64_t worker)
{
    struct word table;
    redis_command(&affinity->commands, NULL, 0,
                  REDIS_WORDS(STR("DEL"), table_name(&table, worker)));
}

static void on_written(struct redis *redis, const redisReply *reply, uint64_t worker)
{
    if (reply->type != REDIS_REPLY_ERROR)
        return;
    complain(of_commands(redis), reply->str);
    if (str_starts(str_from(reply->str), "WRONGTYPE"))
        affinity_drop_table(of_commands(redis), worker);
}

static void on_table(struct redis *redis, const redisReply *reply, uint64_t worker)
{
    struct affinity *affinity = of_commands(redis);
    on_written(redis, reply, worker);
    for (size_t i = 0; reply->type == REDIS_REPLY_ARRAY && i < reply->elements; i++) {
        const redisReply *record = reply->element[i];
        if (!records_read_prompt(&affinity->reader, (struct str){record->str, record->len}))
            complain(affinity, "passing over a record that is broken or of another version");
    }
}

void affinity_load_table(struct affinity *affinity, uint64_t worker)
{
    struct word table, oldest;
    int64_t since_ms = MAX(affinity->heard_until_ms, unix_ms() - TABLE_AGE_MAX_MS);
    redis_command(&affinity->commands, on_table, worker,
                  REDIS_WORDS(STR("ZRANGEBYSCORE"), table_name(&table, worker),
                              number(&oldest, since_ms), STR("+inf")));
}

static void trim_table(struct affinity *affinity, uint64_t worker, int64_t now_ms)
{
    struct redis *redis = &affinity->commands;
    struct word name, time;
    struct str table = table_name(&name, worker);
    redis_command(
        redis, NULL, 0,
        REDIS_WORDS(STR("ZREMRANGEBYRANK"), table, STR("0"), STR(TABLE_LAST_DROPPED_RANK)));
    number(&time, now_ms - TABLE_AGE_MAX_MS);
    redis_command(redis, NULL, 0,
                  REDIS_WORDS(STR("ZREMRANGEBYSCORE"), table, STR("-inf"), str_from(time.text)));
    redis_command(redis, NULL, 0,
                  REDIS_WORDS(STR("PEXPIRE"), table, number(&time, TABLE_AGE_MAX_MS)));
}

/* By worker, then in the order sent, which is that of their blocks in memory. */
static int compare_prompts(const void *a, const void *b)
{
    const struct sent_prompt *left = a, *right = b;
    if (left->worker != right->worker)
        return left->worker < right->worker ? -1 : 1;
    return (left->blocks > right->blocks) - (left->blocks < right->blocks);
}

void affinity_publish(struct affinity *affinity, struct sent_prompt *prompts, size_t prompt_count,
                      const struct shared_load *loads, size_t load_count)
{
    struct redis *redis = &affinity->commands;
    struct buf *update = &affinity->update, *record = &affinity->record;
    struct word table, score;
    int64_t now_ms = unix_ms();
    number(&score, now_ms);
    buf_clear(update);
    records_pack_update(update, affinity->reader.own_router, loads, load_count);

    if (prompt_count)
        qsort(prompts, prompt_count, sizeof *prompts, compare_prompts);
    for (size_t i = 0; i < prompt_count; i++) {
        uint64_t worker = prompts[i].worker;
        buf_clear(record);
        records_pack_prompt(record, &prompts[i]);
        if (record->failed)
            break;
        records_add_to_update(update, buf_str(record));
        redis_command(redis, on_written, worker,
                      REDIS_WORDS(STR("ZADD"), table_name(&table, worker), str_from(score.text),
                                  buf_str(record)));
        if (i + 1 == prompt_count || prompts[i + 1].worker != worker)
            trim_table(affinity, worker, now_ms);
    }
    if (!update->failed)
        redis_command(redis, on_written, 0,
                      REDIS_WORDS(STR("PUBLISH"), str_from(affinity->channel), buf_str(update)));
    redis_flush(redis);
}

static void on_tables_loaded(struct redis *redis, const redisReply *reply, uint64_t tag)
{
    (void)reply, (void)tag;
    of_commands(redis)->loaded = true;
}

/* The tables are read only once the channel is heard, so that nothing falls between the two. */
static void try_going_up(struct affinity *affinity)
{
    if (!affinity->commands.up || !affinity->subscribed)
        return;
    log_info("sharing through Redis at %s", affinity->server.url.authority);
    affinity->up = true;
    affinity->said_down = false;
    affinity->on_up(affinity);
    affinity->heard_until_ms = 0;
    redis_command(&affinity->commands, on_tables_loaded, 0, REDIS_WORDS(STR("PING")));
    redis_flush(&affinity->commands);
}

static void go_down(struct affinity *affinity, const char *why)
{
    if (!affinity->said_down)
        log_warn("Redis at %s is down, so routing goes on without it: %s",
                 affinity->server.url.authority, why);
    if (affinity->up)
        affinity->heard_until_ms = unix_ms() - UNHEARD_MARGIN_MS;
    affinity->up = false;
    affinity->said_down = affinity->loaded = true;
}

static void on_commands_up(struct redis *redis)
{
    try_going_up(of_commands(redis));
}

static void on_commands_down(struct redis *redis, const char *why)
{
    go_down(of_commands(redis), why);
}

static void on_subscribed(struct redis *redis, const redisReply *reply, uint64_t tag)
{
    (void)tag;
    if (reply->type == REDIS_REPLY_ERROR) {
        redis_give_up(redis, reply);
        return;
    }
    of_subscription(redis)->subscribed = true;
    try_going_up(of_subscription(redis));
}

static void on_subscription_up(struct redis *redis)
{
    redis_command(redis, on_subscribed, 0,
                  REDIS_WORDS(STR("SUBSCRIBE"), str_from(of_subscription(redis)->channel)));
}

static void on_subscription_down(struct redis *redis, const char *why)
{
    of_subscription(redis)->subscribed = false;
    go_down(of_subscription(redis), why);
}

static void on_update(struct redis *redis, struct str payload)
{
    if (!records_read_update(&of_subscription(redis)->reader, payload))
        complain(of_subscription(redis),
                 "passing over an update that is broken or of another version");
}

int affinity_start(struct affinity *affinity, uv_loop_t *loop, const char *url,
                   const char *password_path, struct error *error)
{
    static const struct redis_events commands = {on_commands_up, on_commands_down, NULL};
    static const struct redis_events subscription = {on_subscription_up, on_subscription_down,
                                                     on_update};
    if (redis_server_parse(&affinity->server, url, password_path, error))
        return -1;
    snprintf(affinity->channel, sizeof affinity->channel, "warmpath:updates:%ld",
             affinity->server.database);
    redis_start(&affinity->commands, loop, &affinity->server, &commands);
    redis_start(&affinity->subscription, loop, &affinity->server, &subscription);
    return 0;
}

void affinity_stop(struct affinity *affinity)
{
    redis_stop(&affinity->commands);
    redis_stop(&affinity->subscription);
}

void affinity_free(struct affinity *affinity)
{
    redis_server_free(&affinity->server);
    buf_free(&affinity->update);
    buf_free(&affinity->record);
}
