/* Reads one safetensors file from memory: a 64-bit length, that much JSON, then the tensors. */
#pragma once

#include "common/jread.h"
#include "worker/model/tensor.h"

struct named_tensor {
    char *name;
    struct tensor tensor;
    bool taken;
};

/* A zeroed one is empty. */
struct tensor_list {
    struct named_tensor *items;
    size_t count;
};

/* Appends the tensors, which point into `file`, and fails unless they cover its data exactly. Only
 * vectors and matrices of bf16, f16 or f32 are accepted. Free the list either way. */
int safetensors_read(struct tensor_list *list, struct jreader *reader, struct str file,
                     struct error *error);

void tensor_list_free(struct tensor_list *list);
