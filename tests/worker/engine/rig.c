#include "tests/worker/engine/rig.h"

struct engine_rig rig;

void engine_rig_start(const struct backend_limits *limits, const struct engine_config *config)
{
    rig = (struct engine_rig){};
    rig.checker = checker_new(limits, 1, rig.requests, RIG_REQUESTS);
    rig.engine = engine_new(&rig.checker->backend, config);
    assert_non_null(rig.engine);
}

int engine_rig_stop(void **)
{
    engine_free(rig.engine);
    rig.checker->backend.free(&rig.checker->backend);
    return 0;
}

struct engine_request *engine_rig_submit(struct engine_request *request)
{
    assert_int_equal(engine_submit(rig.engine, request, &rig.error), ENGINE_ACCEPTED);
    return request;
}

struct engine_step engine_rig_step(void)
{
    struct engine_step step;
    assert_int_equal(engine_step(rig.engine, rig.now_us, &step, &rig.error), 0);
    rig.now_us = step.end_us;
    return step;
}

struct engine_stats engine_rig_stats(void)
{
    struct engine_stats stats;
    engine_stats(rig.engine, &stats);
    return stats;
}
