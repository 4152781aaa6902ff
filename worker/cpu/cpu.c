#include "worker/cpu/cpu.h"

#include <assert.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/log.h"
#include "worker/cpu/forward.h"
#include "worker/cpu/memory.h"
#include "worker/cpu/project.h"
#include "worker/model/host.h"
#include "worker/model/sample.h"

static struct cpu *cpu_of(struct backend *backend)
{
    return CONTAINER_OF(backend, struct cpu, backend);
}

static void sample_one(void *context, uint32_t index, uint32_t thread)
{
    struct cpu *cpu = context;
    struct backend_span *span = cpu->sampling[index];
    const float *logits = cpu->logits + (size_t)index * cpu->backend.vocab_size;
    span->sampled = sampler_choose(cpu->samplers[thread], logits, span->sampling);
    if (span->logits)
        memcpy(span->logits, logits, cpu->backend.vocab_size * sizeof *logits);
}

static void sample_waiting(struct cpu *cpu)
{
    if (!cpu->sampling_count)
        return;
    struct linear output = {.weight = cpu->model->output};
    cpu_project(cpu, cpu->finals, cpu->sampling_count, &(struct projection){&output, cpu->logits},
                1);
    team_run(cpu->team, sample_one, cpu, cpu->sampling_count);
    cpu->sampling_count = 0;
}

static void run_slice(struct cpu *cpu)
{
    cpu_forward(cpu);
    size_t hidden = cpu->model->config.hidden_size;
    for (size_t token = 0; token < cpu->tokens; token++) {
        struct backend_span *span = cpu->places[token].span;
        if (!span->sampling || cpu->places[token].position + 1 < span->cached + span->count)
            continue;
        memcpy(cpu->finals + cpu->sampling_count * hidden, cpu->normed + token * hidden,
               hidden * sizeof(float));
        cpu->sampling[cpu->sampling_count++] = span;
        if (cpu->sampling_count == LOGIT_ROWS)
            sample_waiting(cpu);
    }
    cpu->tokens = 0;
}

static int step(struct backend *backend, struct backend_span *spans, size_t count,
                int64_t *elapsed_us, struct error *error)
{
    struct cpu *cpu = cpu_of(backend);
    int64_t start_us = clock_now_us();
    for (struct backend_span *span = spans; span < spans + count; span++) {
        for (uint32_t i = 0; i < span->count; i++) {
            uint32_t position = span->cached + i;
            assert((uint32_t)span->tokens[i] < backend->vocab_size);
            assert(span->pages[position / PAGE_TOKENS] < backend->limits.pool_pages);
            cpu->places[cpu->tokens++] = (struct token_place){span, position};
            if (cpu->tokens == SLICE_TOKENS)
                run_slice(cpu);
        }
    }
    if (cpu->tokens)
        run_slice(cpu);
    sample_waiting(cpu);
    *elapsed_us = clock_now_us() - start_us;

    for (size_t i = 0; i < count; i++)
        if (spans[i].sampling && spans[i].sampled < 0)
            return error_set(error, "the model's logits are all NaN; its weights may be damaged");
    return 0;
}

struct copy_job {
    struct cpu *cpu;
    const struct backend_copy *copies;
    size_t count;
};

/* Each layer's heads lie apart, so a task can take one of them through all the copies in order. */
static void copy_head(void *context, uint32_t head, uint32_t)
{
    const struct copy_job *job = context;
    const struct backend_limits *limits = &job->cpu->backend.limits;
    size_t floats = kv_page_floats(job->cpu->model->config.head_dim);
    for (const struct backend_copy *next = job->copies; next < job->copies + job->count; next++) {
        assert(next->page < limits->pool_pages && next->host_page < limits->host_pages);
        float *pool = job->cpu->pool + ((size_t)head * limits->pool_pages + next->page) * floats;
        float *host =
            job->cpu->host_tier + ((size_t)head * limits->host_pages + next->host_page) * floats;
        memcpy(next->to_host ? host : pool, next->to_host ? pool : host, floats * sizeof(float));
    }
}

/* Done at once: the same cores would do the work later. */
static int copy(struct backend *backend, const struct backend_copy *copies, size_t count, int64_t,
                struct error *)
{
    struct cpu *cpu = cpu_of(backend);
    struct copy_job job = {cpu, copies, count};
    team_run(cpu->team, copy_head, &job, cpu->model->config.layers * cpu->model->config.kv_heads);
    cpu->copies_done += count;
    return 0;
}

static uint64_t copies_done(struct backend *backend, int64_t)
{
    return cpu_of(backend)->copies_done;
}

static void cpu_free(struct backend *backend)
{
    struct cpu *cpu = cpu_of(backend);
    team_free(cpu->team);
    for (uint32_t i = 0; i < cpu->threads; i++)
        sampler_free(cpu->samplers[i]);
    cpu_memory_unmap(cpu);
    free(cpu);
}

static int acquire(struct cpu *cpu, struct error *error)
{
    if (cpu_memory_plan(&cpu->backend.limits, cpu->model, host_memory_limit_bytes(), error) ||
        cpu_memory_map(cpu, error))
        return -1;
    for (uint32_t i = 0; i < cpu->threads; i++) {
        cpu->samplers[i] = sampler_new(cpu->backend.vocab_size);
        if (!cpu->samplers[i])
            return error_set(error, "out of memory");
    }
    cpu->team = team_new(cpu->threads, error);
    return cpu->team ? 0 : -1;
}

struct backend *cpu_open_with(const struct kernels *kernels, const struct model *model,
                              const struct backend_limits *limits, uint32_t threads,
                              struct error *error)
{
    threads = threads ?: host_cores();
    struct cpu *cpu = calloc(1, sizeof *cpu + threads * sizeof *cpu->samplers);
    if (!cpu) {
        error_set(error, "out of memory");
        return nullptr;
    }
    cpu->backend = (struct backend){
        .name = "cpu",
        .limits = *limits,
        .vocab_size = model->config.vocab_size,
        .step = step,
        .copy = copy,
        .copies_done = copies_done,
        .free = cpu_free,
    };
    cpu->model = model;
    cpu->kernels = kernels;
    cpu->threads = threads;
    if (acquire(cpu, error)) {
        cpu_free(&cpu->backend);
        return nullptr;
    }
    model_preload(model);
    log_debug("cpu back end: %u threads, %s kernels", threads, kernels->name);
    return &cpu->backend;
}

struct backend *cpu_open(const struct model *model, const struct backend_limits *limits,
                         uint32_t threads, struct error *error)
{
    return cpu_open_with(kernels_supported(0), model, limits, threads, error);
}
