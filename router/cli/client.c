#include "router/cli/client.h"

#include <curl/curl.h>

#include "common/printable.h"

enum { QUOTED_BYTES_MAX = 300 };

static size_t on_data(char *data, size_t size, size_t count, void *context)
{
    struct client_call *call = context;
    buf_append(&call->reply, data, size * count);
    if (call->on_data)
        call->on_data(call, (struct str){data, size * count});
    return call->reply.failed ? 0 : size * count;
}

static int on_progress(void *context, curl_off_t, curl_off_t, curl_off_t, curl_off_t)
{
    const struct client_call *call = context;
    return call->gives_up && call->gives_up();
}

int client_call(struct client_call *call, struct error *error)
{
    CURL *curl = curl_easy_init();
    struct curl_slist *headers = curl_slist_append(nullptr, "content-type: application/json");
    curl_easy_setopt(curl, CURLOPT_URL, call->url);
    curl_easy_setopt(curl, CURLOPT_NOPROXY, "*");
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)(call->timeout_us / MILLISECOND_US));
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_data);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, call);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, call);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    if (call->token.len) {
        struct buf token = {};
        buf_put(&token, call->token);
        curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, buf_cstr(&token)); /* which it copies */
        buf_free(&token);
    }
    if (call->body.len) {
        curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, call->body.data);
        curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)call->body.len);
    }

    CURLcode code = curl_easy_perform(curl);
    struct curl_header *worker, *id;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &call->status);
    if (!curl_easy_header(curl, "x-warmpath-worker", 0, CURLH_HEADER, -1, &worker))
        printable_copy(call->worker, sizeof call->worker, str_from(worker->value));
    if (!curl_easy_header(curl, "x-request-id", 0, CURLH_HEADER, -1, &id))
        printable_copy(call->request_id, sizeof call->request_id, str_from(id->value));
    curl_slist_free_all(headers);
    curl_easy_cleanup(curl);

    if (code)
        return error_set(error, "%s: %s", call->url, curl_easy_strerror(code));
    if (call->status == 200)
        return 0;
    char quoted[QUOTED_BYTES_MAX + 1];
    return error_set(error, "%s: status %ld: %s", call->url, call->status,
                     printable_copy(quoted, sizeof quoted, str_trim(buf_str(&call->reply))));
}
