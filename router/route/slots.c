#include "router/route/slots.h"

#include <math.h>
#include <stdlib.h>

enum {
    PROMPTS_MAX = 256, /* the prompt of an earlier call than these is taken for gone */
    NOT_SAVED = PROMPTS_MAX,
    ERROR_MEMORY_REPLIES = 32,
    SOUNDINGS_KEPT = 64,
};

/* The server's own: a slot that would keep less of its prompt is saved first, and a saved prompt
 * that would keep less is left alone. */
constexpr double SAVED_BELOW = 0.5;
constexpr double RESTORED_FROM = 0.25;
/* Hits that differ by a smaller share of the prompt count as the same. */
constexpr double TELLING_SHARE = 0.05;

/* The server's defaults come first. */
static const struct flags {
    double similarity_min; /* --slot-prompt-similarity, where 0 turns that choice off */
    bool clears_idle;      /* --cache-idle-slots, which takes --kv-unified and --cache-ram */
} usual_flags[] = {{0.1, true}, {0.1, false}, {INFINITY, true}, {INFINITY, false}};

/* A prompt in host memory. */
struct saved {
    uint64_t prompt;
    double depth;     /* the most tokens that it and the later ones have ever been */
    bool is_doubtful; /* a call could have taken it, so its loss would prove no eviction */
};

/* What one mirror made of a call. */
struct forecast {
    double hit_tokens;
    /* If it tells: the saved prompt that suits best, and the hit if that is there or evicted. */
    struct saved saved;
    double kept_tokens, evicted_tokens;
};

struct prompt {
    uint64_t number; /* of its call, from 1 */
    uint64_t *hashes;
    uint32_t count, hit_blocks;
    double tokens; /* with its answer */
    uint64_t fork; /* the last block that it shared with a prompt which goes on otherwise, or 0 */
    int64_t fork_tokens; /* its hit there */
    bool is_running;
    struct forecast forecasts[COUNT(usual_flags)];
};

/* Evicted prompts stay listed, since the capacity may turn out larger. */
struct contents {
    struct slot {
        uint64_t prompt, last_call;
    } slots[SLOTS_MAX];
    struct saved saved[PROMPTS_MAX];
    uint32_t saved_count;
};

struct mirror {
    struct contents now, before_last_call;
    double capacity; /* of host memory: a prompt that has been this deep is gone */
    struct sounding {
        double depth;
        bool hit;
    } soundings[SOUNDINGS_KEPT];
    size_t soundings_taken;
    double errors;
};

struct slots {
    uint32_t count;
    uint64_t calls;
    size_t believed;
    bool answers_return;
    struct mirror mirrors[COUNT(usual_flags)];
    struct prompt prompts[PROMPTS_MAX];
};

struct slots *slots_new(uint32_t count)
{
    struct slots *slots = calloc(1, sizeof *slots);
    if (!slots)
        return nullptr;
    slots->count = count;
    slots_reset(slots);
    return slots;
}

void slots_reset(struct slots *slots)
{
    for (size_t i = 0; i < PROMPTS_MAX; i++) {
        free(slots->prompts[i].hashes);
        slots->prompts[i] = (struct prompt){};
    }
    for (size_t i = 0; i < COUNT(usual_flags); i++)
        slots->mirrors[i] = (struct mirror){.capacity = INFINITY};
    slots->believed = 0;
}

void slots_free(struct slots *slots)
{
    if (slots)
        slots_reset(slots);
    free(slots);
}

uint32_t slots_count(const struct slots *slots)
{
    return slots ? slots->count : 0;
}

/* Null for none, and for one that is forgotten. */
static const struct prompt *prompt_of(const struct slots *slots, uint64_t number)
{
    const struct prompt *prompt = &slots->prompts[number % PROMPTS_MAX];
    return number && prompt->number == number ? prompt : nullptr;
}

void slots_set_answers_return(struct slots *slots, bool answers_return)
{
    slots->answers_return = answers_return;
}

/* ---- What the server does with a call ---- */

struct call {
    const struct slots *slots;
    const struct key *key;
    const struct index_scale *scale;
    double tokens;
    /* The last measure, since most prompts share the same start with it. */
    uint32_t measured_blocks;
    double measured_tokens;
};

