/* The kernels for AVX2 with F16C and for AVX-512, and the choice between sets at run time. */
#include "transfer/kernels.h"

#if defined(__x86_64__)
#include <immintrin.h>
#include <stdint.h>
#include <string.h>

#define CACHE_LINE 64
#define UNROLLED _Pragma("GCC unroll 16")

/* These two store each 16 bytes of a vector in a row of their own. */
__attribute__((target("avx2"))) static inline void scatter_avx2(unsigned char *to, size_t pitch,
                                                                __m256i rows) {
    _mm_storeu_si128((void *)to, _mm256_castsi256_si128(rows));
    _mm_storeu_si128((void *)(to + pitch), _mm256_extracti128_si256(rows, 1));
}

__attribute__((target("avx512f"))) static inline void scatter_avx512(unsigned char *to,
                                                                     size_t pitch, __m512i rows) {
    scatter_avx2(to, pitch, _mm512_castsi512_si256(rows));
    scatter_avx2(to + 2 * pitch, pitch, _mm512_extracti64x4_epi64(rows, 1));
}

__attribute__((target("avx2"))) static void widen_bytes_avx2(unsigned char *to,
                                                             const unsigned char *from,
                                                             size_t count,
                                                             const ml_byte_values *values) {
    for (; count >= 8; count -= 8, from += 8, to += 32) {
        __m256i bytes = _mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)from));
        __m256i pairs = _mm256_i32gather_epi32((const void *)values->bits, bytes, 2);
        _mm256_storeu_si256((void *)to, _mm256_slli_epi32(pairs, 16));
    }
    ml_portable_kernels.widen_bytes(to, from, count, values);
}

/* The table fits in eight registers, and one instruction looks into two of them. */
__attribute__((target("avx512f,avx512bw"))) static void
widen_bytes_avx512(unsigned char *to, const unsigned char *from, size_t count,
                   const ml_byte_values *values) {
    __m512i table[8], quarters[4];
    UNROLLED for (size_t i = 0; i < 8; i++) table[i] = _mm512_loadu_si512(values->bits + 32 * i);
    for (; count >= 32; count -= 32, from += 32, to += 128) {
        __m512i bytes = _mm512_cvtepu8_epi16(_mm256_loadu_si256((const void *)from));
        UNROLLED for (size_t i = 0; i < 4; i++) quarters[i] =
            _mm512_permutex2var_epi16(table[2 * i], bytes, table[2 * i + 1]);
        __mmask32 odd = _mm512_test_epi16_mask(bytes, _mm512_set1_epi16(64));
        __m512i found =
            _mm512_mask_blend_epi16(_mm512_test_epi16_mask(bytes, _mm512_set1_epi16(128)),
                                    _mm512_mask_blend_epi16(odd, quarters[0], quarters[1]),
                                    _mm512_mask_blend_epi16(odd, quarters[2], quarters[3]));
        __m256i low = _mm512_castsi512_si256(found), high = _mm512_extracti64x4_epi64(found, 1);
        _mm512_storeu_si512(to, _mm512_slli_epi32(_mm512_cvtepu16_epi32(low), 16));
        _mm512_storeu_si512(to + 64, _mm512_slli_epi32(_mm512_cvtepu16_epi32(high), 16));
    }
    widen_bytes_avx2(to, from, count, values);
}

#define NAME(name) name##_avx2
#define TARGET "avx2,f16c"
#define VECTOR_BYTES 32
#define FLOATS_OF_HALVES(halves) _mm256_cvtph_ps((__m128i)(halves))
#define HALVES_OF_FLOATS(floats) _mm256_cvtps_ph((__m256)(floats), _MM_FROUND_TO_NEAREST_INT)
#define SHUFFLE(bytes, order) _mm256_shuffle_epi8((__m256i)(bytes), (__m256i)(order))
#define INTEGERS __m256i
#define INTERLEAVE(half, bits) _mm256_unpack##half##_epi##bits
#define STREAM _mm256_stream_si256
#define NARROWER ml_portable_kernels
#include "transfer/kernels_vector.h"

#define NAME(name) name##_avx512
#define TARGET "avx512f,avx512bw"
#define VECTOR_BYTES 64
#define FLOATS_OF_HALVES(halves) _mm512_cvtph_ps((__m256i)(halves))
#define HALVES_OF_FLOATS(floats)                                                                   \
    _mm512_maskz_cvtps_ph(0xffff, (__m512)(floats), _MM_FROUND_TO_NEAREST_INT)
#define SHUFFLE(bytes, order) _mm512_shuffle_epi8((__m512i)(bytes), (__m512i)(order))
#define INTEGERS __m512i
#define INTERLEAVE(half, bits) _mm512_unpack##half##_epi##bits
#define STREAM _mm512_stream_si512
#define NARROWER kernels_avx2
#include "transfer/kernels_vector.h"
#endif

void ml_end_streaming(void) {
#if defined(__x86_64__)
    _mm_sfence();
#endif
}

const ml_kernels *ml_kernels_at(size_t position) {
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx512bw") && position-- == 0) return &kernels_avx512;
    /* F16C is older than AVX2, and both are part of x86-64-v3. */
    if (__builtin_cpu_supports("avx2") && position-- == 0) return &kernels_avx2;
#endif
    return position == 0 ? &ml_portable_kernels : NULL;
}
