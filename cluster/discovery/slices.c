#include "cluster/discovery/slices.h"

#include <arpa/inet.h>
#include <curl/curl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

/* A slice holds 100 endpoints unless the cluster is told otherwise, so a page is a few MiB at most.
 */
enum { SLICES_PER_PAGE = 100, TOKEN_BYTES_MAX = 4096 };

struct slice {
    uint64_t name_hash;
    struct buf members;
    bool lacks_port; /* it has endpoints, and none of its ports is the one */
};

/* ---- Names ---- */

static bool take_label(char label[KUBE_NAME_BYTES], struct str text)
{
    snprintf(label, KUBE_NAME_BYTES, "%.*s", STR_FMT(text));
    return text.len && strspn(label, "abcdefghijklmnopqrstuvwxyz0123456789-") == text.len;
}

/* -1 for a name. */
static long port_number(const char *port)
{
    return *port && !port[strspn(port, "0123456789")] ? strtol(port, nullptr, 10) : -1;
}

int service_name_parse(struct service_name *service, const char *text, struct error *error)
{
    *service = (struct service_name){};
    struct str rest = str_from(text);
    if (!take_label(service->namespace, str_cut(&rest, '/')) ||
        !take_label(service->name, str_cut(&rest, ':')) ||
        (strchr(text, ':') && !take_label(service->port, rest)) || !port_number(service->port) ||
        port_number(service->port) > UINT16_MAX)
        return error_set(error, "'%s' is not NAMESPACE/NAME[:PORT]", text);
    return 0;
}

/* ---- One slice ---- */

/* A slice has the pods' ports and not the Service's, so a number that matches none of them may be
 * the Service's own for its only port. */
static bool choose_port(struct member *member, const struct jvalue *ports, const char *wanted)
{
    const struct jvalue *chosen = nullptr, *last = nullptr;
    size_t count = 0;
    long number = port_number(wanted);
    JVALUE_EACH (port, ports) {
        struct str protocol = jvalue_text(jvalue_get(port, "protocol"));
        if (protocol.len && !str_is(protocol, "TCP"))
            continue;
        count++;
        last = port;
        if (number > 0 ? jvalue_number(jvalue_get(port, "port"), 0) == (double)number
                       : str_is(jvalue_text(jvalue_get(port, "name")), *wanted ? wanted : "http"))
            chosen = port;
    }
    if (!chosen && count == 1 && (number > 0 || !*wanted))
        chosen = last;

    int64_t found = count ? 0 : number; /* a headless Service need not list its ports */
    jvalue_int(jvalue_get(chosen, "port"), &found);
    member->port = (uint16_t)found;
    member->is_secure = str_is(jvalue_text(jvalue_get(chosen, "appProtocol")), "https");
    return found > 0 && found <= UINT16_MAX;
}

static bool read_address(struct member *member, int family, struct str text)
{
    struct in6_addr binary;
    snprintf(member->address, sizeof member->address, "%.*s", STR_FMT(text));
    return strlen(member->address) == text.len &&
           inet_pton(family, member->address, &binary) == 1 &&
           inet_ntop(family, &binary, member->address, sizeof member->address);
}

/* `publishNotReadyAddresses` forces `ready`, even on a pod that is terminating; the other two stay
 * true to the pod. A condition that is absent is that of a healthy pod. */
static enum member_state state_of(const struct jvalue *conditions)
{
    if (jvalue_is(jvalue_get(conditions, "terminating"), JVALUE_TRUE))
        return MEMBER_TERMINATING;
    return jvalue_is(jvalue_get(conditions, "ready"), JVALUE_FALSE) ? MEMBER_UNREADY : MEMBER_READY;
}

static void read_endpoints(struct slice *slice, const struct jvalue *object, const char *port)
{
    struct str type = jvalue_text(jvalue_get(object, "addressType"));
    const struct jvalue *endpoints = jvalue_get(object, "endpoints");
    struct member member = {};
    if (!choose_port(&member, jvalue_get(object, "ports"), port)) {
        slice->lacks_port = jvalue_first(endpoints);
        return;
    }
    JVALUE_EACH (endpoint, endpoints) {
        /* Further addresses have no defined meaning, and nor has the type FQDN. */
        struct str address = jvalue_text(jvalue_first(jvalue_get(endpoint, "addresses")));
        if (!read_address(&member, str_is(type, "IPv6") ? AF_INET6 : AF_INET, address))
            continue;
        member.state = state_of(jvalue_get(endpoint, "conditions"));
        member_identify(&member, jvalue_text(jvalue_get(jvalue_get(endpoint, "targetRef"), "uid")));
        buf_append(&slice->members, &member, sizeof member);
    }
}

/* ---- Sets of them ---- */

static size_t set_count(const struct slice_set *set)
{
    return set->slices.len / sizeof(struct slice);
}

