#include "scan/decode.h"

#include <assert.h>
#include <float.h>
#include <math.h>
#include <pthread.h>
#include <string.h>

_Static_assert(LDBL_MANT_DIG >= 64, "a long double must hold any 64-bit integer");

number_kind kind_of(maploc_dtype dtype) {
    switch (dtype) {
    case MAPLOC_BOOL: return TRUTH;
    case MAPLOC_COMPLEX32:
    case MAPLOC_BCOMPLEX32:
    case MAPLOC_COMPLEX64:
    case MAPLOC_COMPLEX128: return COMPLEX;
    default: break;
    }
    if (dtype >= MAPLOC_INT8 && dtype <= MAPLOC_UINT64) return INTEGER;
    return dtype >= MAPLOC_BITS8 && dtype <= MAPLOC_BITS4X2 ? NO_NUMBER : REAL;
}

bool is_wide_integer(maploc_dtype dtype) {
    return dtype == MAPLOC_INT64 || dtype == MAPLOC_UINT64;
}

static size_t numbers_per_element(maploc_dtype dtype) {
    if (dtype == MAPLOC_QUINT2X4) return 4;
    return dtype == MAPLOC_QUINT4X2 || dtype == MAPLOC_FLOAT4_E2M1FN_X2 ? 2 : 1;
}

uint64_t number_count(const maploc_tensor *tensor) {
    return tensor->dtype == MAPLOC_FLOAT4_E2M1FN_X2 ? 2 * tensor->numel : tensor->numel;
}

numbers numbers_of_part(const decoder *of, const maploc_part *part) {
    size_t size = maploc_dtype_size(of->tensor->dtype);
    size_t packed = numbers_per_element(of->tensor->dtype);
    numbers all = {of, part->data, part->start / size * packed, part->nbytes / size * packed};
    uint64_t left = number_count(of->tensor) - all.first; /* the last byte may not be full */
    if (all.count > left) all.count = left;
    return all;
}

size_t bytes_of_numbers(const numbers *some) {
    maploc_dtype dtype = some->of->tensor->dtype;
    size_t packed = numbers_per_element(dtype);
    return (some->count + packed - 1) / packed * maploc_dtype_size(dtype);
}

numbers take_numbers(numbers *from, size_t count) {
    assert(count >= from->count || count % numbers_per_element(from->of->tensor->dtype) == 0);
    numbers taken = *from;
    if (count < taken.count) taken.count = count;
    from->data = (const char *)from->data + bytes_of_numbers(&taken);
    from->first += taken.count;
    from->count -= taken.count;
    return taken;
}

/* ---- Floating types that C lacks ---- */

typedef struct small_float {
    maploc_dtype dtype;
    int exponent_bits, mantissa_bits, bias;
    int nan; /* the code that is NaN, whatever sign is added to it; or one of the two below */
} small_float;

enum {
    NEVER = -1,
    AS_IEEE = -2 /* the top exponent holds the infinities and NaN */
};

static const small_float small_floats[] = {
    {MAPLOC_FLOAT8_E4M3FN, 4, 3, 7, 0x7f},    {MAPLOC_FLOAT8_E4M3FNUZ, 4, 3, 8, 0x80},
    {MAPLOC_FLOAT8_E5M2, 5, 2, 15, AS_IEEE},  {MAPLOC_FLOAT8_E5M2FNUZ, 5, 2, 16, 0x80},
    {MAPLOC_FLOAT8_E5M3FNU, 5, 3, 15, 0xff},  {MAPLOC_FLOAT8_E8M0FNU, 8, 0, 127, 0xff},
    {MAPLOC_FLOAT4_E2M1FN_X2, 2, 1, 1, NEVER}};

enum {
    SMALL_FLOAT_COUNT = sizeof small_floats / sizeof *small_floats
};

static double tables[SMALL_FLOAT_COUNT][256];

static double value_of_code(const small_float *type, int code) {
    int steps = 1 << type->mantissa_bits, exponents = 1 << type->exponent_bits;
    int unsigned_code = code % (steps * exponents);
    int mantissa = unsigned_code % steps, exponent = unsigned_code / steps;
    if (code == type->nan || unsigned_code == type->nan) return NAN;
    bool subnormal = exponent == 0 && type->mantissa_bits > 0;
    double magnitude = ldexp(subnormal ? 2 * mantissa : steps + mantissa,
                             exponent - type->bias - type->mantissa_bits);
    if (type->nan == AS_IEEE && exponent == exponents - 1) magnitude = mantissa ? NAN : INFINITY;
    return code == unsigned_code ? magnitude : -magnitude;
}

static void fill_tables(void) {
    for (size_t type = 0; type < SMALL_FLOAT_COUNT; type++)
        for (int code = 0; code < 256; code++)
            tables[type][code] = value_of_code(&small_floats[type], code);
}

static const double *table_of(maploc_dtype dtype) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_tables);
    for (size_t type = 0; type < SMALL_FLOAT_COUNT; type++)
        if (small_floats[type].dtype == dtype) return tables[type];
    return NULL;
}

