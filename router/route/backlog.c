#include "router/route/backlog.h"

void backlog_init(struct backlog *backlog)
{
    *backlog = (struct backlog){};
    list_init(&backlog->items);
}

static struct backlog_item *oldest_of(const struct backlog *backlog)
{
    return backlog->count ? CONTAINER_OF(backlog->items.next, struct backlog_item, link) : nullptr;
}

const struct backlog_item *backlog_oldest(const struct backlog *backlog)
{
    return oldest_of(backlog);
}

void backlog_add(struct backlog *backlog, struct backlog_item *item, int64_t now_us)
{
    if (!backlog->count++)
        backlog->started_us = now_us;
    backlog->total.tokens += item->prefill.tokens;
    backlog->total.pairs += item->prefill.pairs;
    list_append(&backlog->items, &item->link);
    item->pending = true;
}

void backlog_remove(struct backlog *backlog, struct backlog_item *item, const struct cost *cost,
                    int64_t now_us)
{
    if (!item->pending)
        return;
    /* One that overtook the oldest took its time from it. */
    int64_t taken_us = (int64_t)cost_us(cost, item->prefill);
    backlog->started_us =
        item == oldest_of(backlog) ? now_us : MIN(backlog->started_us + taken_us, now_us);
    backlog->total.tokens -= item->prefill.tokens;
    backlog->total.pairs -= item->prefill.pairs;
    if (!--backlog->count)
        backlog->total = (struct prefill){}; /* so that rounding does not add up */
    list_remove(&item->link);
    item->pending = false;
}

static int64_t oldest_done_us(const struct backlog *backlog, const struct cost *cost)
{
    return backlog->started_us + (int64_t)cost_us(cost, oldest_of(backlog)->prefill);
}

int64_t backlog_shrinks_at_us(const struct backlog *backlog, const struct cost *cost)
{
    bool runs_down = cost->samples && backlog->count && !oldest_of(backlog)->streams;
    return runs_down ? oldest_done_us(backlog, cost) : INT64_MAX;
}

void backlog_advance(struct backlog *backlog, const struct cost *cost, int64_t now_us)
{
    for (int64_t at_us; (at_us = backlog_shrinks_at_us(backlog, cost)) <= now_us;)
        backlog_remove(backlog, oldest_of(backlog), cost, at_us);
}

/* When the step that holds the oldest must have ended: it takes a chunk, of however many prompts.
 */
static int64_t step_done_us(const struct backlog *backlog, const struct cost *cost)
{
    return MAX(oldest_done_us(backlog, cost), backlog->started_us + (int64_t)cost_chunk_us(cost));
}

double backlog_us(const struct backlog *backlog, const struct cost *cost, int64_t now_us)
{
    double served_us = 0;
    if (backlog->count && cost->samples)
        served_us = (double)(MIN(now_us, step_done_us(backlog, cost)) - backlog->started_us);
    return MAX(cost_us(cost, backlog->total) - served_us, 0);
}

int64_t backlog_falls_at_us(const struct backlog *backlog, const struct cost *cost, double level_us)
{
    double excess_us = cost_us(cost, backlog->total) - level_us;
    if (excess_us <= 0 || !backlog->count)
        return INT64_MIN;
    int64_t at_us = backlog->started_us + (int64_t)excess_us;
    bool runs_on = !oldest_of(backlog)->streams;
    return runs_on || at_us <= step_done_us(backlog, cost) ? at_us : INT64_MAX;
}
