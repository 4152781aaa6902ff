/* The arithmetic of one task, compiled for several instruction sets and chosen at run time.
 *
 * The sources in simd/ are written once, over a vector type; each kernels_NAME.c sets the vector's
 * width and includes them. No kernel allocates, locks or needs aligned memory. */
#pragma once

#include "worker/model/backend.h"
#include "worker/model/config.h"
#include "worker/model/tensor.h"

enum {
    SLICE_TOKENS = 512, /* the most that go through the layers together */
    PANEL_ROWS = 96,    /* weight rows that a wide product holds in floats at once, */
    PANEL_DEPTH = 768,  /* and columns */
    QUERY_ROWS = 48,    /* the most (token, head) pairs in one attention task */
    KEY_BLOCK = 128,    /* keys that it scores at once */
};

/* output[token][row] = input[token] . weight[row], for some of the weight's rows. */
struct product {
    const struct tensor *weight;
    uint32_t first_row, rows;
    const float *input;
    uint32_t tokens;
    float *output; /* [tokens, weight->rows] */
};

/* One page of one KV head of one layer holds, in floats:
 *
 *   keys    [head_dim][PAGE_TOKENS]                  over sqrt(head_dim); a vector scores many
 * tokens values  [PAGE_TOKENS][kv_value_stride(head_dim)]
 *
 * Slots past a sequence's end may hold anything, NaN too. */
static inline size_t kv_value_stride(uint32_t head_dim)
{
    return roundup(head_dim, PAGE_TOKENS);
}

static inline size_t kv_page_floats(uint32_t head_dim)
{
    return PAGE_TOKENS * (head_dim + kv_value_stride(head_dim));
}

/* Softmax-weighted values before the division, so that ranges of keys can be merged. */
struct attention_sums {
    float highest[QUERY_ROWS], weight[QUERY_ROWS];
    float values[QUERY_ROWS * MODEL_HEAD_DIM_MAX]; /* rows of kv_value_stride() */
};

/* Causal attention of consecutive tokens' queries to a range of one KV head's keys. */
struct attention {
    const float *queries;    /* [rows][head_dim] */
    const uint32_t *visible; /* [rows]: how many of the sequence's keys each sees; rising */
    uint32_t rows, head_dim;
    const float *pool; /* this layer's and head's page 0 */
    const uint32_t *pages;
    uint32_t first_key, end_key; /* the first is at the start of a page */
};

/* One thread's working memory. */
struct scratch {
    float panel[PANEL_ROWS * PANEL_DEPTH];
    float sums[PANEL_ROWS * SLICE_TOKENS];
    float queries[QUERY_ROWS * MODEL_HEAD_DIM_MAX];
    float scores[QUERY_ROWS * KEY_BLOCK];
    struct attention_sums attention;
} __attribute__((aligned(64)));

struct kernels {
    const char *name;

    /* For a few tokens, when reading the weights is the cost: uses them as stored, in one pass. */
    void (*multiply_narrow)(const struct product *product);
    /* From `wide_tokens` on, when arithmetic is the cost. Takes at most PANEL_ROWS rows, and input
     * that pack() has laid out. */
    void (*multiply_wide)(const struct product *product, struct scratch *scratch);
    uint32_t wide_tokens;
    /* Lays out at most `tile_tokens` tokens in as many floats as that many have. Null if there is
     * no need. */
    void (*pack)(float *packed, const float *input, uint32_t tokens, uint32_t width);
    uint32_t tile_tokens;

    void (*attend)(const struct attention *attention, struct attention_sums *sums,
                   struct scratch *scratch);

    /* RMS norm; `output` may be `input`. */
    void (*normalize)(float *output, const float *input, const struct tensor *weight,
                      float epsilon);
    void (*add_scaled)(float *sum, const float *addend, float scale, size_t count);
    /* gate = silu(gate) * up */
    void (*activate)(float *gate, const float *up, size_t count);
    /* Turns each pair (i, i + pairs) of `head`; `turns` has the cosines, then the sines. */
    void (*rotate)(float *head, const float *turns, uint32_t pairs);
};

extern const struct kernels kernels_avx512, kernels_avx2, kernels_portable;

/* The sets that this processor can run, fastest first, and then null. */
const struct kernels *kernels_supported(size_t index);
