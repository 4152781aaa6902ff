#include "cluster/affinity.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/log.h"

constexpr int64_t COMPLAINT_INTERVAL_US = 60 * SECOND_US;
/* A silent connection is given up after 2 s, and clocks differ a little. */
enum { UNHEARD_MARGIN_MS = 5000 };

struct word {
    char text[48];
};

/* Each worker has one table of each kind, which keeps its newest records up to an age. */
static const struct table {
    const char *name;
    int64_t records_max, age_max_ms;
} tables[] = {
    {"affinity", 2048, INT64_C(30) * 60 * 1000},
    {"responses", 65536, INT64_C(24) * 60 * 60 * 1000},
};

static const struct table *table_of(const struct holding *holding)
{
    return &tables[holding->response != 0];
}

static struct str table_name(struct word *word, const struct table *table, uint64_t worker)
{
    snprintf(word->text, sizeof word->text, "warmpath:%s:%016" PRIx64, table->name, worker);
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

void affinity_drop_tables(struct affinity *affinity, uint64_t worker)
{
    struct word prompts, responses;
    redis_command(&affinity->commands, nullptr, 0,
                  REDIS_WORDS(STR("DEL"), table_name(&prompts, &tables[0], worker),
                              table_name(&responses, &tables[1], worker)));
}

static void on_written(struct redis *redis, const redisReply *reply, uint64_t worker)
{
    if (reply->type != REDIS_REPLY_ERROR)
        return;
    complain(of_commands(redis), reply->str);
    if (str_starts(str_from(reply->str), "WRONGTYPE"))
        affinity_drop_tables(of_commands(redis), worker);
}

static void on_table(struct redis *redis, const redisReply *reply, uint64_t worker)
{
    struct affinity *affinity = of_commands(redis);
    on_written(redis, reply, worker);
    for (size_t i = 0; reply->type == REDIS_REPLY_ARRAY && i < reply->elements; i++) {
        const redisReply *record = reply->element[i];
        if (!records_read_holding(&affinity->reader, (struct str){record->str, record->len}))
            complain(affinity, "passing over a record that is broken or of another version");
    }
}

void affinity_load_tables(struct affinity *affinity, uint64_t worker)
{
    for (const struct table *table = tables; table < tables + COUNT(tables); table++) {
        struct word name, oldest;
        number(&oldest, MAX(affinity->heard_until_ms, unix_ms() - table->age_max_ms));
        redis_command(&affinity->commands, on_table, worker,
                      REDIS_WORDS(STR("ZRANGEBYSCORE"), table_name(&name, table, worker),
                                  str_from(oldest.text), STR("+inf")));
    }
}

static void trim_table(struct redis *redis, const struct table *table, struct str name,
                       int64_t now_ms)
{
    struct word rank, oldest, lifetime;
    number(&rank, -1 - table->records_max);
    number(&oldest, now_ms - table->age_max_ms);
    number(&lifetime, table->age_max_ms);
    redis_command(redis, nullptr, 0,
                  REDIS_WORDS(STR("ZREMRANGEBYRANK"), name, STR("0"), str_from(rank.text)));
    redis_command(redis, nullptr, 0,
                  REDIS_WORDS(STR("ZREMRANGEBYSCORE"), name, STR("-inf"), str_from(oldest.text)));
    redis_command(redis, nullptr, 0, REDIS_WORDS(STR("PEXPIRE"), name, str_from(lifetime.text)));
}

/* By worker, then in the order sent, which is that of their blocks in memory. */
static int compare_holdings(const void *a, const void *b)
{
    const struct holding *left = a, *right = b;
    if (left->worker != right->worker)
        return left->worker < right->worker ? -1 : 1;
    return (left->blocks > right->blocks) - (left->blocks < right->blocks);
}

void affinity_publish(struct affinity *affinity, struct holding *holdings, size_t holding_count,
                      const struct shared_load *loads, size_t load_count)
{
    struct redis *redis = &affinity->commands;
    struct buf *update = &affinity->update, *record = &affinity->record;
    struct word word, score;
    int64_t now_ms = unix_ms();
    number(&score, now_ms);
    buf_clear(update);
    records_pack_update(update, affinity->reader.own_router, loads, load_count);

    if (holding_count)
        qsort(holdings, holding_count, sizeof *holdings, compare_holdings);
    for (size_t i = 0; i < holding_count; i++) {
        uint64_t worker = holdings[i].worker;
        buf_clear(record);
        records_pack_holding(record, &holdings[i]);
        if (record->failed)
            break;
        records_add_to_update(update, buf_str(record));
        const struct table *table = table_of(&holdings[i]);
        struct str name = table_name(&word, table, worker);
        redis_command(redis, on_written, worker,
                      REDIS_WORDS(STR("ZADD"), name, str_from(score.text), buf_str(record)));
        if (i + 1 == holding_count || holdings[i + 1].worker != worker ||
            table_of(&holdings[i + 1]) != table)
            trim_table(redis, table, name, now_ms);
    }
    if (!update->failed)
        redis_command(redis, on_written, 0,
                      REDIS_WORDS(STR("PUBLISH"), str_from(affinity->channel), buf_str(update)));
    redis_flush(redis);
}

static void on_tables_loaded(struct redis *redis, const redisReply *, uint64_t)
{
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

static void on_subscribed(struct redis *redis, const redisReply *reply, uint64_t)
{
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
    static const struct redis_events commands = {on_commands_up, on_commands_down, nullptr};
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
