#include "router/director/probes.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/log.h"
#include "proto/address.h"

struct probe {
    struct probes *probes;
    struct url url; /* its host is null while the backend is not listed */
    struct http_pool pool;
    struct http_get get;
    int64_t due_us;
};

struct probes {
    const struct settings *settings;
    struct roster *roster;
    void (*on_change)(void *context, struct backend *backend);
    void *context;
    struct probe each[FLOWS_BACKENDS];
};

struct probes *probes_new(uv_loop_t *loop, const struct settings *settings, struct roster *roster,
                          void (*on_change)(void *context, struct backend *backend), void *context)
{
    struct probes *probes = calloc(1, sizeof *probes);
    if (!probes)
        return nullptr;
    probes->settings = settings;
    probes->roster = roster;
    probes->on_change = on_change;
    probes->context = context;
    for (size_t i = 0; i < FLOWS_BACKENDS; i++) {
        struct probe *probe = &probes->each[i];
        probe->probes = probes;
        http_pool_init(&probe->pool, loop, &probe->url, settings->probe_timeout_us);
    }
    return probes;
}

static void on_answer(struct http_get *get)
{
    struct probe *probe = CONTAINER_OF(get, struct probe, get);
    struct probes *probes = probe->probes;
    struct backend *backend = &probes->roster->backends[probe - probes->each];
    /* One miss decides nothing, so ask again at once. */
    if (get->status < 0 && !backend->missed_probe)
        probe->due_us = 0;
    if (!backend_take_probe(backend, get->status))
        return;
    if (backend->health == BACKEND_READY)
        log_info("backend %s is ready", probe->url.host);
    else if (backend->health == BACKEND_NOT_READY)
        log_info("backend %s gets no new flows: /readyz says %d", probe->url.host, get->status);
    else
        log_warn("backend %s gets no new flows: probing %s from this host's own network: %s",
                 probe->url.host, probe->url.authority,
                 get->fetch.problem ?: uv_strerror(get->status));
    probes->on_change(probes->context, backend);
}

static int aim(struct probe *probe, const struct ip_address *ip)
{
    const struct settings *settings = probe->probes->settings;
    char host[INET6_ADDRSTRLEN], text[ADDRESS_TEXT_BYTES];
    struct error error;
    snprintf(text, sizeof text, settings->site.is_v6 ? "[%s]:%d" : "%s:%d",
             site_format_ip(&settings->site, ip, host), (int)settings->probe_port);
    probe->due_us = 0;
    if (!url_parse(&probe->url, text, "http", "80", &error))
        return 0;
    log_error("cannot probe %s: %s", host, error.message);
    return -1;
}

static void end(struct probe *probe)
{
    http_get_cancel(&probe->get);
    http_pool_clear(&probe->pool);
    url_free(&probe->url);
    probe->url = (struct url){};
}

void probes_tick(struct probes *probes, int64_t now_us)
{
    for (size_t i = 0; i < FLOWS_BACKENDS; i++) {
        struct probe *probe = &probes->each[i];
        const struct backend *backend = &probes->roster->backends[i];
        if (!backend->is_listed && probe->url.host)
            end(probe);
        if (!backend->is_listed || (!probe->url.host && aim(probe, &backend->ip)) ||
            now_us < probe->due_us || http_get_is_running(&probe->get))
            continue;
        probe->due_us = now_us + probes->settings->probe_interval_us;
        http_get_start(&probe->get, &probe->pool, "/readyz", STR(""),
                       probes->settings->probe_timeout_us, on_answer);
    }
}

void probes_close(struct probes *probes)
{
    for (size_t i = 0; i < FLOWS_BACKENDS; i++)
        end(&probes->each[i]);
}

void probes_free(struct probes *probes)
{
    free(probes);
}
