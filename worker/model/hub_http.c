#include "worker/model/hub_http.h"

#include <curl/curl.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/buf.h"
#include "common/clock.h"
#include "common/log.h"
#include "worker/model/hub_reply.h"

enum {
    CONNECT_SECONDS = 10,
    STALL_SECONDS = 60,
    REDIRECTS_MAX = 10,
    FRUITLESS_TRIES_MAX = 3,
    RETRY_PAUSE_US = 250 * MILLISECOND_US,
    PROGRESS_US = 2 * SECOND_US,
};

struct hub_client {
    CURL *curl;
    struct curl_slist *headers;
    bool has_token;
    char failure[CURL_ERROR_SIZE];
};

struct transfer {
    const struct hub_file *file;
    const char *label;
    int fd, write_errno;
    int64_t bytes, reported_us;
};

struct hub_client *hub_client_new(struct str token, struct error *error)
{
    struct hub_client *client = calloc(1, sizeof *client);
    struct buf header = {};
    buf_printf(&header, "Authorization: Bearer %.*s", STR_FMT(token));
    if (client && !header.failed) {
        client->curl = curl_easy_init();
        client->has_token = token.len > 0;
        client->headers = token.len ? curl_slist_append(nullptr, buf_cstr(&header)) : nullptr;
    }
    buf_free(&header);
    if (client && client->curl && (client->headers || !token.len))
        return client;
    hub_client_free(client);
    error_set(error, "cannot start libcurl");
    return nullptr;
}

void hub_client_free(struct hub_client *client)
{
    if (!client)
        return;
    curl_easy_cleanup(client->curl);
    curl_slist_free_all(client->headers);
    free(client);
}

static size_t read_header(char *data, size_t size, size_t count, void *reply)
{
    hub_reply_read_header(reply, (struct str){data, size * count});
    return size * count;
}

/* Storage hosts have nothing to add, and may refuse a HEAD. */
static size_t read_header_until_linked(char *data, size_t size, size_t count, void *context)
{
    const struct hub_reply *reply = context;
    bool ended = !str_trim((struct str){data, size * count}).len;
    return ended && reply->linked && reply->file.bytes >= 0
               ? 0
               : read_header(data, size, count, context);
}

static CURL *prepare(struct hub_client *client, const char *url, struct hub_reply *reply)
{
    CURL *curl = client->curl;
    *reply = (struct hub_reply){.file.bytes = -1};
    curl_easy_reset(curl);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "warmpath/" WARMPATH_VERSION);
    /* libcurl drops Authorization when a redirect changes the host, the port or the scheme. */
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, client->headers);
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, (long)REDIRECTS_MAX);
    curl_easy_setopt(curl, CURLOPT_REDIR_PROTOCOLS_STR,
                     str_starts(str_from(url), "https:") ? "https" : "http,https");
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)STALL_SECONDS);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, client->failure);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, read_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, reply);
    const char *authorities = getenv("SSL_CERT_FILE");
    if (authorities && *authorities)
        curl_easy_setopt(curl, CURLOPT_CAINFO, authorities);
    return curl;
}

