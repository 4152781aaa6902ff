/* Element-wise work on one token's activations. */
#pragma once

#include "worker/cpu/simd/vector.h"

#define ROW_KERNELS                                                                                \
    .normalize = normalize, .add_scaled = add_scaled, .activate = activate, .rotate = rotate

TARGET static void normalize(float *output, const float *input, const struct tensor *weight,
                             float epsilon)
{
    size_t count = weight->columns, whole = count - count % LANES;
    vec squares = splat(0);
    for (size_t i = 0; i < whole; i += LANES)
        squares += load(input + i) * load(input + i);
    float total = sum_lanes(squares);
    for (size_t i = whole; i < count; i++)
        total += input[i] * input[i];

    float scale = 1 / sqrtf(total / (float)count + epsilon);
    for (size_t i = 0; i < whole; i += LANES)
        store(output + i, load(input + i) * scale * load_as(weight->dtype, weight->data, i));
    for (size_t i = whole; i < count; i++)
        output[i] = input[i] * scale * dtype_load(weight->dtype, weight->data, i);
}

TARGET static void add_scaled(float *sum, const float *addend, float scale, size_t count)
{
    size_t i = 0;
    for (; i + LANES <= count; i += LANES)
        store(sum + i, load(sum + i) + load(addend + i) * scale);
    for (; i < count; i++)
        sum[i] += addend[i] * scale;
}

TARGET static void activate(float *gate, const float *up, size_t count)
{
    size_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        vec x = load(gate + i);
        ivec negative = x < 0.0F;
        vec decay = exponential(choose(negative, x, -x)); /* of -|x|, which cannot overflow */
        store(gate + i, choose(negative, x * decay, x) / (1 + decay) * load(up + i));
    }
    for (; i < count; i++)
        gate[i] = gate[i] / (1 + expf(-gate[i])) * up[i];
}

TARGET static void rotate(float *head, const float *turns, uint32_t pairs)
{
    size_t i = 0;
    for (; i + LANES <= pairs; i += LANES) {
        vec x = load(head + i), y = load(head + pairs + i);
        vec cosine = load(turns + i), sine = load(turns + pairs + i);
        store(head + i, x * cosine - y * sine);
        store(head + pairs + i, y * cosine + x * sine);
    }
    for (; i < pairs; i++) {
        float x = head[i], y = head[pairs + i];
        head[i] = x * turns[i] - y * turns[pairs + i];
        head[pairs + i] = y * turns[i] + x * turns[pairs + i];
    }
}
