#include "router/insight/requests.h"

#include <math.h>
#include <stdlib.h>

#include "common/printable.h"

enum { LISTED_MAX = 50, PLACES_SHOWN = 10, PLACES_COUNTED = 4096 };

json_t *real_or_null(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

static json_t *known_count(int64_t count)
{
    return count < 0 ? json_null() : json_integer(count);
}

static json_t *seconds(int64_t duration_us)
{
    return real_or_null(duration_us < 0 ? NAN : (double)duration_us / SECOND_US);
}

static json_t *id_of(const struct record *record)
{
    char id[RECORD_ID_BYTES + 1];
    return json_string(printable_copy(id, sizeof id, (struct str){record->id, record->id_bytes}));
}

static void add_diagnosis(json_t *described, struct insight *insight,
                          const struct diagnosis *diagnosis)
{
    json_t *lost = json_object();
    for (enum cache_verdict cause = VERDICT_FIRST_SEEN; cause < VERDICT_COUNT; cause++)
        if (diagnosis->lost_tokens[cause])
            json_object_set_new(lost, verdict_names[cause],
                                json_integer(diagnosis->lost_tokens[cause]));
    json_object_set_new(described, "verdict", json_string(verdict_names[diagnosis->verdict]));
    json_object_set_new(described, "lost_tokens", lost);
    if (!diagnosis->changed_at.sort)
        return;
    char path[PLACE_TEXT_BYTES];
    struct record earlier;
    json_object_set_new(described, "changed_at",
                        json_string(place_format(diagnosis->changed_at, path)));
    json_object_set_new(described, "reusable_tokens", json_integer(diagnosis->reusable_tokens));
    json_object_set_new(described, "changed_from",
                        insight_record(insight, diagnosis->changed_from, &earlier) ? id_of(&earlier)
                                                                                   : json_null());
}

static json_t *describe(struct insight *insight, const struct record *record, int64_t now_us)
{
    static const char *const outcomes[] = {
        [ROUTE_SERVED] = "served", [ROUTE_CANCELLED] = "cancelled", [ROUTE_REFUSED] = "failed"};
    bool has_rate = record->prompt_tokens > 0 && record->delivered_tokens >= 0;
    const struct {
        const char *name;
        json_t *value;
    } members[] = {
        {"id", id_of(record)},
        {"age_seconds", seconds(MAX(now_us - record->ended_us, 0))},
        {"api", json_string(api_name(record->api))},
        {"model", json_string(record->account->model)},
        {"tenant", json_string(record->account->tenant)},
        {"worker", *record->worker ? json_string(record->worker) : json_null()},
        {"outcome", json_string(outcomes[record->outcome])},
        {"attempts", json_integer(record->attempts)},
        {"held_seconds", seconds(record->held_us)},
        {"first_token_seconds", seconds(record->first_token_us)},
        {"prompt_tokens", known_count(record->prompt_tokens)},
        {"best_cached_tokens", known_count(record->best_tokens)},
        {"predicted_cached_tokens", known_count(record->predicted_tokens)},
        {"delivered_cached_tokens", known_count(record->delivered_tokens)},
        {"written_tokens", known_count(record->written_tokens)},
        {"output_tokens", known_count(record->output_tokens)},
        {"hit_rate",
         real_or_null(has_rate ? (double)record->delivered_tokens / record->prompt_tokens : NAN)},
        {"verdict", json_null()},
    };
    json_t *described = json_object();
    for (size_t i = 0; i < COUNT(members); i++)
        json_object_set_new(described, members[i].name, members[i].value);
    if (record->outcome == ROUTE_SERVED)
        add_diagnosis(described, insight, &record->diagnosis);
    return described;
}

struct search {
    struct insight *insight;
    int64_t now_us;
    uint64_t id_hash;
    enum cache_verdict verdict;
    json_t *found;
};

static bool match_id(void *context, const struct record *record)
{
    struct search *search = context;
    if (record->id_hash == search->id_hash)
        search->found = describe(search->insight, record, search->now_us);
    return !search->found;
}

json_t *requests_find(struct insight *insight, struct str id, int64_t now_us)
{
    struct search search = {insight, now_us, .id_hash = record_id_hash(id)};
    insight_each_record(insight, match_id, &search);
    return search.found;
}

static bool match_verdict(void *context, const struct record *record)
{
    struct search *search = context;
    if (search->verdict == VERDICT_COUNT ||
        (record->outcome == ROUTE_SERVED && record->diagnosis.verdict == search->verdict))
        json_array_append_new(search->found, describe(search->insight, record, search->now_us));
    return json_array_size(search->found) < LISTED_MAX;
}

json_t *requests_list(struct insight *insight, enum cache_verdict verdict, int64_t now_us)
{
    struct search search = {insight, now_us, .verdict = verdict, .found = json_array()};
    insight_each_record(insight, match_verdict, &search);
    return json_pack("{s:o}", "requests", search.found);
}

/* ---- Places ---- */

struct place_loss {
    const struct account *account;
    struct place place;
    uint64_t requests, lost_tokens, newest;
    double lost_money; /* NaN without a price */
};

struct place_losses {
    int64_t since_us;
    size_t count;
    struct place_loss slots[2 * PLACES_COUNTED];
};

static bool is_same_place(struct place a, struct place b)
{
    /* Chat and messages share their paths. */
    return a.sort == b.sort && a.kind == b.kind && a.index == b.index &&
           !strcmp(place_member(a), place_member(b));
}

static bool count_loss(void *context, const struct record *record)
{
    struct place_losses *losses = context;
    struct place place = record->diagnosis.changed_at;
    if (record->ended_us < losses->since_us || !place.sort)
        return record->ended_us >= losses->since_us;
    struct place_loss *loss;
    for (uint64_t i = record->account->hash + place.index;; i++) {
        loss = &losses->slots[i % COUNT(losses->slots)];
        if (!loss->account ||
            (loss->account == record->account && is_same_place(loss->place, place)))
            break;
    }
    if (!loss->account) {
        if (losses->count == PLACES_COUNTED)
            return true;
        losses->count++;
        *loss = (struct place_loss){record->account, place, .newest = record->number};
    }
    loss->requests++;
    loss->lost_tokens += record->diagnosis.lost_tokens[VERDICT_PROMPT_CHANGED];
    return true;
}

static int dearest_first(const void *left, const void *right)
{
    const struct place_loss *a = left, *b = right;
    double money_a = fmax(a->lost_money, 0), money_b = fmax(b->lost_money, 0);
    if (money_a != money_b)
        return money_a < money_b ? 1 : -1;
    return (a->lost_tokens < b->lost_tokens) - (a->lost_tokens > b->lost_tokens);
}

static json_t *describe_loss(struct insight *insight, const struct place_loss *loss)
{
    char path[PLACE_TEXT_BYTES];
    struct record newest;
    return json_pack("{s:s,s:s,s:s,s:I,s:I,s:o,s:o}", "changed_at", place_format(loss->place, path),
                     "model", loss->account->model, "tenant", loss->account->tenant, "requests",
                     (json_int_t)loss->requests, "lost_tokens", (json_int_t)loss->lost_tokens,
                     "lost_money", real_or_null(loss->lost_money), "newest_request",
                     insight_record(insight, loss->newest, &newest) ? id_of(&newest) : json_null());
}

json_t *requests_places(struct insight *insight, int64_t since_us)
{
    struct place_losses *losses = calloc(1, sizeof *losses);
    if (!losses)
        return nullptr;
    losses->since_us = since_us;
    insight_each_record(insight, count_loss, losses);

    struct place_loss *end = losses->slots;
    for (size_t i = 0; i < COUNT(losses->slots); i++) {
        struct place_loss loss = losses->slots[i];
        if (!loss.account)
            continue;
        const struct price *price = prices_find(insight->prices, str_from(loss.account->model));
        const struct token_counts read = {.read = loss.lost_tokens};
        loss.lost_money = price ? price_bill(price, &read).saved : NAN;
        *end++ = loss;
    }
    qsort(losses->slots, losses->count, sizeof *losses->slots, dearest_first);

    json_t *places = json_array();
    for (size_t i = 0; i < MIN(losses->count, (size_t)PLACES_SHOWN); i++)
        json_array_append_new(places, describe_loss(insight, &losses->slots[i]));
    free(losses);
    return places;
}
