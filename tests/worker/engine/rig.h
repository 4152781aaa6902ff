/* An engine on the checking back end, for a test program that has one at a time. */
#pragma once

#include "tests/support/unit.h"
#include "tests/worker/engine/checker.h"

enum { RIG_REQUESTS = 8 };

extern struct engine_rig {
    struct checker *checker;
    struct engine *engine;
    int64_t now_us;
    struct engine_request requests[RIG_REQUESTS];
    struct error error;
} rig;

void engine_rig_start(const struct backend_limits *limits, const struct engine_config *config);
/* In the form of cmocka's tear-down. */
int engine_rig_stop(void **state);

/* A test that starts the rig, and leaves it to be stopped. */
#define SCENARIO(name) cmocka_unit_test_teardown(name, engine_rig_stop)

/* These fail the test unless the engine accepts the request, or takes the step. */
struct engine_request *engine_rig_submit(struct engine_request *request);
struct engine_step engine_rig_step(void);

struct engine_stats engine_rig_stats(void);
