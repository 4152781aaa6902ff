#include "proto/reply_watch.h"

#include <stdio.h>

enum { KEPT_WINDOW_BYTES = 1024, OPENING_BYTES_MAX = 1024 };

void reply_watch_init(struct reply_watch *reply, bool streamed)
{
    *reply = (struct reply_watch){
        .streamed = streamed, .usage = {-1, -1, -1, -1, -1}, .uncached_tokens = -1};
}

static void read_count(const struct jvalue *object, const char *name, int64_t *count)
{
    int64_t value;
    if (jvalue_int(jvalue_get(object, name), &value) && value >= 0 && value <= INT32_MAX)
        *count = value;
}

/* A later event may restate only some of the counts. */
static void read_usage(struct reply_watch *reply, const struct jvalue *usage)
{
    struct reply_usage *counts = &reply->usage;
    const struct jvalue *responses_details = jvalue_get(usage, "input_tokens_details");
    const struct jvalue *details =
        responses_details ? responses_details : jvalue_get(usage, "prompt_tokens_details");
    read_count(usage, "completion_tokens", &counts->output_tokens);
    read_count(usage, "output_tokens", &counts->output_tokens);
    read_count(details, "cached_tokens", &counts->cached_tokens);
    read_count(details, "cache_write_tokens", &counts->written_5m_tokens);
    if (responses_details || jvalue_get(usage, "prompt_tokens")) {
        read_count(usage, "input_tokens", &counts->prompt_tokens);
        read_count(usage, "prompt_tokens", &counts->prompt_tokens);
        return;
    }

    read_count(usage, "input_tokens", &reply->uncached_tokens);
    read_count(usage, "cache_creation_input_tokens", &reply->written_tokens);
    read_count(usage, "cache_read_input_tokens", &counts->cached_tokens);
    read_count(jvalue_get(usage, "cache_creation"), "ephemeral_1h_input_tokens",
               &counts->written_1h_tokens);
    if (jvalue_get(usage, "cache_creation_input_tokens"))
        counts->written_5m_tokens =
            MAX(reply->written_tokens - MAX(counts->written_1h_tokens, 0), 0);
    if (reply->uncached_tokens >= 0)
        counts->prompt_tokens =
            reply->uncached_tokens + reply->written_tokens + MAX(counts->cached_tokens, 0);
}

/* llama.cpp ends each answer with these, even a stream whose client has not asked for usage. */
static void read_timings(struct reply_usage *counts, const struct jvalue *timings)
{
    int64_t cached = -1, computed = -1;
    read_count(timings, "cache_n", &cached);
    read_count(timings, "prompt_n", &computed);
    if (cached < 0 || computed < 0)
        return;
    counts->cached_tokens = cached;
    counts->prompt_tokens = cached + computed;
    read_count(timings, "predicted_n", &counts->output_tokens);
}

/* What follows the last `name` that opens an object. Text inside a string cannot match, since
 * its quotes are escaped. */
static struct str find_object(struct str text, struct str name)
{
    struct str found = {};
    for (const char *at; text.len && (at = memmem(text.data, text.len, name.data, name.len));) {
        text = str_skip(text, (size_t)(at - text.data) + name.len);
        size_t start = 0;
        while (start < text.len && strchr(": \t\r\n", text.data[start]))
            start++;
        if (start < text.len && text.data[start] == '{')
            found = str_skip(text, start);
    }
    return found;
}

/* Parses that object alone: the reply around it may be megabytes, or cut short. */
static const struct jvalue *parse_object(struct jreader *reader, struct str text, struct str name)
{
    struct str object = find_object(text, name);
    for (size_t len = 0, depth = 0; len < object.len; len++) {
        depth += object.data[len] == '{';
        if (object.data[len] == '}' && !--depth) {
            struct error ignored;
            return jreader_parse(reader, (struct str){object.data, len + 1}, &ignored);
        }
    }
    return nullptr;
}

static void scan_usage(struct reply_watch *reply, struct jreader *reader, struct str text)
{
    const struct jvalue *usage = parse_object(reader, text, STR("\"usage\""));
    if (usage)
        read_usage(reply, usage);
    /* Timings come last, so a token's event is spared the search. */
    if (reply->usage.cached_tokens < 0 && text.len > 2 &&
        str_is(str_skip(text, text.len - 2), "}}"))
        read_timings(&reply->usage, parse_object(reader, text, STR("\"timings\"")));
}

