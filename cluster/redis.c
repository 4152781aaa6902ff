#include "cluster/redis.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/secret.h"

enum { TICK_MS = 500, WORDS_MAX = 8, UNSENT_BYTES_MAX = 32 * 1024 * 1024 };
constexpr int64_t SILENCE_US = 2 * SECOND_US;
/* Sixteen times the longest table. hiredis allocates for as many elements as an array claims, and
 * visits each to free it, which for two thousand million stops the loop for seconds. */
enum { ELEMENTS_MAX = 1 << 20 };

struct awaited {
    redis_reply_fn *on_reply;
    uint64_t tag;
};

int redis_server_parse(struct redis_server *server, const char *url, const char *password_path,
                       struct error *error)
{
    if (url_parse(&server->url, url, "redis", "6379", error))
        return -1;
    char *end = server->url.path;
    if (*end)
        server->database = strtol(end + 1, &end, 10);
    if (*end || server->database < 0)
        return error_set(error, "the URL's path must be a database number, as in redis://HOST/2");
    if (!password_path)
        buf_put(&server->password, str_from(server->url.password));
    return secret_read(&server->password, password_path, error);
}

void redis_server_free(struct redis_server *server)
{
    url_free(&server->url);
    buf_free(&server->password);
}

static void queue(struct redis *redis, redis_reply_fn *on_reply, uint64_t tag,
                  const struct str *words, size_t count)
{
    const char *starts[WORDS_MAX];
    size_t lens[WORDS_MAX];
    for (size_t i = 0; i < count; i++) {
        starts[i] = words[i].data;
        lens[i] = words[i].len;
    }
    char *command;
    int len = redisFormatCommandArgv(&command, (int)count, starts, lens);
    buf_append(&redis->awaited, &(struct awaited){on_reply, tag}, sizeof(struct awaited));
    if (len < 0 || redis->awaited.failed) {
        wire_close(&redis->wire, UV_ENOMEM);
    } else {
        buf_append(&redis->wire.out, command, (size_t)len);
        if (wire_unsent_bytes(&redis->wire) > UNSENT_BYTES_MAX)
            wire_close(&redis->wire, UV_ENOBUFS);
    }
    if (len >= 0)
        redisFreeCommand(command);
}

void redis_command(struct redis *redis, redis_reply_fn *on_reply, uint64_t tag,
                   const struct str *words, size_t count)
{
    if (redis->up && !redis->wire.closing)
        queue(redis, on_reply, tag, words, count);
}

void redis_flush(struct redis *redis)
{
    if (redis->reader)
        wire_flush(&redis->wire);
}

void redis_give_up(struct redis *redis, const redisReply *refusal)
{
    /* Only its first words: Redis quotes the arguments of a command that it does not know. */
    error_set(&redis->refusal, "%.*s", (int)strcspn(refusal->str, "'`"), refusal->str);
    wire_close(&redis->wire, UV_EACCES);
}

static void on_login_step(struct redis *redis, const redisReply *reply, uint64_t is_last)
{
    if (reply->type == REDIS_REPLY_ERROR) {
        redis_give_up(redis, reply);
    } else if (is_last) {
        redis->up = true;
        redis->events->on_up(redis);
    }
}

static void on_connected(struct wire *wire)
{
    struct redis *redis = CONTAINER_OF(wire, struct redis, wire);
    const struct redis_server *server = redis->server;
    struct str user = str_from(server->url.user), password = buf_str(&server->password);
    if (user.len && password.len)
        queue(redis, on_login_step, false, REDIS_WORDS(STR("AUTH"), user, password));
    else if (password.len)
        queue(redis, on_login_step, false, REDIS_WORDS(STR("AUTH"), password));
    char database[24];
    snprintf(database, sizeof database, "%ld", server->database);
    if (server->database)
        queue(redis, on_login_step, false, REDIS_WORDS(STR("SELECT"), str_from(database)));
    queue(redis, on_login_step, true, REDIS_WORDS(STR("PING")));
}

