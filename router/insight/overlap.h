/* What a prompt has in common with an earlier one, judged by their outlines alone. No I/O.
 *
 *   earlier   AAAA x BBBBBB CC
 *   now       AAAA y BBBBBB CC DDD
 *             \__/ ^ \_______/
 *           shared |   moved: the same again, but of no use to a cache
 *              the first difference
 */
#pragma once

#include "proto/key_outline.h"

/* A place in a body, such as `tools[2]`. A zeroed one is nowhere. */
struct place {
    uint16_t index;
    uint8_t api;
    enum { PLACE_NONE, PLACE_OPTION, PLACE_FIELD } sort : 4;
    enum key_field_kind kind : 4;
};

/* Sizes are weights. Inside a field they are estimates, good to a step of its samples. */
struct overlap {
    uint32_t shared, moved;
    uint32_t moved_fields; /* the part of `moved` that is whole fields, and so exact */
    /* The reply to the earlier prompt, which the engine cached as it wrote it. */
    uint32_t answer;
    bool continues;     /* all of the earlier prompt is shared */
    struct place place; /* of the first difference; nowhere if either begins with the other */
    uint32_t field;     /* the number of the first field that differs */
};

/* `api` is that of `now`. */
struct overlap overlap_of(const struct key_outline *now, const struct key_outline *earlier,
                          enum api api);

enum { PLACE_TEXT_BYTES = 32 };

/* The member of the body that a place is in. */
const char *place_member(struct place place);
/* Writes its JSON path, and returns `text`. */
const char *place_format(struct place place, char text[PLACE_TEXT_BYTES]);
