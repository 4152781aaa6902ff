#include "router/membership.h"

#include <stdlib.h>

#include "common/clock.h"
#include "common/log.h"
#include "proto/prometheus.h"
#include "router/reload.h"
#include "router/upstream/monitor.h"
#include "router/upstream/sharing.h"

/* ---- From members to workers ---- */

/* Under the lock. A name without addresses may be the resolver's mistake, so a worker outlives it
 * for as long as it answers. */
static void mark_worker(struct fleet *fleet, const struct source *source,
                        const struct member *member)
{
    struct upstream *worker = fleet_find(fleet, member->identity);
    if (!worker || worker->is_found || strcmp(worker->url.address, member->address) != 0 ||
        worker->url.secure != member->is_secure || (source->is_denied && !worker->health.passing))
        return;
    worker->is_found = true;
    worker->source = source;
    worker->is_withheld = member->state == MEMBER_UNREADY;
}

static void mark_workers(struct membership *membership)
{
    struct fleet *fleet = membership->router->fleet;
    int64_t now_us = fleet_lock(fleet);
    membership->demand.expects_models = true;
    FLEET_EACH_ENGINE (worker, fleet)
        worker->is_found = false;
    for (size_t i = 0; i < membership->source_count; i++) {
        const struct source *source = membership->sources[i];
        for (size_t j = 0; j < members_count(&source->members); j++)
            mark_worker(fleet, source, &members_of(&source->members)[j]);
    }
    fleet_review(fleet, now_us);
    fleet_unlock(fleet, now_us);
}

/* It is named by its address. One of a DNS name keeps that name for Host and for its certificate.
 */
static struct upstream *new_worker(const struct source *source, const struct member *member,
                                   size_t lanes, struct error *error)
{
    struct buf url = {};
    buf_printf(&url, member_family(member) == IP_FAMILY_6 ? "%s://[%s]:%d%s" : "%s://%s:%d%s",
               member->is_secure ? "https" : "http", member->address, member->port,
               source->url ? source->url->path : "");
    struct upstream *worker = upstream_new(buf_cstr(&url), lanes, error);
    buf_free(&url);
    if (!worker)
        return nullptr;
    upstream_set_identity(worker, member->identity);
    worker->source = source;
    if (!upstream_set_server(worker, member->address, source->url ? source->url : &worker->url,
                             error))
        return worker;
    upstream_free(worker);
    return nullptr;
}

static int add_worker(struct router *router, const struct source *source,
                      const struct member *member, struct error *error)
{
    const struct config *config = &router->config;
    if (router->fleet->worker_count + router->fleet->retired_count >= ROUTE_WORKERS_MAX)
        return error_set(error, "there are more than %d workers", ROUTE_WORKERS_MAX);
    if (member->is_secure && !router->client_tls &&
        !(router->client_tls = tls_context_for_client(config->ca_file, config->tls_verify, error)))
        return -1;
    struct upstream *worker = new_worker(source, member, router->lanes_wanted, error);
    if (!worker)
        return -1;
    if (monitor_new(router, worker)) {
        upstream_free(worker);
        return error_set(error, "out of memory");
    }
    fleet_add(router->fleet, worker);
    sharing_load(router->sharing, worker);
    monitor_tick(worker->monitor);
    return 0;
}

static int add_workers(struct membership *membership, struct error *error)
{
    struct router *router = membership->router;
    for (size_t i = 0; i < membership->source_count; i++) {
        const struct source *source = membership->sources[i];
        for (size_t j = 0; !source->is_denied && j < members_count(&source->members); j++) {
            const struct member *member = &members_of(&source->members)[j];
            if (member->state == MEMBER_READY && !fleet_find(router->fleet, member->identity) &&
                add_worker(router, source, member, error))
                return -1;
        }
    }
    return 0;
}

static void reconcile(struct membership *membership)
{
    struct router *router = membership->router;
    mark_workers(membership);
    FLEET_EACH_ENGINE (worker, router->fleet) {
        if (!worker->source || worker->is_found)
            continue;
        /* Whatever comes back under this identity is a new process. */
        UPSTREAM_EACH_RANK (rank, worker)
            sharing_forget(router->sharing, rank);
        reload_retire(router, worker);
    }
    struct error shortfall = {""};
    if (add_workers(membership, &shortfall) && !*membership->shortfall.message)
        log_error("some discovered workers are left out: %s", shortfall.message);
    membership->shortfall = shortfall;
}

