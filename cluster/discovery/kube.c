/* Follows a Service through the API server: the sockets, files and timers around slices.c.
 *
 * A watch can go silent without closing, so each resync abandons it and lists afresh. */
#include <stdlib.h>

#include "cluster/discovery/slices.h"
#include "cluster/discovery/source.h"
#include "common/clock.h"
#include "common/random.h"
#include "common/secret.h"
#include "proto/http_get.h"

constexpr int64_t PAUSE_MIN_US = 100 * MILLISECOND_US;
constexpr int64_t PAUSE_MAX_US = 5 * SECOND_US;
enum { REFUSAL_BYTES_MAX = 16 * 1024 };

struct kube {
    struct source source;
    struct slices slices;
    struct jreader *reader;
    struct url api;
    struct http_pool pool; /* owns its `tls` */
    struct buf target, headers;

    struct http_get list;
    struct http_fetch watch;
    int watch_status;
    struct buf refusal; /* the watch's body, if its status is not 200 */

    uv_timer_t list_timer, watch_timer;
    int64_t pause_us, watch_began_us;
    uint64_t random;
};

static void on_list_timer(uv_timer_t *timer);
static void on_watch_timer(uv_timer_t *timer);

static void set_timer(uv_timer_t *timer, uv_timer_cb on_due, int64_t after_us)
{
    uv_timer_start(timer, on_due, (uint64_t)(after_us / MILLISECOND_US), 0);
}

/* Grows until a watch lasts, and is spread so that routers do not come back all at once. */
static int64_t next_pause_us(struct kube *kube)
{
    int64_t longest_us = MIN(PAUSE_MAX_US, kube->source.settings->resync_us);
    kube->pause_us = MIN(MAX(2 * kube->pause_us, PAUSE_MIN_US), longest_us);
    return kube->pause_us - (int64_t)random_below(&kube->random, (uint64_t)kube->pause_us / 2);
}

static void end_watch(struct kube *kube)
{
    if (kube->watch_status == 200 && clock_now_us() - kube->watch_began_us > PAUSE_MAX_US)
        kube->pause_us = 0;
    kube->watch_status = 0;
    http_fetch_cancel(&kube->watch);
    uv_timer_stop(&kube->watch_timer);
}

static void start_over(struct kube *kube, enum slices_result result, const struct error *failure)
{
    if (result == SLICES_FAILED)
        source_fail(&kube->source, failure);
    end_watch(kube);
    set_timer(&kube->list_timer, on_list_timer, next_pause_us(kube));
}

static void lose_server(struct kube *kube, const char *problem)
{
    struct error failure;
    error_set(&failure, "no answer from the API server at %s: %s", kube->api.authority,
              problem ? problem : "out of memory");
    start_over(kube, SLICES_FAILED, &failure);
}

static void publish(struct kube *kube)
{
    if (!kube->slices.has_changed)
        return;
    kube->slices.has_changed = false;
    struct buf members = {};
    struct error advice;
    slices_put_members(&kube->slices, &members, &advice);
    source_advise(&kube->source, &advice);
    source_take(&kube->source, &members);
}

/* Both files rotate, so they are read for each request. No token is sent in the clear. */
static int read_credentials(struct kube *kube, struct error *error)
{
    const struct discovery_settings *settings = kube->source.settings;
    if (!kube->api.secure)
        return 0;
    struct tls_context *tls = tls_context_for_client(settings->ca_file, true, error);
    if (!tls)
        return error_wrap(error, "--k8s-ca-file");
    if (kube->pool.tls)
        tls_context_replace(kube->pool.tls, tls);
    else
        kube->pool.tls = tls;

    struct buf token = {};
    int result = secret_read(&token, settings->token_file, error);
    buf_printf(&kube->headers, "authorization: Bearer %s\r\n", buf_cstr(&token));
    buf_free(&token);
    return result ? error_wrap(error, "--k8s-token-file") : 0;
}

/* Call with `target` written. On failure it has started over. */
static bool prepare_request(struct kube *kube)
{
    struct error failure = {"out of memory"};
    buf_clear(&kube->headers);
    buf_put(&kube->headers,
            STR("accept: application/json\r\nuser-agent: warmpath/" WARMPATH_VERSION "\r\n"));
    if (!read_credentials(kube, &failure) && !kube->headers.failed && !kube->target.failed)
        return true;
    start_over(kube, SLICES_FAILED, &failure);
    return false;
}

/* ---- Watching ---- */

static struct kube *watcher(struct http_fetch *watch)
{
    return CONTAINER_OF(watch, struct kube, watch);
}

static void on_watch_head(struct http_fetch *watch, const struct http_head *head)
{
    struct kube *kube = watcher(watch);
    kube->watch_status = head->status;
    kube->watch_began_us = clock_now_us();
    buf_clear(&kube->refusal);
    if (head->status == 200) {
        watch->silence_max_us += kube->source.settings->resync_us;
        source_recover(&kube->source);
    }
}

static void on_watch_body(struct http_fetch *watch, struct str data, bool)
{
    struct kube *kube = watcher(watch);
    if (kube->watch_status != 200) {
        buf_put(&kube->refusal, str_clip(data, REFUSAL_BYTES_MAX - kube->refusal.len));
        return;
    }
    struct error failure;
    enum slices_result result = slices_read_watch(&kube->slices, kube->reader, data, &failure);
    publish(kube);
    if (result != SLICES_OK)
        start_over(kube, result, &failure);
}

