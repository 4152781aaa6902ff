#include "router/upstream/warm.h"

#include "common/clock.h"
#include "common/log.h"
#include "router/front/salt.h"
#include "router/upstream/headers.h"
#include "router/upstream/ranks.h"
#include "router/upstream/sharing.h"

/* ---- The file ---- */

static int read_source(struct warm_source *source, const struct credentials *credentials,
                       struct error *error)
{
    stat(source->path, &source->status);
    struct warm_file *file = warm_file_load(source->path, error);
    if (!file)
        return -1;
    if (warm_file_check_tenants(file, credentials->key_count ? credentials : nullptr, error)) {
        warm_file_release(file);
        return error_wrap(error, "%s", source->path);
    }
    warm_file_release(source->file);
    source->file = file;
    source->version++;
    return 0;
}

int warm_source_open(struct warm_source *source, const struct credentials *credentials,
                     struct error *error)
{
    return source->path && read_source(source, credentials, error) ? error_wrap(error, "--warm")
                                                                   : 0;
}

void warm_source_close(struct warm_source *source)
{
    warm_file_release(source->file);
    source->file = nullptr;
}

static void refresh_source(struct warm_source *source, const struct credentials *credentials)
{
    struct stat now;
    struct error error;
    const struct stat *then = &source->status;
    source->checked_us = clock_now_us();
    if (stat(source->path, &now) || (now.st_ino == then->st_ino && now.st_size == then->st_size &&
                                     now.st_mtim.tv_sec == then->st_mtim.tv_sec &&
                                     now.st_mtim.tv_nsec == then->st_mtim.tv_nsec))
        return;
    if (read_source(source, credentials, &error))
        log_error("the last good prefixes of --warm stay in use: %s", error.message);
}

/* ---- One call ---- */

static void send_next(struct warm_replay *replay);

/* The control thread alone changes an engine's ranks and models, so it reads them without the lock.
 */
static struct upstream *find_rank(const struct warm_replay *replay)
{
    UPSTREAM_EACH_RANK (rank, replay->engine)
        if (rank->rank == replay->rank)
            return rank;
    return nullptr;
}

/* Whether the router would send this engine such a call. */
static bool applies(const struct warm_replay *replay)
{
    const struct upstream *engine = replay->engine;
    const struct warm_prefix *prefix = replay->walk.prefix;
    if (replay->walk.caller && replay->credentials->has_several_tenants &&
        replay->router->config.isolation == ISOLATION_STRICT &&
        !(engine->salted_apis >> prefix->api & 1))
        return false;
    struct str model = buf_str(&prefix->model), adapter = model;
    str_cut(&adapter, ':');
    for (size_t i = 0; i < engine->model_count; i++)
        if (str_equal(engine->models[i]->name, model) ||
            str_equal(engine->models[i]->name, adapter))
            return true;
    return !model.len;
}

/* Edits and keys the body as a lane would a client's, so that their prompts are the same. */
static int prepare_call(struct warm_replay *replay, struct error *error)
{
    const struct warm_prefix *prefix = replay->walk.prefix;
    const struct api_key *caller = replay->walk.caller;
    struct jreader *reader = replay->router->jreader;
    struct buf *text = &replay->body;
    struct splice_plan plan = {};
    struct salt salt;
    buf_clear(text);
    buf_put(text, buf_str(&prefix->body));
    const struct jvalue *body = splice_begin(&plan, replay->source->splices, prefix->api, text,
                                             jreader_skim(reader, text, error), reader, error);
    if (!body)
        return -1;
    if (!caller) {
        key_build(&replay->key, prefix->api, body);
    } else if (!salt_make(&salt, buf_str(&replay->credentials->salt_secret), caller->tenant, body,
                          error)) {
        key_build_salted(&replay->key, prefix->api, body, salt_text(&salt));
        salt_splice(text, body, &salt);
    } else {
        return -1;
    }
    splice_finish(&plan, text);
    return text->failed ? error_set(error, "out of memory") : 0;
}

/* One line for each replay is enough to find the cause. */
static void note_failure(struct warm_replay *replay, const struct error *error)
{
    if (!replay->failed++)
        log_warn("worker %s did not load line %zu of %s: %s", replay->engine->name,
                 replay->walk.prefix->line, replay->source->path, error->message);
}

static void note_loaded(struct warm_replay *replay, const struct upstream *rank)
{
    struct fleet *fleet = replay->router->fleet;
    struct key *key = &replay->key;
    if (!fleet->knows_blocks)
        key_thin(key);
    int64_t now_us = fleet_lock(fleet);
    route_remote_sent(fleet->route, rank->number, key->blocks, key->count);
    fleet_unlock(fleet, now_us);
    sharing_sent(replay->router->sharing, rank, key);
    replay->loaded++;
}

static void on_reply(struct http_get *call)
{
    struct warm_replay *replay = CONTAINER_OF(call, struct warm_replay, call);
    const struct upstream *rank = find_rank(replay);
    struct error error;
    if (call->status == 200 && rank) {
        note_loaded(replay, rank);
    } else {
        /* Not its body, which may quote the prompt. */
        if (call->status < 0)
            error_set(&error, "%s", call->fetch.problem ? call->fetch.problem : "out of memory");
        else
            error_set(&error, "status %d", call->status);
        note_failure(replay, &error);
    }
    /* Without a connection the next call waits for a tick, or a moment's trouble would fail the
     * whole file. Without memory this is called from inside the start. */
    if (call->fetch.reached && call->status != UV_ENOMEM)
        send_next(replay);
}

