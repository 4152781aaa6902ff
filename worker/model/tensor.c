#include "worker/model/tensor.h"

#include <math.h>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "safetensors are little-endian");

uint16_t bf16_from_float(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    if (isnan(value))
        return 0x7fc0; /* rounding could carry it into infinity */
    return (uint16_t)((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}

void tensor_read_f32(const struct tensor *tensor, size_t first, size_t count, float *out)
{
    for (size_t i = 0; i < count; i++)
        out[i] = dtype_load(tensor->dtype, tensor->data, first + i);
}

void tensor_read_bf16(const struct tensor *tensor, size_t first, size_t count, uint16_t *out)
{
    if (tensor->dtype == DTYPE_BF16) {
        memcpy(out, (const char *)tensor->data + first * sizeof *out, count * sizeof *out);
        return;
    }
    for (size_t i = 0; i < count; i++)
        out[i] = bf16_from_float(dtype_load(tensor->dtype, tensor->data, first + i));
}
