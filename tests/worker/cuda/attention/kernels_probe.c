/* The attention kernels against double precision, on a GPU. On Hopper both prefill kernels run.
 * Pages are shuffled, and every unused slot, the workspace and the output start as NaN. */
#include <math.h>
#include <stdlib.h>

#include "common/random.h"
#include "tests/support/unit.h"
#include "worker/cuda/attention/attention.h"
#include "worker/cuda/memory.h"
#include "worker/cuda/status.h"
#include "worker/model/config.h"
#include "worker/model/tensor.h"

constexpr double ROW_TOLERANCE = 1e-2; /* on |out - reference| / |reference| */
#define MUST(call) CHECK(!(call), "%s", error.message)

enum {
    PAGES = 1021, /* prime, so any step shuffles them */
    PAGE_SHUFFLE = 389,
    SEQUENCES_MAX = 48,
    ROWS_PER_REFERENCE = 11, /* the others need only be finite */
    NAN_BYTE = 0xff,
};

struct inputs {
    struct attention_config config;
    struct attention_sequence sequences[SEQUENCES_MAX];
    int count, tokens;
    int32_t table[SEQUENCES_MAX * PAGES];
    size_t page_values, q_values;
    uint16_t *cache; /* [page][K, V][kv_head][PAGE_TOKENS][head_dim] */
    uint16_t *q;
};

static struct error error;

static void *poisoned(size_t bytes)
{
    void *block = malloc(bytes);
    CHECK(block, "out of memory");
    return memset(block, NAN_BYTE, bytes);
}

static void fill(uint16_t *values, size_t count, uint64_t *random)
{
    for (size_t i = 0; i < count; i++) {
        float value = 4 * random_unit(random) - 2;
        tensor_read_bf16(&(struct tensor){&value, DTYPE_F32, 1, 1}, 0, 1, &values[i]);
    }
}

/* The value is half a page further on. */
static uint16_t *key_at(const struct inputs *in, int sequence, int kv_head, int position)
{
    int page = in->table[in->sequences[sequence].page_begin + position / PAGE_TOKENS];
    return in->cache + page * in->page_values +
           (kv_head * PAGE_TOKENS + position % PAGE_TOKENS) * in->config.head_dim;
}

/* A sequence's lengths are its new tokens, all its tokens, and the pages that it takes from the
 * start of the sequence before. */
static void make_inputs(struct inputs *in, const int lengths[SEQUENCES_MAX][3])
{
    const struct attention_config *config = &in->config;
    uint64_t random = 1;
    in->page_values = 2 * config->kv_heads * PAGE_TOKENS * config->head_dim;
    in->cache = poisoned(PAGES * in->page_values * sizeof *in->cache);
    for (int page = 0, taken = 0; in->count < SEQUENCES_MAX && lengths[in->count][0]; in->count++) {
        int q_len = lengths[in->count][0], kv_len = lengths[in->count][1],
            same = lengths[in->count][2];
        in->sequences[in->count] = (struct attention_sequence){q_len, kv_len, page, same};
        in->tokens += q_len;
        for (int i = 0; i < howmany(kv_len, PAGE_TOKENS); i++)
            in->table[page++] = i < same ? in->table[in->sequences[in->count - 1].page_begin + i]
                                         : taken++ * PAGE_SHUFFLE % PAGES;
        CHECK(taken <= PAGES, "too many pages");
        for (int i = 0; i < kv_len * config->kv_heads; i++) {
            if (i % kv_len < same * PAGE_TOKENS)
                continue;
            uint16_t *key = key_at(in, in->count, i / kv_len, i % kv_len);
            fill(key, config->head_dim, &random);
            fill(key + in->page_values / 2, config->head_dim, &random);
        }
    }
    CHECK(in->tokens, "an empty batch");
    in->q_values = (size_t)in->tokens * config->q_heads * config->head_dim;
    in->q = poisoned(in->q_values * sizeof *in->q);
    fill(in->q, in->q_values, &random);
}

/* NaN if `from` is null. */
static void *on_device(struct memory *memory, const void *from, size_t bytes)
{
    void *block;
    MUST(memory_take_device(memory, &block, bytes, "a tensor", &error));
    MUST(cuda_failed(from ? cudaMemcpy(block, from, bytes, cudaMemcpyHostToDevice)
                          : cudaMemset(block, NAN_BYTE, bytes),
                     "filling a tensor", &error));
    return block;
}

