#include "router/insight/insight.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "common/resident.h"
#include "proto/key_chain.h"

enum {
    /* Room for the outline of a prompt with some thirty messages and tools. */
    HISTORY_BYTES_PER_REQUEST = 640,
    RECORDS_PER_COPY = 128,
};

struct insight *insight_new(const char *prices_path, size_t records_max, const struct route *route,
                            struct error *error)
{
    struct insight *insight = calloc(1, sizeof *insight);
    if (!insight) {
        error_set(error, "out of memory");
        return nullptr;
    }
    insight->lock = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
    insight->route = route;
    insight->records_max = records_max;
    insight->records = resident_alloc(insight->records_max * sizeof *insight->records);
    insight->history = history_new(insight->records_max * HISTORY_BYTES_PER_REQUEST);
    if (!insight->records || !insight->history) {
        error_set(error, "--recent-requests: out of memory");
    } else if (prices_path && !(insight->prices = prices_load(prices_path, error))) {
        error_wrap(error, "--prices");
    } else {
        return insight;
    }
    insight_free(insight);
    return nullptr;
}

void insight_free(struct insight *insight)
{
    if (!insight)
        return;
    ledger_free(&insight->ledger);
    history_free(insight->history);
    prices_free(insight->prices);
    free(insight->records);
    free(insight);
}

void trail_set_id(struct trail *trail, struct str id)
{
    trail->id_hash = record_id_hash(id);
    trail->id_bytes = MIN(id.len, sizeof trail->id);
    memcpy(trail->id, id.data, trail->id_bytes);
}

void trail_set_tenant(struct trail *trail, struct str tenant)
{
    tenant = str_clip(tenant, sizeof trail->tenant - 1);
    trail->tenant_bytes = tenant.len;
    memcpy(trail->tenant, tenant.data, tenant.len);
}

uint64_t record_id_hash(struct str id)
{
    return key_hash(id.data, id.len, 0);
}

/* ---- Writing ---- */

/* An engine's counts are its own word, so they are made to fit together. */
static int32_t count_within(int64_t count, int64_t most)
{
    return (int32_t)(count < 0 ? -1 : MIN(count, most));
}

static int64_t written_of(const struct reply_usage *usage)
{
    int64_t brief = count_within(usage->written_5m_tokens, INT32_MAX);
    int64_t lasting = count_within(usage->written_1h_tokens, INT32_MAX);
    return brief < 0 || lasting < 0 ? MAX(brief, lasting) : brief + lasting;
}

static struct record record_of(const struct ending *ending)
{
    const struct route_request *request = ending->request;
    const struct reply_usage *usage = ending->usage;
    int32_t prompt = count_within(usage->prompt_tokens, INT32_MAX);
    int32_t delivered = count_within(usage->cached_tokens, prompt);
    int32_t most = prompt < 0 ? INT32_MAX : prompt;
    struct record record = {
        .id_hash = ending->trail->id_hash,
        .ended_us = ending->now_us,
        .held_us = ending->worker ? ending->trail->held_us : ending->now_us - ending->arrived_us,
        .first_token_us = ending->trail->first_token_us ? ending->trail->first_token_us : -1,
        .prompt_tokens = prompt,
        .best_tokens = ending->worker ? count_within(request->best_tokens, most) : -1,
        .predicted_tokens = ending->worker ? count_within(request->cached_tokens, most) : -1,
        .delivered_tokens = delivered,
        .written_tokens = count_within(written_of(usage), delivered < 0 ? -1 : prompt - delivered),
        .output_tokens = count_within(usage->output_tokens, INT32_MAX),
        .api = (uint8_t)ending->api,
        .outcome = (uint8_t)ending->outcome,
        .attempts = (uint8_t)(ending->earlier_attempts + (ending->worker != nullptr)),
        .id_bytes = (uint8_t)ending->trail->id_bytes,
    };
    memcpy(record.id, ending->trail->id, sizeof record.id);
    if (ending->worker)
        memcpy(record.worker, ending->worker->tag, sizeof record.worker);
    return record;
}

static struct tally tally_of(const struct record *record, const struct reply_usage *usage)
{
    struct tally tally = {.tokens.output = (uint64_t)MAX(record->output_tokens, 0)};
    struct token_counts *tokens = &tally.tokens;
    if (record->delivered_tokens < 0) {
        tally.unreported_tokens = (uint64_t)MAX(record->prompt_tokens, 0);
    } else {
        int32_t written = MAX(record->written_tokens, 0);
        tokens->read = (uint64_t)record->delivered_tokens;
        tokens->write_1h = (uint64_t)MAX(count_within(usage->written_1h_tokens, written), 0);
        tokens->write_5m = (uint64_t)written - tokens->write_1h;
        tokens->input = (uint64_t)(record->prompt_tokens - record->delivered_tokens - written);
    }
    if (record->outcome != ROUTE_SERVED)
        return tally;
    tally.verdicts[record->diagnosis.verdict] = 1;
    for (size_t i = 0; i < VERDICT_COUNT; i++)
        tally.lost_tokens[i] = record->diagnosis.lost_tokens[i];
    return tally;
}

