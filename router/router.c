/* The router's life: start, become ready, drain, stop. */
#include "router/router.h"

#include <stdlib.h>

#include "common/clock.h"
#include "common/log.h"
#include "proto/address.h"
#include "router/front/admin.h"
#include "router/front/lane.h"
#include "router/insight/insight.h"
#include "router/reload.h"
#include "router/upstream/monitor.h"
#include "router/upstream/sharing.h"

static void enter(struct router *router, enum router_phase phase)
{
    router->phase = phase;
    router->phase_began_us = clock_now_us();
    for (size_t i = 0; i < router->lane_count; i++)
        lane_enter(&router->lanes[i], phase);
    if (phase == ROUTER_STOPPING)
        uv_stop(&router->loop);
}

static bool knows_fleet(const struct router *router)
{
    FLEET_EACH (worker, router->fleet)
        if (!monitor_has_probed(worker->monitor))
            return false;
    return sharing_has_loaded(router->sharing);
}

static void advance(struct router *router)
{
    const struct config *config = &router->config;
    /* The time for the first probes runs from when there are workers to probe. */
    if (router->phase == ROUTER_STARTING && !membership_has_listed(&router->membership)) {
        router->phase_began_us = clock_now_us();
        return;
    }
    int64_t spent_us = clock_now_us() - router->phase_began_us;
    if (router->phase == ROUTER_STARTING &&
        (knows_fleet(router) || spent_us > config->health_timeout_us)) {
        log_info("ready");
        enter(router, ROUTER_READY);
    } else if (router->phase == ROUTER_LEAVING && spent_us >= config->drain_delay_us) {
        enter(router, ROUTER_DRAINING);
    } else if (router->phase == ROUTER_DRAINING &&
               (!router->budget.connections || spent_us >= config->drain_timeout_us)) {
        enter(router, ROUTER_STOPPING);
    }
}

static void on_tick(uv_timer_t *tick)
{
    struct router *router = tick->data;
    FLEET_EACH (worker, router->fleet)
        monitor_tick(worker->monitor);
    if (rotation_has_happened(&router->rotation, &router->config,
                              router->config.reload_interval_us))
        reload_from_sources(router);
    reload_tidy(router);
    semantic_tick(router->semantic);
    advance(router);
}

static void on_hangup(uv_signal_t *handle, int)
{
    reload_from_sources(handle->data);
}

static void on_signal(uv_signal_t *handle, int number)
{
    struct router *router = handle->data;
    if (router->phase != ROUTER_READY) {
        enter(router, ROUTER_STOPPING);
        return;
    }
    log_info("draining on SIG%s; another signal stops at once", sigabbrev_np(number));
    enter(router, ROUTER_LEAVING);
    advance(router);
}

static int open_lanes(struct router *router, struct error *error)
{
    size_t lanes = router->lanes_wanted;
    struct sockaddr_storage address;
    if (address_parse(&address, router->config.listen, error))
        return error_wrap(error, "--listen");
    if (!(router->lanes = calloc(lanes, sizeof *router->lanes)))
        return error_set(error, "out of memory");
    for (; router->lane_count < lanes; router->lane_count++)
        if (lane_open(&router->lanes[router->lane_count], router, &address, error))
            return -1;
    char text[ADDRESS_TEXT_BYTES];
    log_info("listening on %s with %zu threads", address_format(&address, text), lanes);
    return 0;
}

static int start(struct router *router, struct error *error)
{
    const struct config *config = &router->config;
    router->lanes_wanted = config->threads ? (size_t)config->threads : uv_available_parallelism();
    if (config->body_mib_max > config->buffer_mib_max)
        return error_set(error, "--max-body-mib may not be above --max-buffer-mib");
    router->budget.body_bytes_max = (size_t)config->buffer_mib_max * MIB;
    router->budget.connections_max = (size_t)config->connections_max;
    if (!(router->jreader = jreader_new()) || !(router->fleet = fleet_new(&router->loop, config)))
        return error_set(error, "out of memory");
    if (!(router->insight = insight_new(config->prices, (size_t)config->recent_requests,
                                        router->fleet->route, error)))
        return -1;
    router->warm = (struct warm_source){
        .path = config->warm, .timeout_us = config->warm_timeout_us, .splices = &config->splices};
    rotation_has_happened(&router->rotation, config, config->reload_interval_us);
    if (reload_apply(router, config, error) ||
        warm_source_open(&router->warm, router->credentials, error) ||
        membership_init(&router->membership, router, &config->membership, error) ||
        semantic_open(&router->semantic, &config->semantic, router->lanes_wanted, config->ca_file,
                      config->tls_verify, error))
        return -1;
    /* Files are read above this line, and sockets opened below it. */
    if (config->only_check)
        return reload_check_rest(config, error);
    if ((config->redis && !(router->sharing = sharing_start(router, error))) ||
        open_lanes(router, error) || admin_start(router, error))
        return -1;

    membership_start(&router->membership);
    router->phase_began_us = clock_now_us();
    uv_signal_start(&router->signals[0], on_signal, SIGTERM);
    uv_signal_start(&router->signals[1], on_signal, SIGINT);
    uv_signal_start(&router->signals[2], on_hangup, SIGHUP);
    uv_timer_start(&router->tick, on_tick, 0, MONITOR_TICK_US / MILLISECOND_US);
    return 0;
}

/* Undoes as much as start() did. */
static void stop(struct router *router)
{
    for (size_t i = 0; i < router->lane_count; i++)
        lane_close(&router->lanes[i]);
    if (router->admin)
        http_server_close(router->admin);
    membership_stop(&router->membership);
    sharing_stop(router->sharing);
    if (router->fleet) {
        FLEET_EACH (worker, router->fleet)
            monitor_stop(worker->monitor);
        fleet_close(router->fleet);
    }
    uv_close((uv_handle_t *)&router->tick, nullptr);
    for (size_t i = 0; i < COUNT(router->signals); i++)
        uv_close((uv_handle_t *)&router->signals[i], nullptr);
    uv_run(&router->loop, UV_RUN_DEFAULT);
    uv_loop_close(&router->loop);

    membership_free(&router->membership);
    sharing_free(router->sharing);
    insight_free(router->insight);
    if (router->fleet)
        fleet_free(router->fleet);
    free(router->lanes);
    semantic_free(router->semantic);
    warm_source_close(&router->warm);
    jreader_free(router->jreader);
    credentials_release(router->credentials);
    tls_context_free(router->server_tls);
    tls_context_free(router->client_tls);
}

int router_run(struct router *router, struct error *error)
{
    int status = uv_loop_init(&router->loop);
    if (status)
        return error_set(error, "cannot start an event loop: %s", uv_strerror(status));
    uv_timer_init(&router->loop, &router->tick);
    router->tick.data = router;
    for (size_t i = 0; i < COUNT(router->signals); i++) {
        uv_signal_init(&router->loop, &router->signals[i]);
        router->signals[i].data = router;
    }

    int result = start(router, error);
    if (!result && !router->config.only_check)
        uv_run(&router->loop, UV_RUN_DEFAULT);
    stop(router);
    return result;
}