static struct slice *set_at(const struct slice_set *set, size_t index)
{
    return (struct slice *)set->slices.data + index;
}

static void set_remove(struct slice_set *set, struct slice *slice)
{
    set->addresses -= members_count(&slice->members);
    buf_free(&slice->members);
    *slice = *set_at(set, set_count(set) - 1);
    set->slices.len -= sizeof *slice;
}

static void set_free(struct slice_set *set)
{
    while (set_count(set))
        set_remove(set, set_at(set, 0));
    buf_free(&set->slices);
}

static struct slice *set_find(const struct slice_set *set, uint64_t name_hash)
{
    for (size_t i = 0; i < set_count(set); i++)
        if (set_at(set, i)->name_hash == name_hash)
            return set_at(set, i);
    return nullptr;
}

static struct str metadata_text(const struct jvalue *object, const char *key)
{
    return jvalue_text(jvalue_get(jvalue_get(object, "metadata"), key));
}

/* Adds, replaces or deletes the slice that `object` names. */
static int set_change(struct slice_set *set, const struct jvalue *object, bool deletes,
                      const char *port, struct error *error)
{
    struct str name = metadata_text(object, "name");
    if (!name.len)
        return error_set(error, "the API server sent an EndpointSlice without a name");
    struct slice slice = {.name_hash = XXH3_64bits(name.data, name.len)};
    if (!deletes)
        read_endpoints(&slice, object, port);
    bool has_memory = !slice.members.failed && buf_reserve(&set->slices, sizeof slice);
    struct slice *old = set_find(set, slice.name_hash);
    size_t others = set->addresses - (old ? members_count(&old->members) : 0);
    if (!has_memory || others + members_count(&slice.members) > SLICES_ADDRESSES_MAX ||
        (!old && !deletes && set_count(set) == SLICES_MAX)) {
        buf_free(&slice.members);
        return has_memory ? error_set(error, "the Service has over %d addresses or %d slices",
                                      SLICES_ADDRESSES_MAX, SLICES_MAX)
                          : error_set(error, "out of memory");
    }
    if (old)
        set_remove(set, old);
    if (!deletes)
        buf_append(&set->slices, &slice, sizeof slice);
    set->addresses += members_count(&slice.members);
    return 0;
}

void slices_put_members(const struct slices *slices, struct buf *members, struct error *advice)
{
    const struct service_name *service = &slices->service;
    *advice = (struct error){""};
    /* A Service without pods still has a slice, an empty one. */
    if (!set_count(&slices->current))
        error_set(advice,
                  "it has no EndpointSlice; check its name with: kubectl -n %s get service %s",
                  service->namespace, service->name);
    for (size_t i = 0; i < set_count(&slices->current); i++) {
        const struct slice *slice = set_at(&slices->current, i);
        buf_put(members, buf_str(&slice->members));
        if (slice->lacks_port)
            error_set(advice,
                      "some of its pods have no TCP port '%s'; give a port's name, or the pods' "
                      "port number, as in --k8s-service %s/%s:PORT",
                      *service->port ? service->port : "http", service->namespace, service->name);
    }
}

/* ---- The API ---- */

static void put_path(const struct slices *slices, struct buf *target)
{
    buf_printf(target,
               "/apis/discovery.k8s.io/v1/namespaces/%s/endpointslices"
               "?labelSelector=kubernetes.io%%2Fservice-name%%3D%s",
               slices->service.namespace, slices->service.name);
}

static void put_token(struct buf *target, const char *name, const struct buf *token)
{
    if (!token->len)
        return;
    char *escaped = curl_easy_escape(nullptr, token->data, (int)token->len);
    if (escaped)
        buf_printf(target, "&%s=%s", name, escaped);
    target->failed |= !escaped;
    curl_free(escaped);
}

static int keep_token(struct buf *token, struct str text, struct error *error)
{
    if (text.len > TOKEN_BYTES_MAX)
        return error_set(error, "the API server sent a version of over %d bytes", TOKEN_BYTES_MAX);
    buf_clear(token);
    buf_put(token, text);
    return token->failed ? error_set(error, "out of memory") : 0;
}

static int keep_version(struct slices *slices, const struct jvalue *object, struct error *error)
{
    struct str version = metadata_text(object, "resourceVersion");
    if (!version.len)
        return error_set(error, "the API server sent no resourceVersion");
    return keep_token(&slices->version, version, error);
}

