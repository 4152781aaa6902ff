/* A borrowed row-major matrix in one of the number formats that checkpoints use. */
#pragma once

#include <string.h>

#include "common/base.h"

enum dtype { DTYPE_BF16, DTYPE_F16, DTYPE_F32 };

struct tensor {
    const void *data; /* null when the model has no such tensor; may be unaligned */
    enum dtype dtype;
    uint32_t rows, columns; /* a vector has one row */
};

static inline size_t dtype_bytes(enum dtype dtype)
{
    return dtype == DTYPE_F32 ? 4 : 2;
}

static inline size_t tensor_count(const struct tensor *tensor)
{
    return (size_t)tensor->rows * tensor->columns;
}

static inline size_t tensor_bytes(const struct tensor *tensor)
{
    return tensor_count(tensor) * dtype_bytes(tensor->dtype);
}

static inline float bf16_to_float(uint16_t half)
{
    uint32_t bits = (uint32_t)half << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float f16_to_float(uint16_t half)
{
    uint32_t magnitude = half & 0x7fffU;
    uint32_t rebias = magnitude >= 0x7c00 ? 255 - 31 : 127 - 15; /* infinity and NaN stay so */
    uint32_t bits = (magnitude << 13) + (rebias << 23);
    float value;
    memcpy(&value, &bits, sizeof value);
    if (magnitude < 0x400)
        value = (float)magnitude * 0x1p-24F;
    return half >> 15 ? -value : value;
}

static inline float dtype_load(enum dtype dtype, const void *data, size_t index)
{
    const char *at = (const char *)data + index * dtype_bytes(dtype);
    if (dtype == DTYPE_F32) {
        float value;
        memcpy(&value, at, sizeof value);
        return value;
    }
    uint16_t half;
    memcpy(&half, at, sizeof half);
    return dtype == DTYPE_BF16 ? bf16_to_float(half) : f16_to_float(half);
}

uint16_t bf16_from_float(float value);

/* Each converts `count` elements, from element `first` on. bf16 rounds to nearest, ties to even. */
void tensor_read_f32(const struct tensor *tensor, size_t first, size_t count, float *out);
void tensor_read_bf16(const struct tensor *tensor, size_t first, size_t count, uint16_t *out);