/* Runs after each batch of I/O, so that no change and no waiting call waits for a tick. */
static void on_io_done(uv_check_t *after_io)
{
    struct membership *membership = CONTAINER_OF(after_io, struct membership, after_io);
    bool has_changed = false;
    for (size_t i = 0; i < membership->source_count; i++) {
        has_changed |= membership->sources[i]->has_changed;
        membership->sources[i]->has_changed = false;
    }
    if (has_changed)
        reconcile(membership);
    demand_release(&membership->demand);
}

/* The worker of a source's member, or null for its further addresses. Another source may have
 * brought it. */
static struct upstream *worker_at(const struct fleet *fleet, const struct source *source, size_t i)
{
    const struct member *members = members_of(&source->members);
    bool is_first = !i || members[i - 1].identity != members[i].identity;
    return is_first ? fleet_find(fleet, members[i].identity) : nullptr;
}

/* Under the lock. Whether all that the source has to offer is known, and some of it serves. */
static bool is_serving(const struct fleet *fleet, const struct source *source)
{
    bool serves = false;
    for (size_t i = 0; i < members_count(&source->members); i++) {
        const struct upstream *worker = worker_at(fleet, source, i);
        if (!worker)
            continue;
        if (!monitor_has_probed(worker->monitor))
            return false;
        serves |= worker->health.passing && !worker->is_withheld;
    }
    return serves;
}

static void on_tick(uv_timer_t *tick)
{
    struct membership *membership = CONTAINER_OF(tick, struct membership, tick);
    struct fleet *fleet = membership->router->fleet;
    bool is_unsettled = *membership->shortfall.message, expects_models = false;
    for (size_t i = 0; i < membership->source_count; i++)
        is_unsettled |= membership->sources[i]->is_denied;
    if (is_unsettled)
        reconcile(membership);

    int64_t now_us = fleet_lock(fleet);
    for (size_t i = 0; i < membership->source_count && !expects_models; i++)
        expects_models = !is_serving(fleet, membership->sources[i]);
    membership->demand.expects_models = expects_models;
    fleet_unlock(fleet, now_us);
}

/* ---- Its life ---- */

static int add_sources(struct membership *membership, const struct option_list *given,
                       typeof(source_for_name) *source_for, struct error *error)
{
    for (size_t i = 0; i < given->count; i++) {
        struct source *source =
            source_for(given->items[i], &membership->settings->discovery, error);
        if (!source)
            return -1;
        membership->sources[membership->source_count++] = source;
        for (size_t j = 0; j < i; j++)
            if (!strcmp(given->items[j], source->name))
                return error_set(error, "%s is listed twice", source->name);
    }
    return 0;
}

int membership_init(struct membership *membership, struct router *router,
                    const struct membership_settings *settings, struct error *error)
{
    const struct discovery_settings *discovery = &settings->discovery;
    size_t count = discovery->services.count + discovery->names.count;
    /* A fixed list that is all down will not grow, and a balancer in front should hear so at once.
     */
    bool may_grow = count || !router->config.workers.count;
    *membership = (struct membership){.router = router, .settings = settings};
    demand_init(&membership->demand, router->fleet, may_grow ? settings->worker_wait_us : 0);
    if (!count && may_grow && !router->config.options.config_path)
        return error_set(error, "there are no workers; give each with --worker URL, or find them "
                                "with --k8s-service or --worker-dns");
    if (count && !(membership->sources = calloc(count, sizeof *membership->sources)))
        return error_set(error, "out of memory");
    if (add_sources(membership, &discovery->services, source_for_service, error))
        return error_wrap(error, "--k8s-service");
    if (add_sources(membership, &discovery->names, source_for_name, error))
        return error_wrap(error, "--worker-dns");
    return 0;
}

