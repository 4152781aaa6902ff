/* The outlines of recent prompts, and a way to find those that a new prompt is like.
 *
 * Outlines lie in a ring of fixed size. A table leads from anchors (a whole prompt, its last
 * message, its last reply, its tools, samples of its long texts) to the newest outline that has
 * each. An anchor is a hint, and losing one costs only an explanation.
 *
 * Any thread may call. Its lock covers only the copying of an outline in or out. */
#pragma once

#include "router/insight/overlap.h"

/* Who sent a prompt, and what became of it. */
struct sighting {
    uint64_t tenant;
    uint64_t number; /* the caller's own */
    int64_t sent_us;
    uint32_t worker, worker_losses;
    uint64_t worker_computed_tokens; /* all that it had computed by then */
    double tokens_per_weight;
};

struct kin {
    struct overlap overlap;
    struct sighting sighting;
};

/* Either is zeroed if there is none. */
struct kindred {
    struct kin longest_shared; /* of those sent before */
    struct kin most_reusable;  /* had nothing changed */
};

struct history;

/* Null when out of memory. */
struct history *history_new(size_t bytes);
void history_free(struct history *history);

/* Both take a key with an outline. Only prompts of the same tenant and cache salt are kin. */
struct kindred history_find(struct history *history, const struct key *key, enum api api,
                            const struct sighting *sighting);
void history_add(struct history *history, const struct key *key, const struct sighting *sighting);

/* Starts to load the part of the table that adding it will miss. */
void history_prefetch(const struct history *history, const struct key *key, uint64_t tenant);

/* The number of blocks before the last reply: the prompt of the turn before. 0 without a reply. */
size_t history_previous_turn(const struct key *key);

static inline uint32_t kin_reusable(const struct kin *kin)
{
    return kin->overlap.shared + kin->overlap.moved + kin->overlap.answer;
}
