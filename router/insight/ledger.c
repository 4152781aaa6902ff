#include "router/insight/ledger.h"

#include <math.h>
#include <stdlib.h>

#include "common/printable.h"
#include "proto/key_chain.h"

constexpr int64_t MINUTE_US = 60 * SECOND_US;
/* The delays of first tokens are counted in this unit, so the last bucket begins at 8 minutes. */
constexpr int DELAY_UNIT_US = 256;

void tally_add(struct tally *sum, const struct tally *more)
{
    sum->tokens.input += more->tokens.input;
    sum->tokens.output += more->tokens.output;
    sum->tokens.read += more->tokens.read;
    sum->tokens.write_5m += more->tokens.write_5m;
    sum->tokens.write_1h += more->tokens.write_1h;
    sum->unreported_tokens += more->unreported_tokens;
    for (size_t i = 0; i < VERDICT_COUNT; i++) {
        sum->verdicts[i] += more->verdicts[i];
        sum->lost_tokens[i] += more->lost_tokens[i];
    }
}

static uint64_t reported_prompt_tokens(const struct token_counts *tokens)
{
    return tokens->input + tokens->read + tokens->write_5m + tokens->write_1h;
}

double tally_hit_rate(const struct tally *tally)
{
    uint64_t prompt = reported_prompt_tokens(&tally->tokens);
    return prompt ? (double)tally->tokens.read / (double)prompt : NAN;
}

struct bill tally_bill(const struct tally *tally, const struct price *price)
{
    struct token_counts tokens = tally->tokens;
    tokens.input += tally->unreported_tokens;
    return price_bill(price, &tokens);
}

struct tally series_sum(const struct series *series, int64_t window_us, int64_t now_us)
{
    if (window_us == LEDGER_ALL_TIME)
        return series->total;
    struct tally sum = {};
    for (size_t i = 0; i < COUNT(series->minutes); i++)
        if (series->minutes[i].number >= now_us / MINUTE_US - howmany(window_us, MINUTE_US))
            tally_add(&sum, &series->minutes[i].tally);
    return sum;
}

static void series_add(struct series *series, const struct tally *request, int64_t now_us)
{
    int64_t number = now_us / MINUTE_US;
    struct minute *minute = &series->minutes[(uint64_t)number % COUNT(series->minutes)];
    if (minute->number != number)
        *minute = (struct minute){.number = number};
    tally_add(&minute->tally, request);
    tally_add(&series->total, request);
}

/* ---- First tokens ---- */

static size_t bucket_of(int64_t delay_us)
{
    uint64_t units = (uint64_t)delay_us / DELAY_UNIT_US;
    if (units < 4)
        return units;
    size_t shift = 61 - (size_t)__builtin_clzll(units);
    return MIN(4 * shift + (units >> shift), (size_t)LEDGER_DELAY_BUCKETS - 1);
}

static double bucket_start_seconds(size_t bucket)
{
    uint64_t units = bucket < 4 ? bucket : (4 + bucket % 4) << (bucket / 4 - 1);
    return (double)(units * DELAY_UNIT_US) / SECOND_US;
}

void moment_add(struct moment *sum, const struct moment *more)
{
    sum->requests += more->requests;
    sum->prompt_tokens += more->prompt_tokens;
    sum->read_tokens += more->read_tokens;
    for (size_t i = 0; i < LEDGER_DELAY_BUCKETS; i++)
        sum->first_tokens[i] += more->first_tokens[i];
}

double moment_first_token_seconds(const struct moment *moment, double share)
{
    double left = 0;
    for (size_t i = 0; i < LEDGER_DELAY_BUCKETS; i++)
        left += moment->first_tokens[i] * share;
    for (size_t i = 0; left > 0 && i < LEDGER_DELAY_BUCKETS; i++) {
        double start = bucket_start_seconds(i), count = moment->first_tokens[i];
        if (left <= count)
            return start + (bucket_start_seconds(i + 1) - start) * left / count;
        left -= count;
    }
    return NAN;
}

/* ---- Accounts ---- */

void ledger_free(struct ledger *ledger)
{
    for (size_t i = 0; i < ledger->account_count; i++)
        free(ledger->accounts[i]);
    for (size_t i = 0; i < ROUTE_WORKERS_MAX; i++)
        free(ledger->workers[i]);
}

/* As it will be shown, so that no two accounts look alike. */
static struct str name_of(struct str text)
{
    text = str_clip(text, LEDGER_NAME_BYTES - 1);
    return str_cut(&text, '\0');
}

static struct account *open_account(struct ledger *ledger, struct str model, struct str tenant)
{
    struct account *account = calloc(1, sizeof *account);
    if (!account)
        return nullptr;
    printable_copy(account->model, sizeof account->model, model);
    printable_copy(account->tenant, sizeof account->tenant, tenant);
    return ledger->accounts[ledger->account_count++] = account;
}

struct account *ledger_account(struct ledger *ledger, struct str model, struct str tenant)
{
    model = name_of(model);
    tenant = name_of(tenant);
    uint64_t hash = key_hash(model.data, model.len, key_hash(tenant.data, tenant.len, 0));
    size_t i = hash % COUNT(ledger->by_hash);
    for (; ledger->by_hash[i]; i = (i + 1) % COUNT(ledger->by_hash))
        if (ledger->by_hash[i]->hash == hash)
            return ledger->by_hash[i];

    if (ledger->account_count > LEDGER_ACCOUNTS_MAX)
        return ledger->accounts[LEDGER_ACCOUNTS_MAX];
    if (ledger->account_count == LEDGER_ACCOUNTS_MAX)
        return open_account(ledger, STR(LEDGER_OTHERS), STR(LEDGER_OTHERS));
    if ((ledger->by_hash[i] = open_account(ledger, model, tenant)))
        ledger->by_hash[i]->hash = hash;
    return ledger->by_hash[i];
}

static void enter_for_worker(struct ledger *ledger, const struct upstream *worker,
                             const struct tally *request, int64_t now_us)
{
    struct worker_account **account = &ledger->workers[worker->number];
    if (!*account && !(*account = calloc(1, sizeof **account)))
        return;
    if ((*account)->identity != worker->identity)
        **account = (struct worker_account){.identity = worker->identity};
    series_add(&(*account)->series, request, now_us);
}

void ledger_enter(struct ledger *ledger, struct account *account, const struct upstream *worker,
                  const struct tally *request, int64_t first_token_us, int64_t now_us)
{
    series_add(&account->series, request, now_us);
    enter_for_worker(ledger, worker, request, now_us);

    int64_t number = now_us / (LEDGER_MOMENT_SECONDS * SECOND_US);
    struct moment *moment = &ledger->moments[number % LEDGER_MOMENTS];
    if (moment->number != number)
        *moment = (struct moment){.number = number};
    moment->requests++;
    moment->prompt_tokens += reported_prompt_tokens(&request->tokens);
    moment->read_tokens += request->tokens.read;
    if (first_token_us >= 0)
        moment->first_tokens[bucket_of(first_token_us)]++;
}
