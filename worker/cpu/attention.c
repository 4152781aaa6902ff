#include "worker/cpu/attention.h"

#include <float.h>
#include <math.h>

/* Fewer keys than this are not worth a task and a merge. */
enum { SPLIT_KEYS_MIN = 256 };

struct job {
    struct cpu *cpu;
    uint32_t blocks;
    uint32_t splits; /* tasks for each block, each over its own range of keys */
};

static uint32_t group_size(const struct cpu *cpu)
{
    return cpu->model->config.heads / cpu->model->config.kv_heads;
}

static uint32_t token_of(const struct cpu *cpu, const struct query_block *block, uint32_t row)
{
    return block->token + (block->first_pair + row) / group_size(cpu);
}

/* Where a block's row is in `queries` and in `attended`. */
static size_t offset_of(const struct cpu *cpu, const struct query_block *block, uint32_t row)
{
    const struct model_config *config = &cpu->model->config;
    uint32_t head = block->kv_head * group_size(cpu) + (block->first_pair + row) % group_size(cpu);
    return ((size_t)token_of(cpu, block, row) * config->heads + head) * config->head_dim;
}

static void merge(struct cpu *cpu, const struct query_block *block,
                  const struct attention_sums *parts, uint32_t count)
{
    uint32_t head_dim = cpu->model->config.head_dim;
    for (uint32_t row = 0; row < block->pairs; row++) {
        float highest = -FLT_MAX, total = 0;
        for (uint32_t i = 0; i < count; i++)
            highest = MAX(highest, parts[i].highest[row]);
        for (uint32_t i = 0; i < count; i++)
            total += parts[i].weight[row] * expf(parts[i].highest[row] - highest);

        float *output = cpu->attended + offset_of(cpu, block, row);
        memset(output, 0, head_dim * sizeof *output);
        for (uint32_t i = 0; i < count; i++)
            cpu->kernels->add_scaled(output, parts[i].values + row * kv_value_stride(head_dim),
                                     expf(parts[i].highest[row] - highest) / total, head_dim);
    }
}

static void attend_range(void *context, uint32_t index, uint32_t thread)
{
    const struct job *job = context;
    struct cpu *cpu = job->cpu;
    const struct query_block *block = &cpu->blocks[index / job->splits];
    struct scratch *scratch = &cpu->scratch[thread];
    uint32_t head_dim = cpu->model->config.head_dim;

    uint32_t visible[QUERY_ROWS], keys = 0;
    for (uint32_t row = 0; row < block->pairs; row++) {
        memcpy(scratch->queries + (size_t)row * head_dim, cpu->queries + offset_of(cpu, block, row),
               head_dim * sizeof(float));
        keys = visible[row] = cpu->places[token_of(cpu, block, row)].position + 1;
    }

    uint32_t range = roundup(howmany(keys, job->splits), PAGE_TOKENS);
    uint32_t first_key = index % job->splits * range;
    struct attention attention = {
        .queries = scratch->queries,
        .visible = visible,
        .rows = block->pairs,
        .head_dim = head_dim,
        .pool = cpu_head_pool(cpu, block->kv_head),
        .pages = cpu->places[block->token].span->pages,
        .first_key = first_key,
        .end_key = MIN(first_key + range, keys),
    };
    bool whole = job->splits == 1;
    cpu->kernels->attend(&attention, whole ? &scratch->attention : &cpu->partial_sums[index],
                         scratch);
    if (whole)
        merge(cpu, block, &scratch->attention, 1);
}

static void merge_ranges(void *context, uint32_t index, uint32_t)
{
    const struct job *job = context;
    merge(job->cpu, &job->cpu->blocks[index], job->cpu->partial_sums + (size_t)index * job->splits,
          job->splits);
}

/* One head's blocks run together, so that its keys stay in cache, and a prompt's last tokens first,
 * since they take longest. */
static struct job plan(struct cpu *cpu)
{
    struct job job = {.cpu = cpu};
    uint32_t longest = 0;
    for (uint32_t token = 0, end; token < cpu->tokens; token = end) {
        for (end = token + 1;
             end < cpu->tokens && cpu->places[end].span == cpu->places[token].span;)
            end++;
        longest = MAX(longest, cpu->places[end - 1].position + 1);
        uint32_t pairs = (end - token) * group_size(cpu);
        for (uint32_t kv_head = 0; kv_head < cpu->model->config.kv_heads; kv_head++)
            for (uint32_t left = pairs, taken; left; left -= taken) {
                taken = MIN(left, (uint32_t)QUERY_ROWS);
                cpu->blocks[job.blocks++] =
                    (struct query_block){token, kv_head, left - taken, taken};
            }
    }
    /* A lone decode has only a block for each KV head, too few to keep every thread busy. */
    uint32_t wanted = howmany(TASKS_PER_THREAD * cpu->threads, MAX(job.blocks, 1U));
    job.splits = MAX(MIN(wanted, longest / SPLIT_KEYS_MIN), 1U);
    return job;
}

void cpu_attend(struct cpu *cpu)
{
    struct job job = plan(cpu);
    team_run(cpu->team, attend_range, &job, job.blocks * job.splits);
    if (job.splits > 1)
        team_run(cpu->team, merge_ranges, &job, job.blocks);
}