/* For a prompt that its worker has computed. */
static struct evidence evidence_of(const struct insight *insight, const struct ending *ending,
                                   const struct record *record)
{
    const struct route_request *request = ending->request;
    int64_t prompt =
        record->prompt_tokens < 0 ? MIN(request->prompt_tokens, INT32_MAX) : record->prompt_tokens;
    return (struct evidence){
        .computed_tokens = insight->computed_tokens,
        .request = request,
        .api = ending->api,
        .prompt_tokens = prompt,
        .delivered_tokens = record->delivered_tokens,
        .sighting = {.tenant = request->tenant,
                     .sent_us = ending->arrived_us + record->held_us,
                     .worker = request->worker,
                     .worker_losses = route_worker_losses(insight->route, request->worker),
                     .tokens_per_weight = (double)prompt / MAX(request->key->weight, 1)},
    };
}

/* Gives the record its number and account, and keeps it. Under the lock. */
static bool file_record(struct insight *insight, const struct ending *ending, struct record *record,
                        const struct tally *tally)
{
    const struct trail *trail = ending->trail;
    struct str model =
        str_skip(ending->model, ending->model.len - MIN(trail->model_bytes, ending->model.len));
    struct account *account =
        ledger_account(&insight->ledger, model, (struct str){trail->tenant, trail->tenant_bytes});
    if (!account)
        return false;
    if (tally)
        ledger_enter(&insight->ledger, account, ending->worker, tally, record->first_token_us,
                     ending->now_us);
    record->account = account;
    record->number = ++insight->record_count;
    struct record *slot = &insight->records[record->number % insight->records_max];
    *slot = *record;
    resident_prefetch(slot + 1, sizeof *slot);
    return true;
}

static void note_computed(struct insight *insight, const struct ending *ending,
                          struct record *record)
{
    struct evidence evidence = evidence_of(insight, ending, record);
    if (ending->outcome == ROUTE_SERVED)
        record->diagnosis = verdict_reach(&evidence, insight->history, insight->route);
    const struct tally tally = tally_of(record, ending->usage);
    int64_t cached =
        record->delivered_tokens < 0 ? record->predicted_tokens : record->delivered_tokens;
    evidence.sighting.worker_computed_tokens = atomic_fetch_add_explicit(
        &insight->computed_tokens[ending->request->worker],
        (uint64_t)(MAX(evidence.prompt_tokens - cached, 0) + MAX(record->output_tokens, 0)),
        memory_order_relaxed);

    pthread_mutex_lock(&insight->lock);
    bool filed = file_record(insight, ending, record, &tally);
    pthread_mutex_unlock(&insight->lock);
    evidence.sighting.number = record->number;
    if (filed)
        history_add(insight->history, ending->request->key, &evidence.sighting);
}

void insight_note(struct insight *insight, const struct ending *ending)
{
    if (!ending->request->prefills)
        return;
    history_prefetch(insight->history, ending->request->key, ending->request->tenant);
    struct record record = record_of(ending);
    if (ending->outcome == ROUTE_SERVED ||
        (ending->outcome == ROUTE_CANCELLED && ending->trail->first_token_us)) {
        note_computed(insight, ending, &record);
        return;
    }
    pthread_mutex_lock(&insight->lock);
    file_record(insight, ending, &record, nullptr);
    pthread_mutex_unlock(&insight->lock);
}

/* ---- Reading ---- */

/* Copies up to `count` records, from the number `newest` back. Returns how many. */
static size_t copy_records(struct insight *insight, uint64_t newest, struct record *out,
                           size_t count)
{
    size_t copied = 0;
    pthread_mutex_lock(&insight->lock);
    for (uint64_t number = MIN(newest, insight->record_count);
         number && copied < count && insight->record_count - number < insight->records_max;
         number--)
        out[copied++] = insight->records[number % insight->records_max];
    pthread_mutex_unlock(&insight->lock);
    return copied;
}

void insight_each_record(struct insight *insight,
                         bool (*visit)(void *context, const struct record *record), void *context)
{
    struct record records[RECORDS_PER_COPY];
    uint64_t newest = UINT64_MAX;
    for (size_t count; (count = copy_records(insight, newest, records, COUNT(records)));) {
        for (size_t i = 0; i < count; i++)
            if (!visit(context, &records[i]))
                return;
        newest = records[count - 1].number - 1;
    }
}

bool insight_record(struct insight *insight, uint64_t number, struct record *record)
{
    return copy_records(insight, number, record, 1);
}

const struct account *insight_account(struct insight *insight, size_t turn, int64_t window_us,
                                      int64_t now_us, struct tally *sum)
{
    pthread_mutex_lock(&insight->lock);
    const struct ledger *ledger = &insight->ledger;
    const struct account *account = turn < ledger->account_count ? ledger->accounts[turn] : nullptr;
    if (account)
        *sum = series_sum(&account->series, window_us, now_us);
    pthread_mutex_unlock(&insight->lock);
    return account;
}

struct tally insight_worker(struct insight *insight, const struct upstream *worker,
                            int64_t window_us, int64_t now_us)
{
    struct tally sum = {};
    pthread_mutex_lock(&insight->lock);
    const struct worker_account *account = insight->ledger.workers[worker->number];
    if (account && account->identity == worker->identity)
        sum = series_sum(&account->series, window_us, now_us);
    pthread_mutex_unlock(&insight->lock);
    return sum;
}

struct moment insight_moments(struct insight *insight, int64_t first, int64_t count)
{
    struct moment sum = {};
    pthread_mutex_lock(&insight->lock);
    for (int64_t number = MAX(first, 0); number < first + count; number++) {
        const struct moment *moment = &insight->ledger.moments[number % LEDGER_MOMENTS];
        if (moment->number == number)
            moment_add(&sum, moment);
    }
    pthread_mutex_unlock(&insight->lock);
    return sum;
}
