#include "bench/compare.h"

#include <pthread.h>
#include <stdatomic.h>
#include <uv.h>

#include "bench/capacity.h"

/* Where bursts hurt, but the fleet still recovers between them. */
constexpr double STRAINED_TTFT_US = 2.5 * SECOND_US;

struct job {
    const struct compare_plan *plan;
    struct scenario scenario;
    struct row *row;
    int result;
    struct error error;
};

/* Leaves the run in the job's row. */
static int run_at(struct job *job, double load)
{
    struct row *row = job->row;
    job->scenario.pace.load = load;
    results_free(&row->results);
    if (sim_run(&job->scenario, &row->results, &job->error))
        return -1;
    if (results_summarize(&row->results, job->scenario.workload, &row->summary))
        return error_set(&job->error, "out of memory for the results");
    return 0;
}

static int probe_attainment(void *context, double load, double *margin)
{
    struct job *job = context;
    struct row *row = job->row;
    if (run_at(job, load))
        return -1;
    if (row->point_count < ROW_POINTS_MAX) {
        row->points[row->point_count].load = load;
        row->points[row->point_count++].attainment = row->summary.attainment;
    }
    *margin = row->summary.attainment - GOAL_SHARE;
    return 0;
}

static int probe_mean_ttft(void *context, double load, double *margin)
{
    struct job *job = context;
    int result = run_at(job, load);
    *margin = STRAINED_TTFT_US - job->row->summary.ttft_mean_us * job->scenario.pace.speed;
    return result;
}

static int search(struct job *job, capacity_probe_fn *probe, double first_load, double *load)
{
    const struct workload *workload = job->scenario.workload;
    struct capacity_search search = {probe,
                                     job,
                                     first_load,
                                     arrivals_load_max(workload),
                                     job->plan->precision,
                                     workload->closed_loop};
    return capacity_find(&search, load);
}

static double usual_load(const struct scenario *scenario)
{
    return scenario->workload->usual_load * scenario->fleet.workers / 8;
}

static int find_capacity(struct job *job)
{
    int result = search(job, probe_attainment, usual_load(&job->scenario), &job->row->capacity);
    job->row->capacity_capped = job->row->capacity >= arrivals_load_max(job->scenario.workload);
    return result;
}

static int run_at_chosen_load(struct job *job)
{
    return run_at(job, job->scenario.pace.load);
}

static int choose_load(struct job *jobs, size_t count, double *load, struct error *error)
{
    struct job *best = jobs;
    for (struct job *job = jobs; job < jobs + count; job++) {
        bool shipped = rule_is_shipped_default(job->scenario.rule);
        if (shipped == rule_is_shipped_default(best->scenario.rule)
                ? job->row->capacity > best->row->capacity
                : shipped)
            best = job;
    }
    *load = best->row->capacity > 0 ? best->row->capacity : usual_load(&best->scenario);
    if (!best->scenario.workload->bursts)
        return 0;
    double strained;
    if (search(best, probe_mean_ttft, *load * 1.25, &strained)) {
        *error = best->error;
        return -1;
    }
    *load = strained > 0 ? strained : *load;
    return 0;
}

/* ---- On every core ---- */

struct crew {
    int (*work)(struct job *job);
    struct job *jobs;
    size_t count;
    atomic_size_t next;
};

static void *work_off(void *context)
{
    struct crew *crew = context;
    for (size_t i; (i = atomic_fetch_add(&crew->next, 1)) < crew->count;)
        crew->jobs[i].result = crew->work(&crew->jobs[i]);
    return nullptr;
}

static int for_each_job(struct job *jobs, size_t count, int (*work)(struct job *),
                        struct error *error)
{
    struct crew crew = {work, jobs, count, 0};
    pthread_t threads[RULE_COUNT];
    size_t started = 0, wanted = MIN(uv_available_parallelism(), count);
    while (started + 1 < wanted && !pthread_create(&threads[started], nullptr, work_off, &crew))
        started++;
    work_off(&crew);
    while (started)
        pthread_join(threads[--started], nullptr);
    for (size_t i = 0; i < count; i++)
        if (jobs[i].result)
            return error_set(error, "%s: %s", jobs[i].row->name, jobs[i].error.message);
    return 0;
}

int compare_run(const struct compare_plan *plan, struct comparison *comparison, struct error *error)
{
    const struct scenario *scenario = &plan->scenario;
    *comparison = (struct comparison){.closed_loop = scenario->workload->closed_loop,
                                      .fleet = scenario->fleet,
                                      .pace = scenario->pace};
    struct job jobs[RULE_COUNT];
    size_t count = 0;
    for (int rule = 0; rule < RULE_COUNT; rule++) {
        if (!plan->rules[rule])
            continue;
        comparison->rows[count] = (struct row){.name = rule_names[rule], .capacity = -1};
        jobs[count] = (struct job){plan, *scenario, .row = &comparison->rows[count]};
        jobs[count++].scenario.rule = rule;
    }
    comparison->row_count = count;

    int result = plan->capacities ? for_each_job(jobs, count, find_capacity, error) : 0;
    if (!result && count && comparison->pace.load <= 0)
        result = choose_load(jobs, count, &comparison->pace.load, error);
    for (size_t i = 0; i < count; i++)
        jobs[i].scenario.pace = comparison->pace;
    if (!result)
        result = for_each_job(jobs, count, run_at_chosen_load, error);
    if (result)
        comparison_free(comparison);
    return result;
}

void comparison_free(struct comparison *comparison)
{
    for (size_t i = 0; i < comparison->row_count; i++)
        results_free(&comparison->rows[i].results);
}
