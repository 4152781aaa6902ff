/* Chooses a token from logits in host memory, in time linear in the vocabulary. */
#pragma once

#include "worker/model/backend.h"

/* The likeliest token's mass. Four million of them still fit in 63 bits. */
constexpr float SAMPLE_MASS_ONE = 0x1p40F;
/* Below this exponent, a mass rounds down to nothing. */
constexpr float SAMPLE_EXPONENT_MIN = -27.7F;

/* Scratch space for one thread at a time. */
struct sampler;

/* Null when out of memory. */
struct sampler *sampler_new(uint32_t vocab_size);
void sampler_free(struct sampler *sampler);

/* Applies temperature, then top-k, then top-p, as `transformers` does, and lays the tokens that are
 * left along [0, 1) in order of id. Ties at a cut go to the lower id. A NaN logit is never chosen;
 * -1 means that no logit was above minus infinity. */
int32_t sampler_choose(struct sampler *sampler, const float *logits,
                       const struct sampling *sampling);
