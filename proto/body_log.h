/* Reads a file of request bodies: one JSON object a line, or a single one spread over lines.
 *
 * A line is a body, or a record around one, such as a line of OpenAI's or Anthropic's batch input:
 *
 *   {"timestamp": "2026-03-01T09:00:00Z", "url": "/v1/messages", "tenant": "acme", "body": {...}}
 *
 * Only `body` (or `params`, or `request`) is needed. `path` may stand for `url`. A timestamp is
 * RFC 3339 or Unix time. Blank lines, and lines that start with '#', are passed over. */
#pragma once

#include "common/jread.h"
#include "proto/api.h"

constexpr int64_t BODY_LOG_UNTIMED = INT64_MIN;

/* All of it is borrowed for the visit. */
struct logged_body {
    size_t line;
    enum api api; /* by the record's path, or else by the body's fields */
    const struct jvalue *body;
    const struct jvalue *record; /* the line's own object, which may be `body` */
    struct str text;             /* the body as it was spelt */
    struct str tenant;
    int64_t at_us;
};

/* Returns 0, or -1 with `error` set to stop the reading. */
typedef int body_log_visit(void *context, const struct logged_body *logged, struct error *error);

/* Each returns 0, or -1 with an error that names the bad line. A file without a body is an error.
 */
int body_log_load(const char *path, body_log_visit *visit, void *context, struct error *error);
int body_log_parse(struct str text, body_log_visit *visit, void *context, struct error *error);
