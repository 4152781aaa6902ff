/* Prometheus's text format, written and read. */
#pragma once

#include "common/buf.h"

#define PROMETHEUS_CONTENT_TYPE STR("content-type: text/plain; version=0.0.4; charset=utf-8\r\n")

/* Opens a family; `type` is "counter", "gauge" or "histogram". */
void prometheus_family(struct buf *out, const char *name, const char *type, const char *help);

/* `labels` is name, value, name, value, ... ending in null; or null. Values are escaped. */
void prometheus_sample(struct buf *out, const char *name, const char *const *labels, double value);

/* A family of one sample without labels. */
void prometheus_single(struct buf *out, const char *name, const char *type, const char *help,
                       double value);

struct prometheus_line {
    struct str name, labels;
    double value;
};

/* Takes the next sample off the front of `text`, passing over what is not one. False at the end. */
bool prometheus_next(struct str *text, struct prometheus_line *line);

/* A label's value, with its escapes left in; empty if there is none. */
struct str prometheus_label(const struct prometheus_line *line, const char *name);
/* A label's value as a number, or NaN. */
double prometheus_label_number(const struct prometheus_line *line, const char *name);
