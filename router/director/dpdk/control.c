#include "router/director/dpdk/control.h"

#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/log.h"
#include "proto/address.h"
#include "proto/http_server.h"
#include "proto/prometheus.h"
#include "router/director/claim.h"
#include "router/director/probes.h"
#include "router/director/state.h"
#include "router/director/tally.h"

enum { TICK_MS = 25, SIGHTINGS_PER_TICK = 1024 };
constexpr int64_t ASK_UNKNOWN_US = 500 * MILLISECOND_US;
constexpr int64_t ASK_KNOWN_US = 10 * SECOND_US;
constexpr int64_t WARNING_GAP_US = 60 * SECOND_US;

struct control {
    const struct settings *settings;
    int argc;
    char **argv;
    struct lanes *lanes;
    struct shared *shared;

    uv_loop_t loop;
    uv_timer_t tick;
    uv_signal_t signals[3];
    struct http_server *admin;
    struct probes *probes;
    int state_file; /* -1 if there is none */

    struct roster roster;
    struct claim claim;
    bool has_started;   /* the roster has been complete */
    bool plan_is_stale; /* the lanes have yet to be given a change */
    int64_t ask_due_us[FLOWS_BACKENDS], warning_due_us;
    uint64_t truncated;
};

static bool is_able(const struct control *control)
{
    return control->has_started && roster_takes_flows(&control->roster);
}

static bool may_warn(struct control *control, int64_t now_us)
{
    if (now_us < control->warning_due_us)
        return false;
    control->warning_due_us = now_us + WARNING_GAP_US;
    return true;
}

static void hear(struct control *control, const struct sighting *sighting, int64_t now_us)
{
    const struct site *site = &control->shared->site;
    if (!ip_equal(&sighting->ip, &site->vip)) {
        control->plan_is_stale |= roster_hear(&control->roster, sighting, now_us);
        return;
    }
    char text[INET6_ADDRSTRLEN];
    const struct backend *backend = roster_find_mac(&control->roster, &sighting->mac);
    if (!backend)
        claim_hear_rival(&control->claim, &site->vip_mac, &sighting->mac, is_able(control), now_us);
    else if (may_warn(control, now_us))
        log_warn("backend %s answers for the VIP itself; there, keep the VIP on lo alone%s",
                 site_format_ip(site, &backend->ip, text),
                 site->is_v6 ? "" : ", and set arp_ignore=1 and arp_announce=2");
}

static void hear_lanes(struct control *control, int64_t now_us)
{
    struct sighting sighting;
    for (size_t lane = 0; lane < control->shared->plans.lane_count; lane++)
        for (size_t i = 0; i < SIGHTINGS_PER_TICK && lanes_hear(control->lanes, lane, &sighting);
             i++)
            hear(control, &sighting, now_us);
}

static void ask(struct control *control, const struct ip_address *ip)
{
    struct frame frame = {(uint8_t[FRAME_ROOM_MIN]){}, 0};
    neighbour_ask(&control->shared->site, ip, &frame);
    lanes_send(control->lanes, &frame);
}

static void ask_neighbours(struct control *control, int64_t now_us)
{
    bool asked = false;
    for (size_t i = 0; i < FLOWS_BACKENDS; i++) {
        const struct backend *backend = &control->roster.backends[i];
        if (!backend->is_listed || now_us < control->ask_due_us[i])
            continue;
        bool is_urgent = !backend->has_mac && backend->health != BACKEND_UNREACHABLE;
        control->ask_due_us[i] = now_us + (is_urgent ? ASK_UNKNOWN_US : ASK_KNOWN_US);
        ask(control, &backend->ip);
        asked = true;
    }
    /* The VIP's holder answers this, and so does a backend that is set up wrongly. */
    if (asked)
        ask(control, &control->shared->site.vip);
}