static struct call call_of(const struct slots *slots, const struct key *key,
                           const struct index_scale *scale)
{
    double tokens = ruler_measure(scale->ruler, key, key->count, scale->tokens_per_weight);
    return (struct call){slots, key, scale, .tokens = MAX(tokens, 1)};
}

/* What a call has in common with a prompt. */
struct overlap {
    uint32_t blocks;
    bool forks; /* the prompt goes on otherwise */
    double tokens;
    double kept; /* as a share of that prompt; negative if there is none */
};

static uint32_t common_blocks(const struct prompt *prompt, const struct key *key)
{
    uint32_t low = 0, high = (uint32_t)MIN(prompt->count, key->count);
    for (uint32_t block = 0; low < high; block = low + (high - low) / 2) {
        if (prompt->hashes[block] == key->blocks[block].hash)
            low = block + 1;
        else
            high = block;
    }
    return low;
}

static struct overlap overlap_with(struct call *call, uint64_t number)
{
    const struct prompt *prompt = prompt_of(call->slots, number);
    const struct key *key = call->key;
    if (!prompt)
        return (struct overlap){.kept = -1};
    uint32_t common = common_blocks(prompt, key);
    bool forks = common < prompt->count;
    uint32_t blocks = !forks && call->slots->answers_return ? through_answer(key, common) : common;
    if (blocks != call->measured_blocks) {
        call->measured_blocks = blocks;
        call->measured_tokens =
            ruler_measure(call->scale->ruler, key, blocks, call->scale->tokens_per_weight);
    }
    return (struct overlap){common, forks, call->measured_tokens,
                            call->measured_tokens / prompt->tokens};
}

static bool is_busy(const struct slots *slots, const struct slot *slot)
{
    const struct prompt *prompt = prompt_of(slots, slot->prompt);
    return prompt && prompt->is_running;
}

struct plan {
    uint32_t slot;
    bool saves;
    uint32_t restored; /* a place among the saved, or NOT_SAVED */
    struct overlap hit;
};

/* If every slot is busy the call waits, most likely for the one that began first. */
static struct plan choose_slot(struct call *call, const struct contents *contents,
                               const struct flags *flags)
{
    const struct slot *slots = contents->slots;
    uint32_t count = call->slots->count, oldest = 0;
    for (uint32_t i = 1; i < count; i++) {
        int busier = is_busy(call->slots, &slots[i]) - is_busy(call->slots, &slots[oldest]);
        if (busier ? busier < 0 : slots[i].last_call < slots[oldest].last_call)
            oldest = i;
    }
    struct plan plan = {oldest, true, NOT_SAVED, overlap_with(call, slots[oldest].prompt)};
    double best_tokens = flags->similarity_min * call->tokens;
    for (uint32_t i = 0; i < count; i++) {
        struct overlap overlap = overlap_with(call, slots[i].prompt);
        if (overlap.tokens > best_tokens && (i == oldest || !is_busy(call->slots, &slots[i]))) {
            best_tokens = overlap.tokens;
            plan = (struct plan){i, overlap.kept < SAVED_BELOW, NOT_SAVED, overlap};
        }
    }
    return plan;
}

static struct plan plan_call(struct call *call, size_t which, double capacity)
{
    const struct contents *contents = &call->slots->mirrors[which].now;
    struct plan plan = choose_slot(call, contents, &usual_flags[which]);
    for (uint32_t i = 0; plan.saves && i < contents->saved_count; i++) {
        if (contents->saved[i].depth >= capacity)
            continue;
        struct overlap overlap = overlap_with(call, contents->saved[i].prompt);
        if (overlap.kept >= RESTORED_FROM && overlap.kept > plan.hit.kept &&
            overlap.tokens > plan.hit.tokens) {
            plan.restored = i;
            plan.hit = overlap;
        }
    }
    return plan;
}

struct index_match slots_match(const struct slots *slots, const struct key *key,
                               const struct index_scale *scale)
{
    struct call call = call_of(slots, key, scale);
    uint32_t blocks =
        plan_call(&call, slots->believed, slots->mirrors[slots->believed].capacity).hit.blocks;
    struct index_match match = {blocks, blocks, blocks, blocks};
    /* The server may have overwritten another prompt than the mirror did. */
    for (size_t i = 0; i < PROMPTS_MAX; i++)
        match.hoped_blocks = MAX(match.hoped_blocks, common_blocks(&slots->prompts[i], key));
    return match;
}

