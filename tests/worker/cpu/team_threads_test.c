#include "worker/cpu/team.h"

#include <stdatomic.h>
#include <unistd.h>

#include "common/random.h"
#include "tests/support/unit.h"

enum { THREADS = 4, TASKS_MAX = 40, JOBS = 3000 };

/* Plain memory, so that TSan checks the ordering that the team promises. */
struct tally {
    uint32_t runs[TASKS_MAX], by_thread[THREADS];
    bool slow;
};

static void count_run(void *context, uint32_t index, uint32_t thread)
{
    struct tally *tally = context;
    if (tally->slow && thread)
        usleep(200); /* long enough that the caller goes to sleep */
    tally->runs[index]++;
    tally->by_thread[thread]++;
}

UNIT_TEST(each_task_runs_once)
{
    struct error error;
    struct team *team = team_new(THREADS, &error);
    uint64_t random = 1;
    for (int job = 0; job < JOBS; job++) {
        struct tally tally = {.slow = job % 20 == 0};
        uint32_t count = (uint32_t)random_below(&random, TASKS_MAX + 1);
        team_run(team, count_run, &tally, count);
        for (uint32_t i = 0; i < TASKS_MAX; i++)
            CHECK(tally.runs[i] == (i < count), "job %d, task %u", job, i);
        if (job % 50 == 0)
            usleep(200);
    }
    team_free(team);
}

/* Ends only if every thread takes a task. */
static void meet(void *context, uint32_t, uint32_t thread)
{
    atomic_uint *arrived = context;
    for (*arrived |= 1U << thread; *arrived != (1U << THREADS) - 1;)
        usleep(100);
}

UNIT_TEST(sleeping_threads_are_woken)
{
    struct error error;
    struct team *team = team_new(THREADS, &error);
    alarm(60);
    for (int round = 0; round < 20; round++) {
        atomic_uint arrived = 0;
        usleep(1000);
        team_run(team, meet, &arrived, THREADS);
        assert_int_equal(arrived, (1U << THREADS) - 1);
    }
    team_free(team);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_task_runs_once),
        cmocka_unit_test(sleeping_threads_are_woken),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
