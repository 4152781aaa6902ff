#include "router/upstream/upstream.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

/* A shorter hit may fall within one of an engine's pages. */
enum { TELLING_HIT_TOKENS = 128 };

void upstream_set_identity(struct upstream *worker, uint64_t identity)
{
    worker->identity = identity;
    snprintf(worker->tag, sizeof worker->tag, "%08x", (unsigned)(identity >> 32));
}

int upstream_set_server(struct upstream *worker, const char *address, const struct url *named,
                        struct error *error)
{
    struct url *url = &worker->url;
    char *host = strdup(named->host), *authority = strdup(named->authority);
    free(url->host);
    free(url->authority);
    url->host = host;
    url->authority = authority;
    snprintf(url->address, sizeof url->address, "%s", address);
    return host && authority ? 0 : error_set(error, "out of memory");
}

static int name_worker(struct upstream *worker, struct error *error)
{
    struct url *url = &worker->url;
    if (*url->user || *url->password)
        return error_set(error, "a worker's URL takes no password; use --worker-key-file");

    url_drop_v1(url);
    for (char *c = url->authority; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    if (asprintf(&worker->name, "%s://%s%s", url->scheme, url->authority, url->path) < 0) {
        worker->name = nullptr;
        return error_set(error, "out of memory");
    }
    upstream_set_identity(worker, XXH3_64bits(worker->name, strlen(worker->name)));
    return 0;
}

struct upstream *upstream_new(const char *url, size_t lanes, struct error *error)
{
    struct upstream *worker = calloc(1, sizeof *worker + lanes * sizeof *worker->pools);
    if (!worker) {
        error_set(error, "out of memory");
        return nullptr;
    }
    worker->engine = worker;
    worker->pool_count = lanes;
    if (url_parse(&worker->url, url, "http", "80", error) || name_worker(worker, error)) {
        upstream_free(worker);
        return nullptr;
    }
    return worker;
}

void upstream_free(struct upstream *worker)
{
    url_free(&worker->url);
    free(worker->name);
    free(worker->models);
    free(worker->monitor);
    free(worker);
}

void upstream_complete_usage(struct upstream *worker, enum api api, int64_t predicted_tokens,
                             struct reply_usage *usage)
{
    struct upstream *engine = worker->engine;
    bool counts = engine->counting_apis >> api & 1;
    if (usage->prompt_tokens < 0 || api == API_EMBEDDINGS || !api_prefills(api))
        return;
    if (usage->cached_tokens >= 0 && !counts) {
        engine->counting_apis |= 1u << api;
        engine->uncounted_hits = 0;
    } else if (usage->cached_tokens < 0 && !counts) {
        engine->uncounted_hits += predicted_tokens >= TELLING_HIT_TOKENS;
    } else if (usage->cached_tokens < 0 && engine->omits_zero) {
        usage->cached_tokens = 0;
    }
}
