/* What the readers of all APIs share: typed members of a body, and the options that they spell
 * alike. No I/O. */
#pragma once

#include "worker/serve/intake.h"

/* Reads an object's members. The first fault is kept, so that a reader checks once, at its end. */
struct fields {
    const struct jvalue *body;
    struct refusal *refusal;
    bool failed;
};

/* Refuses with "'NAME' must be WANTED". */
void fields_fault(struct fields *fields, const char *name, const char *wanted);

/* nullptr if the member is missing or of another type. */
const struct jvalue *fields_typed(struct fields *fields, const char *name, enum jvalue_type type,
                                  const char *wanted);
bool fields_bool(struct fields *fields, const char *name, bool otherwise);
int64_t fields_int(struct fields *fields, const char *name, int64_t min, int64_t max,
                   int64_t otherwise);

/* Sampling, streaming, the salt, and the stop strings, which are in
 * the member `stop_name`. */
void fields_read_generation(struct fields *fields, const char *stop_name, struct request *request);

/* Completes `chat` with the template's options and adds it, unless there has been a fault. */
int fields_add_chat(struct fields *fields, struct intake *intake, struct intake_chat *chat,
                    struct request *request);

typedef int fields_reader_fn(struct intake *intake, struct fields *fields, struct request *request);

/* Parses a body, refuses another model's name and unsupported options, and calls `read`. */
int fields_read_body(struct intake *intake, enum api api, const struct buf *body,
                     fields_reader_fn *read, struct request *request, struct refusal *refusal);
