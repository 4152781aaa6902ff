#include "router/director/flows.h"

#include <stdlib.h>

#include "common/random.h"
#include "common/resident.h"

static uint64_t load(const _Atomic uint64_t *place)
{
    return atomic_load_explicit(place, memory_order_relaxed);
}

/* The steps of a window go through the home's own cache line first, which has been fetched. */
static struct flow look(const struct flows *flows, uint64_t hash, size_t step)
{
    _Atomic uint64_t *place = flows_home(flows, hash ^ step);
    return (struct flow){place, load(place)};
}

/* Fails if another core has changed the entry since it was read. */
static bool replace(const struct flow *flow, uint64_t entry)
{
    uint64_t expected = flow->entry;
    return atomic_compare_exchange_strong_explicit(flow->place, &expected, entry,
                                                   memory_order_relaxed, memory_order_relaxed);
}

static enum flow_state state_of(uint64_t entry)
{
    return entry >> FLOWS_STATE_SHIFT & 3;
}

/* The stamp wraps in 48 days. Another core's clock may be a second ahead, which gives -1. */
static int32_t silence_s(uint64_t entry, uint32_t now_s)
{
    uint32_t seen_s = (uint32_t)entry >> FLOWS_BACKEND_BITS;
    return (int32_t)((now_s + 1 - seen_s) & (UINT32_MAX >> FLOWS_BACKEND_BITS)) - 1;
}

static bool is_open(uint64_t entry)
{
    return state_of(entry) == FLOW_ADOPTED || state_of(entry) == FLOW_ESTABLISHED;
}

static bool has_expired(const struct flows *flows, uint64_t entry, uint32_t now_s)
{
    return silence_s(entry, now_s) > (is_open(entry) ? (int32_t)flows->timeout_s : FLOWS_BRIEF_S);
}

int flows_init(struct flows *flows, size_t count, uint32_t timeout_s, uint64_t secret)
{
    /* Half full at most, so that most flows are at home, and a full window is rare. */
    size_t homes = FLOWS_WINDOW;
    while (homes < 2 * count)
        homes *= 2;
    void *memory = resident_alloc(homes * sizeof *flows->entries);
    if (!memory)
        return -1;

    *flows = (struct flows){.entries = memory, .home_mask = homes - 1, .timeout_s = timeout_s};
    for (size_t i = 0; i < COUNT(flows->secrets); i++)
        flows->secrets[i] = random_next(&secret) | 1;
    return 0;
}

void flows_free(struct flows *flows)
{
    free(flows->entries);
    flows->entries = nullptr;
}

bool flows_find(const struct flows *flows, uint64_t hash, struct flow *flow)
{
    for (size_t i = 0; i < FLOWS_WINDOW; i++) {
        *flow = look(flows, hash, i);
        /* flows_add() never passes over a place that has not been used. */
        if (!flow->entry)
            break;
        if (!((flow->entry ^ hash) >> FLOWS_TAG_SHIFT))
            return true;
    }
    return false;
}

bool flows_may_reopen(const struct flows *flows, const struct flow *flow, bool is_welcome,
                      uint32_t now_s)
{
    if (state_of(flow->entry) == FLOW_CLOSING || has_expired(flows, flow->entry, now_s))
        return true;
    /* A backend's reset goes straight to the client, so a flow that looks open may be long over. A
     * late copy of its own SYN comes within seconds. */
    return !is_welcome && (!is_open(flow->entry) || silence_s(flow->entry, now_s) > FLOWS_BRIEF_S);
}

void flows_update(const struct flow *flow, uint16_t backend, uint8_t tcp_flags, uint32_t now_s)
{
    enum flow_state state = FLOW_ESTABLISHED;
    if (tcp_flags & TH_SYN)
        state = FLOW_OPENING;
    else if (tcp_flags & (TH_FIN | TH_RST) || state_of(flow->entry) == FLOW_CLOSING)
        state = FLOW_CLOSING;
    uint64_t entry = flow_entry(flow->entry, state, now_s, backend);
    /* At worst this overwrites a newcomer, which its own next packet then adds again. */
    if (entry != flow->entry)
        atomic_store_explicit(flow->place, entry, memory_order_relaxed);
}

bool flows_add(const struct flows *flows, uint64_t hash, uint16_t backend, uint8_t tcp_flags,
               uint32_t now_s)
{
    enum flow_state state = tcp_flags & TH_SYN ? FLOW_OPENING : FLOW_ADOPTED;
    struct flow weakest = {};
    int64_t least_worth = INT64_MAX;
    for (size_t i = 0; i < FLOWS_WINDOW; i++) {
        struct flow other = look(flows, hash, i);
        if (!other.entry || has_expired(flows, other.entry, now_s)) {
            if (replace(&other, flow_entry(hash, state, now_s, backend)))
                return true;
            continue;
        }
        int64_t worth = ((int64_t)state_of(other.entry) << 32) - silence_s(other.entry, now_s);
        if (state_of(other.entry) <= state && worth < least_worth) {
            least_worth = worth;
            weakest = other;
        }
    }
    return weakest.place && replace(&weakest, flow_entry(hash, state, now_s, backend));
}

void flows_count(const struct flows *flows, uint32_t now_s, uint32_t counts[FLOWS_BACKENDS])
{
    for (size_t i = 0; i <= flows->home_mask; i++) {
        struct flow flow = {.entry = load(&flows->entries[i])};
        if (is_open(flow.entry) && !has_expired(flows, flow.entry, now_s))
            counts[flow_backend(&flow)]++;
    }
}
