/* Recorded sequences of launches, which replay at the cost of one. */
#pragma once

#include <cuda_runtime_api.h>

#include "common/buf.h"

/* A zeroed one is empty. */
struct graphs {
    struct buf entries;
};

typedef int graphs_enqueue_fn(const void *context);

/* Records, without running it, what `enqueue` puts on `stream`. If that fails, it sets `error`. */
int graphs_record(struct graphs *graphs, uint64_t key, cudaStream_t stream,
                  graphs_enqueue_fn *enqueue, const void *context, struct error *error);

/* Null if none was recorded under `key`. */
cudaGraphExec_t graphs_find(const struct graphs *graphs, uint64_t key);

void graphs_free(struct graphs *graphs);
