/* What is known of each kind of engine, from its released sources. No I/O. */
#pragma once

#include "proto/api.h"

enum upstream_kind { UPSTREAM_OTHER, UPSTREAM_WARMPATH, UPSTREAM_VLLM, UPSTREAM_SGLANG };

/* By the `owned_by` of its /v1/models. */
enum upstream_kind upstream_kind_of(struct str owner);

/* The pages whose JSON may have its `version`, the newest first, ending in NULL. */
const char *const *upstream_version_paths(enum upstream_kind kind);

/* A bit for each `enum api` on which it keeps apart the caches of different salts. Engines ignore
 * fields that they do not know, so only a release known to honour a salt counts. */
unsigned upstream_salted_apis(enum upstream_kind kind, struct str version);