static enum slices_result explain(const struct slices *slices, int64_t code,
                                  const struct jvalue *status, struct error *error)
{
    enum { QUOTED_BYTES_MAX = 250 };
    struct str message = str_clip(jvalue_text(jvalue_get(status, "message")), QUOTED_BYTES_MAX);
    if (code == 410)
        return SLICES_EXPIRED;
    if (code == 401)
        error_set(error, "status 401: the API server refused the token; check --k8s-token-file");
    else if (code == 403)
        error_set(error,
                  "status 403: bind the router's ServiceAccount to a Role in the namespace %s with "
                  "apiGroups [discovery.k8s.io], resources [endpointslices], verbs [list, watch] "
                  "(%.*s)",
                  slices->service.namespace, STR_FMT(message));
    else
        error_set(error, "status %" PRId64 " from the API server%s%.*s", code,
                  message.len ? ": " : "", STR_FMT(message));
    return SLICES_FAILED;
}

enum slices_result slices_read_refusal(const struct slices *slices, struct jreader *reader,
                                       int status, const struct buf *body, struct error *error)
{
    return explain(slices, status, jreader_borrow(reader, body, error), error);
}

void slices_begin_list(struct slices *slices)
{
    set_free(&slices->listed);
    buf_clear(&slices->next_page);
    slices->pages = 0;
}

/* No resourceVersion, so that a lagging API server cannot take the pool back in time. */
void slices_put_list_target(const struct slices *slices, struct buf *target)
{
    put_path(slices, target);
    buf_printf(target, "&limit=%d", SLICES_PER_PAGE);
    put_token(target, "continue", &slices->next_page);
}

static int read_page(struct slices *slices, const struct jvalue *list, struct error *error)
{
    if (!str_is(jvalue_text(jvalue_get(list, "kind")), "EndpointSliceList"))
        return error_set(error, "the reply is not an EndpointSliceList; check --k8s-api");
    if (++slices->pages > SLICES_PAGES_MAX)
        return error_set(error, "the list has over %d pages", SLICES_PAGES_MAX);
    JVALUE_EACH (item, jvalue_get(list, "items"))
        if (set_change(&slices->listed, item, false, slices->service.port, error))
            return -1;
    if (keep_token(&slices->next_page, metadata_text(list, "continue"), error))
        return -1;
    return keep_version(slices, list, error);
}

enum slices_result slices_read_page(struct slices *slices, struct jreader *reader,
                                    const struct buf *page, struct error *error)
{
    if (read_page(slices, jreader_borrow(reader, page, error), error))
        return SLICES_FAILED;
    if (slices->next_page.len)
        return SLICES_MORE;
    set_free(&slices->current);
    slices->current = slices->listed;
    slices->listed = (struct slice_set){};
    slices->has_changed = true;
    return SLICES_OK;
}

void slices_begin_watch(struct slices *slices, int64_t timeout_us, struct buf *target)
{
    buf_free(&slices->event);
    put_path(slices, target);
    buf_printf(target, "&watch=1&allowWatchBookmarks=true&timeoutSeconds=%" PRId64,
               timeout_us / SECOND_US + 1);
    put_token(target, "resourceVersion", &slices->version);
}

static enum slices_result read_event(struct slices *slices, const struct jvalue *event,
                                     struct error *error)
{
    struct str type = jvalue_text(jvalue_get(event, "type"));
    const struct jvalue *object = jvalue_get(event, "object");
    if (str_is(type, "ERROR")) {
        int64_t code = 0;
        jvalue_int(jvalue_get(object, "code"), &code);
        return explain(slices, code, object, error);
    }
    if (str_is(type, "ADDED") || str_is(type, "MODIFIED") || str_is(type, "DELETED")) {
        if (set_change(&slices->current, object, str_is(type, "DELETED"), slices->service.port,
                       error))
            return SLICES_FAILED;
        slices->has_changed = true;
    } else if (!str_is(type, "BOOKMARK")) {
        error_set(error, "the watch sent a line that is not an event");
        return SLICES_FAILED;
    }
    return keep_version(slices, object, error) ? SLICES_FAILED : SLICES_OK;
}

enum slices_result slices_read_watch(struct slices *slices, struct jreader *reader, struct str data,
                                     struct error *error)
{
    enum slices_result result = SLICES_OK;
    while (data.len && result == SLICES_OK) {
        size_t available = data.len;
        struct str line = str_cut(&data, '\n');
        if (slices->event.len + line.len > SLICES_EVENT_BYTES_MAX) {
            error_set(error, "the watch sent an event of over 8 MiB");
            return SLICES_FAILED;
        }
        buf_put(&slices->event, line);
        if (slices->event.failed) {
            error_set(error, "out of memory");
            return SLICES_FAILED;
        }
        if (line.len == available)
            break;
        if (str_trim(buf_str(&slices->event)).len)
            result = read_event(slices, jreader_borrow(reader, &slices->event, error), error);
        buf_clear(&slices->event);
    }
    return result;
}

void slices_free(struct slices *slices)
{
    set_free(&slices->current);
    set_free(&slices->listed);
    buf_free(&slices->version);
    buf_free(&slices->next_page);
    buf_free(&slices->event);
}
