/* Turns config.json's RoPE settings into the one table that every back end uses. */
#pragma once

#include "worker/model/config.h"

/* The unscaled variant. */
void rope_init(struct rope *rope, uint32_t head_dim, double theta);

/* Sets `config->rope` from `head_dim` and `context_tokens`; YaRN may lengthen the latter. */
int rope_read(struct model_config *config, const struct jvalue *root, struct error *error);
