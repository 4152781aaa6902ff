/* A name whose every address is a worker, asked of the system's resolver at each interval. */
#include <netdb.h>
#include <stdlib.h>

#include "cluster/discovery/source.h"
#include "common/clock.h"

struct dns {
    struct source source;
    struct url url;
    uv_timer_t timer;
    uv_getaddrinfo_t lookup;
    bool is_looking_up;
};

/* Nothing says which IPv4 and IPv6 addresses are one machine, so only one family counts. */
static int family_to_use(const struct addrinfo *found, enum ip_family preferred)
{
    int wanted = preferred == IP_FAMILY_6 ? AF_INET6 : AF_INET;
    for (; found; found = found->ai_next)
        if (found->ai_family == wanted)
            return wanted;
    return wanted == AF_INET ? AF_INET6 : AF_INET;
}

static void take_addresses(struct dns *dns, const struct addrinfo *found)
{
    int family = family_to_use(found, dns->source.settings->ip_family);
    struct member member = {.port = (uint16_t)strtol(dns->url.port, nullptr, 10),
                            .is_secure = dns->url.secure,
                            .state = MEMBER_READY};
    struct buf members = {};
    for (; found; found = found->ai_next) {
        if (found->ai_family != family ||
            uv_ip_name(found->ai_addr, member.address, sizeof member.address))
            continue;
        member_identify(&member, STR(""));
        buf_append(&members, &member, sizeof member);
    }
    dns->source.is_denied = false;
    source_recover(&dns->source);
    source_take(&dns->source, &members);
}

static void fail(struct dns *dns, int status)
{
    struct error failure;
    bool is_denied = status == UV_EAI_NONAME || status == UV_EAI_NODATA;
    dns->source.is_denied |= is_denied;
    dns->source.has_answered |= is_denied;
    error_set(&failure, "cannot resolve %s: %s", dns->url.host,
              is_denied ? "it has no address" : uv_strerror(status));
    source_fail(&dns->source, &failure);
}

static void on_answer(uv_getaddrinfo_t *lookup, int status, struct addrinfo *found)
{
    struct dns *dns = CONTAINER_OF(lookup, struct dns, lookup);
    dns->is_looking_up = false;
    if (!status)
        take_addresses(dns, found);
    else if (!uv_is_closing((uv_handle_t *)&dns->timer))
        fail(dns, status);
    uv_freeaddrinfo(found);
}

static void on_timer(uv_timer_t *timer)
{
    struct dns *dns = CONTAINER_OF(timer, struct dns, timer);
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    if (dns->is_looking_up)
        return;
    int status =
        uv_getaddrinfo(timer->loop, &dns->lookup, on_answer, dns->url.host, nullptr, &hints);
    dns->is_looking_up = !status;
    if (status)
        fail(dns, status);
}

static void dns_start(struct source *source, uv_loop_t *loop)
{
    struct dns *dns = CONTAINER_OF(source, struct dns, source);
    source->heard_us = clock_now_us();
    uv_timer_init(loop, &dns->timer);
    uv_timer_start(&dns->timer, on_timer, 0,
                   (uint64_t)(source->settings->dns_interval_us / MILLISECOND_US));
}

static void dns_stop(struct source *source)
{
    struct dns *dns = CONTAINER_OF(source, struct dns, source);
    if (dns->is_looking_up)
        uv_cancel((uv_req_t *)&dns->lookup);
    uv_close((uv_handle_t *)&dns->timer, nullptr);
}

static void dns_free(struct source *source)
{
    struct dns *dns = CONTAINER_OF(source, struct dns, source);
    buf_free(&source->members);
    url_free(&dns->url);
    free(dns);
}

struct source *source_for_name(const char *url, const struct discovery_settings *settings,
                               struct error *error)
{
    static const struct source_kind kind = {"dns", dns_start, dns_stop, dns_free};
    struct dns *dns = calloc(1, sizeof *dns);
    if (!dns) {
        error_set(error, "out of memory");
        return nullptr;
    }
    dns->source =
        (struct source){.kind = &kind, .settings = settings, .name = url, .url = &dns->url};
    int result = url_parse(&dns->url, url, "http", "80", error);
    if (!result && (*dns->url.user || *dns->url.password))
        result = error_set(error, "a worker's URL takes no password; use --worker-key-file");
    if (result)
        dns_free(&dns->source);
    return result ? nullptr : &dns->source;
}