static void warn_of_faults(struct control *control, int64_t now_us)
{
    uint64_t truncated = tally_outcome(control->shared, OUTCOME_TRUNCATED);
    if (truncated > control->truncated && may_warn(control, now_us))
        log_warn("frames arrive cut short; check --mtu, and under af_packet turn off merging with "
                 "`ethtool -K INTERFACE gro off lro off`");
    control->truncated = truncated;
}

static void publish(struct control *control)
{
    struct plan *plan = plans_draft(&control->shared->plans);
    if (!plan)
        return;
    roster_write_plan(&control->roster, plan);
    plan->holds_vip = control->claim.holds;
    plans_publish(&control->shared->plans);
    control->plan_is_stale = false;
}

static void on_tick(uv_timer_t *tick)
{
    struct control *control = tick->data;
    int64_t now_us = clock_now_us();
    bool held = control->claim.holds;
    control->shared->now_s = (uint32_t)(now_us / SECOND_US);
    hear_lanes(control, now_us);
    /* Before the start below, which gives a holder's answer one more tick to come. */
    bool announces = claim_tick(&control->claim, is_able(control), now_us);
    if (held != control->claim.holds) {
        log_info(held ? "standing by: another director holds the VIP" : "holding the VIP");
        control->plan_is_stale = true;
    }
    if (!control->has_started && roster_is_complete(&control->roster, now_us)) {
        log_info("ready");
        control->has_started = true;
    }
    if (control->has_started && control->plan_is_stale)
        publish(control);
    if (announces) {
        struct frame frame = {(uint8_t[FRAME_ROOM_MIN]){}, 0};
        neighbour_announce(&control->shared->site, &frame);
        lanes_send(control->lanes, &frame);
    }
    ask_neighbours(control, now_us);
    probes_tick(control->probes, now_us);
    warn_of_faults(control, now_us);
}

static void on_health_change(void *context, struct backend *backend)
{
    struct control *control = context;
    control->plan_is_stale = true;
    /* One that is back may be another machine. */
    if (backend->health == BACKEND_READY)
        control->ask_due_us[backend - control->roster.backends] = 0;
}

static void on_hangup(uv_signal_t *handle, int)
{
    struct control *control = handle->data;
    struct settings settings;
    struct error error;
    bool failed = settings_read(&settings, control->argc, control->argv, &error) != OPTIONS_RUN;
    const struct site *site = &control->shared->site;
    if (!failed && (!ip_equal(&settings.site.vip, &site->vip) || settings.site.port != site->port ||
                    !ip_equal(&settings.site.address, &site->address)))
        failed = error_set(&error, "changing --vip or --address takes a restart");
    if (failed) {
        log_error("the reload failed, and changed nothing: %s", error.message);
        return;
    }
    roster_list(&control->roster, settings.backends, settings.backend_count);
    probes_tick(control->probes, clock_now_us());
    control->plan_is_stale = true;
    log_info("reloaded %zu backends", settings.backend_count);
}

static void on_stop_signal(uv_signal_t *handle, int number)
{
    log_info("stopping on SIG%s", sigabbrev_np(number));
    uv_stop(handle->loop);
}

static void reply_with_metrics(struct http_call *call, const struct control *control)
{
    struct buf body = {};
    tally_put_metrics(&body, control->shared, &control->roster, control->claim.holds,
                      port_missed(control->lanes->port));
    if (body.failed)
        http_reply(call, 503, HTTP_TYPE_TEXT, STR("out of memory\n"));
    else
        http_reply(call, 200, PROMETHEUS_CONTENT_TYPE, buf_str(&body));
    buf_free(&body);
}

static void on_call(struct http_call *call, void *context)
{
    const struct control *control = context;
    struct str path = call->head->path;
    if (str_is(path, "/metrics"))
        reply_with_metrics(call, control);
    else if (str_is(path, "/healthz") || (str_is(path, "/readyz") && is_able(control)))
        http_reply(call, 200, HTTP_TYPE_TEXT, STR("ok\n"));
    else if (str_is(path, "/readyz"))
        http_reply(call, 503, HTTP_TYPE_TEXT, STR("waiting for the backends\n"));
    else
        http_reply(call, 404, HTTP_TYPE_TEXT, STR("try /healthz, /readyz or /metrics\n"));
}

