#include "worker/cpu/memory.h"

#include <errno.h>
#include <inttypes.h>
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include "worker/cpu/cpu.h"

/* Beyond this, a default pool grows only to hold one whole context. */
constexpr size_t DEFAULT_POOL_BYTES_MAX = 4096 * MIB;

/* A default pool takes this fraction of what the weights leave: machines often run two workers. */
enum { DEFAULT_POOL_DIVISOR = 4, ARRAY_GAP_BYTES = 256 };

size_t cpu_page_bytes(const struct model_config *config)
{
    return (size_t)config->layers * config->kv_heads * kv_page_floats(config->head_dim) *
           sizeof(float);
}

int cpu_memory_plan(struct backend_limits *limits, const struct model *model,
                    uint64_t memory_limit_bytes, struct error *error)
{
    uint64_t page_bytes = cpu_page_bytes(&model->config);
    if (model->weight_bytes >= memory_limit_bytes)
        return error_set(error,
                         "the weights take %" PRIu64 " MiB, but memory ends at %" PRIu64 " MiB",
                         model->weight_bytes / MIB, memory_limit_bytes / MIB);
    uint64_t spare_pages = (memory_limit_bytes - model->weight_bytes) / page_bytes;
    if (!limits->pool_pages) {
        uint64_t ample = MAX(DEFAULT_POOL_BYTES_MAX / page_bytes,
                             howmany((uint64_t)limits->context_tokens, PAGE_TOKENS));
        limits->pool_pages = (uint32_t)MAX(MIN(spare_pages / DEFAULT_POOL_DIVISOR, ample), 1);
    }

    uint64_t pages = (uint64_t)limits->pool_pages + limits->host_pages;
    if (pages > spare_pages)
        return error_set(error,
                         "the KV cache would take %.0f MiB, but the weights leave %" PRIu64
                         " MiB of memory; lower --kv-cache-tokens or --host-cache-mib",
                         (double)pages * (double)page_bytes / MIB, spare_pages * page_bytes / MIB);
    return 0;
}

/* Until there is a mapping, this only counts. The gaps let ASan see an overrun, and keep arrays of
 * round sizes off the same cache sets. */
static void *carve(struct cpu *cpu, size_t count, size_t item_bytes)
{
    size_t start = cpu->memory_bytes, bytes = count * item_bytes;
    cpu->memory_bytes += roundup(bytes, ARRAY_GAP_BYTES) + ARRAY_GAP_BYTES;
    if (!cpu->memory)
        return nullptr;
    char *array = (char *)cpu->memory + start;
    ASAN_POISON_MEMORY_REGION(array + bytes, cpu->memory_bytes - start - bytes);
    return array;
}

static float *carve_rows(struct cpu *cpu, size_t width)
{
    return carve(cpu, SLICE_TOKENS * width, sizeof(float));
}

static void carve_all(struct cpu *cpu)
{
    const struct model_config *config = &cpu->model->config;
    size_t hidden = config->hidden_size, inner = config->intermediate_size;
    size_t queries = (size_t)config->heads * config->head_dim;
    size_t keys = (size_t)config->kv_heads * config->head_dim;

    cpu->memory_bytes = 0;
    cpu->residual = carve_rows(cpu, hidden);
    cpu->normed = carve_rows(cpu, hidden);
    cpu->change = carve_rows(cpu, hidden);
    cpu->queries = carve_rows(cpu, queries);
    cpu->attended = carve_rows(cpu, queries);
    cpu->keys = carve_rows(cpu, keys);
    cpu->values = carve_rows(cpu, keys);
    cpu->gate = carve_rows(cpu, inner);
    cpu->up = carve_rows(cpu, inner);
    cpu->turns = carve_rows(cpu, config->head_dim);
    cpu->packed = carve_rows(cpu, MAX(MAX(hidden, inner), queries));
    cpu->finals = carve(cpu, LOGIT_ROWS * hidden, sizeof(float));
    cpu->logits = carve(cpu, (size_t)LOGIT_ROWS * config->vocab_size, sizeof(float));
    cpu->blocks = carve(cpu, (size_t)SLICE_TOKENS * config->heads, sizeof *cpu->blocks);
    cpu->partial_sums =
        carve(cpu, (size_t)2 * TASKS_PER_THREAD * cpu->threads, sizeof *cpu->partial_sums);
    cpu->scratch = carve(cpu, cpu->threads, sizeof *cpu->scratch);
    cpu->pool = carve(cpu, cpu->backend.limits.pool_pages, cpu_page_bytes(config));
    cpu->host_tier = carve(cpu, cpu->backend.limits.host_pages, cpu_page_bytes(config));
}

int cpu_memory_map(struct cpu *cpu, struct error *error)
{
    carve_all(cpu);
    void *memory = mmap(nullptr, cpu->memory_bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return error_set(error, "cannot reserve %zu MiB for the KV cache: %s",
                         cpu->memory_bytes / MIB, strerror(errno));
    cpu->memory = memory;
    carve_all(cpu);
    /* Not the pool: its first token would wait for a huge page to be cleared for every head. */
    madvise(memory, (size_t)((char *)cpu->pool - (char *)memory), MADV_HUGEPAGE);
    return 0;
}

void cpu_memory_unmap(struct cpu *cpu)
{
    if (!cpu->memory)
        return;
    ASAN_UNPOISON_MEMORY_REGION(cpu->memory, cpu->memory_bytes);
    munmap(cpu->memory, cpu->memory_bytes);
}
