/* What the scheduler knows of one worker's load and speed. */
#pragma once

#include "router/route/gate.h"
#include "router/route/route.h"

struct worker {
    bool up;
    /* One scheduling round's marks: seen by this choice, and promised to held requests. */
    bool reserved;
    uint64_t seen_in_choice, booked_in_round;
    double booked_work;

    uint32_t in_flight;
    int64_t active_tokens;
    double new_conversations;
    struct backlog backlog;
    struct gate gate;
    struct route_load remote;
    int64_t remote_at_us;
    struct route_report report;
    int64_t tokens_since_report;
    uint32_t answers_since_report;

    const struct cost *cost; /* the fleet's, until it has enough samples of its own */
    double slowness;         /* against the fleet; 1 unless the difference is beyond doubt */
    uint64_t sampled_at;     /* in the fleet's count of samples */
    int64_t answered_us;     /* its last first token */

    bool added;
    uint32_t incarnation; /* changes when its cache is lost */
    uint64_t identity;
    double tokens_per_weight; /* of the model that it was last sent */
    struct cost own_cost;
};

void worker_init(struct worker *worker, uint64_t identity, const struct cost *fleet_cost);

/* Prefill time ahead of a request sent now, from every router. */
double worker_backlog_us(struct worker *worker, int64_t now_us);

/* From when it takes another prefill, if nothing else happens: INT64_MIN if it does already, and
 * INT64_MAX if only news from it can tell. */
int64_t worker_opens_at_us(const struct worker *worker);

/* The share of its KV memory that requests would pin with `tokens` more. */
double worker_kv_share(const struct worker *worker, double tokens);
/* False only if the engine would make a prompt of this size wait for memory. */
bool worker_has_room(const struct worker *worker, double tokens);

void worker_report(struct worker *worker, const struct route_report *report, int64_t now_us);

/* A request's way on its worker. Each keeps the worker's gauges and the request's ticket. */
void worker_send(struct worker *worker, struct route_request *request, int64_t now_us);
void worker_first_token(struct worker *worker, struct route_request *request, int64_t now_us);
void worker_release(struct worker *worker, struct route_request *request, int64_t now_us);

void worker_learn(struct worker *worker, struct cost *fleet_cost, const struct cost_sample *sample);
/* How many times as long as the fleet it takes, or 1 if that has not been measured lately. */
double worker_slowness(const struct worker *worker, const struct cost *fleet_cost, size_t workers);
