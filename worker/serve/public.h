/* The prefixes that the operator has declared public, whose pages all tenants share.
 *
 * A prompt is public only as far as its tokens equal a declared prefix's, so a shared page never
 * holds a token of the client's own, and a hit on one says nothing that the operator has not. */
#pragma once

#include "common/buf.h"

struct served;

/* A zeroed one is empty. */
struct public_prefixes {
    struct buf tokens; /* int32_t: the prefixes, one after another */
    struct buf ends;   /* uint32_t: where each one ends */
};

/* Adds the prompt of the request body in a file, in the form of any API that the worker serves. */
int public_load(struct public_prefixes *prefixes, const char *path, const struct served *served,
                struct error *error);
void public_free(struct public_prefixes *prefixes);

/* How many of a prompt's first tokens are public. */
uint32_t public_match(const struct public_prefixes *prefixes, const int32_t *prompt,
                      uint32_t count);
