#include "worker/engine/retention.h"

/* However many tenants fill their quotas, unmarked prompts have the rest. */
constexpr double ALL_ACCOUNTS_SHARE = 0.75;

/* The largest account gives up at most this part of its pages before the next is compared. */
enum { TRIM_DIVISOR = 16 };

static const int64_t lifetimes_us[ENGINE_LIFETIMES] = {
    [ENGINE_LIFETIME_5M] = SECOND_US * 60 * 5,     [ENGINE_LIFETIME_30M] = SECOND_US * 60 * 30,
    [ENGINE_LIFETIME_1H] = SECOND_US * 3600,       [ENGINE_LIFETIME_12H] = SECOND_US * 3600 * 12,
    [ENGINE_LIFETIME_24H] = SECOND_US * 3600 * 24,
};

static struct retention_account *add_account(struct retention *retention)
{
    struct retention_account *account = &retention->accounts[retention->touched++];
    for (size_t i = 0; i < ENGINE_LIFETIMES; i++)
        list_init(&account->by_use[i]);
    return account;
}

void retention_init(struct retention *retention, size_t cache_pages, double share,
                    retention_end_fn *on_end, void *context)
{
    *retention = (struct retention){
        .pages_max = (uint32_t)((double)cache_pages * MAX(share, ALL_ACCOUNTS_SHARE)),
        .account_pages_max = (uint32_t)((double)cache_pages * share),
        .next_expiry_us = INT64_MAX,
        .on_end = on_end,
        .context = context,
    };
    add_account(retention);
}

struct retention_account *retention_account_of(struct retention *retention, uint64_t tenant)
{
    struct retention_account *unused = nullptr;
    for (size_t i = 1; i < retention->touched; i++) {
        struct retention_account *account = &retention->accounts[i];
        if (!account->pages)
            unused = account;
        else if (account->tenant == tenant)
            return account;
    }
    if (!unused && retention->touched < COUNT(retention->accounts))
        unused = add_account(retention);
    if (unused)
        unused->tenant = tenant;
    return unused;
}

void retention_forget(struct retention *retention, struct retention_entry *entry)
{
    if (!entry->account)
        return;
    list_remove(&entry->link);
    entry->account->pages--;
    retention->pages--;
    *entry = (struct retention_entry){};
}

static int64_t expiry_of(const struct retention_entry *entry)
{
    return entry->used_us + lifetimes_us[entry->lifetime];
}

void retention_touch(struct retention *retention, struct retention_entry *entry,
                     struct retention_account *account, enum engine_lifetime lifetime,
                     int64_t now_us)
{
    lifetime = MAX(lifetime, entry->lifetime);
    retention_forget(retention, entry);
    *entry = (struct retention_entry){.account = account, .used_us = now_us, .lifetime = lifetime};
    list_append(&account->by_use[lifetime], &entry->link);
    account->pages++;
    retention->pages++;
    retention->next_expiry_us = MIN(retention->next_expiry_us, expiry_of(entry));
}

static struct retention_entry *oldest(const struct retention_account *account, size_t lifetime)
{
    const struct list *queue = &account->by_use[lifetime];
    return list_empty(queue) ? nullptr : CONTAINER_OF(queue->next, struct retention_entry, link);
}

static void end(struct retention *retention, struct retention_entry *entry)
{
    retention_forget(retention, entry);
    retention->on_end(retention->context, entry);
}

/* A page is never older than its children, nor shorter-lived, so they come before it here. */
static void end_most_spent(struct retention *retention, struct retention_account *account,
                           int64_t now_us)
{
    struct retention_entry *chosen = nullptr;
    double most = 0;
    for (size_t lifetime = 0; lifetime < ENGINE_LIFETIMES; lifetime++) {
        struct retention_entry *entry = oldest(account, lifetime);
        if (!entry)
            continue;
        double spent = (double)(now_us - entry->used_us) / (double)lifetimes_us[lifetime];
        if (!chosen || spent > most) {
            chosen = entry;
            most = spent;
        }
    }
    if (chosen)
        end(retention, chosen);
}

static struct retention_account *largest_account(struct retention *retention)
{
    struct retention_account *largest = retention->accounts;
    for (size_t i = 1; i < retention->touched; i++)
        if (retention->accounts[i].pages > largest->pages)
            largest = &retention->accounts[i];
    return largest;
}

void retention_enforce_quota(struct retention *retention, struct retention_account *account,
                             int64_t now_us)
{
    while (account->pages > retention->account_pages_max)
        end_most_spent(retention, account, now_us);
    while (retention->pages > retention->pages_max) {
        struct retention_account *largest = largest_account(retention);
        uint32_t excess = retention->pages - retention->pages_max;
        for (uint32_t left = MIN(excess, howmany(largest->pages, TRIM_DIVISOR)); left; left--)
            end_most_spent(retention, largest, now_us);
    }
}

void retention_expire(struct retention *retention, int64_t now_us)
{
    if (now_us < retention->next_expiry_us)
        return;
    retention->next_expiry_us = INT64_MAX;
    for (size_t i = 0; i < retention->touched; i++) {
        for (size_t lifetime = 0; lifetime < ENGINE_LIFETIMES; lifetime++) {
            struct retention_entry *entry;
            while ((entry = oldest(&retention->accounts[i], lifetime)) &&
                   expiry_of(entry) <= now_us)
                end(retention, entry);
            if (entry)
                retention->next_expiry_us = MIN(retention->next_expiry_us, expiry_of(entry));
        }
    }
}