static float float_of_bits(uint32_t bits) {
    float number;
    memcpy(&number, &bits, sizeof number);
    return number;
}

/* Without a branch, so that its loop becomes vector code. A subnormal number is made normal by
 * adding 2^-14, which is then taken off again. */
static float float_of_half(uint32_t half) {
    const uint32_t one = 1u << 23, rebias = 112 * one, exponent = half & 0x7c00;
    uint32_t small = 0u - (exponent == 0), special = 0u - (exponent == 0x7c00);
    uint32_t bits = ((half & 0x7fff) << 13) + rebias + (small & one) + (special & rebias);
    float magnitude = float_of_bits(bits) - float_of_bits(small & (rebias + one));
    memcpy(&bits, &magnitude, sizeof bits);
    return float_of_bits(bits | (half & 0x8000) << 16);
}

/* ---- Decoding ---- */

static void unpack(const uint8_t *bytes, size_t count, size_t packed, const double *table,
                   double *restrict out) {
    size_t bits = 8 / packed;
    for (size_t i = 0; i < count; i++) {
        unsigned code = (unsigned)bytes[i / packed] >> i % packed * bits & ((1u << bits) - 1);
        out[i] = table ? table[code] : code;
    }
}

#define EACH(type, expression)                                                                     \
    for (size_t i = 0; i < count; i++) {                                                           \
        type stored;                                                                               \
        memcpy(&stored, data + i * sizeof stored, sizeof stored);                                  \
        out[i] = (double)(expression);                                                             \
    }                                                                                              \
    return

static void widen(maploc_dtype dtype, const uint8_t *restrict data, size_t count,
                  double *restrict out) {
    const double *table = table_of(dtype);
    if (numbers_per_element(dtype) > 1) {
        unpack(data, count, numbers_per_element(dtype), table, out);
        return;
    }
    switch (dtype) {
    case MAPLOC_FLOAT64:
    case MAPLOC_COMPLEX128: EACH(double, stored);
    case MAPLOC_FLOAT32:
    case MAPLOC_COMPLEX64: EACH(float, stored);
    case MAPLOC_FLOAT16:
    case MAPLOC_COMPLEX32: EACH(uint16_t, float_of_half(stored));
    case MAPLOC_BFLOAT16:
    case MAPLOC_BCOMPLEX32: EACH(uint16_t, float_of_bits((uint32_t)stored << 16));
    case MAPLOC_INT8:
    case MAPLOC_QINT8: EACH(int8_t, stored);
    case MAPLOC_INT16: EACH(int16_t, stored);
    case MAPLOC_INT32:
    case MAPLOC_QINT32: EACH(int32_t, stored);
    case MAPLOC_INT64: EACH(int64_t, stored);
    case MAPLOC_UINT16:
    case MAPLOC_BITS16: EACH(uint16_t, stored);
    case MAPLOC_UINT32: EACH(uint32_t, stored);
    case MAPLOC_UINT64: EACH(uint64_t, stored);
    case MAPLOC_BOOL: EACH(uint8_t, stored != 0);
    default: break;
    }
    if (table) {
        EACH(uint8_t, table[stored]);
    }
    EACH(uint8_t, stored);
}

static void dequantize(const numbers *some, double *restrict out) {
    const maploc_tensor *tensor = some->of->tensor;
    const maploc_quantization *quantization = tensor->quantization;
    uint64_t run = tensor->numel, channels = 1; /* so many neighbours have one scale */
    for (int32_t dim = 0; dim <= quantization->axis; dim++) {
        channels = (uint64_t)tensor->shape[dim];
        run /= channels;
    }
    for (size_t i = 0; i < some->count;) {
        uint64_t channel = (some->first + i) / run % channels;
        uint64_t end = i + run - (some->first + i) % run;
        if (end > some->count) end = some->count;
        const decoder *of = some->of;
        double scale = of->scales ? of->scales[channel] : (float)quantization->scale;
        double zero = of->scales ? of->zero_points[channel] : (double)quantization->zero_point;
        for (; i < end; i++) out[i] = (float)((out[i] - zero) * scale);
    }
}

void decode(const numbers *some, double *restrict out) {
    const maploc_tensor *tensor = some->of->tensor;
    widen(tensor->dtype, some->data, some->count * (kind_of(tensor->dtype) == COMPLEX ? 2 : 1),
          out);
    if (tensor->quantization && some->count > 0) dequantize(some, out);
}

void decode_exactly(const numbers *some, long double *restrict out) {
    maploc_dtype dtype = some->of->tensor->dtype;
    assert(some->count <= BATCH && kind_of(dtype) != COMPLEX);
    double rounded[BATCH] = {0};
    decode(some, rounded);
    for (size_t i = 0; i < some->count; i++) {
        uint64_t bits = 0;
        if (is_wide_integer(dtype))
            memcpy(&bits, (const char *)some->data + i * sizeof bits, sizeof bits);
        out[i] = dtype == MAPLOC_INT64    ? (long double)(int64_t)bits
                 : dtype == MAPLOC_UINT64 ? (long double)bits
                                          : rounded[i];
    }
}
