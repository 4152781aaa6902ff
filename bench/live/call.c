#include "bench/live/call.h"

#include <stdio.h>

#include "common/clock.h"
#include "common/printable.h"

enum { COMPLAINT_BYTES_MAX = 8192 };

/* Neither can occur inside a JSON string, where newlines and quotes are escaped. */
#define EVENT_MARK "\ndata:"
#define ERROR_MARK "{\"error\""

static struct call *owner(struct http_fetch *fetch)
{
    return CONTAINER_OF(fetch, struct call, fetch);
}

void call_quote_error(char detail[CALL_DETAIL_BYTES], struct jreader *reader, struct str body)
{
    struct error ignored;
    const struct jvalue *root = jreader_parse(reader, body, &ignored);
    const struct jvalue *error = jvalue_get(root, "error");
    struct str message = jvalue_text(error);
    if (!message.len)
        message = jvalue_text(jvalue_get(error ? error : root, "message"));
    printable_copy(detail, CALL_DETAIL_BYTES, str_trim(message.len ? message : body));
}

static void on_head(struct http_fetch *fetch, const struct http_head *head)
{
    struct call *call = owner(fetch);
    call->status = head->status;
    printable_copy(call->worker, sizeof call->worker, http_header_value(head, "x-warmpath-worker"));
    if (!http_fetch_sending(fetch))
        buf_free(&call->body);
}

/* Finds a mark across reads. Its first byte must not occur again in it. */
static bool completes(const char *mark, size_t *matched, char byte)
{
    *matched = byte == mark[*matched] ? *matched + 1 : byte == mark[0];
    if (mark[*matched])
        return false;
    *matched = 0;
    return true;
}

static void on_body(struct http_fetch *fetch, struct str data, bool)
{
    struct call *call = owner(fetch);
    if (call->status == HTTP_STATUS_OK) {
        reply_watch_feed(&call->watch, call->endpoint->reader, data);
        if (call->watch.first_token && !call->first_token_us)
            call->first_token_us = clock_now_us();
        for (; data.len && !call->complaint.len; data = str_skip(data, 1)) {
            call->events += completes(EVENT_MARK, &call->event_matched, data.data[0]);
            if (completes(ERROR_MARK, &call->error_matched, data.data[0]))
                buf_put(&call->complaint, STR(ERROR_MARK));
        }
    }
    buf_put(&call->complaint, str_clip(data, COMPLAINT_BYTES_MAX - call->complaint.len));
}

static const char *transport_cause(const struct call *call, int status)
{
    if (status == UV_ETIMEDOUT)
        return call->fetch.reached ? "silent for longer than --timeout" : "no connection in time";
    if (status == UV_EOF || status == UV_ECONNRESET)
        return call->status ? "the stream broke off" : "closed without a reply";
    return call->fetch.problem ? call->fetch.problem : uv_strerror(status);
}

static void judge(struct call *call, int status)
{
    struct str complaint = buf_str(&call->complaint);
    const char *cause = "";
    if (call->status && call->status != HTTP_STATUS_OK) {
        snprintf(call->cause, sizeof call->cause, "HTTP %d", call->status);
    } else {
        if (complaint.len)
            cause = "an error in the stream";
        else if (status)
            cause = transport_cause(call, status);
        else if (!call->first_token_us)
            cause = "no streamed token in the reply";
        else if (!call->watch.finished && call->watch.usage.output_tokens < 0)
            cause = "the stream ended early";
        snprintf(call->cause, sizeof call->cause, "%s", cause);
        complaint = str_cut(&complaint, '\n');
    }
    if (complaint.len)
        call_quote_error(call->detail, call->endpoint->reader, complaint);
    call->starved = http_failure_is_shortage(status);
}

static void on_end(struct http_fetch *fetch, int status)
{
    struct call *call = owner(fetch);
    call->done_us = clock_now_us();
    reply_watch_end(&call->watch, call->endpoint->reader);
    judge(call, status);
    buf_free(&call->complaint);
    buf_free(&call->body);
    call->on_done(call);
}

void call_start(struct call *call, struct endpoint *endpoint)
{
    static const struct http_fetch_events events = {on_head, on_body, on_end};
    call->endpoint = endpoint;
    call->event_matched = 1; /* the body's start is a line's */
    reply_watch_init(&call->watch, true);
    call->fetch = (struct http_fetch){
        .events = &events,
        .method = STR("POST"),
        .target =
            endpoint->style.api == BODY_CHAT ? STR("/v1/chat/completions") : STR("/v1/completions"),
        .headers = buf_str(&endpoint->headers),
        .body = buf_str(&call->body),
        .silence_max_us = endpoint->timeout_us,
    };
    int status = call->body.failed ? UV_ENOMEM : http_fetch_start(&call->fetch, &endpoint->pool);
    if (status)
        on_end(&call->fetch, status);
}
