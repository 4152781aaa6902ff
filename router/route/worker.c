#include "router/route/worker.h"

#include <math.h>

enum {
    OWN_SAMPLES_MIN = 8,
    EVIDENCE_SAMPLES = 32,
    /* Reports have stopped if this many first tokens came without one. */
    SILENT_ANSWERS = 64,
    /* A worker that has lost its traffic for being slow is tried again after this many rounds. */
    SLOWNESS_ROUNDS = 64,
    /* A newcomer's backlog counts COLD_SLOWNESS times, and less with each of these answers. */
    RAMP_ANSWERS = 16,
    COLD_SLOWNESS = 3,
    /* Only the newest requests in flight are searched for a shared prefix. */
    FLIGHTS_SEARCHED = 8,
};

/* For weighing one worker's load against another's when the engine does not give its own. */
constexpr double KV_CAPACITY_GUESS_TOKENS = 400e3;
/* Smaller differences in speed are taken for noise. */
constexpr double SLOWNESS_MIN = 1.5;
/* Steps full of decodes are slow, so a first token is often twice as late as modelled. */
constexpr double OVERDUE_FACTOR = 3.5;

void worker_init(struct worker *worker, uint64_t identity, const struct cost *fleet_cost)
{
    *worker = (struct worker){
        .added = true,
        .identity = identity,
        .report = {ROUTE_UNKNOWN, ROUTE_UNKNOWN, ROUTE_UNKNOWN, ROUTE_UNKNOWN, ROUTE_UNKNOWN},
        .cost = fleet_cost,
        .slowness = 1,
        .tokens_per_weight = 1.0 / KEY_TOKEN_WEIGHT,
    };
    list_init(&worker->bays);
    list_init(&worker->flights);
    backlog_init(&worker->backlog);
    cost_init(&worker->own_cost);
}

void worker_start_cold(struct worker *worker, bool among_warm, bool others_queue)
{
    worker->cold_answers = among_warm ? RAMP_ANSWERS : 0;
    worker->gate.queues |= others_queue;
    gate_idle(&worker->gate, true);
}

bool worker_is_using(const struct worker *worker, const struct key *key, uint32_t blocks)
{
    const struct list *link = worker->flights.prev;
    for (int i = 0; blocks && i < FLIGHTS_SEARCHED && link != &worker->flights;
         i++, link = link->prev) {
        const struct key *other = CONTAINER_OF(link, struct route_request, ticket.flight)->key;
        if (blocks <= other->count &&
            other->blocks[blocks - 1].hash == key->blocks[blocks - 1].hash)
            return true;
    }
    return false;
}

static bool reports_queue(const struct worker *worker)
{
    return worker->report.waiting >= 0 && worker->answers_since_report < SILENT_ANSWERS;
}

static double remote_backlog_us(const struct worker *worker, int64_t now_us)
{
    return (double)MAX(worker->remote.backlog_us - (now_us - worker->remote_at_us), 0);
}

double worker_backlog_work(struct worker *worker, int64_t now_us)
{
    const struct cost *cost = worker->cost;
    backlog_advance(&worker->backlog, cost, now_us);
    /* Where prefill is a small part of the time, routers' estimates of a token's cost are far
     * apart, and another's microseconds must not be divided by one that is near zero. */
    return backlog_us(&worker->backlog, cost, now_us) / cost->us[COST_TOKEN] +
           remote_backlog_us(worker, now_us) / MAX(cost->us[COST_TOKEN], worker->gross_token_us);
}

static double worker_backlog_us(struct worker *worker, int64_t now_us)
{
    backlog_advance(&worker->backlog, worker->cost, now_us);
    return backlog_us(&worker->backlog, worker->cost, now_us) + remote_backlog_us(worker, now_us);
}

/* When the oldest prefill's silence stops looking like computing. If it does not stream, nothing
 * will ever show whether it was, so that is at once. */