static int take_state(struct control *control, struct error *error)
{
    struct shared *shared = control->shared;
    const char *path = control->settings->state_path;
    if ((control->state_file = state_open(path, error)) < 0)
        return error_wrap(error, "--state");
    struct error fault;
    if (state_take(control->state_file, &shared->site, &shared->flows, &control->roster, &fault))
        log_warn("not using the flows in %s: %s", path, fault.message);
    /* The flows need their backends' MACs from the first packet on. */
    publish(control);
    return 0;
}

static int start(struct control *control, struct error *error)
{
    const struct settings *settings = control->settings;
    control->probes =
        probes_new(&control->loop, settings, &control->roster, on_health_change, control);
    if (!control->probes)
        return error_set(error, "out of memory");

    struct sockaddr_storage address = settings->admin;
    const struct http_server_config config = {
        .on_call = on_call, .context = control, .body_bytes_max = KIB};
    if (!(control->admin = http_server_start(&control->loop, &address, false, &config, error)))
        return error_wrap(error, "--admin");
    char text[ADDRESS_TEXT_BYTES];
    log_info("admin port on %s", address_format(&address, text));

    /* Last of what can fail, since it empties the file. */
    if (*settings->state_path && take_state(control, error))
        return -1;
    roster_list(&control->roster, settings->backends, settings->backend_count);

    uv_signal_start(&control->signals[0], on_stop_signal, SIGTERM);
    uv_signal_start(&control->signals[1], on_stop_signal, SIGINT);
    uv_signal_start(&control->signals[2], on_hangup, SIGHUP);
    uv_timer_start(&control->tick, on_tick, 0, TICK_MS);
    return 0;
}

struct control *control_new(const struct settings *settings, int argc, char **argv,
                            struct lanes *lanes, struct error *error)
{
    struct control *control = calloc(1, sizeof *control);
    int status = control ? uv_loop_init(&control->loop) : UV_ENOMEM;
    if (status) {
        free(control);
        error_set(error, "cannot start an event loop: %s", uv_strerror(status));
        return nullptr;
    }
    control->settings = settings;
    control->state_file = -1;
    control->argc = argc;
    control->argv = argv;
    control->lanes = lanes;
    control->shared = lanes->shared;
    uv_timer_init(&control->loop, &control->tick);
    control->tick.data = control;
    for (size_t i = 0; i < COUNT(control->signals); i++) {
        uv_signal_init(&control->loop, &control->signals[i]);
        control->signals[i].data = control;
    }
    if (!start(control, error))
        return control;
    control_free(control);
    return nullptr;
}

void *control_run(void *argument)
{
    struct control *control = argument;
    uv_run(&control->loop, UV_RUN_DEFAULT);
    control->shared->is_stopping = true;
    return nullptr;
}

int control_leave_state(const struct control *control, struct error *error)
{
    const struct shared *shared = control->shared;
    if (control->state_file >= 0 &&
        state_put(control->state_file, &shared->site, &shared->flows, &control->roster, error))
        return error_wrap(error, "--state: %s", control->settings->state_path);
    return 0;
}

static void close_handle(uv_handle_t *handle, void *control)
{
    if (handle->data == control)
        uv_close(handle, nullptr);
}

void control_free(struct control *control)
{
    uv_walk(&control->loop, close_handle, control);
    if (control->admin)
        http_server_close(control->admin);
    if (control->probes)
        probes_close(control->probes);
    uv_run(&control->loop, UV_RUN_DEFAULT);
    uv_loop_close(&control->loop);
    probes_free(control->probes);
    if (control->state_file >= 0)
        close(control->state_file);
    free(control);
}
