#include "worker/cpu/project.h"

/* Rows of a task are a multiple of this, which suits every kernel's tile and keeps two threads from
 * writing to one cache line. */
enum { ROWS_UNIT = 48 };

struct job {
    struct cpu *cpu;
    const struct projection *projections;
    const float *input;
    uint32_t tokens, width, task_rows;
    bool wide;
};

static void pack_tile(void *context, uint32_t index, uint32_t)
{
    const struct job *job = context;
    const struct kernels *kernels = job->cpu->kernels;
    size_t token = (size_t)index * kernels->tile_tokens;
    kernels->pack(job->cpu->packed + token * job->width, job->input + token * job->width,
                  MIN(kernels->tile_tokens, job->tokens - token), job->width);
}

static uint32_t count_tasks(const struct job *job, const struct projection *projection)
{
    return howmany(projection->linear->weight.rows, job->task_rows);
}

static void add_bias(const struct kernels *kernels, const struct product *product,
                     const struct tensor *bias)
{
    uint32_t end = product->first_row + product->rows;
    for (uint32_t row = product->first_row; row < end; row += PANEL_ROWS) {
        float values[PANEL_ROWS];
        size_t count = MIN(COUNT(values), end - row);
        tensor_read_f32(bias, row, count, values);
        for (size_t token = 0; token < product->tokens; token++)
            kernels->add_scaled(product->output + token * bias->columns + row, values, 1, count);
    }
}

static void multiply_rows(void *context, uint32_t index, uint32_t thread)
{
    const struct job *job = context;
    const struct kernels *kernels = job->cpu->kernels;
    const struct projection *projection = job->projections;
    for (; index >= count_tasks(job, projection); projection++)
        index -= count_tasks(job, projection);

    const struct linear *linear = projection->linear;
    uint32_t first_row = index * job->task_rows;
    struct product product = {
        .weight = &linear->weight,
        .first_row = first_row,
        .rows = MIN(job->task_rows, linear->weight.rows - first_row),
        .input = job->input,
        .tokens = job->tokens,
        .output = projection->output,
    };
    if (job->wide)
        kernels->multiply_wide(&product, &job->cpu->scratch[thread]);
    else
        kernels->multiply_narrow(&product);
    if (linear->bias.data)
        add_bias(kernels, &product, &linear->bias);
}

void cpu_project(struct cpu *cpu, const float *input, uint32_t tokens,
                 const struct projection *projections, size_t count)
{
    struct job job = {
        .cpu = cpu,
        .projections = projections,
        .input = input,
        .tokens = tokens,
        .width = projections->linear->weight.columns,
        .wide = tokens >= cpu->kernels->wide_tokens,
    };
    if (job.wide && cpu->kernels->pack) {
        team_run(cpu->team, pack_tile, &job, howmany(tokens, cpu->kernels->tile_tokens));
        job.input = cpu->packed;
    }

    uint32_t rows = 0, tasks = 0;
    for (size_t i = 0; i < count; i++)
        rows += projections[i].linear->weight.rows;
    job.task_rows = roundup(howmany(rows, TASKS_PER_THREAD * cpu->threads), ROWS_UNIT);
    if (job.wide)
        job.task_rows = MIN(job.task_rows, (uint32_t)PANEL_ROWS);
    for (size_t i = 0; i < count; i++)
        tasks += count_tasks(&job, &projections[i]);
    team_run(cpu->team, multiply_rows, &job, tasks);
}
