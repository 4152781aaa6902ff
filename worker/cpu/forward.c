#include "worker/cpu/forward.h"

#include <math.h>

#include "worker/cpu/attention.h"
#include "worker/cpu/project.h"

/* A page's worth, so that two threads seldom write to the same keys. */
enum { TASK_TOKENS = PAGE_TOKENS };

struct token_job {
    struct cpu *cpu;
    void (*run)(struct cpu *cpu, size_t token);
};

static void run_tokens(void *context, uint32_t index, uint32_t)
{
    const struct token_job *job = context;
    size_t first = (size_t)index * TASK_TOKENS, end = MIN(first + TASK_TOKENS, job->cpu->tokens);
    for (size_t token = first; token < end; token++)
        job->run(job->cpu, token);
}

static void each_token(struct cpu *cpu, void (*run)(struct cpu *cpu, size_t token))
{
    struct token_job job = {cpu, run};
    team_run(cpu->team, run_tokens, &job, howmany(cpu->tokens, TASK_TOKENS));
}

static void embed(struct cpu *cpu, size_t token)
{
    const struct model_config *config = &cpu->model->config;
    const struct token_place *place = &cpu->places[token];
    size_t hidden = config->hidden_size, pairs = config->head_dim / 2;
    size_t id = (size_t)place->span->tokens[place->position - place->span->cached];
    memset(cpu->residual + token * hidden, 0, hidden * sizeof(float));
    tensor_read_f32(&cpu->model->embedding, id * hidden, hidden, cpu->change + token * hidden);

    float *turns = cpu->turns + token * config->head_dim;
    for (size_t i = 0; i < pairs; i++) {
        float angle = (float)place->position * config->rope.inverse_frequency[i];
        turns[i] = cosf(angle) * config->rope.scale;
        turns[pairs + i] = sinf(angle) * config->rope.scale;
    }
}

static void add_and_normalize(struct cpu *cpu, size_t token, const struct tensor *weight)
{
    size_t row = token * weight->columns;
    cpu->kernels->add_scaled(cpu->residual + row, cpu->change + row, 1, weight->columns);
    cpu->kernels->normalize(cpu->normed + row, cpu->residual + row, weight,
                            cpu->model->config.norm_epsilon);
}

static void enter_attention(struct cpu *cpu, size_t token)
{
    add_and_normalize(cpu, token, &cpu->model->layers[cpu->layer].attention_norm);
}

static void enter_mlp(struct cpu *cpu, size_t token)
{
    add_and_normalize(cpu, token, &cpu->model->layers[cpu->layer].mlp_norm);
}

static void enter_output(struct cpu *cpu, size_t token)
{
    add_and_normalize(cpu, token, &cpu->model->final_norm);
}

static void position_head(struct cpu *cpu, size_t token, float *head, const struct tensor *norm)
{
    const struct model_config *config = &cpu->model->config;
    if (config->qk_norm)
        cpu->kernels->normalize(head, head, norm, config->norm_epsilon);
    cpu->kernels->rotate(head, cpu->turns + token * config->head_dim, config->head_dim / 2);
}

static void position_and_store(struct cpu *cpu, size_t token)
{
    const struct model_config *config = &cpu->model->config;
    const struct model_layer *layer = &cpu->model->layers[cpu->layer];
    const struct token_place *place = &cpu->places[token];
    size_t head_dim = config->head_dim, slot = place->position % PAGE_TOKENS;
    size_t page = place->span->pages[place->position / PAGE_TOKENS];
    float softmax_scale = 1 / sqrtf((float)head_dim);

    for (size_t head = 0; head < config->heads; head++)
        position_head(cpu, token, cpu->queries + (token * config->heads + head) * head_dim,
                      &layer->q_norm);
    for (uint32_t head = 0; head < config->kv_heads; head++) {
        size_t offset = (token * config->kv_heads + head) * head_dim;
        float *key = cpu->keys + offset;
        float *keys = cpu_head_pool(cpu, head) + page * kv_page_floats(head_dim);
        float *values = keys + head_dim * PAGE_TOKENS;
        position_head(cpu, token, key, &layer->k_norm);
        for (size_t i = 0; i < head_dim; i++)
            keys[i * PAGE_TOKENS + slot] = key[i] * softmax_scale;
        memcpy(values + slot * kv_value_stride(head_dim), cpu->values + offset,
               head_dim * sizeof(float));
    }
}

static void activate(struct cpu *cpu, size_t token)
{
    size_t width = cpu->model->config.intermediate_size;
    cpu->kernels->activate(cpu->gate + token * width, cpu->up + token * width, width);
}

static void run_layer(struct cpu *cpu, const struct model_layer *layer)
{
    const struct projection into_attention[] = {
        {&layer->q, cpu->queries}, {&layer->k, cpu->keys}, {&layer->v, cpu->values}};
    each_token(cpu, enter_attention);
    cpu_project(cpu, cpu->normed, cpu->tokens, into_attention, COUNT(into_attention));
    each_token(cpu, position_and_store);
    cpu_attend(cpu);
    cpu_project(cpu, cpu->attended, cpu->tokens, &(struct projection){&layer->o, cpu->change}, 1);

    const struct projection into_mlp[] = {{&layer->gate, cpu->gate}, {&layer->up, cpu->up}};
    each_token(cpu, enter_mlp);
    cpu_project(cpu, cpu->normed, cpu->tokens, into_mlp, COUNT(into_mlp));
    each_token(cpu, activate);
    cpu_project(cpu, cpu->gate, cpu->tokens, &(struct projection){&layer->down, cpu->change}, 1);
}

void cpu_forward(struct cpu *cpu)
{
    each_token(cpu, embed);
    for (cpu->layer = 0; cpu->layer < cpu->model->config.layers; cpu->layer++)
        run_layer(cpu, &cpu->model->layers[cpu->layer]);
    each_token(cpu, enter_output);
}