static void start_call(struct warm_replay *replay)
{
    struct buf headers = {};
    buf_put(&headers, HTTP_TYPE_JSON);
    buf_put(&headers, buf_str(&replay->credentials->worker_key_header));
    if (replay->walk.prefix->api == API_MESSAGES)
        buf_put(&headers, STR("anthropic-version: 2023-06-01\r\n"));
    if (replay->walk.caller)
        headers_put_tenant(&headers, replay->walk.caller->tenant_id);
    ranks_put_header(&headers, find_rank(replay));
    http_post_start(&replay->call, replay->pool, api_path(replay->walk.prefix->api),
                    buf_str(&headers), buf_str(&replay->body), replay->source->timeout_us,
                    on_reply);
    buf_free(&headers);
}

/* ---- The replay ---- */

static void hold_back(struct warm_replay *replay, bool held)
{
    struct fleet *fleet = replay->router->fleet;
    int64_t now_us = fleet_lock(fleet);
    if (replay->engine->is_warming != held) {
        replay->engine->is_warming = held;
        fleet_review(fleet, now_us);
    }
    fleet_unlock(fleet, now_us);
}

void warm_stop(struct warm_replay *replay)
{
    http_get_cancel(&replay->call);
    warm_walk_end(&replay->walk);
    warm_file_release(replay->file);
    credentials_release(replay->credentials);
    buf_free(&replay->body);
    key_free(&replay->key);
    replay->file = nullptr;
    replay->credentials = nullptr;
    replay->owed = false;
}

static void finish(struct warm_replay *replay, bool in_time)
{
    log_write(in_time && !replay->failed ? LOG_LEVEL_INFO : LOG_LEVEL_WARN,
              "worker %s is warmed in %.1f s: %zu loaded, %zu failed%s", replay->engine->name,
              (double)(clock_now_us() - replay->began_us) / SECOND_US, replay->loaded,
              replay->failed, in_time ? "" : ", and --warm-timeout cut the rest");
    warm_stop(replay);
    hold_back(replay, false);
}

/* Each rank gets a prefix before any gets the next, so the file's first lines come first. */
static void send_next(struct warm_replay *replay)
{
    struct error error;
    if (replay->body.len) {
        replay->rank++;
        if (find_rank(replay)) {
            start_call(replay);
            return;
        }
    }
    replay->rank = 0;
    while (warm_walk_next(&replay->walk)) {
        if (!applies(replay))
            continue;
        if (!prepare_call(replay, &error)) {
            start_call(replay);
            return;
        }
        note_failure(replay, &error);
    }
    finish(replay, true);
}

static void begin(struct warm_replay *replay)
{
    struct router *router = replay->router;
    refresh_source(replay->source, router->credentials);
    replay->owed = false;
    replay->version = replay->source->version;
    replay->file = warm_file_hold(replay->source->file);
    replay->credentials = credentials_hold(router->credentials);
    replay->began_us = clock_now_us();
    replay->loaded = replay->failed = 0;
    /* It is the router that is new: the engine may be serving others, and be warm already. */
    if (router->phase == ROUTER_STARTING)
        hold_back(replay, false);
    if (warm_walk_begin(&replay->walk, replay->file,
                        config_isolates(&router->config) ? replay->credentials : nullptr))
        finish(replay, true);
}

void warm_init(struct warm_replay *replay, struct warm_source *source, struct router *router,
               struct upstream *engine, struct http_pool *pool)
{
    *replay = (struct warm_replay){source, router, engine, pool, .owed = source->path != nullptr};
    engine->is_warming = replay->owed;
}

void warm_again(struct warm_replay *replay)
{
    if (!replay->source->path)
        return;
    warm_stop(replay);
    replay->owed = true;
    hold_back(replay, true);
}

bool warm_is_pending(const struct warm_replay *replay)
{
    if (!replay->owed)
        return replay->file != nullptr;
    struct fleet *fleet = replay->router->fleet;
    int64_t now_us = fleet_lock(fleet);
    bool passing = replay->engine->health.passing;
    fleet_unlock(fleet, now_us);
    return passing;
}

/* The engine has traffic already, so it is not held back for a new file. */
static void follow_source(struct warm_replay *replay)
{
    struct warm_source *source = replay->source;
    if (source->path && clock_now_us() - source->checked_us >= SECOND_US)
        refresh_source(source, replay->router->credentials);
    replay->owed |= !replay->file && replay->version != source->version;
}

void warm_tick(struct warm_replay *replay)
{
    follow_source(replay);
    if (!warm_is_pending(replay))
        return;
    if (replay->owed)
        begin(replay);
    if (!replay->file)
        return;
    if (clock_now_us() - replay->began_us >= replay->source->timeout_us)
        finish(replay, false);
    else if (!http_get_is_running(&replay->call))
        send_next(replay);
}
