/* Continuous batching over a paged, two-tier prefix cache.
 *
 *   submit --> waiting --> running --> finished
 *                 ^__________/  preempted when KV runs out
 *
 * No I/O, no locks and no clock: the worker drives it from one thread, and the simulator in virtual
 * time. Both do the same:
 *
 *   while (engine_busy(engine)) {
 *       engine_step(engine, now_us, &step, &error);
 *       wait until step.end_us, which for a real device has passed; hand out step.outputs
 *   }
 *
 * `now_us` never goes back. */
#pragma once

#include "worker/model/backend.h"

enum engine_eviction { ENGINE_EVICT_REUSE, ENGINE_EVICT_LRU };
/* Their names as an option's choices, ending in null. */
extern const char *const engine_eviction_names[];

enum {
    ENGINE_SCOPE_BYTES = 32,
    /* Defaults for `struct backend_limits`, which is where the engine reads its batch sizes. */
    ENGINE_STEP_TOKENS = 2048,
    ENGINE_STEP_SPANS = 256,
};

/* ---- Marks: the router's names for places in a prompt ---- */

/* A mark stays with the last full page at or before `end_tokens`, so it overstates what a hit
 * delivers by less than a page. The engine keeps about one for each page of its two tiers; past
 * that, the one least recently submitted is gone. */
struct engine_mark {
    uint64_t key;
    uint32_t end_tokens;
    /* For a chat's last mark: it moves on to the output's last page. A router that finds it held
     * expects the answer to be held too, and the answer is what is evicted first. */
    bool covers_output;
};

/* Where the slowest page up to a mark is. */
enum engine_tier { ENGINE_TIER_GONE, ENGINE_TIER_HOST, ENGINE_TIER_DEVICE };

/* Must not call the engine. */
typedef void engine_mark_fn(void *context, uint64_t key, enum engine_tier tier);

/* ---- Retention: prefixes that a client has asked to keep ---- */

/* How long after its last use a retained page still outlives the others. Shortest first. */
enum engine_lifetime {
    ENGINE_LIFETIME_5M,
    ENGINE_LIFETIME_30M,
    ENGINE_LIFETIME_1H,
    ENGINE_LIFETIME_12H,
    ENGINE_LIFETIME_24H,
    ENGINE_LIFETIMES,
};

/* A zeroed one asks for nothing. */
struct engine_retention {
    uint64_t tenant;                   /* whose quota it counts against */
    uint32_t tokens[ENGINE_LIFETIMES]; /* the prefix to keep for each lifetime; whole pages count */
};

/* ---- The engine ---- */

struct engine_config {
    enum engine_eviction eviction;
    size_t waiting_max;
    double retention_share;    /* of the two tiers together, that one tenant may retain */
    const int32_t *eos_tokens; /* copied */
    size_t eos_count;
    /* Called inside engine_step() and engine_cancel() whenever a mark's tier changes. If null,
     * marks are ignored. */
    engine_mark_fn *on_mark;
    void *context;
    /* For tests: this many high bits of each page's hash are cleared, to force collisions. */
    unsigned hash_bits_dropped;
};

struct engine;

/* Borrows the back end until engine_free(). Null when out of memory. */
struct engine *engine_new(struct backend *backend, const struct engine_config *config);
/* Drops unfinished requests without touching them, and reports no marks. */
void engine_free(struct engine *engine);

/* The most that a prompt and its output may have together: the context, or the pool if that is
 * smaller. A prompt must be shorter. It never changes, so any thread may ask. */
uint32_t engine_tokens_max(const struct engine *engine);
/* One tenant's quota. Any thread may ask this too. */
uint32_t engine_retained_tokens_max(const struct engine *engine);

/* ---- Requests ---- */

/* The caller owns it and zeroes it. It stays in place until its last output, or its cancellation.
 * For n answers to one prompt submit n requests with different seeds: the prompt is computed once.
 */
struct engine_request {
    /* These three arrays are copied by engine_submit(). */
    const int32_t *prompt;
    const struct engine_mark *marks; /* in order of `end_tokens` */
    /* For replaying traces: if set, `output_tokens_max` tokens that replace the sampled ones. */
    const int32_t *forced_output;
    size_t mark_count;
    uint32_t prompt_tokens;

    uint8_t scope[ENGINE_SCOPE_BYTES]; /* a digest of the cache salt; no page serves two scopes */
    /* The full pages within this many tokens have the public scope instead, which all share. */
    uint32_t public_tokens;
    struct engine_retention retention;
    uint32_t output_tokens_max; /* at least 1; cut to fit engine_tokens_max() */
    struct sampling sampling;   /* `draw` is ignored: it follows from the seed and the position */
    uint64_t seed;
    bool ignore_eos;

    /* Set by the engine. The first two are final from the first output on. */
    uint32_t cached_tokens; /* of the prompt, not computed for this request; from either tier */
    uint32_t host_tokens;   /* the part of those that was loaded from the host tier */
    uint32_t output_tokens; /* so far, an end-of-sequence token included */
    struct sequence *sequence;
};

enum engine_admission {
    ENGINE_ACCEPTED,
    ENGINE_INVALID, /* an empty or overlong prompt, a token outside the vocabulary, no output */
    ENGINE_FULL,    /* too many are waiting, or out of memory */
};

/* A refusal sets `error`. */
enum engine_admission engine_submit(struct engine *engine, struct engine_request *request,
                                    struct error *error);

/* Frees the request's pages; what it computed stays cached. Also ends one at a stop string. Does
 * nothing to a request that has finished. */
void engine_cancel(struct engine *engine, struct engine_request *request, int64_t now_us);

enum engine_finish { ENGINE_UNFINISHED, ENGINE_FINISH_EOS, ENGINE_FINISH_LENGTH };

struct engine_output {
    struct engine_request *request;
    int32_t token;             /* with ENGINE_FINISH_EOS, the end-of-sequence token */
    enum engine_finish finish; /* once finished, the engine has let go of the request */
};

struct engine_step {
    /* When the outputs are due and the next step may start. If every request was waiting for a
     * copy, nothing ran, and this is when to look again. */
    int64_t end_us;
    const struct engine_output *outputs; /* at most one a request; valid until the next step */
    size_t output_count;
};

/* Whether any request is waiting or running. */
bool engine_busy(const struct engine *engine);

/* Returns 0, or -1 when the back end has failed; then only engine_free() may be called. */
int engine_step(struct engine *engine, int64_t now_us, struct engine_step *step,
                struct error *error);

/* ---- Figures ---- */

struct engine_stats {
    uint32_t waiting; /* preempted, or not yet given a share of a step */
    uint32_t running;
    double kv_usage; /* the share of the pool that requests pin, 0 to 1 */
    uint64_t device_capacity_tokens, host_capacity_tokens;
    uint64_t device_used_tokens, host_used_tokens; /* pinned or cached */
    uint64_t retained_tokens;                      /* as of the last step */

    /* Totals. A prompt and its hits are counted at its first output. */
    uint64_t query_tokens, hit_tokens, host_hit_tokens; /* hit_tokens covers both tiers */
    uint64_t computed_tokens, output_tokens;
    uint64_t steps, preemptions;
};

void engine_stats(const struct engine *engine, struct engine_stats *stats);

/* Calls `visit` for every mark that is held. */
void engine_marks_each(const struct engine *engine, engine_mark_fn *visit, void *context);