static bool continues(const struct slots *slots, const struct prompt *prompt,
                      const struct prompt *start)
{
    return slots->answers_return && start->count && start->count <= prompt->count &&
           start->hashes[start->count - 1] == prompt->hashes[start->count - 1];
}

/* Empties the slot into host memory, where its prompt replaces those that it continues. */
static void save(const struct slots *slots, struct contents *contents, struct slot *slot)
{
    const struct prompt *prompt = prompt_of(slots, slot->prompt);
    slot->prompt = 0;
    if (!prompt)
        return;
    uint32_t kept = 0;
    for (uint32_t i = 0; i < contents->saved_count; i++) {
        const struct prompt *other = prompt_of(slots, contents->saved[i].prompt);
        if (other && !continues(slots, prompt, other))
            contents->saved[kept++] = contents->saved[i];
    }
    contents->saved[kept] = (struct saved){.prompt = prompt->number};
    contents->saved_count = kept + 1;

    double depth = 0;
    for (struct saved *saved = &contents->saved[kept + 1]; saved-- > contents->saved;) {
        depth += prompt_of(slots, saved->prompt)->tokens;
        saved->depth = MAX(saved->depth, depth);
    }
}

/* Returns the hit. With `spares_fork`, a prompt that would be restored and then cut short stays. */
static struct overlap run_call(struct slots *slots, struct call *call, size_t which,
                               bool spares_fork)
{
    struct mirror *mirror = &slots->mirrors[which];
    struct contents *contents = &mirror->now;
    struct plan plan = plan_call(call, which, mirror->capacity);
    for (uint32_t i = 0; plan.saves && plan.hit.forks && i < contents->saved_count; i++)
        contents->saved[i].is_doubtful |=
            overlap_with(call, contents->saved[i].prompt).kept >= RESTORED_FROM;
    if (plan.restored != NOT_SAVED && !(spares_fork && plan.hit.forks))
        contents->saved[plan.restored].prompt = 0;
    if (plan.saves)
        save(slots, contents, &contents->slots[plan.slot]);
    for (uint32_t i = 0; usual_flags[which].clears_idle && i < slots->count; i++)
        if (i != plan.slot && !is_busy(slots, &contents->slots[i]))
            save(slots, contents, &contents->slots[i]);
    contents->slots[plan.slot] = (struct slot){slots->calls, slots->calls};
    return plan.hit;
}

/* ---- What replies teach ---- */

static struct forecast ask(struct call *call, size_t which)
{
    struct plan kept = plan_call(call, which, INFINITY);
    if (kept.restored == NOT_SAVED)
        return (struct forecast){};
    struct saved saved = call->slots->mirrors[which].now.saved[kept.restored];
    struct plan evicted = plan_call(call, which, saved.depth);
    if (kept.hit.tokens - evicted.hit.tokens <= 2 * TELLING_SHARE * call->tokens)
        return (struct forecast){};
    return (struct forecast){0, saved, kept.hit.tokens, evicted.hit.tokens};
}

uint64_t slots_begin(struct slots *slots, const struct key *key, const struct index_scale *scale,
                     bool is_awaited)
{
    struct call call = call_of(slots, key, scale);
    struct prompt *prompt = &slots->prompts[++slots->calls % PROMPTS_MAX];
    free(prompt->hashes);
    *prompt = (struct prompt){.number = slots->calls,
                              .hashes = malloc(MAX(key->count, 1) * sizeof *prompt->hashes),
                              .tokens = call.tokens,
                              .is_running = is_awaited};
    /* Without memory it is a prompt that nothing matches. */
    for (; prompt->hashes && prompt->count < key->count; prompt->count++)
        prompt->hashes[prompt->count] = key->blocks[prompt->count].hash;

    for (size_t i = 0; i < COUNT(usual_flags); i++) {
        slots->mirrors[i].before_last_call = slots->mirrors[i].now;
        prompt->forecasts[i] = ask(&call, i);
        struct overlap hit = run_call(slots, &call, i, false);
        prompt->forecasts[i].hit_tokens = hit.tokens;
        if (i == slots->believed) {
            prompt->hit_blocks = MIN(hit.blocks, prompt->count);
            prompt->fork = hit.forks && hit.blocks ? key->blocks[hit.blocks - 1].hash : 0;
        }
    }
    return slots->calls;
}

