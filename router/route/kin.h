/* Held requests that share most of a prompt which no worker has, such as questions about one
 * document. Serving one serves them all, so they share its cost; and once one has been sent, the
 * rest are cheap. They are known by an anchor: a block late in the prompt, at a place that does not
 * depend on its exact length. */
#pragma once

#include "router/route/route.h"

enum { KIN_SLOTS = 4096 };

/* A zeroed one is empty. A request whose slot is taken by another family counts as alone. */
struct kin {
    struct family {
        uint64_t anchor;
        uint32_t members;
    } families[KIN_SLOTS];
};

/* For a held request, of which `known_blocks` are cached somewhere. */
void kin_join(struct kin *kin, struct route_request *request, uint32_t known_blocks);
/* Does nothing to one that has not joined. */
void kin_leave(struct kin *kin, struct route_request *request);
/* The request included. */
uint32_t kin_count(const struct kin *kin, const struct route_request *request);
