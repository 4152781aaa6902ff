#include "bench/report/json.h"

#include <stdlib.h>

#include "common/jwrite.h"

/* Each of these returns nullptr when out of memory, which fails whatever it is packed into. */

static json_t *with_item(json_t *array, json_t *item)
{
    if (!json_array_append_new(array, item))
        return array;
    json_decref(array);
    return nullptr;
}

static json_t *with_fields(json_t *object, json_t *fields)
{
    if (!json_object_update_new(object, fields))
        return object;
    json_decref(object);
    return nullptr;
}

static json_t *real_if(bool known, double value)
{
    return known ? json_real(value) : json_null();
}

static json_t *summary_json(const struct summary *summary, bool hits_known)
{
    const struct {
        const char *key;
        double us;
    } times[] = {
        {"ttft_mean_s", summary->ttft_mean_us},   {"ttft_p50_s", summary->ttft_p50_us},
        {"ttft_p95_s", summary->ttft_p95_us},     {"ttft_p99_s", summary->ttft_p99_us},
        {"ttft_max_s", summary->ttft_max_us},     {"token_mean_s", summary->token_mean_us},
        {"total_mean_s", summary->total_mean_us},
    };
    json_t *object = json_pack(
        "{s:I,s:I,s:o,s:f,s:o,s:f}", "requests", (json_int_t)summary->requests, "failures",
        (json_int_t)summary->failures, "hit_rate", real_if(hits_known, summary->hit_rate),
        "hit_ceiling", summary->hit_ceiling, "imbalance",
        real_if(summary->imbalance > 0, summary->imbalance), "attainment", summary->attainment);
    bool answered = summary->failures < summary->requests;
    for (size_t i = 0; i < COUNT(times); i++)
        object = with_fields(
            object, json_pack("{s:o}", times[i].key, real_if(answered, times[i].us / SECOND_US)));
    return object;
}

static json_t *run_json(const struct live_run *run)
{
    const struct play_notes *notes = &run->notes;
    json_t *causes = json_array();
    for (const struct play_failure *failure = notes->failures;
         failure < notes->failures + notes->cause_count; failure++)
        causes =
            with_item(causes, json_pack("{s:s,s:I,s:s}", "cause", failure->cause, "count",
                                        (json_int_t)failure->count, "detail", failure->detail));
    return with_fields(summary_json(&run->summary, notes->hits_known),
                       json_pack("{s:b,s:f,s:f,s:o}", "kept_pace", notes->kept_pace, "late_p99_s",
                                 notes->late_p99_us / SECOND_US, "late_max_s",
                                 notes->late_max_us / SECOND_US, "failure_causes", causes));
}

static json_t *points_json(const struct row *row, const struct live_row *live)
{
    size_t order[ROW_POINTS_MAX];
    row_order_points(row, order);
    json_t *points = json_array();
    for (size_t i = 0; i < row->point_count; i++) {
        json_t *point = json_pack("{s:f,s:f}", "load", row->points[order[i]].load, "attainment",
                                  row->points[order[i]].attainment);
        points =
            with_item(points, live ? with_fields(point, run_json(&live->runs[order[i]])) : point);
    }
    return points;
}

static json_t *workers_json(const struct results *results)
{
    struct worker_tally *tallies = report_tally_workers(results);
    json_t *workers = tallies ? json_array() : nullptr;
    for (size_t i = 0; workers && i < results->workers; i++)
        workers = with_item(workers,
                            json_pack("{s:I,s:I,s:I}", "requests", (json_int_t)tallies[i].requests,
                                      "prompt_tokens", (json_int_t)tallies[i].prompt_tokens,
                                      "cached_tokens", (json_int_t)tallies[i].cached_tokens));
    free(tallies);
    return workers;
}

static json_t *row_json(const struct row *row, const struct live_row *live)
{
    json_t *object = json_pack("{s:s}", "name", row->name);
    if (live)
        object = with_fields(object, json_pack("{s:s,s:s}", "url", live->endpoint->address, "model",
                                               live->endpoint->model));
    object = with_fields(object, live ? run_json(live->runs) : summary_json(&row->summary, true));
    return with_fields(object,
                       json_pack("{s:o,s:b,s:o,s:o}", "capacity",
                                 real_if(row->capacity >= 0, row->capacity), "capacity_capped",
                                 row->capacity_capped, "points", points_json(row, live), "workers",
                                 workers_json(&row->results)));
}

static json_t *section_json(const struct section *section)
{
    const struct comparison *comparison = &section->comparison;
    json_t *rows = json_array();
    for (size_t i = 0; i < comparison->row_count; i++)
        rows = with_item(
            rows, row_json(&comparison->rows[i], section->live ? &section->live[i] : nullptr));
    return json_pack("{s:s,s:s,s:b,s:b,s:f,s:f,s:o}", "name", section->name, "description",
                     comparison->description, "closed_loop", comparison->closed_loop, "bursts",
                     section->bursts, "shrunk_to", section->shrunk_to, "load",
                     comparison->pace.load, "rows", rows);
}

static json_t *fleet_json(const struct fleet *fleet)
{
    return json_pack("{s:I,s:I,s:I,s:s,s:I,s:b}", "workers", (json_int_t)fleet->workers,
                     "kv_cache_tokens", (json_int_t)fleet->kv_cache_tokens, "host_cache_tokens",
                     (json_int_t)fleet->host_cache_tokens, "eviction",
                     engine_eviction_names[fleet->eviction], "routers", (json_int_t)fleet->routers,
                     "events", fleet->events);
}

void report_put_json(struct buf *out, const struct report *report)
{
    json_t *workloads = json_array();
    for (size_t i = 0; i < report->section_count; i++)
        workloads = with_item(workloads, section_json(&report->sections[i]));
    jwrite_take(out,
                json_pack("{s:s,s:b,s:o,s:f,s:I,s:o}", "version", WARMPATH_VERSION, "modelled",
                          !report->live, "fleet",
                          report->live ? json_null() : fleet_json(&report->fleet), "speed",
                          report->speed, "seed", (json_int_t)report->seed, "workloads", workloads));
    buf_put(out, STR("\n"));
}
