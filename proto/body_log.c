#include "proto/body_log.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "common/jspan.h"

/* The year 5138 in seconds, and 1973 in milliseconds: a greater time is in a finer unit. */
constexpr double UNIX_SECONDS_MAX = 1e11;
enum { QUOTED_BYTES_MAX = 60 };

struct reader {
    body_log_visit *visit;
    void *context;
    struct jreader *json;
    struct buf text;
    size_t bodies;
};

static const struct jvalue *get_any(const struct jvalue *object, const char *const *names)
{
    const struct jvalue *found = nullptr;
    for (; *names && !found; names++)
        found = jvalue_get(object, *names);
    return found;
}

static bool has_anthropic_blocks(const struct jvalue *messages)
{
    JVALUE_EACH (message, messages) {
        JVALUE_EACH (block, jvalue_get(message, "content")) {
            struct str type = jvalue_text(jvalue_get(block, "type"));
            if (str_is(type, "tool_use") || str_is(type, "tool_result") ||
                jvalue_get(block, "source"))
                return true;
        }
    }
    return false;
}

/* A conversation that both APIs could take is called a chat. */
static enum api api_of_fields(const struct jvalue *body)
{
    const struct jvalue *messages = jvalue_get(body, "messages");
    if (!messages)
        return jvalue_get(body, "prompt")  ? API_COMPLETIONS
               : jvalue_get(body, "input") ? API_RESPONSES
                                           : API_NONE;
    bool anthropic = jvalue_get(body, "system") || jvalue_get(body, "stop_sequences") ||
                     jvalue_get(jvalue_first(jvalue_get(body, "tools")), "input_schema") ||
                     has_anthropic_blocks(messages);
    return anthropic ? API_MESSAGES : API_CHAT;
}

static int read_api(struct logged_body *logged, struct error *error)
{
    static const char *const names[] = {"url", "path", nullptr};
    struct str url = jvalue_text(get_any(logged->record, names));
    if (!(logged->api = api_of_fields(logged->body)))
        return error_set(error, "expected a request's body, with messages, prompt or input");
    if (!url.len)
        return 0;
    struct str path = str_cut(&url, '?');
    const char *version = memmem(path.data, path.len, "/v1/", strlen("/v1/"));
    logged->api = api_from_path(str_skip(path, version ? (size_t)(version - path.data) : 0));
    return logged->api ? 0
                       : error_set(error, "'%.*s' is not an inference API's path",
                                   STR_FMT(str_clip(path, QUOTED_BYTES_MAX)));
}

/* NaN unless it is RFC 3339, whose zone may be left out for UTC. */
static double seconds_of_text(struct str spelt)
{
    char text[QUOTED_BYTES_MAX];
    snprintf(text, sizeof text, "%.*s", STR_FMT(spelt));
    struct tm parts = {};
    char *rest = strptime(text, "%Y-%m-%d", &parts);
    if (!rest || !*rest || !strchr("Tt ", *rest) || !(rest = strptime(rest + 1, "%T", &parts)))
        return NAN;
    double fraction = *rest == '.' ? strtod(rest, &rest) : 0;
    if (*rest && (!(rest = strptime(rest, " %z", &parts)) || *rest))
        return NAN;
    double offset = (double)parts.tm_gmtoff;
    return (double)timegm(&parts) + fraction - offset;
}

static int read_time(struct logged_body *logged, struct error *error)
{
    static const char *const names[] = {"timestamp", "time", nullptr};
    const struct jvalue *time = get_any(logged->record, names);
    logged->at_us = BODY_LOG_UNTIMED;
    if (!time)
        return 0;
    double seconds = jvalue_number(time, NAN);
    for (int finer = 0; finer < 3 && seconds > UNIX_SECONDS_MAX; finer++)
        seconds /= 1000;
    if (time->type == JVALUE_STRING)
        seconds = seconds_of_text(time->text);
    if (!(seconds >= 0 && seconds <= UNIX_SECONDS_MAX))
        return error_set(error,
                         "the timestamp '%.*s' must be a number of Unix time, or text such as "
                         "2026-03-01T09:00:00Z",
                         STR_FMT(str_clip(time->text, QUOTED_BYTES_MAX)));
    logged->at_us = llround(seconds * SECOND_US);
    return 0;
}

static int read_record(struct reader *reader, struct str text, size_t line, struct error *error)
{
    static const char *const wrappers[] = {"body", "params", "request", nullptr};
    buf_clear(&reader->text);
    buf_put(&reader->text, text);
    const struct jvalue *record = jreader_borrow(reader->json, &reader->text, error);
    if (!record)
        return -1;
    if (record->type == JVALUE_ARRAY)
        return error_set(error, "expected one object a line, and not an array");
    const struct jvalue *tenant = jvalue_get(record, "tenant");
    if (tenant && tenant->type != JVALUE_STRING && tenant->type != JVALUE_NUMBER)
        return error_set(error, "\"tenant\" must be a name in quotes, or a number");
    struct logged_body logged = {.line = line,
                                 .record = record,
                                 .body = record,
                                 .text = str_trim(str_without_bom(buf_str(&reader->text))),
                                 .tenant = tenant ? tenant->text : STR("")};
    const struct jvalue *inner = get_any(record, wrappers);
    if (!api_of_fields(record) && api_of_fields(inner)) {
        logged.body = inner;
        logged.text = jspan_inner(record, logged.text, inner);
    }
    reader->bodies++;
    return read_api(&logged, error) || read_time(&logged, error)
               ? -1
               : reader->visit(reader->context, &logged, error);
}

static int read_lines(struct reader *reader, struct str text, struct error *error)
{
    if (str_starts(text, "\xff\xfe") || str_starts(text, "\xfe\xff"))
        return error_set(error, "it is UTF-16: save it as UTF-8");
    for (size_t number = 1; text.len; number++) {
        struct str rest = text, line = str_trim(str_without_bom(str_cut(&text, '\n')));
        if (!line.len || line.data[0] == '#')
            continue;
        /* A first line that is not whole opens a single body. */
        if (!reader->bodies && !jreader_parse(reader->json, line, error)) {
            line = rest;
            text.len = 0;
        }
        if (read_record(reader, line, number, error))
            return error_wrap(error, "line %zu", number);
    }
    return reader->bodies ? 0 : error_set(error, "it has no requests");
}

int body_log_parse(struct str text, body_log_visit *visit, void *context, struct error *error)
{
    struct reader reader = {.visit = visit, .context = context, .json = jreader_new()};
    int result = reader.json ? read_lines(&reader, text, error) : error_set(error, "out of memory");
    jreader_free(reader.json);
    buf_free(&reader.text);
    return result;
}

int body_log_load(const char *path, body_log_visit *visit, void *context, struct error *error)
{
    struct buf text = {};
    int result = buf_read_file(&text, path, error);
    if (!result && body_log_parse(buf_str(&text), visit, context, error))
        result = error_wrap(error, "%s", path);
    buf_free(&text);
    return result;
}
