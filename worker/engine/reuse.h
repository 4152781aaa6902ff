/* Forecasts which cached pages will be asked for again.
 *
 * A request's tokens fall into parts, each with its own prospects:
 *
 *   |------- known -------|------ fresh ------|-- output --|
 *    in an earlier request   the rest of the prompt
 *
 * Their traits are what a worker can see: the conversation's turns so far, the pause before this
 * one, and the three lengths. survival.h learns what they mean, and sorts parts into groups. A
 * history of sampled prefix hashes outlives the pages, so a return is seen even when it misses, and
 * a conversation keeps its count of turns. The history only ranks pages: a collision in it cannot
 * cause a hit. Memory is fixed at creation. */
#pragma once

#include "worker/engine/engine.h"
#include "worker/engine/survival.h"

enum { REUSE_GROUPS = SURVIVAL_GROUPS };
enum reuse_part { REUSE_KNOWN, REUSE_FRESH, REUSE_OUTPUT, REUSE_PARTS };

/* What is known of one request. A zeroed one puts every page in group 0. */
struct reuse_visit {
    uint64_t seed;
    uint32_t known_tokens, prompt_tokens;
    int64_t gap_us; /* since its last turn ended */
    uint8_t turn;
    uint8_t groups[REUSE_PARTS];
};

struct reuse;

/* Null when out of memory. */
struct reuse *reuse_new(uint64_t cache_tokens);
void reuse_free(struct reuse *reuse);

/* Learns from what the prompt brings back, and fills `visit`. */
void reuse_arrive(struct reuse *reuse, struct reuse_visit *visit,
                  const uint8_t scope[ENGINE_SCOPE_BYTES], const int32_t *prompt, uint32_t count,
                  int64_t now_us);
/* The request has ended with `count` tokens cached, and they begin to wait. */
void reuse_leave(struct reuse *reuse, struct reuse_visit *visit, const int32_t *tokens,
                 uint32_t count, int64_t now_us);

/* The group of the page that ends at `end_tokens`. */
static inline uint8_t reuse_group(const struct reuse_visit *visit, uint32_t end_tokens)
{
    return visit->groups[(end_tokens > visit->known_tokens) + (end_tokens > visit->prompt_tokens)];
}

/* Only the order of worths means anything. */
float reuse_worth(const struct reuse *reuse, uint8_t group, int64_t age_us);