/* The capacity that most soundings agree with, since a miss may have another cause. */
static double fit_capacity(const struct sounding *soundings, size_t count)
{
    double missed_depth = INFINITY, hit_depth = 0;
    int best_margin = 1; /* one miss proves nothing */
    for (size_t i = 0; i < count; i++) {
        int margin = 0;
        for (size_t j = 0; j < count; j++)
            if (soundings[j].depth >= soundings[i].depth)
                margin += soundings[j].hit ? -1 : 1;
        if (margin > best_margin) {
            best_margin = margin;
            missed_depth = soundings[i].depth;
        }
    }
    for (size_t i = 0; i < count; i++)
        if (soundings[i].hit && soundings[i].depth < missed_depth)
            hit_depth = MAX(hit_depth, soundings[i].depth);
    return (hit_depth + missed_depth) / 2;
}

static void learn_capacity(struct mirror *mirror, double depth, bool hit)
{
    mirror->soundings[mirror->soundings_taken++ % SOUNDINGS_KEPT] = (struct sounding){depth, hit};
    if (hit != (depth < mirror->capacity))
        mirror->capacity =
            fit_capacity(mirror->soundings, MIN(mirror->soundings_taken, SOUNDINGS_KEPT));
}

/* Among prompts that fork at one block the server takes the oldest, unless another agrees for a few
 * tokens more. Keys are too coarse to show which, but a hit longer than others there shows that it
 * happened. */
static bool has_passed_fork(const struct slots *slots, const struct prompt *prompt)
{
    for (const struct prompt *other = slots->prompts; other < slots->prompts + PROMPTS_MAX; other++)
        if (prompt->fork && other->fork == prompt->fork &&
            other->fork_tokens < prompt->fork_tokens &&
            (double)other->fork_tokens > prompt->forecasts[slots->believed].hit_tokens / 2)
            return true;
    return false;
}

static void learn(struct mirror *mirror, const struct forecast *forecast, double prompt_tokens,
                  double cached_tokens)
{
    bool was_wrong = fabs(cached_tokens - forecast->hit_tokens) > TELLING_SHARE * prompt_tokens;
    mirror->errors += (was_wrong - mirror->errors) / ERROR_MEMORY_REPLIES;
    if (!forecast->saved.prompt)
        return;
    bool hit = cached_tokens > (forecast->kept_tokens + forecast->evicted_tokens) / 2;
    if (hit || !forecast->saved.is_doubtful)
        learn_capacity(mirror, forecast->saved.depth, hit);
    struct contents *before = &mirror->before_last_call;
    for (uint32_t i = 0; !hit && i < before->saved_count; i++)
        if (before->saved[i].prompt == forecast->saved.prompt)
            before->saved[i].prompt = 0;
}

void slots_end(struct slots *slots, uint64_t number, const struct key *key,
               const struct index_scale *scale, const struct slots_reply *reply)
{
    if (!prompt_of(slots, number))
        return;
    struct prompt *prompt = &slots->prompts[number % PROMPTS_MAX];
    prompt->is_running = false;
    if (!reply->was_computed) {
        prompt->count = prompt->hit_blocks;
        prompt->tokens = MAX(prompt->forecasts[slots->believed].hit_tokens, 1);
        return;
    }
    if (reply->prompt_tokens <= 0 || reply->cached_tokens < 0)
        return;
    struct call call = call_of(slots, key, scale);
    call.tokens = (double)reply->prompt_tokens;
    prompt->tokens = call.tokens + (double)MAX(reply->output_tokens, 0);
    prompt->fork_tokens = reply->cached_tokens;
    bool passed_fork = has_passed_fork(slots, prompt);

    slots->believed = 0;
    for (size_t i = 0; i < COUNT(usual_flags); i++) {
        struct mirror *mirror = &slots->mirrors[i];
        learn(mirror, &prompt->forecasts[i], call.tokens, (double)reply->cached_tokens);
        if (mirror->errors < slots->mirrors[slots->believed].errors)
            slots->believed = i;
        /* The server went by the true counts, which were only estimated at the start. */
        if (number == slots->calls) {
            mirror->now = mirror->before_last_call;
            run_call(slots, &call, i, passed_fork);
        }
    }
}