static long status_of(struct hub_client *client)
{
    long status = 0;
    curl_easy_getinfo(client->curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

static int explain(struct hub_client *client, CURLcode code, const struct hub_reply *reply,
                   struct error *error)
{
    long status = status_of(client);
    if (code != CURLE_HTTP_RETURNED_ERROR)
        return error_set(error, "cannot reach the hub: %s",
                         client->failure[0] ? client->failure : curl_easy_strerror(code));
    if (!strcmp(reply->error_code, "GatedRepo"))
        return error_set(error, "the model is gated: accept its terms on the hub, %s",
                         client->has_token ? "with the account that your token belongs to"
                                           : "and set HF_TOKEN to a token of that account");
    if (!strcmp(reply->error_code, "RevisionNotFound"))
        return error_set(error, "the hub has no such revision");
    /* The hub answers 401 for a name that does not exist, so as not to reveal private ones. */
    if (status == 401 || status == 403 || status == 404)
        return error_set(error, "the hub has no such model, or it is private and %s (HTTP %ld)",
                         client->has_token ? "your token cannot read it" : "needs HF_TOKEN",
                         status);
    return error_set(error, "the hub answered HTTP %ld", status);
}

int hub_client_describe(struct hub_client *client, const char *url, struct hub_file *file,
                        struct error *error)
{
    struct hub_reply reply;
    CURL *curl = prepare(client, url, &reply);
    curl_easy_setopt(curl, CURLOPT_NOBODY, 1L);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, read_header_until_linked);
    CURLcode code = curl_easy_perform(curl);
    *file = reply.file;

    /* Mirrors leave out the error's code. */
    file->absent = status_of(client) == 404 &&
                   (!reply.error_code[0] || !strcmp(reply.error_code, "EntryNotFound"));
    if (file->absent)
        return 0;
    if (code && !(code == CURLE_WRITE_ERROR && reply.linked))
        return explain(client, code, &reply, error);
    if (!file->commit[0] || !file->etag[0])
        return error_set(error,
                         "the reply lacks a usable ETag or X-Repo-Commit; is HF_ENDPOINT a hub?");
    curl_off_t length = -1;
    if (file->bytes < 0 && !curl_easy_getinfo(curl, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length))
        file->bytes = length;
    return 0;
}

static void report(struct transfer *transfer)
{
    transfer->reported_us = clock_now_us();
    double done = (double)transfer->bytes, total = (double)transfer->file->bytes;
    if (total >= MIB)
        log_info("downloading %s: %.0f of %.0f MiB (%.0f%%)", transfer->label, done / MIB,
                 total / MIB, floor(100 * done / total));
}

static size_t write_body(char *data, size_t size, size_t count, void *context)
{
    struct transfer *transfer = context;
    for (size_t done = 0; done < size * count;) {
        ssize_t written = write(transfer->fd, data + done, size * count - done);
        if (written < 0) {
            transfer->write_errno = errno;
            return 0;
        }
        done += (size_t)written;
        transfer->bytes += written;
    }
    if (clock_now_us() - transfer->reported_us >= PROGRESS_US)
        report(transfer);
    return size * count;
}

static int restart(struct transfer *transfer, struct error *error)
{
    transfer->bytes = 0;
    return ftruncate(transfer->fd, 0) ? error_set(error, "cannot truncate: %s", strerror(errno))
                                      : 0;
}

int hub_client_download(struct hub_client *client, const char *url, const struct hub_file *file,
                        const char *label, int fd, struct error *error)
{
    struct transfer transfer = {file, label, fd, .bytes = lseek(fd, 0, SEEK_END)};
    if (transfer.bytes > file->bytes && restart(&transfer, error))
        return -1;
    report(&transfer);

    int64_t furthest = transfer.bytes;
    for (int fruitless = 0; transfer.bytes != file->bytes;) {
        struct hub_reply reply;
        CURL *curl = prepare(client, url, &reply);
        curl_easy_setopt(curl, CURLOPT_RESUME_FROM_LARGE, (curl_off_t)transfer.bytes);
        curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, write_body);
        curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
        CURLcode code = curl_easy_perform(curl);
        if (transfer.write_errno)
            return error_set(error, "cannot write to the cache: %s",
                             strerror(transfer.write_errno));
        if (!code && file->bytes >= 0 && transfer.bytes != file->bytes)
            return error_set(error, "the hub sent %jd bytes, but announced %jd",
                             (intmax_t)transfer.bytes, (intmax_t)file->bytes);
        if (!code)
            break;

        long status = status_of(client);
        fruitless = transfer.bytes > furthest ? 0 : fruitless + 1;
        furthest = MAX(furthest, transfer.bytes);
        if (fruitless == FRUITLESS_TRIES_MAX || (status >= 400 && status < 500 && status != 429))
            return explain(client, code, &reply, error);
        if (code == CURLE_RANGE_ERROR && restart(&transfer, error))
            return -1;
        usleep(RETRY_PAUSE_US << fruitless);
    }
    report(&transfer);
    return 0;
}
