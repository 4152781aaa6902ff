/* Which pages clients have asked to keep, for how long, and on whose account.
 *
 *   account(tenant)   5m:  [oldest use] ... [newest]
 *                     1h:  [oldest use] ... [newest]
 *
 * Retention only changes the order of eviction: it reserves nothing. It ends when a page has gone
 * unused for its lifetime, or when its account is over the quota; then the page that has used up
 * most of its lifetime goes first. Callers touch a path from its end, so a prefix shrinks from its
 * end too. Memory is fixed. */
#pragma once

#include "common/list.h"
#include "worker/engine/engine.h"

/* Tenants that may have retained pages at one time. */
enum { RETENTION_TENANTS_MAX = 1024 };

struct retention_account {
    uint64_t tenant;
    uint32_t pages;
    struct list by_use[ENGINE_LIFETIMES];
};

/* A zeroed one is not retained. */
struct retention_entry {
    struct list link;
    struct retention_account *account;
    int64_t used_us;
    enum engine_lifetime lifetime;
};

typedef void retention_end_fn(void *context, struct retention_entry *entry);

struct retention {
    uint32_t pages, pages_max, account_pages_max;
    int64_t next_expiry_us; /* none comes sooner */
    retention_end_fn *on_end;
    void *context;
    /* The first is for public pages; those past `touched` have never been used. */
    size_t touched;
    struct retention_account accounts[1 + RETENTION_TENANTS_MAX];
};

/* One account may retain `share` of the cache's pages. `on_end` hears of each entry that expires or
 * is over a quota. */
void retention_init(struct retention *retention, size_t cache_pages, double share,
                    retention_end_fn *on_end, void *context);

/* Null if there are too many tenants. While it has no pages, the next call may give it away. */
struct retention_account *retention_account_of(struct retention *retention, uint64_t tenant);

static inline struct retention_account *retention_public_account(struct retention *retention)
{
    return retention->accounts;
}

/* Retains the entry from now on, for this lifetime or for a longer one that it has. */
void retention_touch(struct retention *retention, struct retention_entry *entry,
                     struct retention_account *account, enum engine_lifetime lifetime,
                     int64_t now_us);
/* Does nothing to one that is not retained. */
void retention_forget(struct retention *retention, struct retention_entry *entry);

/* Due after an account has been touched. */
void retention_enforce_quota(struct retention *retention, struct retention_account *account,
                             int64_t now_us);
void retention_expire(struct retention *retention, int64_t now_us);
