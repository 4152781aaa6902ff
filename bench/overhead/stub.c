#include "bench/overhead/stub.h"

#include <stdlib.h>

#include "bench/live/body.h"
#include "bench/overhead/corpus.h"
#include "proto/address.h"

enum { BODY_BYTES_MAX = 16 * 1024 * 1024 };

#define CHUNK(object)                                                                              \
    "data: {\"id\":\"cmpl-5f0c1b6e9d7a4c21\",\"object\":\"" object "\",\"created\":1800000000,"    \
    "\"model\":\"" CORPUS_MODEL "\",\"choices\":["
#define CHUNK_USAGE "],\"usage\":{\"completion_tokens\":1,\"prompt_tokens\":"
#define EVENT(name) "event: " name "\ndata: {\"type\":\"" name "\""

/* A stream is `token`, then the prompt's length between the other two. */
static const struct script {
    const char *token, *before_count, *after_count;
} scripts[CORPUS_APIS] = {
    [CORPUS_CHAT] = {CHUNK(
                         "chat.completion.chunk") "{\"index\":0,\"delta\":{\"content\":\" the\"},"
                                                  "\"logprobs\":null,\"finish_reason\":null}]}\n\n",
                     CHUNK("chat.completion.chunk") CHUNK_USAGE, "}}\n\ndata: [DONE]\n\n"},
    [CORPUS_COMPLETIONS] =
        {CHUNK("text_completion") "{\"index\":0,\"text\":\" the\","
                                  "\"logprobs\":null,\"finish_reason\":null}]}\n\n",
         CHUNK("text_completion") CHUNK_USAGE, "}}\n\ndata: [DONE]\n\n"},
    [CORPUS_MESSAGES] =
        {EVENT("content_block_delta") ",\"index\":0,\"delta\":"
                                      "{\"type\":\"text_delta\",\"text\":\" the\"}}\n\n",
         EVENT("message_delta") ",\"usage\":{\"output_tokens\":1,\"input_tokens\":",
         "}}\n\n" EVENT("message_stop") "}\n\n"},
    [CORPUS_RESPONSES] = {EVENT("response.output_text.delta") ",\"delta\":\" the\"}\n\n",
                          EVENT("response.completed") ",\"response\":{\"id\":\"resp_1\",\"usage\":"
                                                      "{\"output_tokens\":1,\"input_tokens\":",
                          "}}}\n\n"},
};

static const struct {
    const char *path, *body;
} pages[] = {
    {"/health", ""},
    {"/v1/models", "{\"object\":\"list\",\"data\":[{\"id\":\"" CORPUS_MODEL
                   "\",\"object\":\"model\",\"owned_by\":\"vllm\"}]}"},
    {"/metrics", "vllm:num_requests_waiting 0\nvllm:num_requests_running 0\n"},
};

struct stream {
    struct list link;
    struct http_call *call;
    const struct script *script;
    size_t prompt_tokens;
};

static void end_stream(struct stub *stub, const struct stream *stream)
{
    buf_clear(&stub->text);
    buf_printf(&stub->text, "%s%zu%s", stream->script->before_count, stream->prompt_tokens,
               stream->script->after_count);
    http_reply_write(stream->call, buf_str(&stub->text));
    http_reply_end(stream->call);
}

static void forget(void *stream)
{
    list_remove(&((struct stream *)stream)->link);
    free(stream);
}

static void begin_stream(struct stub *stub, struct http_call *call, const struct script *script)
{
    struct stream stream = {
        .call = call, .script = script, .prompt_tokens = call->body.len / BODY_WORD_BYTES};
    http_call_drop_body(call);
    http_reply_begin(call, HTTP_STATUS_OK, STR("content-type: text/event-stream\r\n"),
                     HTTP_LENGTH_UNKNOWN);
    http_reply_write(call, str_from(script->token));
    struct stream *held = stub->holding ? malloc(sizeof *held) : nullptr;
    if (!held) {
        end_stream(stub, &stream);
        return;
    }
    *held = stream;
    list_append(&stub->held, &held->link);
    call->owner = held;
    call->on_gone = forget;
    http_reply_flush(call);
}

static void on_call(struct http_call *call, void *stub)
{
    for (size_t i = 0; i < CORPUS_APIS; i++) {
        if (str_is(call->head->path, corpus_api_paths[i])) {
            begin_stream(stub, call, &scripts[i]);
            return;
        }
    }
    for (size_t i = 0; i < COUNT(pages); i++) {
        if (str_is(call->head->path, pages[i].path)) {
            http_reply(call, HTTP_STATUS_OK,
                       *pages[i].body == '{' ? HTTP_TYPE_JSON : HTTP_TYPE_TEXT,
                       str_from(pages[i].body));
            return;
        }
    }
    http_reply_error(call, HTTP_STATUS_NOT_FOUND, STR(""), nullptr, "no such path");
}

int stub_start(struct stub *stub, uv_loop_t *loop, struct error *error)
{
    *stub = (struct stub){};
    list_init(&stub->held);
    struct http_server_config config = {on_call, .context = stub, .body_bytes_max = BODY_BYTES_MAX};
    for (size_t i = 0; i < STUB_WORKERS; i++) {
        struct sockaddr_storage address;
        if (address_parse(&address, "127.0.0.1:0", error))
            return -1;
        stub->servers[i] = http_server_start(loop, &address, false, &config, error);
        if (!stub->servers[i])
            return -1;
        stub->ports[i] = ntohs(((struct sockaddr_in *)&address)->sin_port);
    }
    return 0;
}

void stub_stop(struct stub *stub)
{
    for (size_t i = 0; i < STUB_WORKERS && stub->servers[i]; i++)
        http_server_close(stub->servers[i]);
    buf_free(&stub->text);
}

void stub_send_tokens(struct stub *stub)
{
    LIST_EACH (link, &stub->held) {
        struct stream *stream = CONTAINER_OF(link, struct stream, link);
        http_reply_write(stream->call, str_from(stream->script->token));
        http_reply_flush(stream->call);
    }
}

void stub_end_streams(struct stub *stub)
{
    LIST_EACH (link, &stub->held) {
        struct stream *stream = CONTAINER_OF(link, struct stream, link);
        end_stream(stub, stream);
        forget(stream);
    }
}