static bool is_message(const redisReply *reply)
{
    return reply->type == REDIS_REPLY_ARRAY && reply->elements == 3 &&
           reply->element[0]->type == REDIS_REPLY_STRING &&
           !strcmp(reply->element[0]->str, "message") &&
           reply->element[2]->type == REDIS_REPLY_STRING;
}

static void take_reply(struct redis *redis, const redisReply *reply)
{
    if (redis->events->on_message && is_message(reply)) {
        redis->events->on_message(redis,
                                  (struct str){reply->element[2]->str, reply->element[2]->len});
    } else if (redis->answered * sizeof(struct awaited) < redis->awaited.len) {
        struct awaited awaited = ((struct awaited *)redis->awaited.data)[redis->answered++];
        if (awaited.on_reply)
            awaited.on_reply(redis, reply, awaited.tag);
    } else {
        wire_close(&redis->wire, UV_EPROTO);
    }
}

static void on_data(struct wire *wire, struct str data)
{
    struct redis *redis = CONTAINER_OF(wire, struct redis, wire);
    wire_set_deadline(wire, SILENCE_US);
    redisReaderFeed(redis->reader, data.data, data.len);
    while (!wire->closing) {
        void *reply = nullptr;
        if (redisReaderGetReply(redis->reader, &reply) != REDIS_OK)
            wire_close(wire, UV_EPROTO);
        if (!reply)
            break;
        take_reply(redis, reply);
        freeReplyObject(reply);
    }
    buf_consume(&redis->awaited, redis->answered * sizeof(struct awaited));
    redis->answered = 0;
    wire_flush(wire);
}

static void on_deadline(struct wire *wire)
{
    wire_close(wire, UV_ETIMEDOUT);
}

static void on_closed(struct wire *wire)
{
    struct redis *redis = CONTAINER_OF(wire, struct redis, wire);
    redisReaderFree(redis->reader);
    redis->reader = nullptr;
    redis->up = false;
    buf_free(&redis->awaited);
    if (!redis->stopped)
        redis->events->on_down(redis, wire->status == UV_EACCES && *redis->refusal.message
                                          ? redis->refusal.message
                                          : wire->problem);
}

#if HIREDIS_MAJOR >= 1
static void limit_arrays(struct redis *redis)
{
    redis->reader->maxelements = ELEMENTS_MAX;
}
#else
static void *create_array(const redisReadTask *task, int elements)
{
    const redisReplyObjectFunctions *stock = task->privdata;
    return elements <= ELEMENTS_MAX ? stock->createArray(task, elements) : nullptr;
}

static void limit_arrays(struct redis *redis)
{
    redis->reader->privdata = redis->reader->fn;
    redis->reply_makers = *redis->reader->fn;
    redis->reply_makers.createArray = create_array;
    redis->reader->fn = &redis->reply_makers;
}
#endif

static void on_tick(uv_timer_t *timer)
{
    static const struct wire_events events = {.on_connected = on_connected,
                                              .on_data = on_data,
                                              .on_deadline = on_deadline,
                                              .on_closed = on_closed};
    struct redis *redis = CONTAINER_OF(timer, struct redis, timer);
    if (redis->reader) {
        redis_command(redis, nullptr, 0, REDIS_WORDS(STR("PING")));
        redis_flush(redis);
    } else if ((redis->reader = redisReaderCreate())) {
        limit_arrays(redis);
        wire_init(&redis->wire, timer->loop, &events);
        if (redis->server->url.secure)
            wire_secure(&redis->wire, redis->server->tls, redis->server->url.host);
        wire_set_deadline(&redis->wire, SILENCE_US);
        wire_connect(&redis->wire, redis->server->url.host, redis->server->url.port);
    }
}

void redis_start(struct redis *redis, uv_loop_t *loop, const struct redis_server *server,
                 const struct redis_events *events)
{
    *redis = (struct redis){.server = server, .events = events};
    uv_timer_init(loop, &redis->timer);
    uv_timer_start(&redis->timer, on_tick, 0, TICK_MS);
}

void redis_stop(struct redis *redis)
{
    redis->stopped = true;
    uv_close((uv_handle_t *)&redis->timer, nullptr);
    if (redis->reader)
        wire_close(&redis->wire, UV_ECANCELED);
}