static int64_t overdue_at_us(const struct worker *worker)
{
    const struct backlog_item *oldest = backlog_oldest(&worker->backlog);
    if (!oldest || !oldest->streams)
        return oldest ? INT64_MIN : INT64_MAX;
    const struct cost *cost = worker->cost;
    double expected_us =
        cost->us[COST_DELAY] + cost_us(cost, oldest->prefill) + cost_chunk_us(cost);
    return worker->backlog.started_us + (int64_t)(OVERDUE_FACTOR * expected_us);
}

int64_t worker_opens_at_us(const struct worker *worker)
{
    if (!worker->cost->samples || gate_lets_through(&worker->gate, worker->backlog.count))
        return INT64_MIN;
    double level_us = cost_chunk_us(worker->cost);
    int64_t at_us = backlog_falls_at_us(&worker->backlog, worker->cost, level_us);
    /* With no queue to confirm it, a hold ends when nothing speaks for it any more. */
    if (worker->report.waiting < 0)
        at_us = MIN(at_us, overdue_at_us(worker));
    if (worker->backlog.count == worker->gate.allowance)
        at_us = MIN(at_us, backlog_shrinks_at_us(&worker->backlog, worker->cost));
    if ((double)worker->remote.backlog_us > level_us)
        at_us = MAX(at_us, worker->remote_at_us + worker->remote.backlog_us - (int64_t)level_us);
    return at_us;
}

bool worker_may_not_queue(const struct worker *worker, int64_t now_us)
{
    /* The backlog of a single prefill runs down by itself. */
    return worker->backlog.count > 1 && gate_lets_through(&worker->gate, worker->backlog.count) &&
           overdue_at_us(worker) <= now_us;
}

double worker_decode_load(const struct worker *worker)
{
    double capacity = worker->report.kv_capacity_tokens > 0
                          ? (double)worker->report.kv_capacity_tokens
                          : KV_CAPACITY_GUESS_TOKENS;
    return (double)(worker->pinned_tokens + worker->remote.active_tokens) / capacity;
}

bool worker_has_room(const struct worker *worker, double tokens, double headroom)
{
    const struct route_report *report = &worker->report;
    if (!worker->gate.queues || !worker->in_flight || report->kv_capacity_tokens <= 0 ||
        report->kv_usage <= 0)
        return true;
    /* Both may overstate: ours misses some sharing, and the engine's is a little old. */
    double capacity = (double)report->kv_capacity_tokens;
    double counted = (double)(worker->pinned_tokens + worker->remote.active_tokens);
    double reported = report->kv_usage * capacity + (double)worker->tokens_since_report;
    return MIN(counted, reported) + tokens <= (1 - headroom) * capacity;
}

void worker_report(struct worker *worker, const struct route_report *report, int64_t now_us)
{
    worker->report = *report;
    worker->tokens_since_report = 0;
    worker->answers_since_report = 0;
    if (report->waiting >= 0)
        gate_report(&worker->gate, report->waiting, worker->backlog.count,
                    overdue_at_us(worker) <= now_us);
    /* Only now, or unstreamed prefills that run down between reports would never fill the gate. */
    backlog_advance(&worker->backlog, worker->cost, now_us);
}

void worker_send(struct worker *worker, struct route_request *request, int64_t now_us)
{
    struct ticket *ticket = &request->ticket;
    worker->in_flight++;
    list_append(&worker->flights, &ticket->flight);
    ticket->state = TICKET_SENT;
    ticket->sent_us = now_us;
    if (!request->prefills)
        return;

    worker->used = true;
    worker->pinned_tokens += ticket->pinned_tokens;
    worker->tokens_since_report += ticket->pinned_tokens;
    ticket->backlog_us = worker_backlog_us(worker, now_us);
    const struct backlog_item *oldest = backlog_oldest(&worker->backlog);
    bool seen = request->streams && (!oldest || oldest->streams);
    ticket->unseen_us = seen ? remote_backlog_us(worker, now_us) : ticket->backlog_us;
    ticket->item.streams = request->streams;
    backlog_add(&worker->backlog, &ticket->item, now_us);
}

