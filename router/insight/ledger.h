/* Tokens and verdicts, counted by model and tenant and by worker, over the last hour and since the
 * start. No I/O. One thread at a time. */
#pragma once

#include "router/insight/prices.h"
#include "router/insight/verdict.h"
#include "router/upstream/upstream.h"

enum {
    LEDGER_ACCOUNTS_MAX = 2048, /* further pairs of a model and a tenant share one more */
    LEDGER_NAME_BYTES = 128,
    LEDGER_MINUTES = 60,
    LEDGER_MOMENT_SECONDS = 5,
    LEDGER_MOMENTS = LEDGER_MINUTES * 60 / LEDGER_MOMENT_SECONDS,
    LEDGER_DELAY_BUCKETS = 80,
};

#define LEDGER_OTHERS "(others)"
/* As a window: since the start. */
constexpr int64_t LEDGER_ALL_TIME = INT64_MAX;

struct tally {
    struct token_counts tokens;
    uint64_t unreported_tokens; /* of prompts whose replies did not say what was cached */
    uint64_t verdicts[VERDICT_COUNT], lost_tokens[VERDICT_COUNT];
};

void tally_add(struct tally *sum, const struct tally *more);
/* read / (input + read + write), or NaN if that is all zero. */
double tally_hit_rate(const struct tally *tally);
/* Unreported tokens are billed as input. */
struct bill tally_bill(const struct tally *tally, const struct price *price);

struct series {
    struct tally total;
    struct minute {
        int64_t number;
        struct tally tally;
    } minutes[LEDGER_MINUTES + 1];
};

/* The present minute, and as many whole ones before it as cover the window. */
struct tally series_sum(const struct series *series, int64_t window_us, int64_t now_us);

/* Its names never change, and it lives as long as the ledger. */
struct account {
    uint64_t hash;
    char model[LEDGER_NAME_BYTES], tenant[LEDGER_NAME_BYTES];
    struct series series;
};

struct worker_account {
    uint64_t identity;
    struct series series;
};

/* A few seconds of all traffic. */
struct moment {
    int64_t number;
    uint64_t requests, prompt_tokens, read_tokens;
    uint32_t first_tokens[LEDGER_DELAY_BUCKETS]; /* by their delay, four buckets to a doubling */
};

void moment_add(struct moment *sum, const struct moment *more);
/* The delay that this share of first tokens came within, or NaN if there were none. */
double moment_first_token_seconds(const struct moment *moment, double share);

/* A zeroed one is empty. */
struct ledger {
    struct account *accounts[LEDGER_ACCOUNTS_MAX + 1]; /* in the order of their opening */
    size_t account_count;
    struct account *by_hash[2 * LEDGER_ACCOUNTS_MAX];
    struct worker_account *workers[ROUTE_WORKERS_MAX]; /* by number */
    struct moment moments[LEDGER_MOMENTS];
};

void ledger_free(struct ledger *ledger);

/* Opens it if need be. Null when out of memory. */
struct account *ledger_account(struct ledger *ledger, struct str model, struct str tenant);

/* `first_token_us` is negative for a request that was not streamed. */
void ledger_enter(struct ledger *ledger, struct account *account, const struct upstream *worker,
                  const struct tally *request, int64_t first_token_us, int64_t now_us);
