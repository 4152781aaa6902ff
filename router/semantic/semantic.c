#include "router/semantic/semantic.h"

#include <curl/curl.h>
#include <stdlib.h>
#include <xxhash.h>

#include "common/clock.h"
#include "common/jwrite.h"
#include "common/secret.h"
#include "proto/prometheus.h"

/* The URL is a bare server's, an SDK's base URL, or the endpoint itself. */
static const char *target_after(const char *path)
{
    const char *last = strrchr(path, '/');
    return !last ? "/v1/embeddings" : strcmp(last, "/embeddings") != 0 ? "/embeddings" : "";
}

static int reach_embedder(struct semantic *semantic, const char *ca_file, bool tls_verify,
                          struct error *error)
{
    const struct semantic_settings *settings = &semantic->settings;
    struct url *url = &semantic->url;
    if (url_parse(url, settings->embedder, "http", "80", error))
        return error_wrap(error, "--semantic-embedder");
    if (*url->user || *url->password)
        return error_set(error, "--semantic-embedder takes no password; use --semantic-key-file");
    if (url->secure && !(semantic->tls = tls_context_for_client(ca_file, tls_verify, error)))
        return -1;
    semantic->target = target_after(url->path);

    struct buf key = {};
    int result = secret_read(&key, settings->key_file, error);
    buf_put(&semantic->headers, HTTP_TYPE_JSON);
    if (key.len)
        buf_printf(&semantic->headers, "authorization: Bearer %s\r\n", buf_cstr(&key));
    buf_free(&key);

    struct buf *opening = &semantic->body_opening;
    buf_put(opening, STR("{"));
    if (settings->model) {
        buf_put(opening, STR("\"model\":"));
        jwrite_take(opening, json_string(settings->model));
        buf_put(opening, STR(","));
    }
    buf_put(opening, STR("\"encoding_format\":\"float\",\"input\":\""));
    return !result && opening->failed ? error_set(error, "--semantic-model must be UTF-8") : result;
}

int semantic_open(struct semantic **opened, const struct semantic_settings *settings, size_t lanes,
                  const char *ca_file, bool tls_verify, struct error *error)
{
    *opened = nullptr;
    if (!settings->embedder)
        return settings->model || settings->key_file
                   ? error_set(error, "the semantic cache needs --semantic-embedder URL")
                   : 0;
    struct semantic *semantic = calloc(1, sizeof *semantic + lanes * sizeof *semantic->pools);
    if (!semantic)
        return error_set(error, "out of memory");
    semantic->settings = *settings;
    semantic->store =
        semantic_store_new((size_t)settings->mib * MIB, settings->ttl_us, settings->threshold);
    if (semantic->store ? reach_embedder(semantic, ca_file, tls_verify, error)
                        : error_set(error, "out of memory")) {
        semantic_free(semantic);
        return -1;
    }
    *opened = semantic;
    return 0;
}

void semantic_free(struct semantic *semantic)
{
    if (!semantic)
        return;
    semantic_store_free(semantic->store);
    url_free(&semantic->url);
    tls_context_free(semantic->tls);
    buf_free(&semantic->headers);
    buf_free(&semantic->body_opening);
    free(semantic);
}

void semantic_close_lane(struct semantic *semantic, size_t lane)
{
    if (semantic && semantic->pools[lane].loop)
        http_pool_clear(&semantic->pools[lane]);
}

void semantic_tick(struct semantic *semantic)
{
    if (semantic)
        semantic_store_expire(semantic->store, clock_now_us());
}

void semantic_put_metrics(struct buf *out, const struct semantic *semantic)
{
    static const char *const results[SEMANTIC_RESULT_COUNT] = {"hit", "miss", "bypass", "failure"};
    static const char name[] = "warmpath_semantic_requests_total";
    if (!semantic)
        return;
    prometheus_family(out, name, "counter", "Calls that asked for the semantic cache.");
    for (size_t i = 0; i < COUNT(results); i++)
        prometheus_sample(out, name, (const char *const[]){"result", results[i], nullptr},
                          (double)semantic->results[i]);
    struct semantic_store_counts counts = semantic_store_counts(semantic->store);
    prometheus_single(out, "warmpath_semantic_answers", "gauge", "Answers in the semantic cache.",
                      (double)counts.entries);
    prometheus_single(out, "warmpath_semantic_bytes", "gauge", "Memory of the semantic cache.",
                      (double)counts.bytes);
}

uint64_t semantic_name_hash(struct str name)
{
    return XXH3_64bits(name.data, name.len) | 1;
}

/* A query that is not understood must not be taken for none, which would remove everything. */
static bool read_filter(struct semantic_owner *filter, struct str query)
{
    while (query.len) {
        struct str value = str_cut(&query, '&'), name = str_cut(&value, '=');
        uint64_t *field = str_is(name, "tenant")  ? &filter->tenant
                          : str_is(name, "model") ? &filter->model
                                                  : nullptr;
        int len;
        char *text = field && !*field && value.len
                         ? curl_easy_unescape(nullptr, value.data, (int)value.len, &len)
                         : nullptr;
        if (!text)
            return false;
        *field = semantic_name_hash((struct str){text, (size_t)len});
        curl_free(text);
    }
    return true;
}

void semantic_invalidate(struct semantic *semantic, struct http_call *call)
{
    struct semantic_owner filter = {};
    struct str query = call->head->target;
    str_cut(&query, '?');
    if (!semantic) {
        http_reply_error(call, 404, STR(""), "not_found",
                         "there is no semantic cache; --semantic-embedder turns it on");
    } else if (!read_filter(&filter, query) || call->body.len) {
        http_reply_error(call, 400, STR(""), "bad_filter",
                         "this takes tenant=NAME and model=NAME in its query, and no body");
    } else {
        struct buf body = {};
        buf_printf(&body, "{\"removed\":%zu}\n",
                   semantic_store_invalidate(semantic->store, filter, clock_now_us()));
        http_reply(call, 200, HTTP_TYPE_JSON, buf_str(&body));
        buf_free(&body);
    }
}