static void on_watch_end(struct http_fetch *watch, int status)
{
    struct kube *kube = watcher(watch);
    struct error failure;
    if (status) {
        lose_server(kube, watch->problem);
    } else if (kube->watch_status != 200) {
        start_over(kube,
                   slices_read_refusal(&kube->slices, kube->reader, kube->watch_status,
                                       &kube->refusal, &failure),
                   &failure);
    } else {
        end_watch(kube);
        set_timer(&kube->watch_timer, on_watch_timer, next_pause_us(kube));
    }
}

static void start_watch(struct kube *kube)
{
    static const struct http_fetch_events events = {on_watch_head, on_watch_body, on_watch_end};
    const struct discovery_settings *settings = kube->source.settings;
    buf_clear(&kube->target);
    slices_begin_watch(&kube->slices, settings->resync_us, &kube->target);
    if (!prepare_request(kube))
        return;
    kube->watch = (struct http_fetch){.events = &events,
                                      .method = STR("GET"),
                                      .target = buf_str(&kube->target),
                                      .headers = buf_str(&kube->headers),
                                      .silence_max_us = settings->timeout_us};
    if (http_fetch_start(&kube->watch, &kube->pool))
        lose_server(kube, kube->watch.problem);
}

static void on_watch_timer(uv_timer_t *timer)
{
    start_watch(CONTAINER_OF(timer, struct kube, watch_timer));
}

/* ---- Listing ---- */

static void on_page(struct http_get *list);

static void ask_for_page(struct kube *kube)
{
    buf_clear(&kube->target);
    slices_put_list_target(&kube->slices, &kube->target);
    if (prepare_request(kube))
        http_get_start(&kube->list, &kube->pool, buf_cstr(&kube->target), buf_str(&kube->headers),
                       kube->source.settings->timeout_us, on_page);
}

static void on_page(struct http_get *list)
{
    struct kube *kube = CONTAINER_OF(list, struct kube, list);
    if (list->status < 0) {
        lose_server(kube, list->fetch.problem);
        return;
    }
    struct error failure;
    enum slices_result result =
        list->status == 200
            ? slices_read_page(&kube->slices, kube->reader, &list->body, &failure)
            : slices_read_refusal(&kube->slices, kube->reader, list->status, &list->body, &failure);
    jreader_trim(kube->reader);
    buf_free(&list->body);
    if (result == SLICES_MORE) {
        ask_for_page(kube);
    } else if (result == SLICES_OK) {
        publish(kube);
        set_timer(&kube->list_timer, on_list_timer, kube->source.settings->resync_us);
        start_watch(kube);
    } else {
        start_over(kube, result, &failure);
    }
}

static void on_list_timer(uv_timer_t *timer)
{
    struct kube *kube = CONTAINER_OF(timer, struct kube, list_timer);
    end_watch(kube);
    slices_begin_list(&kube->slices);
    ask_for_page(kube);
}

/* ---- Its life ---- */

static void kube_start(struct source *source, uv_loop_t *loop)
{
    struct kube *kube = CONTAINER_OF(source, struct kube, source);
    struct tls_context *tls = kube->pool.tls;
    source->heard_us = clock_now_us();
    arc4random_buf(&kube->random, sizeof kube->random);
    http_pool_init(&kube->pool, loop, &kube->api, source->settings->timeout_us);
    kube->pool.tls = tls;
    uv_timer_init(loop, &kube->watch_timer);
    uv_timer_init(loop, &kube->list_timer);
    set_timer(&kube->list_timer, on_list_timer, 0);
}

static void kube_stop(struct source *source)
{
    struct kube *kube = CONTAINER_OF(source, struct kube, source);
    http_get_cancel(&kube->list);
    http_fetch_cancel(&kube->watch);
    http_pool_clear(&kube->pool);
    uv_close((uv_handle_t *)&kube->list_timer, nullptr);
    uv_close((uv_handle_t *)&kube->watch_timer, nullptr);
}

static void kube_free(struct source *source)
{
    struct kube *kube = CONTAINER_OF(source, struct kube, source);
    struct buf *buffers[] = {&source->members, &kube->target, &kube->headers, &kube->refusal};
    for (size_t i = 0; i < COUNT(buffers); i++)
        buf_free(buffers[i]);
    slices_free(&kube->slices);
    jreader_free(kube->reader);
    tls_context_free(kube->pool.tls);
    url_free(&kube->api);
    free(kube);
}

static int find_server(struct url *api, const char *given, struct error *error)
{
    const char *host = getenv("KUBERNETES_SERVICE_HOST"), *port = getenv("KUBERNETES_SERVICE_PORT");
    struct buf url = {};
    if (given)
        buf_printf(&url, "%s%s", strstr(given, "://") ? "" : "https://", given);
    else if (host && *host && port && *port)
        buf_printf(&url, strchr(host, ':') ? "https://[%s]:%s" : "https://%s:%s", host, port);
    else
        return error_set(error, "KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT are not set; "
                                "outside a cluster, give --k8s-api URL");
    int result = url_parse(api, buf_cstr(&url), "http", "80", error);
    buf_free(&url);
    return result ? error_wrap(error, "the API server's address") : 0;
}

struct source *source_for_service(const char *service, const struct discovery_settings *settings,
                                  struct error *error)
{
    static const struct source_kind kind = {"kubernetes", kube_start, kube_stop, kube_free};
    struct kube *kube = calloc(1, sizeof *kube);
    error_set(error, "out of memory");
    if (!kube)
        return nullptr;
    kube->source = (struct source){.kind = &kind, .settings = settings, .name = service};
    if ((kube->reader = jreader_new()) &&
        !service_name_parse(&kube->slices.service, service, error) &&
        !find_server(&kube->api, settings->api, error) && !read_credentials(kube, error))
        return &kube->source;
    kube_free(&kube->source);
    return nullptr;
}
