#include "base/crc32.h"

#include <stdbool.h>
#include <string.h>
#include <zlib.h>
#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(ML_HAVE_ISAL)
#include <isa-l/crc.h>
#endif

#define UNROLLED _Pragma("GCC unroll 8")

/* A CRC is its remainder with all bits inverted. A method starts by adding the remainder so far to
 * the first four bytes, so the method after it starts from this. */
#define NO_REMAINDER UINT32_MAX

/* The exponents of crc32_xor.h. */
enum {
    XOR_RING = 300,
    XOR_A = 155,
    XOR_B = 117,
    XOR_C = 89
};

static uint32_t by_zlib(uint32_t crc, const unsigned char *data, size_t nbytes) {
    return (uint32_t)crc32_z(crc, data, nbytes);
}

#define NAME(name) name##_portable
#define TARGET
#define VECTOR_BYTES 16
#define FEWEST_RINGS 3
#define SIMPLER by_zlib
#include "base/crc32_xor.h"

#if defined(__x86_64__)
enum {
    FOLDED_AT_ONCE = 8 /* vectors, so that no multiplication waits for the one before */
};

/* For a distance of d bits, the first 8 of 16 bytes need x^(d + 64), and the others x^d. CRC-32 has
 * its highest power in the lowest bit, and so a product of 64 by 32 bits lands 33 powers too high
 * in 128. The factors are thus x^(d + 31) and x^(d - 33) modulo P, with their 32 bits reversed. */
typedef struct fold_factors {
    uint32_t first_half, second_half;
} fold_factors;

static const fold_factors by_16_bytes = {0xae689191, 0xccaa009e};
static const fold_factors by_32_bytes = {0xf1da05aa, 0x81256527};
static const fold_factors by_64_bytes = {0x8f352d95, 0x1d9513d7};
static const fold_factors by_128_bytes = {0x33fff533, 0x910eeec1};
static const fold_factors by_256_bytes = {0xce3371cb, 0xe95c1271};
static const fold_factors by_512_bytes = {0x1072db28, 0x0c30f51d};

#define NAME(name) name##_128
#define TARGET __attribute__((target("pclmul")))
#define VECTOR_BYTES 16
#define EACH_16_BYTES(bytes) (bytes)
#define MULTIPLY _mm_clmulepi64_si128
#define BY_WIDTH by_16_bytes
#define BY_STEP by_128_bytes
#define SIMPLER by_zlib
#include "base/crc32_fold.h"

/* Code without AVX is slow while the upper halves of the registers are in use, and compilers do
 * not clear them before every call. */
__attribute__((target("avx"))) static uint32_t after_avx(uint32_t crc, const unsigned char *data,
                                                         size_t nbytes) {
    _mm256_zeroupper();
    return fold_128(crc, data, nbytes);
}

#define NAME(name) name##_256
#define TARGET __attribute__((target("pclmul,vpclmulqdq,avx2")))
#define VECTOR_BYTES 32
#define EACH_16_BYTES _mm256_broadcastsi128_si256
#define MULTIPLY _mm256_clmulepi64_epi128
#define BY_WIDTH by_32_bytes
#define BY_STEP by_256_bytes
#define SIMPLER after_avx
#include "base/crc32_fold.h"

#define NAME(name) name##_512
#define TARGET __attribute__((target("pclmul,vpclmulqdq,avx512f")))
#define VECTOR_BYTES 64
#define EACH_16_BYTES _mm512_broadcast_i32x4
#define MULTIPLY _mm512_clmulepi64_epi128
#define BY_WIDTH by_64_bytes
#define BY_STEP by_512_bytes
#define SIMPLER after_avx
#include "base/crc32_fold.h"

#define NAME(name) name##_256
#define TARGET __attribute__((target("avx2")))
#define VECTOR_BYTES 32
#define FEWEST_RINGS 6
#define SIMPLER after_avx
#include "base/crc32_xor.h"

/* On Zen 4, XOR does 33 GB/s where folding 256 bits does 27, but it takes longer to start. */
static uint32_t xor_or_fold_256(uint32_t crc, const unsigned char *data, size_t nbytes) {
    return (nbytes >= 256 << 10 ? xor_256 : fold_256)(crc, data, nbytes);
}

#elif defined(ML_HAVE_ISAL)
static uint32_t by_isal(uint32_t crc, const unsigned char *data, size_t nbytes) {
    return crc32_gzip_refl(crc, data, nbytes);
}
#endif

ml_crc32_method ml_crc32_method_at(size_t position) {
#if defined(__x86_64__)
    bool multiplies = __builtin_cpu_supports("pclmul");
    bool has_avx2 = multiplies && __builtin_cpu_supports("avx2");
    bool multiplies_wide = has_avx2 && __builtin_cpu_supports("vpclmulqdq");
    if (multiplies_wide && __builtin_cpu_supports("avx512f") && position-- == 0) return fold_512;
    if (multiplies_wide && position-- == 0) return xor_or_fold_256;
    if (has_avx2 && position-- == 0) return xor_256;
    if (multiplies && position-- == 0) return fold_128;
#elif defined(ML_HAVE_ISAL)
    if (position-- == 0) return by_isal;
#endif
    return position == 0 ? xor_portable : NULL;
}

uint32_t ml_crc32(uint32_t crc, const void *data, size_t nbytes) {
    return nbytes ? ml_crc32_method_at(0)(crc, data, nbytes) : crc;
}

uint32_t ml_crc32_join(uint32_t first, uint32_t second, uint64_t second_nbytes) {
    return first ? (uint32_t)crc32_combine(first, second, (z_off_t)second_nbytes) : second;
}
