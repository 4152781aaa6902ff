/* The readers of outside bytes that are too small for a target each. The first byte picks one. */
#include <assert.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cluster/affinity.h"
#include "common/log.h"
#include "common/secret.h"
#include "proto/address.h"
#include "router/cli/findings.h"
#include "router/upstream/fleet.h"
#include "worker/model/checkpoint.h"
#include "worker/model/hub_reply.h"
#include "worker/text/chat.h"

static char folder[] = "/tmp/warmpath-fuzz-XXXXXX";
static struct jreader *reader;
static struct error error;
static uv_loop_t loop;

static void read_url(struct str input)
{
    struct buf text = {};
    buf_put(&text, input);
    address_check_form(buf_cstr(&text), &error);

    struct redis_server redis = {};
    if (!redis_server_parse(&redis, buf_cstr(&text), nullptr, &error))
        assert(redis.database >= 0);
    redis_server_free(&redis);

    /* These two go into a request's head. */
    struct upstream *worker = upstream_new(buf_cstr(&text), 1, &error);
    if (worker) {
        assert(!strpbrk(worker->url.authority, " \r\n") && !strpbrk(worker->url.path, " \r\n"));
        upstream_free(worker);
    }
    buf_free(&text);
}

/* One /v1/models after another from the same worker, a line each. */
static void read_model_lists(struct str input)
{
    static const struct config config = {.index_mib = 1, .api_keys = "keys"};
    static struct fleet *fleet;
    static struct upstream *worker;
    if (!fleet) {
        fleet = fleet_new(&loop, &config);
        fleet_add(fleet, worker = upstream_new("worker", 1, &error));
    }
    while (input.len) {
        const struct jvalue *listed = jreader_parse(reader, str_cut(&input, '\n'), &error);
        fleet_set_models(fleet, worker, listed, input.len % 2 << API_CHAT);
        fleet_describe_models(fleet, listed);
        for (size_t i = 0; i < worker->model_count; i++) {
            const struct model *model = worker->models[i];
            assert(fleet_find_model(fleet, model->name) == model && model->members[API_NONE] == 1);
            assert(jreader_parse(reader, str_from(model->listing), &error));
        }
    }
    fleet_set_models(fleet, worker, nullptr, 0);
    assert(list_empty(&fleet->models));
}

static void read_workers_page(struct str input)
{
    struct findings findings = {};
    findings_gather(&findings, jreader_parse(reader, input, &error));
    for (size_t i = 0; i < findings.count; i++)
        assert(!str_contains(buf_str(&findings.items[i].what), "\033") &&
               !str_contains(buf_str(&findings.items[i].where), "\033"));
    findings_free(&findings);
}

static void read_hub_headers(struct str input)
{
    struct hub_reply reply = {.file.bytes = -1};
    while (input.len)
        hub_reply_read_header(&reply, str_cut(&input, '\n'));
    assert(!*reply.file.etag || path_is_plain_name(str_from(reply.file.etag)));
    assert(!*reply.file.commit || path_is_plain_name(str_from(reply.file.commit)));
}

/* ---- Redis ---- */

static void on_holding(struct records_reader *, const struct holding *holding)
{
    assert(holding->count || holding->response);
}

static void on_loads(struct records_reader *records, uint64_t router, const struct shared_load *,
                     size_t)
{
    assert(router != records->own_router);
}

static void on_up(struct affinity *affinity)
{
    affinity_load_tables(affinity, 1);
    affinity_publish(affinity, &(struct holding){.worker = 1, .response = 1}, 1, nullptr, 0);
}

static int listen_as_redis(char *url, size_t url_bytes)
{
    struct sockaddr_storage address;
    char text[ADDRESS_TEXT_BYTES];
    address_parse(&address, "127.0.0.1:0", &error);
    int listener = address_bind_shared(&address, &error);
    int failed = listener < 0 || listen(listener, 2);
    assert(!failed);
    snprintf(url, url_bytes, "redis://%s", address_format(&address, text));
    return listener;
}

/* Form feeds divide what comes on the two connections in turn. */
static void read_redis(struct str input)
{
    static char url[2 * ADDRESS_TEXT_BYTES];
    static int listener;
    listener = *url ? listener : listen_as_redis(url, sizeof url);
    struct affinity affinity = {.reader = {on_holding, on_loads, .own_router = 1}, .on_up = on_up};
    int failed = affinity_start(&affinity, &loop, url, nullptr, &error);
    assert(!failed);
    while (!affinity.commands.wire.connected || !affinity.subscription.wire.connected)
        uv_run(&loop, UV_RUN_NOWAIT);

    const int peers[] = {accept(listener, nullptr, nullptr), accept(listener, nullptr, nullptr)};
    assert(peers[0] >= 0 && peers[1] >= 0);
    for (size_t turn = 0; input.len; turn++) {
        struct str piece = str_cut(&input, '\f');
        send(peers[turn % 2], piece.data, piece.len, MSG_DONTWAIT);
        uv_run(&loop, UV_RUN_NOWAIT);
    }
    for (size_t i = 0; i < COUNT(peers); i++)
        close(peers[i]);
    affinity_stop(&affinity);
    uv_run(&loop, UV_RUN_NOWAIT);
    assert(!affinity.commands.reader && !affinity.subscription.reader);
    affinity_free(&affinity);
}

/* ---- Files ---- */

static struct path put_file(const char *name, struct str text)
{
    struct path path;
    path_format(&path, &error, "%s/%s", folder, name);
    FILE *file = fopen(path.text, "we");
    assert(file);
    fwrite(text.data, 1, text.len, file);
    fclose(file);
    return path;
}

static void read_secret(struct str input)
{
    struct path path = put_file("secret", input);
    struct buf secret = {};
    if (!secret_read(&secret, path.text, &error))
        assert(secret.len && strcspn(buf_cstr(&secret), "\r\n") == secret.len);
    buf_free(&secret);
    unlink(path.text);
}

static int visit_shard(void *, const char *name, struct error *)
{
    assert(*name && *name != '.' && !strchr(name, '/'));
    return 0;
}

static void read_shard_index(struct str input)
{
    struct path path = put_file(CHECKPOINT_INDEX, input);
    checkpoint_each_shard(folder, visit_shard, nullptr, &error);
    unlink(path.text);
}

static void read_chat_settings(struct str input)
{
    struct path config = put_file("tokenizer_config.json", str_cut(&input, '\n'));
    struct path tokens = put_file("special_tokens_map.json", input.len ? input : STR("{}"));
    struct chat *chat;
    if (!chat_load(folder, &chat, &error))
        chat_free(chat);
    unlink(config.text);
    unlink(tokens.text);
}

static void remove_folder(void)
{
    rmdir(folder);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static void (*const readers[])(struct str input) = {
        read_url,   read_model_lists, read_workers_page, read_hub_headers,
        read_redis, read_secret,      read_shard_index,  read_chat_settings,
    };
    if (!reader) {
        reader = jreader_new();
        int failed = uv_loop_init(&loop) || !mkdtemp(folder) || atexit(remove_folder);
        assert(!failed);
        signal(SIGPIPE, SIG_IGN);
        log_set_level(LOG_LEVEL_ERROR);
    }
    if (size)
        readers[data[0] % COUNT(readers)]((struct str){(const char *)data + 1, size - 1});
    return 0;
}
