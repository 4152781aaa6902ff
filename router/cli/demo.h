/* Plays two short conversations through a router, and prints where each turn went. */
#pragma once

#include "common/error.h"
#include "common/str.h"

struct demo {
    const char *chat_url, *model;
    struct str api_key;  /* optional */
    size_t extra_copies; /* of the system prompt, which is about 170 tokens */

    /* Results: turns after a conversation's first, those whose usage told of cached tokens, and
     * those that found most of the turn before in the cache. */
    size_t later_turns, reported_turns, hit_turns;
};

int demo_play(struct demo *demo, struct error *error);
