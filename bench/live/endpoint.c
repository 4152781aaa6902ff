#include "bench/live/endpoint.h"

#include <stdlib.h>
#include <unistd.h>

#include "bench/live/call.h"
#include "common/clock.h"
#include "common/jwrite.h"
#include "common/printable.h"
#include "common/random.h"
#include "common/secret.h"
#include "proto/http_get.h"

constexpr int64_t CONNECT_TIMEOUT_US = 10 * SECOND_US;
enum { PROBE_WORDS = 8, PROBE_MORE_WORDS = 128 };

/* For an endpoint that reports no usage: generous for the usual tokenizers and templates. */
static const struct token_cost assumed_cost = {.base = 64, .per_word = 1.1, .per_message = 8};

static int read_target(struct endpoint *endpoint, const char *target, struct error *error)
{
    size_t name_len = strcspn(target, "=/");
    bool named = name_len && target[name_len] == '=';
    struct url *url = &endpoint->url;
    if (url_parse(url, named ? target + name_len + 1 : target, "http", "80", error))
        return error_wrap(error, "--target");
    if (*url->user || *url->password)
        return error_set(error, "--target takes no user or password; use --api-key-file");
    url_drop_v1(url);

    struct error address;
    error_set(&address, "%s://%s%s", url->scheme, url->authority, url->path);
    printable_copy(endpoint->address, sizeof endpoint->address, str_from(address.message));
    printable_copy(endpoint->name, sizeof endpoint->name,
                   named ? (struct str){target, name_len} : str_from(url->authority));
    return 0;
}

static int write_headers(struct endpoint *endpoint, const char *key_file, struct error *error)
{
    struct buf key = {};
    int result = secret_read(&key, key_file, error);
    buf_put(&endpoint->headers, STR("content-type: application/json\r\n"
                                    "user-agent: warmpath-bench/" WARMPATH_VERSION "\r\n"));
    if (key.len)
        buf_printf(&endpoint->headers, "authorization: Bearer %.*s\r\n", STR_FMT(buf_str(&key)));
    buf_free(&key);
    return result ? error_wrap(error, "--api-key-file") : 0;
}

static const char *hint_for(int status)
{
    return status == HTTP_STATUS_UNAUTHORIZED || status == HTTP_STATUS_FORBIDDEN
               ? " (see --api-key-file)"
               : "";
}

/* Takes the model that is wanted, or the first. */
static void read_listing(struct endpoint *endpoint, struct str body)
{
    static const char *const context_keys[] = {"max_model_len", "context_length", "context_window"};
    struct error ignored;
    JVALUE_EACH (model, jvalue_get(jreader_parse(endpoint->reader, body, &ignored), "data")) {
        struct str id = jvalue_text(jvalue_get(model, "id"));
        if (!endpoint->model_id.len)
            buf_put(&endpoint->model_id, id);
        if (!id.len || !str_equal(id, buf_str(&endpoint->model_id)))
            continue;
        int64_t tokens = 0;
        for (size_t i = 0; i < COUNT(context_keys) && tokens <= 0; i++)
            jvalue_int(jvalue_get(model, context_keys[i]), &tokens);
        endpoint->context_tokens = (uint32_t)MIN(MAX(tokens, 0), INT32_MAX);
        return;
    }
}

static void on_listed(struct http_get *)
{
}

static int find_model(struct endpoint *endpoint, struct error *error)
{
    struct http_get get = {};
    uv_update_time(&endpoint->loop);
    http_get_start(&get, &endpoint->pool, "/v1/models", buf_str(&endpoint->headers),
                   endpoint->timeout_us, on_listed);
    while (http_get_is_running(&get))
        uv_run(&endpoint->loop, UV_RUN_ONCE);
    if (get.status == HTTP_STATUS_OK)
        read_listing(endpoint, buf_str(&get.body));

    char detail[CALL_DETAIL_BYTES];
    call_quote_error(detail, endpoint->reader, buf_str(&get.body));
    http_get_cancel(&get);
    if (get.status < 0)
        return error_set(error, "%s",
                         get.fetch.problem ? get.fetch.problem : uv_strerror(get.status));
    if (endpoint->model_id.len)
        return 0;
    if (get.status == HTTP_STATUS_OK)
        return error_set(error, "/v1/models lists no model; name one with --model");
    return error_set(error, "/v1/models answered HTTP %d%s: %s", get.status, hint_for(get.status),
                     detail);
}

static void on_probed(struct call *)
{
}

