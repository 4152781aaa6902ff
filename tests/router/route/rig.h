/* Routers in front of stand-in engines, in virtual time. Engines cache all that they are sent. */
#pragma once

#include "router/route/route.h"

enum { RIG_ROUTERS_MAX = 3, RIG_WORKERS_MAX = 48, RIG_CALLS_MAX = 2048 };

/* Appends a message of `tokens` to a key; equal `text` stands for equal words. */
void key_append(struct key *key, uint64_t text, uint32_t tokens, bool reply);
struct key key_of(uint64_t text, uint32_t tokens);
/* A copy that the caller frees. */
struct key key_copy(const struct key *key);

enum call_state { CALL_UNUSED, CALL_HELD, CALL_SENT, CALL_DONE };

struct call {
    struct route_request request;
    struct key key;
    enum call_state state;
    enum route_decision decision;
    uint32_t router, engine;
    int64_t cached_tokens;
    int64_t submitted_us, sent_us, first_token_us, done_us;
    bool shared; /* with the other routers */
};

struct stand_in {
    double token_us;   /* prefills run one at a time, in order */
    int64_t delay_us;  /* then this passes, for any number at once */
    int64_t decode_us; /* and then this */
    bool reports, fails;
    int64_t free_at_us;
    uint64_t generation; /* of its cache */
};

struct rig {
    int64_t now_us, tick_us;
    uint32_t routers, workers;
    struct route *routes[RIG_ROUTERS_MAX];
    struct route_group *groups[RIG_ROUTERS_MAX];
    uint32_t numbers[RIG_ROUTERS_MAX][RIG_WORKERS_MAX]; /* each router's own for an engine */
    struct stand_in engines[RIG_WORKERS_MAX];
    struct call calls[RIG_CALLS_MAX];
    size_t call_count, first_open;
    uint64_t *cached;

    /* For the calls that are submitted next. */
    bool streams;
    int priority;
    uint64_t tenant;
};

/* Each router lists the workers in another order. Engines are like an H100, and report. */
struct rig *rig_new(uint32_t routers, uint32_t workers, enum route_policy policy, size_t held_max);
void rig_free(struct rig *rig);
/* Starts one more router, which knows nothing. Returns its index. */
uint32_t rig_add_router(struct rig *rig, enum route_policy policy, size_t held_max);
void rig_join(struct rig *rig, uint32_t router, uint32_t engine);

/* Copies the key. */
struct call *rig_submit(struct rig *rig, uint32_t router, const struct key *key);
/* A call with a prompt of its own. */
struct call *rig_submit_cold(struct rig *rig, uint32_t tokens);
void rig_cancel(struct rig *rig, struct call *call);
void rig_run(struct rig *rig, int64_t duration_us);
/* Runs until every call is done, and fails the test if that takes too long. */
void rig_drain(struct rig *rig);
/* Submits and drains. */
struct call *rig_serve(struct rig *rig, uint32_t router, const struct key *key);
struct route_worker_view rig_view(struct rig *rig, uint32_t router, uint32_t engine);