static bool carries_output(const struct jvalue *event)
{
    JVALUE_EACH (choice, jvalue_get(event, "choices")) {
        if (jvalue_get(choice, "text") || jvalue_get(choice, "finish_reason"))
            return true;
        JVALUE_EACH (field, jvalue_get(choice, "delta"))
            if (!str_is(field->key, "role") && (jvalue_text(field).len || jvalue_first(field)))
                return true;
    }
    return str_contains(jvalue_text(jvalue_get(event, "type")), "delta");
}

/* Engines send a stream's 200 at once, so a later failure comes as an event, with its status. */
static void read_early_event(struct reply_watch *reply, const struct jvalue *event)
{
    const struct jvalue *error = jvalue_get(event, "error");
    double code = jvalue_number(jvalue_get(error, "code"), 0);
    reply->first_token = carries_output(event) || (reply->opens_with_output && event && !error);
    if (error)
        reply->error_status = code >= 400 && code < 600 ? (int)code : 400;
}

static bool closes_stream(struct str event_name)
{
    return str_is(event_name, "message_stop") || str_is(event_name, "response.completed") ||
           str_is(event_name, "response.incomplete") || str_is(event_name, "response.failed");
}

static void read_line(struct reply_watch *reply, struct jreader *reader, struct str line)
{
    struct error ignored;
    line = str_trim(line);
    reply->in_event = line.len > 0;
    if (reply->clipped) {
        scan_usage(reply, reader, line);
    } else if (str_starts(line, "event:")) {
        reply->finished |= closes_stream(str_trim(str_skip(line, strlen("event:"))));
    } else if (str_starts(line, "data:")) {
        struct str data = str_trim(str_skip(line, strlen("data:")));
        reply->finished |= str_is(data, "[DONE]");
        if (!reply->first_token)
            read_early_event(reply, jreader_parse(reader, data, &ignored));
        scan_usage(reply, reader, data);
    }
}

static void keep_tail(struct reply_watch *reply, struct str data)
{
    struct buf *window = &reply->window;
    if (window->len + data.len > REPLY_WINDOW_BYTES) {
        reply->clipped = true;
        data = str_skip(data, data.len - MIN(data.len, (size_t)REPLY_WINDOW_BYTES));
        /* Half at a time, so that a reply in tiny pieces is not moved once for each. */
        size_t kept = MIN(REPLY_WINDOW_BYTES - data.len, (size_t)REPLY_WINDOW_BYTES / 2);
        buf_consume(window, window->len - MIN(kept, window->len));
    }
    buf_put(window, data);
}

static void read_window(struct reply_watch *reply, struct jreader *reader)
{
    read_line(reply, reader, buf_str(&reply->window));
    reply->clipped = false;
    if (reply->window.capacity > KEPT_WINDOW_BYTES)
        buf_free(&reply->window);
    buf_clear(&reply->window);
}

/* Engines write a response's own id before any other, and before anything of the client's. */
static void scan_id(struct reply_watch *reply, struct str data)
{
    struct buf *opening = &reply->opening;
    buf_append(opening, data.data, MIN(data.len, OPENING_BYTES_MAX - opening->len));
    const char *name = strstr(buf_cstr(opening), "\"id\"");
    char quote;
    if (!name || sscanf(name, "\"id\" : \"%95[^\"]%c", reply->id, &quote) != 2 || quote != '"')
        reply->id[0] = '\0';
    if (reply->id[0] || opening->len == OPENING_BYTES_MAX) {
        reply->wants_id = false;
        buf_free(opening);
    }
}

void reply_watch_feed(struct reply_watch *reply, struct jreader *reader, struct str data)
{
    if (reply->wants_id)
        scan_id(reply, data);
    for (const char *end;
         reply->streamed && data.len && (end = memchr(data.data, '\n', data.len));) {
        struct str line = {data.data, (size_t)(end - data.data)};
        data = str_skip(data, line.len + 1);
        if (reply->window.len) {
            keep_tail(reply, line);
            read_window(reply, reader);
        } else {
            read_line(reply, reader, line);
        }
    }
    keep_tail(reply, data);
}

void reply_watch_end(struct reply_watch *reply, struct jreader *reader)
{
    if (!reply->streamed)
        scan_usage(reply, reader, buf_str(&reply->window));
    else if (reply->window.len)
        read_window(reply, reader);
    buf_free(&reply->window);
    buf_free(&reply->opening);
}

bool reply_watch_between_events(const struct reply_watch *reply)
{
    return reply->streamed && !reply->in_event && !reply->window.len;
}