static void run_kernels(const struct inputs *in, uint16_t *out)
{
    const struct attention_config *config = &in->config;
    size_t capacity = attention_plan_bytes(config, in->count, in->tokens);
    size_t q_bytes = in->q_values * sizeof *out;
    void *plan = poisoned(capacity);
    struct attention_plan_info info;
    MUST(attention_plan(config, in->sequences, in->count, plan, capacity, &info, &error));
    struct memory memory = {};
    uint16_t *cache = on_device(&memory, in->cache, PAGES * in->page_values * sizeof *cache);
    const struct attention_tensors tensors = {
        .q = on_device(&memory, in->q, q_bytes),
        .out = on_device(&memory, nullptr, q_bytes),
        .k_cache = cache,
        .v_cache = cache + in->page_values / 2,
        .page_table = on_device(&memory, in->table, sizeof in->table),
        .plan = on_device(&memory, plan, info.bytes),
        .workspace = on_device(&memory, nullptr, attention_workspace_bytes(config)),
        .q_stride = config->q_heads * config->head_dim,
        .out_stride = config->q_heads * config->head_dim,
        .page_stride = in->page_values,
        .num_pages = PAGES,
        .scale = 1 / sqrtf(config->head_dim)};
    MUST(attention_run(config, &tensors, info.kernels, nullptr, &error));
    MUST(cuda_failed(cudaMemcpy(out, tensors.out, q_bytes, cudaMemcpyDeviceToHost), "attention",
                     &error));
    memory_free(&memory);
    free(plan);
}

static double row_error(const struct inputs *in, int sequence, int kv_head, int visible,
                        const uint16_t *q, const uint16_t *out)
{
    int dim = in->config.head_dim;
    double sums[MODEL_HEAD_DIM_MAX] = {}, total = 0, differences = 0, squares = 0;
    for (int position = 0; position < visible; position++) {
        const uint16_t *key = key_at(in, sequence, kv_head, position);
        double score = 0;
        for (int i = 0; i < dim; i++)
            score += (double)bf16_to_float(q[i]) * bf16_to_float(key[i]);
        double weight = exp(score / sqrt(dim));
        total += weight;
        for (int i = 0; i < dim; i++)
            sums[i] += weight * bf16_to_float(key[in->page_values / 2 + i]);
    }
    for (int i = 0; i < dim; i++) {
        differences += pow(bf16_to_float(out[i]) - sums[i] / total, 2);
        squares += pow(sums[i] / total, 2);
    }
    return sqrt(differences / squares);
}

static void verify(const struct inputs *in)
{
    const struct attention_config *config = &in->config;
    uint16_t *out = poisoned(in->q_values * sizeof *out);
    run_kernels(in, out);
    for (size_t i = 0; i < in->q_values; i++)
        CHECK(isfinite(bf16_to_float(out[i])), "output %zu is not finite", i);
    size_t first = 0;
    for (int s = 0; s < in->count; first += in->sequences[s++].q_len * config->q_heads) {
        const struct attention_sequence *seq = &in->sequences[s];
        for (int row = 0; row < seq->q_len * config->q_heads; row += ROWS_PER_REFERENCE) {
            int kv_head = row % config->q_heads / (config->q_heads / config->kv_heads);
            int visible = seq->kv_len - seq->q_len + row / config->q_heads + 1;
            size_t at = (first + row) * config->head_dim;
            double wrong_by = row_error(in, s, kv_head, visible, in->q + at, out + at);
            CHECK(wrong_by < ROW_TOLERANCE, "%d/%d heads, hopper %d, %d of %d, row %d: off by %g",
                  config->q_heads, config->kv_heads, config->hopper, seq->q_len, seq->kv_len, row,
                  wrong_by);
        }
    }
    free(out);
}

static void verify_every_shape(const int lengths[SEQUENCES_MAX][3])
{
    static const int heads[][3] = {
        {32, 8, 128}, {9, 3, 64}, {28, 4, 128}, {8, 8, 64}, {32, 1, 128}};
    for (size_t h = 0; h < COUNT(heads); h++) {
        struct inputs in = {};
        MUST(attention_init(&in.config, heads[h][0], heads[h][1], heads[h][2], &error));
        make_inputs(&in, lengths);
        verify(&in);
        if (in.config.hopper) {
            in.config.hopper = false;
            verify(&in);
        }
        free(in.cache);
        free(in.q);
    }
}

UNIT_TEST(ragged_batches_match_double_precision)
{
    static const int batches[][SEQUENCES_MAX][3] = {
        {{1, 3110}, {155, 155}, {17, 129}, {1, 1}, {2, 17}, {127, 3110}, {16, 16}, {3, 900}},
        {{17, 155}},
        {{1100, 1101}},
        {{1, 16001}},
    };
    for (size_t b = 0; b < COUNT(batches); b++)
        verify_every_shape(batches[b]);
}

/* Two families, one with a member whose own part is long enough to be split, and then a prefill. */
UNIT_TEST(decodes_that_share_a_prefix_match_double_precision)
{
    int lengths[SEQUENCES_MAX][3];
    for (int i = 0; i < SEQUENCES_MAX; i++) {
        int prefix_pages = i < 37 ? 200 : 163;
        lengths[i][0] = i == SEQUENCES_MAX - 1 ? 40 : 1;
        lengths[i][1] = prefix_pages * PAGE_TOKENS + (i == 5 ? 4000 : 1 + 2 * i);
        lengths[i][2] = i == 0 || i == 37 ? 0 : prefix_pages;
    }
    verify_every_shape(lengths);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ragged_batches_match_double_precision),
        cmocka_unit_test(decodes_that_share_a_prefix_match_double_precision),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
