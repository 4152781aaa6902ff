/* One block per row of logits, which it reads once for a greedy choice and once more for each digit
 * of a cut. Masses are whole numbers, so the order of the sums, atomic or not, changes nothing. */
#include <math.h>

#include "worker/cuda/choose.h"
#include "worker/cuda/launch.cuh"
#include "worker/cuda/ptx.cuh"

extern "C" {
#include "worker/model/sample.h"
}

using namespace ptx;

namespace
{

using u64 = unsigned long long;

constexpr int WARPS = 32, THREADS = 32 * WARPS;
constexpr int LOADS = 4; /* that a thread has in flight, of 4 logits each */
constexpr int DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS;
constexpr int COPIES = 16; /* of each digit's sum, so that fewer lanes contend for one */
constexpr int TOKEN_BITS = 24, KEY_BITS = 32 + TOKEN_BITS;
constexpr uint32_t TOKEN_MASK = (1u << TOKEN_BITS) - 1;

/* Orders tokens as their logits, and equal ones with the lower id first. */
DEVICE u64 key_of(float logit, int token)
{
    const uint32_t bits = __float_as_uint(__fadd_rn(logit, 0)); /* makes -0 equal to 0 */
    return u64{bits >> 31 ? ~bits : bits | 1u << 31} << TOKEN_BITS | (TOKEN_MASK - token);
}

/* Each lane gets the sum of its own value and those of the lanes before it. */
DEVICE u64 warp_scan(u64 value)
{
    for (int distance = 1; distance < 32; distance *= 2) {
        const u64 before = __shfl_up_sync(ALL_LANES, value, distance);
        value += lane_id() >= distance ? before : 0;
    }
    return value;
}

DEVICE u64 warp_sum(u64 value)
{
    return __shfl_sync(ALL_LANES, warp_scan(value), 31);
}

DEVICE u64 warp_max(u64 value)
{
    for (int distance = 16; distance; distance /= 2)
        value = max(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
}

/* Lane i of every warp gets warp i's value. */
DEVICE u64 exchange(u64 warp_value)
{
    __shared__ u64 values[WARPS];
    __syncthreads();
    if (lane_id() == 0)
        values[threadIdx.x / 32] = warp_value;
    __syncthreads();
    return values[lane_id()];
}

DEVICE u64 block_sum(u64 value)
{
    return warp_sum(exchange(warp_sum(value)));
}

/* The first lane at which the running sum of `amount` passes `point`, which then becomes relative
 * to that lane's start. The whole sum must pass it. */
DEVICE int find_lane(u64 amount, u64 &point)
{
    const u64 through = warp_scan(amount);
    const int lane = __ffs(__ballot_sync(ALL_LANES, through > point)) - 1;
    point -= __shfl_sync(ALL_LANES, through - amount, lane);
    return lane;
}

struct row {
    const float *logits;
    int count;
    float highest, temperature;
    u64 cut; /* tokens with a lower key are out */

    /* `threads` neighbours call f(logit, token) over [begin, end); `begin` is a multiple of 4. */
    template <class F> DEVICE void each(int begin, int end, int threads, F f) const
    {
        for (int first = begin + threadIdx.x % threads * 4; first < end;
             first += LOADS * threads * 4) {
            float4 loaded[LOADS];
#pragma unroll
            for (int i = 0; i < LOADS; i++) {
                const int token = first + i * threads * 4;
                loaded[i] =
                    token < end ? *reinterpret_cast<const float4 *>(logits + token) : float4{};
            }
#pragma unroll
            for (int i = 0; i < LOADS; i++) {
                const float four[] = {loaded[i].x, loaded[i].y, loaded[i].z, loaded[i].w};
#pragma unroll
                for (int j = 0, token = first + i * threads * 4; j < 4; j++, token++) {
                    if (token < end)
                        f(four[j], token);
                }
            }
        }
    }

    DEVICE u64 mass(float logit, int token) const
    {
        if (key_of(logit, token) < cut)
            return 0;
        const float exponent = (logit - highest) / temperature;
        return exponent > SAMPLE_EXPONENT_MIN ? u64(expf(exponent) * SAMPLE_MASS_ONE) : 0;
    }

    DEVICE int likeliest() const
    {
        float top = -INFINITY;
        int best = -1;
        each(0, count, THREADS, [&](float logit, int token) {
            if (logit > top)
                top = logit, best = token;
        });
        const u64 key = warp_max(exchange(warp_max(best < 0 ? 0 : key_of(top, best))));
        return key ? int(TOKEN_MASK - (key & TOKEN_MASK)) : -1;
    }

    /* Keeps the fewest likeliest tokens whose weight reaches quota_of(the weight of all). */
    template <class Weight, class Quota>
    DEVICE void keep_likeliest(Weight weigh, Quota quota_of, u64 (&sums)[COPIES][DIGITS + 1])
    {
        constexpr int LANE_DIGITS = DIGITS / 32;
        u64 lowest = 0, point = 0; /* the last one's key, as far as it is known */
        for (int shift = KEY_BITS - DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
            __syncthreads();
            for (int i = threadIdx.x; i < COPIES * DIGITS; i += THREADS)
                sums[i / DIGITS][i % DIGITS] = 0;
            __syncthreads();
            int left = 0;
            each(0, count, THREADS, [&](float logit, int token) {
                const u64 digit = (key_of(logit, token) ^ lowest) >> shift;
                if (const u64 weight = digit < DIGITS ? weigh(logit, token) : 0) {
                    atomicAdd(&sums[threadIdx.x % COPIES][DIGITS - 1 - digit], weight);
                    left++;
                }
            });
            if (block_sum(left) == 1)
                break;
            for (int copy = 1; copy < COPIES && threadIdx.x < DIGITS; copy++)
                sums[0][threadIdx.x] += sums[copy][threadIdx.x];
            __syncthreads();

            u64 amount = 0;
            for (int i = 0; i < LANE_DIGITS; i++)
                amount += sums[0][lane_id() * LANE_DIGITS + i];
            if (shift == KEY_BITS - DIGIT_BITS) {
                const u64 total = warp_sum(amount);
                point = min(quota_of(total), total) - 1;
            }
            int place = find_lane(amount, point) * LANE_DIGITS;
            place += find_lane(lane_id() < LANE_DIGITS ? sums[0][place + lane_id()] : 0, point);
            lowest |= u64(DIGITS - 1 - place) << shift;
        }
        cut = max(cut, lowest);
    }

    /* Each round gives every warp a part of the range, and goes on in the part that was hit. */
    DEVICE int draw(double share, int best) const
    {
        int begin = 0, end = count;
        u64 point = 0;
        do {
            const int part = roundup(howmany(end - begin, WARPS), 4);
            const int from = begin + threadIdx.x / 32 * part;
            u64 sum = 0;
            each(from, min(from + part, end), 32,
                 [&](float logit, int token) { sum += mass(logit, token); });
            const u64 amount = exchange(warp_sum(sum));
            if (end - begin == count) {
                const u64 total = warp_sum(amount);
                point = u64(share * double(total));
                if (point >= total) /* a draw that rounded up to 1 */
                    return best;
            }
            begin += find_lane(amount, point) * part;
            end = min(begin + part, end);
        } while (end - begin > 32);
        const int token = begin + lane_id();
        return begin + find_lane(token < end ? mass(logits[token], token) : 0, point);
    }
};

DEVICE int choose(row r, const sampling &s)
{
    __shared__ u64
        sums[COPIES][DIGITS + 1]; /* highest digit first; padded against bank conflicts */
    const int best = r.likeliest();
    if (best < 0 || isinf(r.logits[best]) || !(s.temperature > 0) || !(s.top_p > 0))
        return best;
    r.highest = r.logits[best];
    r.temperature = s.temperature;
    if (s.top_k > 0) {
        r.keep_likeliest([](float logit, int) { return u64{!isnan(logit)}; },
                         [&](u64) { return u64(s.top_k); }, sums);
    }
    if (s.top_p < 1) {
        r.keep_likeliest([&](float logit, int token) { return r.mass(logit, token); },
                         [&](u64 total) { return u64(ceil(double(total) * s.top_p)); }, sums);
    }
    return r.draw(s.draw, best);
}

__global__ void __launch_bounds__(THREADS) choose_kernel(const choose_rows p)
{
    const sampling s = p.samplings[blockIdx.x];
    wait_for_previous_kernel();
    const int token = choose({p.logits + int64_t{blockIdx.x} * p.stride, p.vocab_size, 0, 0, 0}, s);
    if (threadIdx.x == 0)
        p.chosen[blockIdx.x] = token;
}

} // namespace

cudaError_t choose_tokens(const choose_rows *choice, int rows, cudaStream_t stream)
{
    return launch_early(choose_kernel, {unsigned(rows), THREADS}, stream, *choice);
}
