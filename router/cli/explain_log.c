#include "router/cli/explain_log.h"

#include <search.h>
#include <stdlib.h>

#include "proto/key_chain.h"
#include "router/cli/explain_common.h"

enum {
    /* Older bodies are let go, and a change from one of them is no longer explained. */
    KEPT_BYTES_MAX = 512 * MIB,
    LOSS_WEIGHT_MIN = 16 * KEY_TOKEN_WEIGHT, /* a page */
    LOSS_SHARE_DIVISOR = 100,
};

/* The reply to a prompt is cached under its last block. */
#define ANSWER_OF(hash) (~(hash))

struct kept_body {
    struct buf text;
    struct origin origin;
    uint64_t tenant;
    enum api api;
};

struct explain_log *explain_log_new(size_t history_bytes)
{
    struct explain_log *log = calloc(1, sizeof *log);
    if (!log)
        return nullptr;
    log->key.outline = &log->outline;
    log->earlier_key.outline = &log->earlier_outline;
    log->key.spelling = &log->spelling;
    log->earlier_key.spelling = &log->earlier_spelling;
    if ((log->history = history_new(history_bytes)) && (log->reader = jreader_new()))
        return log;
    explain_log_free(log);
    return nullptr;
}

static struct kept_body *kept_at(const struct explain_log *log, size_t number)
{
    return (struct kept_body *)log->kept.data + number;
}

static void leave_alone(void *)
{
}

void explain_log_free(struct explain_log *log)
{
    if (!log)
        return;
    for (size_t i = 0; i < log->kept.len / sizeof(struct kept_body); i++)
        buf_free(&kept_at(log, i)->text);
    buf_free(&log->kept);
    tdestroy(log->cached_blocks, leave_alone);
    history_free(log->history);
    jreader_free(log->reader);
    key_free(&log->key);
    key_free(&log->earlier_key);
    key_outline_free(&log->outline);
    key_outline_free(&log->earlier_outline);
    buf_free(&log->spelling);
    buf_free(&log->earlier_spelling);
    free(log);
}

/* ---- The cache ---- */

