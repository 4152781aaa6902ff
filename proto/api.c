#include "proto/api.h"

#include <ctype.h>

#include "common/jwrite.h"

static const struct {
    const char *name, *path;
    bool prefills, anthropic;
} apis[API_COUNT] = {
    [API_NONE] = {.name = "other", .path = ""},
    [API_CHAT] = {.name = "chat", .path = "/v1/chat/completions", .prefills = true},
    [API_COMPLETIONS] = {.name = "completions", .path = "/v1/completions", .prefills = true},
    [API_MESSAGES] = {.name = "messages",
                      .path = "/v1/messages",
                      .prefills = true,
                      .anthropic = true},
    [API_RESPONSES] = {.name = "responses", .path = "/v1/responses", .prefills = true},
    [API_EMBEDDINGS] = {.name = "embeddings", .path = "/v1/embeddings", .prefills = true},
    [API_MESSAGES_COUNT] = {.name = "count_tokens",
                            .path = "/v1/messages/count_tokens",
                            .anthropic = true},
    [API_RESPONSES_COUNT] = {.name = "input_tokens", .path = "/v1/responses/input_tokens"},
    [API_TOKENIZE] = {.name = "tokenize", .path = "/tokenize"},
    [API_STORED_RESPONSE] = {.name = "stored_response", .path = "/v1/responses/"},
};

enum api api_from_path(struct str path)
{
    for (enum api api = API_CHAT; api < API_STORED_RESPONSE; api++)
        if (str_is(path, apis[api].path))
            return api;
    if (str_is(path, "/v1/tokenize"))
        return API_TOKENIZE;
    return api_response_id(path).len ? API_STORED_RESPONSE : API_NONE;
}

struct str api_response_id(struct str path)
{
    const char *prefix = apis[API_STORED_RESPONSE].path;
    struct str none = {};
    if (!str_starts(path, prefix))
        return none;
    struct str action = str_skip(path, strlen(prefix)), id = str_cut(&action, '/');
    /* No dot or escape, by which a path could lead to an engine's controls. */
    for (size_t i = 0; i < id.len; i++)
        if (!isalnum((unsigned char)id.data[i]) && id.data[i] != '_' && id.data[i] != '-')
            return none;
    return !action.len || str_is(action, "cancel") || str_is(action, "input_items") ? id : none;
}

const char *api_path(enum api api)
{
    return apis[api].path;
}

const char *api_name(enum api api)
{
    return apis[api].name;
}

bool api_prefills(enum api api)
{
    return apis[api].prefills;
}

bool api_is_anthropic(enum api api)
{
    return apis[api].anthropic;
}

static const char *error_type(enum api api, int status)
{
    bool anthropic = apis[api].anthropic;
    switch (status) {
    case 401:
        return "authentication_error";
    case 403:
        return "permission_error";
    case 404:
        return anthropic ? "not_found_error" : "invalid_request_error";
    case 413:
        return anthropic ? "request_too_large" : "invalid_request_error";
    case 429:
        return "rate_limit_error";
    default:
        return status < 500 ? "invalid_request_error" : anthropic ? "api_error" : "server_error";
    }
}

static json_t *error_object(enum api api, int status, const char *code, const char *message)
{
    /* A message may quote bytes that are not UTF-8, which JSON cannot carry. */
    json_t *text = json_string(message);
    if (!text)
        text = json_string("the request was refused, and holds bytes that are not UTF-8");
    const char *type = error_type(api, status);
    if (apis[api].anthropic)
        return json_pack("{s:s,s:{s:s,s:o}}", "type", "error", "error", "type", type, "message",
                         text);
    return json_pack("{s:{s:o,s:s,s:n,s:s?}}", "error", "message", text, "type", type, "param",
                     "code", code);
}

void api_error_body(struct buf *out, enum api api, int status, const char *code,
                    const char *message)
{
    jwrite_take(out, error_object(api, status, code, message));
}

void api_error_event(struct buf *out, enum api api, int status, const char *code,
                     const char *message)
{
    json_t *event = error_object(api, status, code, message);
    if (api == API_RESPONSES)
        json_object_update_new(event, json_pack("{s:s,s:s?,s:s?,s:n}", "type", "error", "code",
                                                code, "message", message, "param"));
    bool named = api == API_RESPONSES || api == API_MESSAGES;
    buf_put(out, named ? STR("event: error\ndata: ") : STR("data: "));
    jwrite_take(out, event);
    buf_put(out, STR("\n\n"));
}
