#include "worker/cuda/weights.h"

#include <stdlib.h>

#include "worker/cuda/layers.h"
#include "worker/cuda/status.h"

enum { STAGING_VALUES = 1 << 20 };

struct upload {
    struct memory *memory;
    void *staging; /* STAGING_VALUES of either type */
    struct error *error;
};

static int send(struct upload *upload, void *to, enum dtype dtype, const struct tensor *tensor)
{
    size_t width = dtype_bytes(dtype);
    for (size_t first = 0; first < tensor_count(tensor); first += STAGING_VALUES) {
        size_t count = MIN(tensor_count(tensor) - first, STAGING_VALUES);
        if (dtype == DTYPE_F32)
            tensor_read_f32(tensor, first, count, upload->staging);
        else
            tensor_read_bf16(tensor, first, count, upload->staging);
        if (cuda_failed(cudaMemcpy(to + first * width, upload->staging, count * width,
                                   cudaMemcpyHostToDevice),
                        "copying the weights", upload->error))
            return -1;
    }
    return 0;
}

static int take_zeroed(struct upload *upload, void **block, size_t bytes)
{
    if (memory_take_device(upload->memory, block, bytes, "the weights", upload->error))
        return -1;
    return cuda_failed(cudaMemset(*block, 0, bytes), "clearing the weights", upload->error);
}

static int send_vector(struct upload *upload, void **to, const struct tensor *tensor)
{
    if (!tensor->data)
        return 0;
    if (take_zeroed(upload, to, tensor_count(tensor) * sizeof(float)))
        return -1;
    return send(upload, *to, DTYPE_F32, tensor);
}

/* Makes one layer of several that read the same input. */
static int send_stacked(struct upload *upload, struct matmul_linear *to, const struct linear *parts,
                        size_t count)
{
    size_t rows = 0, inputs = parts[0].weight.columns, width = dtype_bytes(DTYPE_BF16);
    bool biased = false;
    for (size_t i = 0; i < count; i++) {
        rows += parts[i].weight.rows;
        biased |= parts[i].bias.data != nullptr;
    }
    *to = (struct matmul_linear){.outputs = roundup(rows, LAYERS_WIDTH_MULTIPLE), .inputs = inputs};
    if (take_zeroed(upload, &to->weight, to->outputs * inputs * width) ||
        (biased && take_zeroed(upload, &to->bias, to->outputs * width)))
        return -1;
    for (size_t i = 0, row = 0; i < count; row += parts[i++].weight.rows)
        if (send(upload, to->weight + row * inputs * width, DTYPE_BF16, &parts[i].weight) ||
            (parts[i].bias.data &&
             send(upload, to->bias + row * width, DTYPE_BF16, &parts[i].bias)))
            return -1;
    return 0;
}

static bool send_layer_failed(struct upload *upload, struct weights_layer *to,
                              const struct model_layer *from)
{
    const struct linear qkv[] = {from->q, from->k, from->v}, gate_up[] = {from->gate, from->up};
    return send_vector(upload, &to->attention_norm, &from->attention_norm) ||
           send_vector(upload, &to->mlp_norm, &from->mlp_norm) ||
           send_vector(upload, &to->q_norm, &from->q_norm) ||
           send_vector(upload, &to->k_norm, &from->k_norm) ||
           send_stacked(upload, &to->qkv, qkv, COUNT(qkv)) ||
           send_stacked(upload, &to->o, &from->o, 1) ||
           send_stacked(upload, &to->gate_up, gate_up, COUNT(gate_up)) ||
           send_stacked(upload, &to->down, &from->down, 1);
}

static int send_model(struct upload *upload, struct weights *to, const struct model *model)
{
    const struct tensor frequencies = {.data = model->config.rope.inverse_frequency,
                                       .dtype = DTYPE_F32,
                                       .rows = 1,
                                       .columns = model->config.head_dim / 2};
    if (send_vector(upload, &to->inverse_frequency, &frequencies) ||
        send_vector(upload, &to->final_norm, &model->final_norm) ||
        send_stacked(upload, &to->embedding, &(struct linear){.weight = model->embedding}, 1))
        return -1;
    if (model->output.data == model->embedding.data)
        to->output = to->embedding;
    else if (send_stacked(upload, &to->output, &(struct linear){.weight = model->output}, 1))
        return -1;
    for (uint32_t i = 0; i < model->config.layers; i++)
        if (send_layer_failed(upload, &to->layers[i], &model->layers[i]))
            return -1;
    /* cudaMemcpy() may return once its source is staged, and our streams do not wait for it. */
    return cuda_failed(cudaDeviceSynchronize(), "copying the weights", upload->error);
}

int weights_upload(struct weights *weights, const struct model *model, struct memory *memory,
                   struct error *error)
{
    *weights = (struct weights){.layers = calloc(model->config.layers, sizeof *weights->layers)};
    struct upload upload = {memory, malloc(STAGING_VALUES * sizeof(float)), error};
    int result = weights->layers && upload.staging ? send_model(&upload, weights, model)
                                                   : error_set(error, "out of memory");
    free(upload.staging);
    return result;
}

void weights_free(struct weights *weights)
{
    free(weights->layers);
}
