#include "scan/avx2.h"

#if defined(__x86_64__)
#include <float.h>
#include <immintrin.h>
#include <math.h>

#define AVX2 __attribute__((target("avx2,f16c")))
#define STEP ((size_t)16)

/* Takes the dtypes whose numbers a float holds exactly. Every processor with AVX2 also has F16C. */
static bool is_served(const numbers *some) {
    maploc_dtype dtype = some->of->tensor->dtype;
    return some->count >= STEP && __builtin_cpu_supports("avx2") &&
           (dtype == MAPLOC_BFLOAT16 || dtype == MAPLOC_FLOAT16 || dtype == MAPLOC_FLOAT32 ||
            dtype == MAPLOC_INT8 || dtype == MAPLOC_UINT8);
}

/* The dtype stays the same throughout a loop, so its branches cost next to nothing. */
AVX2 static inline __m256 eight_at(maploc_dtype dtype, const char *data, size_t first) {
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
        __m256 x = eight_at(dtype, data, i), y = eight_at(dtype, data, i + 8);
        least = _mm256_min_ps(least, _mm256_min_ps(x, y));
        most = _mm256_max_ps(most, _mm256_max_ps(x, y));
        front += front_half(x) + front_half(y);
        back += back_half(x) + back_half(y);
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
    __m256d distance = absolute(a - b), limit = allowed.absolute + allowed.relative * absolute(b);
    to->largest = _mm256_max_pd(to->largest, distance);
    to->sum += distance;
    to->beyond -= _mm256_castpd_si256(_mm256_cmp_pd(distance, limit, _CMP_GT_OQ));
}

AVX2 static inline float greatest_of(__m256d four) {
    return (float)fmax(fmax(four[0], four[1]), fmax(four[2], four[3]));
}

/* Floats take half the work of doubles, and settle eight numbers unless one of their distances
 * may be the largest yet, is not finite, or is within rounding of its limit. False unless all were
 * finite. */
AVX2 static bool compare_steps(difference *found, const numbers *a, const numbers *b,
                               tolerance allowed) {
    const maploc_dtype first = a->of->tensor->dtype, second = b->of->tensor->dtype;
    const double less = 1 - 0x1p-20, more = 1 + 0x1p-20;
    const __m256 sign = _mm256_set1_ps(-0.0F);
    const __m256 low_absolute =
        _mm256_set1_ps((float)(fmin(allowed.absolute, 1e30) * less) - FLT_MIN);
    const __m256 low_relative = _mm256_set1_ps((float)(fmin(allowed.relative, 0.5) * less));
    const __m256 high_absolute = _mm256_set1_ps((float)(allowed.absolute * more) + FLT_MIN);
    const __m256 high_relative = _mm256_set1_ps((float)(allowed.relative * more));
    __m256 largest = _mm256_set1_ps(fmaxf((float)found->largest, FLT_TRUE_MIN));
    __m256i counts = {0};
    distances exact = {0};
    for (size_t i = 0; i < a->count; i += 8) {
        __m256 x = eight_at(first, a->data, i), y = eight_at(second, b->data, i);
        __m256 distance = _mm256_andnot_ps(sign, x - y), size = _mm256_andnot_ps(sign, y);
        __m256 low = _mm256_max_ps(low_absolute + low_relative * size, _mm256_setzero_ps());
        __m256 beyond = _mm256_cmp_ps(distance, high_absolute + high_relative * size, _CMP_GT_OQ);
        __m256 is_judged = _mm256_or_ps(_mm256_cmp_ps(distance, low, _CMP_LE_OQ), beyond);
        if (_mm256_movemask_ps(
                _mm256_and_ps(is_judged, _mm256_cmp_ps(distance, largest, _CMP_LT_OQ))) == 0xff) {
            counts = _mm256_sub_epi32(counts, _mm256_castps_si256(beyond));
            continue;
        }
        add_four(&exact, front_half(x), front_half(y), allowed);
        add_four(&exact, back_half(x), back_half(y), allowed);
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