/* Sets `*tokens` to the prompt's length by the endpoint's count, or to -1. */
static int probe(struct endpoint *endpoint, uint32_t messages, uint32_t words_each, double *tokens,
                 struct error *error)
{
    struct workload workload = {};
    uint32_t passage = PASSAGE_ROOT;
    for (uint32_t i = 0; i < messages; i++)
        passage = workload_add_passage(&workload, passage, 0, words_each,
                                       i % 2 ? PASSAGE_ASSISTANT : PASSAGE_USER);
    workload_add_request(&workload, (struct workload_request){0, passage, 1, false});
    struct call call = {.body.failed = workload.failed, .on_done = on_probed};
    if (!workload.failed)
        body_write(&call.body, &workload, 0, &endpoint->style);
    workload_free(&workload);

    call_start(&call, endpoint);
    while (!call.done_us)
        uv_run(&endpoint->loop, UV_RUN_ONCE);
    *tokens = (double)call.watch.usage.prompt_tokens;
    if (!*call.cause)
        return 0;
    return error_set(error, "a short request for the model \"%s\" failed: %s%s%s%s%s",
                     endpoint->model, call.cause, hint_for(call.status), *call.detail ? ": " : "",
                     call.detail, strstr(call.detail, "ignore_eos") ? " (see --ignore-eos)" : "");
}

static int measure_cost(struct endpoint *endpoint, struct error *error)
{
    double brief, wordy, threefold;
    endpoint_resalt(endpoint);
    if (probe(endpoint, 1, PROBE_WORDS, &brief, error) ||
        probe(endpoint, 1, PROBE_WORDS + PROBE_MORE_WORDS, &wordy, error) ||
        probe(endpoint, 3, PROBE_WORDS, &threefold, error))
        return -1;
    double per_word = (wordy - brief) / PROBE_MORE_WORDS, message = per_word * PROBE_WORDS;
    endpoint->cost = brief > 0 && per_word > 0
                         ? (struct token_cost){MAX(brief - message, 0), per_word,
                                               MAX((threefold - brief) / 2 - message, 0)}
                         : assumed_cost;
    return 0;
}

static int introduce(struct endpoint *endpoint, const struct endpoint_config *config,
                     struct error *error)
{
    if (read_target(endpoint, config->target, error) ||
        write_headers(endpoint, config->key_file, error))
        return -1;
    json_t *quoted = json_string(config->model ? config->model : "");
    json_decref(quoted);
    if (!quoted)
        return error_set(error, "--model must be UTF-8");
    buf_put(&endpoint->model_id, str_from(config->model));
    if (find_model(endpoint, error))
        return error_wrap(error, "%s", endpoint->address);
    endpoint->style.model = buf_str(&endpoint->model_id);
    printable_copy(endpoint->model, sizeof endpoint->model, endpoint->style.model);
    return measure_cost(endpoint, error) ? error_wrap(error, "%s", endpoint->address) : 0;
}

struct endpoint *endpoint_open(const struct endpoint_config *config, struct error *error)
{
    struct endpoint *endpoint = calloc(1, sizeof *endpoint);
    int status = endpoint ? uv_loop_init(&endpoint->loop) : UV_ENOMEM;
    if (status) {
        free(endpoint);
        error_set(error, "cannot start a client: %s", uv_strerror(status));
        return nullptr;
    }
    endpoint->style = (struct body_style){.api = config->api, .ignore_eos = config->ignore_eos};
    endpoint->timeout_us = config->timeout_us;
    http_pool_init(&endpoint->pool, &endpoint->loop, &endpoint->url, CONNECT_TIMEOUT_US);
    endpoint->reader = jreader_new();
    endpoint->pool.tls = tls_context_for_client(nullptr, true, error);
    if (!endpoint->pool.tls || (endpoint->reader ? introduce(endpoint, config, error)
                                                 : error_set(error, "out of memory"))) {
        endpoint_close(endpoint);
        return nullptr;
    }
    endpoint_rest(endpoint);
    return endpoint;
}

void endpoint_rest(struct endpoint *endpoint)
{
    http_pool_clear(&endpoint->pool);
    uv_run(&endpoint->loop, UV_RUN_DEFAULT);
}

void endpoint_close(struct endpoint *endpoint)
{
    if (!endpoint)
        return;
    endpoint_rest(endpoint);
    uv_loop_close(&endpoint->loop);
    jreader_free(endpoint->reader);
    tls_context_free(endpoint->pool.tls);
    buf_free(&endpoint->model_id);
    buf_free(&endpoint->headers);
    url_free(&endpoint->url);
    free(endpoint);
}

void endpoint_resalt(struct endpoint *endpoint)
{
    uint64_t state = (uint64_t)clock_unix_us() ^ endpoint->style.salt ^ (uint64_t)getpid() << 52;
    endpoint->style.salt = random_next(&state);
}