void membership_start(struct membership *membership)
{
    uv_loop_t *loop = &membership->router->loop;
    membership->started_us = clock_now_us();
    uv_check_init(loop, &membership->after_io);
    uv_check_start(&membership->after_io, on_io_done);
    uv_timer_init(loop, &membership->tick);
    uv_timer_start(&membership->tick, on_tick, 0, MONITOR_TICK_US / MILLISECOND_US);
    for (size_t i = 0; i < membership->source_count; i++)
        membership->sources[i]->kind->start(membership->sources[i], loop);
}

void membership_stop(struct membership *membership)
{
    if (!membership->started_us)
        return;
    for (size_t i = 0; i < membership->source_count; i++)
        membership->sources[i]->kind->stop(membership->sources[i]);
    uv_close((uv_handle_t *)&membership->after_io, nullptr);
    uv_close((uv_handle_t *)&membership->tick, nullptr);
}

void membership_free(struct membership *membership)
{
    for (size_t i = 0; i < membership->source_count; i++)
        membership->sources[i]->kind->free(membership->sources[i]);
    free(membership->sources);
}

bool membership_has_listed(const struct membership *membership)
{
    size_t answered = 0;
    for (size_t i = 0; i < membership->source_count; i++)
        answered += membership->sources[i]->has_answered;
    bool is_late =
        clock_now_us() - membership->started_us > membership->settings->discovery.timeout_us;
    return answered == membership->source_count ||
           (is_late && (answered || membership->router->config.workers.count));
}

/* ---- Reports ---- */

struct source_status {
    bool is_up;
    double age_seconds;
    size_t workers;
    const char *problem; /* or null */
};

static struct source_status status_of(const struct membership *membership,
                                      const struct source *source)
{
    struct source_status status = {
        .is_up = source->has_answered && !*source->failure.message,
        .age_seconds = (double)(clock_now_us() - source->heard_us) / SECOND_US,
    };
    for (size_t i = 0; i < members_count(&source->members); i++)
        status.workers += worker_at(membership->router->fleet, source, i) != nullptr;
    const char *problems[] = {source->failure.message, source->advice.message,
                              membership->shortfall.message,
                              source->has_answered ? "" : "it has yet to answer"};
    for (size_t i = 0; i < COUNT(problems) && !status.problem; i++)
        status.problem = *problems[i] ? problems[i] : nullptr;
    return status;
}

void membership_put_metrics(struct buf *out, struct membership *membership)
{
    static const struct {
        const char *name, *type, *help;
    } families[] = {
        {"warmpath_discovery_up", "gauge", "1 while the source is being followed."},
        {"warmpath_discovery_age_seconds", "gauge", "Since its workers were last confirmed."},
        {"warmpath_discovery_workers", "gauge", "Its workers in the fleet."},
        {"warmpath_discovery_failures_total", "counter", "Failed lists, watches and lookups."},
    };
    demand_put_metrics(out, &membership->demand);
    for (size_t i = 0; membership->source_count && i < COUNT(families); i++) {
        prometheus_family(out, families[i].name, families[i].type, families[i].help);
        for (size_t j = 0; j < membership->source_count; j++) {
            const struct source *source = membership->sources[j];
            struct source_status status = status_of(membership, source);
            const double values[COUNT(families)] = {
                status.is_up, status.age_seconds, (double)status.workers, (double)source->failures};
            prometheus_sample(out, families[i].name,
                              (const char *[]){"source", source->name, nullptr}, values[i]);
        }
    }
}

json_t *membership_describe(const struct membership *membership)
{
    json_t *sources = json_array();
    for (size_t i = 0; i < membership->source_count; i++) {
        const struct source *source = membership->sources[i];
        struct source_status status = status_of(membership, source);
        json_array_append_new(sources,
                              json_pack("{s:s,s:s,s:b,s:f,s:I,s:s?}", "source", source->name,
                                        "kind", source->kind->name, "up", status.is_up,
                                        "age_seconds", status.age_seconds, "workers",
                                        (json_int_t)status.workers, "problem", status.problem));
    }
    return json_pack("{s:I,s:o}", "demand", (json_int_t)membership->demand.waiting, "sources",
                     sources);
}
