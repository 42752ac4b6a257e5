#include "scan/avx2.h"

#if defined(__x86_64__)
#include <float.h>
#include <immintrin.h>
#include <math.h>

#define AVX2 __attribute__((target("avx2,f16c,fma")))
#define INLINED inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 4")

/* A loop takes a step of numbers at a time, as so many vectors of eight floats. */
#define VECTORS ((size_t)4)
#define STEP (8 * VECTORS)

typedef struct step {
    __m256 eight[VECTORS];
} step;

/* Takes the dtypes whose numbers a float holds exactly. Every processor with AVX2 also has F16C. */
static bool is_served(const numbers *some) {
    maploc_dtype dtype = some->of->tensor->dtype;
    return some->count >= STEP && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           (dtype == MAPLOC_BFLOAT16 || dtype == MAPLOC_FLOAT16 || dtype == MAPLOC_FLOAT32 ||
            dtype == MAPLOC_INT8 || dtype == MAPLOC_UINT8);
}

AVX2 static INLINED __m256 eight_at(maploc_dtype dtype, const char *data, size_t first) {
    if (dtype == MAPLOC_BFLOAT16) {
        __m128i halves = _mm_loadu_si128((const void *)(data + 2 * first));
        return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16));
    }
    if (dtype == MAPLOC_FLOAT16)
        return _mm256_cvtph_ps(_mm_loadu_si128((const void *)(data + 2 * first)));
    if (dtype == MAPLOC_FLOAT32) return _mm256_loadu_ps((const void *)(data + 4 * first));
    __m128i bytes = _mm_loadl_epi64((const void *)(data + first));
    return _mm256_cvtepi32_ps(dtype == MAPLOC_INT8 ? _mm256_cvtepi8_epi32(bytes)
                                                   : _mm256_cvtepu8_epi32(bytes));
}

AVX2 static INLINED step decode_step(maploc_dtype dtype, const char *data, size_t first) {
    step made;
    UNROLLED for (size_t i = 0; i < VECTORS; i++) made.eight[i] =
        eight_at(dtype, data, first + 8 * i);
    return made;
}

/* With the dtype as a constant, its branches are taken once for a step and not for each vector. */
AVX2 static INLINED step step_at(maploc_dtype dtype, const char *data, size_t first) {
    if (dtype == MAPLOC_BFLOAT16) return decode_step(MAPLOC_BFLOAT16, data, first);
    if (dtype == MAPLOC_FLOAT16) return decode_step(MAPLOC_FLOAT16, data, first);
    if (dtype == MAPLOC_FLOAT32) return decode_step(MAPLOC_FLOAT32, data, first);
    return decode_step(dtype, data, first);
}

AVX2 static inline __m256d front_half(__m256 eight) {
    return _mm256_cvtps_pd(_mm256_castps256_ps128(eight));
}

AVX2 static inline __m256d back_half(__m256 eight) {
    return _mm256_cvtps_pd(_mm256_extractf128_ps(eight, 1));
}

AVX2 static summary summarize_steps(const numbers *some) {
    const maploc_dtype dtype = some->of->tensor->dtype;
    const char *data = some->data;
    __m256 least = eight_at(dtype, data, 0), most = least;
    __m256d front = {0}, back = {0};
    for (size_t i = 0; i < some->count; i += STEP) {
        step next = step_at(dtype, data, i);
        UNROLLED for (size_t k = 0; k < VECTORS; k += 2) {
            __m256 x = next.eight[k], y = next.eight[k + 1];
            least = _mm256_min_ps(least, _mm256_min_ps(x, y));
            most = _mm256_max_ps(most, _mm256_max_ps(x, y));
            front += front_half(x) + front_half(y);
            back += back_half(x) + back_half(y);
        }
    }
    summary found = {0};
    for (int lane = 0; lane < 8; lane++)
        add_summary(&found,
                    &(summary){least[lane], most[lane], lane < 4 ? front[lane] : back[lane - 4],
                               .finite = some->count / 8});
    return found;
}

void summarize_with_avx2(summary *total, numbers *some) {
    if (!is_served(some)) return;
    numbers rest = *some, taken = take_numbers(&rest, some->count / STEP * STEP);
    summary found = summarize_steps(&taken);
    if (!isfinite(found.sum)) return;
    add_summary(total, &found);
    *some = rest;
}

typedef struct distances {
    __m256d largest, sum;
    __m256i beyond;
} distances;

AVX2 static inline __m256d absolute(__m256d four) {
    return _mm256_andnot_pd(_mm256_set1_pd(-0.0), four);
}

AVX2 static inline void add_four(distances *to, __m256d a, __m256d b, tolerance allowed) {
    /* Two statements, so that no compiler fuses them: torch.isclose rounds the product. */
    __m256d share = allowed.relative * absolute(b);
    __m256d distance = absolute(a - b), limit = allowed.absolute + share;
    to->largest = _mm256_max_pd(to->largest, distance);
    to->sum += distance;
    to->beyond -= _mm256_castpd_si256(_mm256_cmp_pd(distance, limit, _CMP_GT_OQ));
}

AVX2 static inline float greatest_of(__m256d four) {
    return (float)fmax(fmax(four[0], four[1]), fmax(four[2], four[3]));
}

