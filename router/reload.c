#include "router/reload.h"

#include <stdlib.h>

#include "cluster/redis.h"
#include "common/log.h"
#include "proto/address.h"
#include "router/front/lane.h"
#include "router/upstream/monitor.h"
#include "router/upstream/sharing.h"

/* Everything is read into this first, so that a bad file changes nothing. */
struct staged {
    struct credentials *credentials;
    struct tls_context *server_tls, *client_tls;
    struct upstream **workers;
    size_t worker_count;
};

static bool is_all_listed(const struct fleet *fleet)
{
    FLEET_EACH_ENGINE (worker, fleet)
        if (worker->source)
            return false;
    return fleet->worker_count > 0;
}

static int stage_workers(struct staged *staged, struct router *router,
                         const struct option_list *urls, struct error *error)
{
    size_t newcomers = 0;
    /* A file that is read while it is being written must not empty the fleet. */
    if (!urls->count && is_all_listed(router->fleet))
        return error_set(error, "there would be no workers; give each with --worker URL");
    if (!urls->count)
        return 0;
    if (!(staged->workers = calloc(urls->count, sizeof *staged->workers)))
        return error_set(error, "out of memory");
    for (size_t i = 0; i < urls->count; i++) {
        struct upstream *worker = upstream_new(urls->items[i], router->lanes_wanted, error);
        if (!worker)
            return error_wrap(error, "worker number %zu", i + 1);
        staged->workers[staged->worker_count++] = worker;
        newcomers += !fleet_find(router->fleet, worker->identity);
        if (router->fleet->worker_count + router->fleet->retired_count + newcomers >
            ROUTE_WORKERS_MAX)
            return error_set(error, "there are more than %d workers", ROUTE_WORKERS_MAX);
        for (size_t j = 0; j < i; j++)
            if (staged->workers[j]->identity == worker->identity)
                return error_set(error, "%s is listed twice", worker->name);
        if (monitor_new(router, worker))
            return error_set(error, "out of memory");
    }
    return 0;
}

static int stage(struct staged *staged, struct router *router, const struct config *config,
                 struct error *error)
{
    if (!config->api_keys != !router->config.api_keys ||
        !config->tls_cert != !router->config.tls_cert)
        return error_set(error, "turning API keys or TLS on or off takes a restart");
    if (!config->tls_cert != !config->tls_key)
        return error_set(error, "--tls-cert and --tls-key go together");
    if (config->tls_cert &&
        !(staged->server_tls = tls_context_for_server(config->tls_cert, config->tls_key, error)))
        return -1;
    if (!(staged->credentials = credentials_read(config, error)) ||
        stage_workers(staged, router, &config->workers, error))
        return -1;

    /* Reading the system's authorities takes megabytes and tens of milliseconds. */
    bool dials_securely =
        config->ca_file || (config->redis && !strncasecmp(config->redis, "rediss:", 7));
    for (size_t i = 0; i < staged->worker_count; i++)
        dials_securely |= staged->workers[i]->url.secure;
    if (dials_securely)
        staged->client_tls = tls_context_for_client(config->ca_file, config->tls_verify, error);
    return dials_securely && !staged->client_tls ? -1 : 0;
}

static void adopt_tls(struct tls_context **current, struct tls_context **staged)
{
    if (*current && *staged)
        tls_context_replace(*current, *staged);
    else if (*staged)
        *current = *staged;
    *staged = nullptr;
}

static void commit(struct staged *staged, struct router *router)
{
    adopt_tls(&router->server_tls, &staged->server_tls);
    adopt_tls(&router->client_tls, &staged->client_tls);
    credentials_release(router->credentials);
    router->credentials = credentials_hold(staged->credentials);
    for (size_t i = 0; i < router->lane_count; i++)
        lane_give_credentials(&router->lanes[i], router->credentials);

    FLEET_EACH (worker, router->fleet)
        worker->is_listed = false;
    for (size_t i = 0; i < staged->worker_count; i++) {
        struct upstream *worker = fleet_find(router->fleet, staged->workers[i]->identity);
        if (!worker) {
            worker = staged->workers[i];
            staged->workers[i] = nullptr;
            fleet_add(router->fleet, worker);
            sharing_load(router->sharing, worker);
        }
        worker->is_listed = true;
    }
}

int reload_apply(struct router *router, const struct config *config, struct error *error)
{
    struct staged staged = {};
    int result = stage(&staged, router, config, error);
    if (!result)
        commit(&staged, router);
    credentials_release(staged.credentials);
    tls_context_free(staged.server_tls);
    tls_context_free(staged.client_tls);
    for (size_t i = 0; i < staged.worker_count; i++)
        if (staged.workers[i])
            upstream_free(staged.workers[i]);
    free(staged.workers);
    return result;
}

int reload_check_rest(const struct config *config, struct error *error)
{
    if (address_check_form(config->listen, error))
        return error_wrap(error, "--listen");
    if (address_check_form(config->admin, error))
        return error_wrap(error, "--admin");
    struct redis_server redis = {};
    bool is_bad = config->redis &&
                  redis_server_parse(&redis, config->redis, config->redis_password_file, error);
    redis_server_free(&redis);
    return is_bad ? error_wrap(error, "--redis") : 0;
}

void reload_from_sources(struct router *router)
{
    struct config config;
    struct error error;
    if (config_read(&config, router->argc, router->argv, &error) == OPTIONS_RUN &&
        !reload_apply(router, &config, &error))
        log_info("reloaded workers, keys and certificates");
    else
        log_error("the reload failed, and changed nothing: %s", error.message);
    config_free(&config);
}

/* Whether a worker that is no longer listed must stay, or a model would be without one while its
 * successors load. */
static bool is_still_needed(struct fleet *fleet, const struct upstream *leaving)
{
    bool some_load = false, has_successor = false;
    int64_t now_us = fleet_lock(fleet);
    FLEET_EACH (worker, fleet) {
        some_load |= worker->is_listed && (!worker->model_count || worker->is_warming);
        has_successor |= worker->is_listed && worker->health.passing && !worker->is_warming &&
                         worker->model_count && leaving->model_count &&
                         worker->models[0] == leaving->models[0];
    }
    bool needed = leaving->health.passing && some_load && !has_successor;
    fleet_unlock(fleet, now_us);
    return needed;
}

void reload_retire(struct router *router, struct upstream *worker)
{
    log_info("worker %s has left", worker->name);
    monitor_stop(worker->monitor);
    fleet_retire(router->fleet, worker);
}

void reload_tidy(struct router *router)
{
    struct fleet *fleet = router->fleet;
    FLEET_EACH_ENGINE (worker, fleet)
        if (!worker->source && !worker->is_listed && !is_still_needed(fleet, worker))
            reload_retire(router, worker);
    LIST_EACH (link, &fleet->retired) {
        struct upstream *worker = CONTAINER_OF(link, struct upstream, retired);
        if (monitor_is_closed(worker->monitor))
            fleet_free_if_unused(fleet, worker);
    }
}
