#include "router/upstream/upstream.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

void upstream_set_identity(struct upstream *worker, uint64_t identity)
{
    worker->identity = identity;
    snprintf(worker->tag, sizeof worker->tag, "%08x", (unsigned)(identity >> 32));
}

static int name_worker(struct upstream *worker, struct error *error)
{
    struct url *url = &worker->url;
    if (*url->user || *url->password)
        return error_set(error, "a worker's URL takes no password; use --worker-key-file");

    /* An SDK's base URL ends in /v1, which every forwarded path has too. */
    size_t len = strlen(url->path);
    if (len >= 3 && !strcmp(url->path + len - 3, "/v1"))
        url->path[len - 3] = '\0';
    for (char *c = url->authority; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    if (asprintf(&worker->name, "%s://%s%s", url->scheme, url->authority, url->path) < 0) {
        worker->name = NULL;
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
        return NULL;
    }
    worker->engine = worker;
    worker->pool_count = lanes;
    if (url_parse(&worker->url, url, "http", "80", error) || name_worker(worker, error)) {
        upstream_free(worker);
        return NULL;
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