static int compare_hashes(const void *a, const void *b)
{
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

static const void *as_node(uint64_t hash, uint64_t tenant)
{
    return (const void *)(uintptr_t)(hash ^ tenant); /* NOLINT(performance-no-int-to-ptr) */
}

static bool is_cached(const struct explain_log *log, uint64_t hash, uint64_t tenant)
{
    return tfind(as_node(hash, tenant), &log->cached_blocks, compare_hashes) != nullptr;
}

static size_t count_cached_blocks(const struct explain_log *log, uint64_t tenant)
{
    const struct key *key = &log->key;
    size_t count = 0;
    while (count < key->count && is_cached(log, key->blocks[count].hash, tenant))
        count++;
    if (count && is_cached(log, ANSWER_OF(key->blocks[count - 1].hash), tenant))
        while (count < key->count && key->blocks[count].reply)
            count++;
    return count;
}

static bool cache_prompt(struct explain_log *log, uint64_t tenant)
{
    const struct key *key = &log->key;
    for (size_t i = key->count; i-- && !is_cached(log, key->blocks[i].hash, tenant);)
        if (!tsearch(as_node(key->blocks[i].hash, tenant), &log->cached_blocks, compare_hashes))
            return false;
    return !key->count || tsearch(as_node(ANSWER_OF(key->blocks[key->count - 1].hash), tenant),
                                  &log->cached_blocks, compare_hashes);
}

/* ---- Findings ---- */

/* Outlines know whole fields and their weights. With the texts at hand, samples are not needed. */
static uint32_t reusable_of(const struct explain_log *log, const struct overlap *overlap)
{
    struct common_text common =
        common_text_of(buf_str(&log->spelling), buf_str(&log->earlier_spelling));
    size_t reusable = overlap->shared + overlap->moved;
    if (overlap->place.sort == PLACE_OPTION)
        reusable = MAX(reusable, common.head + common.later);
    else if (common.later)
        reusable = MAX(overlap->shared, common.head) + MAX(overlap->moved_fields, common.later);
    return (uint32_t)MIN(reusable + overlap->answer, log->key.weight);
}

/* Has no `requests` if either prompt begins with the other. */
static struct finding compare_with(struct explain_log *log, const struct logged_body *logged,
                                   const struct kept_body *earlier, uint32_t cached)
{
    struct error error;
    const struct jvalue *body =
        earlier->text.len ? jreader_borrow(log->reader, &earlier->text, &error) : nullptr;
    if (!body || key_build(&log->earlier_key, earlier->api, body))
        return (struct finding){};
    struct overlap overlap = overlap_of(&log->outline, &log->earlier_outline, logged->api);
    if (!overlap.place.sort)
        return (struct finding){};
    struct finding finding = {
        .difference = difference_find((struct prompt){logged->body, &log->outline},
                                      (struct prompt){body, &log->earlier_outline}, &overlap),
        .before = earlier->origin,
        .after = {log->file, logged->line},
        .requests = 1,
    };
    place_format(overlap.place, finding.changed_at);
    uint32_t reusable = reusable_of(log, &overlap);
    if (reusable > MAX(cached, overlap.shared))
        finding.lost = reusable - MAX(cached, overlap.shared);
    return finding;
}

static void add_finding(struct explain_log *log, const struct finding *finding)
{
    enum cause cause = finding->difference.cause;
    /* These begin at another place each time. */
    bool wanders = cause == CAUSE_REWRITTEN_HISTORY || cause == CAUSE_REORDERED_TOOLS;
    log->lost += finding->lost;
    for (struct finding *known = log->findings; known < log->findings + log->finding_count;
         known++) {
        if (known->difference.cause == cause &&
            (wanders || !strcmp(known->changed_at, finding->changed_at))) {
            known->requests++;
            known->lost += finding->lost;
            return;
        }
    }
    if (log->finding_count < EXPLAIN_FINDINGS_MAX)
        log->findings[log->finding_count++] = *finding;
}

static void explain_request(struct explain_log *log, const struct logged_body *logged,
                            const struct sighting *sighting)
{
    const struct key *key = &log->key;
    size_t blocks = count_cached_blocks(log, sighting->tenant),
           previous = history_previous_turn(key);
    uint32_t cached = blocks ? key->blocks[blocks - 1].end : 0;
    uint32_t least_loss = MAX(key->weight / LOSS_SHARE_DIVISOR, LOSS_WEIGHT_MIN);
    log->prompt += key->weight;
    log->cached += cached;
    if (log->requests == 1)
        log->first_pair = compare_with(log, logged, kept_at(log, 0), cached);
    /* A turn that follows a cached one has lost nothing, unless the replies are mere examples
     * before a long text. */
    bool follows = previous && blocks >= previous;
    if (key->weight - cached < least_loss || (follows && cached >= key->weight / 2))
        return;
    struct kindred kindred = history_find(log->history, key, logged->api, sighting);
    if (follows && kindred.longest_shared.overlap.continues)
        return;

    /* Short prompts have few anchors, so the request just before is worth a look too. */
    struct kin kin = kindred.most_reusable;
    const struct kept_body *earlier =
        kept_at(log, kin.overlap.moved ? kin.sighting.number : log->requests - 1);
    if (earlier->tenant != sighting->tenant)
        return;
    struct finding finding = compare_with(log, logged, earlier, cached);
    if (finding.lost >= least_loss)
        add_finding(log, &finding);
}

static bool keep(struct explain_log *log, const struct logged_body *logged, uint64_t tenant)
{
    struct kept_body kept = {
        .origin = {log->file, logged->line}, .tenant = tenant, .api = logged->api};
    buf_put(&kept.text, logged->text);
    buf_append(&log->kept, &kept, sizeof kept);
    if (log->kept.failed) {
        buf_free(&kept.text);
        return false;
    }
    for (log->kept_bytes += kept.text.capacity;
         log->kept_bytes > KEPT_BYTES_MAX && log->oldest_kept < log->requests; log->oldest_kept++) {
        log->kept_bytes -= kept_at(log, log->oldest_kept)->text.capacity;
        buf_free(&kept_at(log, log->oldest_kept)->text);
    }
    return !kept.text.failed;
}

int explain_log_add(void *context, const struct logged_body *logged, struct error *error)
{
    struct explain_log *log = context;
    const struct sighting sighting = {
        .tenant = key_hash(logged->tenant.data, logged->tenant.len, 0), .number = log->requests};
    if (key_build(&log->key, logged->api, logged->body))
        return error_set(error, "out of memory");
    if (log->key.count == KEY_BLOCKS_MAX)
        return error_set(error,
                         "the prompt is too long to compare: the limit is %d MiB of text, "
                         "or %d messages",
                         (int)(KEY_BLOCKS_MAX * KEY_BLOCK_BYTES / MIB), KEY_BLOCKS_MAX);
    if (log->requests)
        explain_request(log, logged, &sighting);
    history_add(log->history, &log->key, &sighting);
    if (!cache_prompt(log, sighting.tenant) || !keep(log, logged, sighting.tenant))
        return error_set(error, "out of memory");
    log->requests++;
    return 0;
}
