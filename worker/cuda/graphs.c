#include "worker/cuda/graphs.h"

#include "worker/cuda/status.h"

struct entry {
    uint64_t key;
    cudaGraphExec_t graph;
};

int graphs_record(struct graphs *graphs, uint64_t key, cudaStream_t stream,
                  graphs_enqueue_fn *enqueue, const void *context, struct error *error)
{
    struct entry entry = {.key = key};
    if (!buf_reserve(&graphs->entries, sizeof entry))
        return error_set(error, "out of memory");
    /* Relaxed, since cuBLASLt loads a kernel when it first meets a shape. */
    if (cuda_failed(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed),
                    "starting a graph", error))
        return -1;
    int failed = enqueue(context);
    cudaGraph_t recorded = nullptr;
    cudaError_t ended = cudaStreamEndCapture(stream, &recorded);
    failed = failed || cuda_failed(ended, "recording a graph", error) ||
             cuda_failed(cudaGraphInstantiate(&entry.graph, recorded, 0), "making a graph", error);
    if (recorded)
        cudaGraphDestroy(recorded);
    if (failed)
        return -1;
    buf_append(&graphs->entries, &entry, sizeof entry);
    return cuda_failed(cudaGraphUpload(entry.graph, stream), "uploading a graph", error);
}

cudaGraphExec_t graphs_find(const struct graphs *graphs, uint64_t key)
{
    const struct entry *entries = (const struct entry *)graphs->entries.data;
    for (size_t i = 0; i < graphs->entries.len / sizeof *entries; i++)
        if (entries[i].key == key)
            return entries[i].graph;
    return nullptr;
}

void graphs_free(struct graphs *graphs)
{
    const struct entry *entries = (const struct entry *)graphs->entries.data;
    for (size_t i = 0; i < graphs->entries.len / sizeof *entries; i++)
        cudaGraphExecDestroy(entries[i].graph);
    buf_free(&graphs->entries);
}
