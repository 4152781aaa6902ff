#include "router/front/lane.h"

#include <stdlib.h>

#include "common/log.h"
#include "router/front/intake.h"
#include "router/upstream/relay.h"

enum { TURN_WAIT_MS = 2 };

static void on_inbox(uv_async_t *async)
{
    struct lane *lane = CONTAINER_OF(async, struct lane, inbox.async);
    struct fleet *fleet = lane->router->fleet;
    struct list released;
    list_init(&released);
    int64_t now_us = fleet_lock(fleet);
    LIST_EACH (link, &lane->inbox.released) {
        list_remove(link);
        list_append(&released, link);
    }
    fleet_unlock(fleet, now_us);

    LIST_EACH (link, &released) {
        list_remove(link);
        relay_resume(CONTAINER_OF(link, struct placement, link));
    }
}

/* Leaves the loop with nothing to wait for. */
static void shut(struct lane *lane)
{
    struct fleet *fleet = lane->router->fleet;
    if (lane->server)
        http_server_close(lane->server);
    semantic_close_lane(lane->router->semantic, lane->number);
    int64_t now_us = fleet_lock(fleet);
    FLEET_EACH (worker, fleet)
        http_pool_clear(lane_pool(lane, worker));
    LIST_EACH (link, &fleet->retired)
        http_pool_clear(lane_pool(lane, CONTAINER_OF(link, struct upstream, retired)));
    fleet_unlock(fleet, now_us);
    /* Not closed yet: other threads may still signal them until this one has been joined. */
    uv_unref((uv_handle_t *)&lane->inbox.async);
    uv_unref((uv_handle_t *)&lane->steer);
    lane->server = nullptr;
}

static void on_steer(uv_async_t *steer)
{
    struct lane *lane = CONTAINER_OF(steer, struct lane, steer);
    enum router_phase phase = lane->phase;
    struct credentials *newer = atomic_exchange(&lane->newer_credentials, nullptr);
    if (newer) {
        credentials_release(lane->credentials);
        lane->credentials = newer;
    }
    if (phase == ROUTER_LEAVING)
        http_server_end_keep_alive(lane->server);
    else if (phase == ROUTER_DRAINING)
        http_server_drain(lane->server);
    else if (phase == ROUTER_STOPPING)
        shut(lane);
}

static void *run(void *lane)
{
    uv_run(&((struct lane *)lane)->loop, UV_RUN_DEFAULT);
    return nullptr;
}

void lane_enter(struct lane *lane, enum router_phase phase)
{
    lane->phase = phase;
    uv_async_send(&lane->steer);
    if (phase != ROUTER_READY)
        return;
    int code = pthread_create(&lane->thread, nullptr, run, lane);
    if (code) {
        log_error("cannot start a thread: %s", strerror(code));
        exit(1);
    }
    lane->started = true;
}

void lane_give_credentials(struct lane *lane, struct credentials *credentials)
{
    credentials_release(atomic_exchange(&lane->newer_credentials, credentials_hold(credentials)));
    uv_async_send(&lane->steer);
}

void lane_close(struct lane *lane)
{
    if (lane->started)
        pthread_join(lane->thread, nullptr);
    else
        shut(lane);
    uv_close((uv_handle_t *)&lane->inbox.async, nullptr);
    uv_close((uv_handle_t *)&lane->steer, nullptr);
    uv_run(&lane->loop, UV_RUN_DEFAULT);
    uv_loop_close(&lane->loop);
    jreader_free(lane->jreader);
    credentials_release(lane->credentials);
    credentials_release(lane->newer_credentials);
}

int lane_open(struct lane *lane, struct router *router, struct sockaddr_storage *address,
              struct error *error)
{
    lane->router = router;
    lane->number = (size_t)(lane - router->lanes);
    lane->retry_credit = RELAY_RETRY_CREDIT_MAX;
    arc4random_buf(&lane->random, sizeof lane->random);
    int status = uv_loop_init(&lane->loop);
    if (status)
        return error_set(error, "cannot start an event loop: %s", uv_strerror(status));
    lane->credentials = credentials_hold(router->credentials);
    list_init(&lane->inbox.released);
    uv_async_init(&lane->loop, &lane->inbox.async, on_inbox);
    uv_async_init(&lane->loop, &lane->steer, on_steer);

    const struct http_server_config server = {
        .on_call = intake_call,
        .on_head = router->config.api_keys ? intake_admit : nullptr,
        .context = lane,
        .tls = router->server_tls,
        .body_bytes_max = (size_t)router->config.body_mib_max * MIB,
        .budget = &router->budget,
        .turn_wait_ms = TURN_WAIT_MS,
        .head_timeout_us = router->config.head_timeout_us,
        .stall_timeout_us = router->config.stall_timeout_us,
    };
    if ((lane->jreader = jreader_new()))
        lane->server = http_server_start(&lane->loop, address, lane->number > 0, &server, error);
    else
        error_set(error, "out of memory");
    if (!lane->server)
        lane_close(lane);
    return lane->server ? 0 : -1;
}

struct http_pool *lane_pool(struct lane *lane, struct upstream *worker)
{
    struct http_pool *pool = &worker->pools[lane->number];
    if (!pool->loop) {
        http_pool_init(pool, &lane->loop, &worker->url, lane->router->config.connect_timeout_us);
        pool->tls = worker->url.secure ? lane->router->client_tls : nullptr;
    }
    return pool;
}
