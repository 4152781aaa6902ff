/* Values as text, spelt as Python's str() and json.dumps() spell them. */
#pragma once

#include "worker/text/jinja/value.h"

struct json_style {
    struct str item_separator, key_separator;
    struct str indent;
    bool indented, ensure_ascii, sort_keys;
};

/* Both write to the run's output. */
void print_text(struct run *run, struct value value);
void print_json(struct run *run, struct value value, const struct json_style *style);

/* A string as it is, and anything else as print_text() writes it. */
struct value print_to_string(struct run *run, struct value value);