/* A tolerance in floats, a little too tight and a little too wide, for all that they round. */
typedef struct bounds {
    __m256 low_absolute, low_relative, high_absolute, high_relative;
} bounds;

AVX2 static inline bounds bounds_of(tolerance allowed) {
    const double less = 1 - 0x1p-20, more = 1 + 0x1p-20;
    return (bounds){_mm256_set1_ps((float)(fmin(allowed.absolute, 1e30) * less) - FLT_MIN),
                    _mm256_set1_ps((float)(fmin(allowed.relative, 0.5) * less)),
                    _mm256_set1_ps((float)(allowed.absolute * more) + FLT_MIN),
                    _mm256_set1_ps((float)(allowed.relative * more))};
}

AVX2 static inline __m256 magnitude(__m256 eight) {
    return _mm256_andnot_ps(_mm256_set1_ps(-0.0F), eight);
}

AVX2 static inline __m256 at_least_zero(__m256 eight) {
    return _mm256_max_ps(eight, _mm256_setzero_ps());
}

AVX2 static inline bool are_all(__m256 truths) {
    return _mm256_movemask_ps(truths) == 0xff;
}

/* Floats take half the work of doubles. This adds those that are beyond the tolerance to `counts`.
 * False, with nothing added, if a distance may be the largest yet, is not finite, or is within
 * rounding of its limit. */
AVX2 static INLINED bool settle_in_floats(__m256i *counts, const step *a, const step *b,
                                          const bounds *limit, __m256 largest) {
    __m256 distance[VECTORS];
    __m256i bits = {0}; /* as integers, so that a NaN is the greatest */
    UNROLLED for (size_t i = 0; i < VECTORS; i++) {
        distance[i] = magnitude(a->eight[i] - b->eight[i]);
        bits = _mm256_max_epi32(bits, _mm256_castps_si256(distance[i]));
    }
    __m256 farthest = _mm256_castsi256_ps(bits);
    __m256 settled = _mm256_cmp_ps(farthest, largest, _CMP_LT_OQ);
    __m256 close = _mm256_cmp_ps(farthest, at_least_zero(limit->low_absolute), _CMP_LE_OQ);
    if (are_all(_mm256_and_ps(settled, close))) return true;

    __m256i more = *counts;
    UNROLLED for (size_t i = 0; i < VECTORS; i++) {
        __m256 size = magnitude(b->eight[i]);
        __m256 low = _mm256_fmadd_ps(limit->low_relative, size, limit->low_absolute);
        __m256 high = _mm256_fmadd_ps(limit->high_relative, size, limit->high_absolute);
        __m256 beyond = _mm256_cmp_ps(distance[i], high, _CMP_GT_OQ);
        close = _mm256_cmp_ps(distance[i], at_least_zero(low), _CMP_LE_OQ);
        settled = _mm256_and_ps(settled, _mm256_or_ps(close, beyond));
        more = _mm256_sub_epi32(more, _mm256_castps_si256(beyond));
    }
    if (are_all(settled)) *counts = more;
    return are_all(settled);
}

/* False unless all were finite. */
AVX2 static bool compare_steps(difference *found, const numbers *a, const numbers *b,
                               tolerance allowed) {
    const maploc_dtype first = a->of->tensor->dtype, second = b->of->tensor->dtype;
    const bounds limit = bounds_of(allowed);
    __m256 largest = _mm256_set1_ps(fmaxf((float)found->largest, FLT_TRUE_MIN));
    __m256i counts = {0};
    distances exact = {0};
    for (size_t i = 0; i < a->count; i += STEP) {
        step xs = step_at(first, a->data, i), ys = step_at(second, b->data, i);
        if (settle_in_floats(&counts, &xs, &ys, &limit, largest)) continue;
        for (size_t at = i; at < i + STEP; at += 8) {
            __m256 x = eight_at(first, a->data, at), y = eight_at(second, b->data, at);
            add_four(&exact, front_half(x), front_half(y), allowed);
            add_four(&exact, back_half(x), back_half(y), allowed);
        }
        largest = _mm256_max_ps(largest, _mm256_set1_ps(greatest_of(exact.largest)));
    }
    for (int lane = 0; lane < 4; lane++) {
        uint64_t pair = (uint64_t)counts[lane];
        add_difference(found, (difference){exact.largest[lane], (uint64_t)exact.beyond[lane] +
                                                                    (pair >> 32) + (uint32_t)pair});
    }
    return isfinite(exact.sum[0] + exact.sum[1] + exact.sum[2] + exact.sum[3]);
}

void compare_with_avx2(difference *total, numbers *a, numbers *b, tolerance allowed) {
    if (!is_served(a) || !is_served(b)) return;
    size_t count = a->count / STEP * STEP;
    numbers rest_of_a = *a, x = take_numbers(&rest_of_a, count);
    numbers rest_of_b = *b, y = take_numbers(&rest_of_b, count);
    difference found = {0};
    if (!compare_steps(&found, &x, &y, allowed)) return;
    add_difference(total, found);
    *a = rest_of_a;
    *b = rest_of_b;
}

#else

void summarize_with_avx2(summary *total, numbers *some) {
    (void)total, (void)some;
}

void compare_with_avx2(difference *total, numbers *a, numbers *b, tolerance allowed) {
    (void)total, (void)a, (void)b, (void)allowed;
}

#endif
