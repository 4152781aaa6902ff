/* What the scheduler knows of one worker's load and speed. */
#pragma once

#include "router/route/gate.h"
#include "router/route/route.h"

struct worker {
    bool up;
    uint32_t engine; /* the number of its first rank, so usually its own */
    uint64_t reserved_in_round;
    struct list bays; /* of the requests that are parked on it */
    double parked_work;

    struct list flights; /* its requests, oldest first */
    uint32_t in_flight;
    int64_t pinned_tokens; /* by those, counting a shared prefix once */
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
    uint32_t cold_answers;   /* still to come before it counts as warmed up */
    int64_t answered_us;     /* its last first token */

    bool added;
    bool used;            /* it has been sent a prompt since it was last cold */
    uint32_t incarnation; /* changes when its cache is lost */
    uint64_t identity;
    double tokens_per_weight;            /* of the model that it was last sent */
    double gross_token_us;               /* all of its samples' time, over their work */
    double log_ratio, log_ratio_squared; /* means, of its times over the fleet's */
    struct cost own_cost;
};

void worker_init(struct worker *worker, uint64_t identity, const struct cost *fleet_cost);

/* It joins with an empty cache. Among warm workers its share is ramped up, and where they queue it
 * is taken to queue too, or all that is held would fall on it. */
void worker_start_cold(struct worker *worker, bool among_warm, bool others_queue);
/* Whether a request in flight has these first blocks, so that they take no more memory. */
bool worker_is_using(const struct worker *worker, const struct key *key, uint32_t blocks);

/* The prefill work ahead of a request sent now, from every router. */
double worker_backlog_work(struct worker *worker, int64_t now_us);

/* From when it takes another prefill, if nothing else happens: INT64_MIN if it does already, and
 * INT64_MAX if only news from it can tell. */
int64_t worker_opens_at_us(const struct worker *worker);

/* Its backlog may be no wait at all, and the gate would let another prefill through. */
bool worker_may_not_queue(const struct worker *worker, int64_t now_us);

/* The context that each of its decode steps reads, in whole KV caches. */
double worker_decode_load(const struct worker *worker);
/* False only if the engine is known to have less than `headroom` of its memory free after that. */
bool worker_has_room(const struct worker *worker, double tokens, double headroom);

void worker_report(struct worker *worker, const struct route_report *report, int64_t now_us);

/* A request's way on its worker. Each keeps the worker's gauges and the request's ticket. */
void worker_send(struct worker *worker, struct route_request *request, int64_t now_us);
void worker_first_token(struct worker *worker, struct route_request *request, int64_t now_us);
void worker_release(struct worker *worker, struct route_request *request, int64_t now_us);

void worker_learn(struct worker *worker, struct cost *fleet_cost, const struct cost_sample *sample);
/* How many times as long as the fleet it takes, or 1 if that has not been measured lately. */
double worker_slowness(const struct worker *worker, const struct cost *fleet_cost, size_t workers);
/* How many times its backlog counts: more than once only while its share is ramped up. */
double worker_coldness(const struct worker *worker);
