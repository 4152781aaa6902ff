/* A folder's safetensors, one file or many, mapped into memory and found by name. */
#pragma once

#include "common/error.h"
#include "worker/model/tensor.h"

#define CHECKPOINT_FILE "model.safetensors"
#define CHECKPOINT_INDEX "model.safetensors.index.json"

struct checkpoint;

/* Null with `error` set. Freeing it ends the life of every tensor's data. */
struct checkpoint *checkpoint_open(const char *folder, struct error *error);
void checkpoint_free(struct checkpoint *checkpoint);

/* Reads the files into memory now, rather than when they are first touched. Only a hint. */
void checkpoint_preload(const struct checkpoint *checkpoint);

/* Marks the tensor as used. Null if there is none of that name. */
const struct tensor *checkpoint_take(struct checkpoint *checkpoint, const char *name);

/* The name of a tensor that was never taken, or null. */
const char *checkpoint_leftover(const struct checkpoint *checkpoint);

/* Calls `visit` once for each file that the folder's index names, until one call fails. */
int checkpoint_each_shard(const char *folder,
                          int (*visit)(void *context, const char *file, struct error *error),
                          void *context, struct error *error);