void worker_first_token(struct worker *worker, struct route_request *request, int64_t now_us)
{
    struct ticket *ticket = &request->ticket;
    const struct cost *cost = worker->cost;
    ticket->state = TICKET_ANSWERING;
    if (!request->prefills)
        return;

    int64_t reached_us = ticket->sent_us + (int64_t)ticket->unseen_us;
    ticket->sample = (struct cost_sample){
        .prefill = ticket->item.prefill,
        .delayed = reached_us >= worker->answered_us,
        .elapsed_us = (double)(now_us - MAX(reached_us, worker->answered_us)),
    };
    worker->answered_us = now_us;
    worker->answers_since_report += worker->answers_since_report < SILENT_ANSWERS;

    /* Only a backlog that stands out from the request's own time can show in it. */
    double alone_us = cost->us[COST_DELAY] + cost_us(cost, ticket->item.prefill);
    if (!reports_queue(worker) && cost->samples && ticket->backlog_us > alone_us / 2)
        gate_first_token(&worker->gate, (double)(now_us - ticket->sent_us) - alone_us,
                         ticket->backlog_us);
    backlog_remove(&worker->backlog, &ticket->item, cost, now_us);
}

void worker_release(struct worker *worker, struct route_request *request, int64_t now_us)
{
    backlog_remove(&worker->backlog, &request->ticket.item, worker->cost, now_us);
    worker->pinned_tokens -= request->ticket.pinned_tokens;
    list_remove(&request->ticket.flight);
    if (!--worker->in_flight && !worker->remote.in_flight)
        gate_idle(&worker->gate, reports_queue(worker));
}

/* Weighs the first samples equally, and later the recent ones. */
static void average(double *mean, double value, uint64_t samples)
{
    *mean += (value - *mean) / (double)MIN(samples, EVIDENCE_SAMPLES);
}

/* Only the part of a difference that neither chance nor SLOWNESS_MIN explains counts. */
static double proven_slowness(const struct worker *worker)
{
    double mean = worker->log_ratio, variance = MAX(worker->log_ratio_squared - mean * mean, 0);
    double doubt = 3 * sqrt(variance / (double)MIN(worker->own_cost.samples, EVIDENCE_SAMPLES));
    return exp(copysign(MAX(fabs(mean) - doubt - log(SLOWNESS_MIN), 0), mean));
}

void worker_learn(struct worker *worker, struct cost *fleet_cost, const struct cost_sample *sample)
{
    worker->cold_answers -= worker->cold_answers > 0;
    cost_learn(fleet_cost, sample);
    cost_learn(&worker->own_cost, sample);
    worker->sampled_at = fleet_cost->samples;

    /* Prefills that end in one step are timed as next to nothing, which the floor hides. */
    double elapsed_us = MAX(sample->elapsed_us, 0), floor_us = 1 + cost_chunk_us(fleet_cost) / 8;
    double log_ratio =
        log((elapsed_us + floor_us) / (cost_predict_us(fleet_cost, sample) + floor_us));
    uint64_t samples = worker->own_cost.samples;
    average(&worker->log_ratio, log_ratio, samples);
    average(&worker->log_ratio_squared, log_ratio * log_ratio, samples);
    average(&worker->gross_token_us,
            elapsed_us / (COST_CHUNK_TOKENS + cost_work(fleet_cost, sample->prefill)), samples);
    if (samples < OWN_SAMPLES_MIN)
        return;
    worker->cost = &worker->own_cost;
    /* A worker that is merely far away serves no fewer requests for it. */
    bool prefill_bound = 2 * cost_chunk_us(worker->cost) > worker->cost->us[COST_DELAY];
    worker->slowness = prefill_bound ? proven_slowness(worker) : 1;
}

double worker_slowness(const struct worker *worker, const struct cost *fleet_cost, size_t workers)
{
    bool recent = fleet_cost->samples - worker->sampled_at < SLOWNESS_ROUNDS * workers;
    return recent ? worker->slowness : 1;
}

double worker_coldness(const struct worker *worker)
{
    return 1 + (COLD_SLOWNESS - 1.0) * worker->cold_answers / RAMP_ANSWERS;
}
