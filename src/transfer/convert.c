#include "transfer/convert.h"

#include "base/checked.h"
#include "base/dtype.h"
#include "transfer/float8.h"

#include <assert.h>
#include <string.h>

/* Steps of a conversion pass batches to each other that stay in the first-level cache. */
enum {
    BATCH_ELEMENTS = 512,
    LARGEST_ELEMENT = 16
};

static bool same_conversion(const ml_conversion *a, const ml_conversion *b) {
    return a->from == b->from && a->to == b->to && a->swap == b->swap &&
           a->conjugate == b->conjugate && a->negate == b->negate && a->product == b->product;
}

static ml_kernel kernel_for(maploc_dtype dtype, ml_kernel float16, ml_kernel bfloat16,
                            ml_kernel float64) {
    return dtype == MAPLOC_FLOAT16    ? float16
           : dtype == MAPLOC_BFLOAT16 ? bfloat16
           : dtype == MAPLOC_FLOAT64  ? float64
                                      : NULL;
}

static void list_byte_values(maploc_dtype dtype, ml_byte_values *values) {
    uint32_t floats[256];
    if (dtype != MAPLOC_INT8) ml_float8_table(dtype, floats);
    for (int byte = 0; byte < 256; byte++) {
        if (dtype == MAPLOC_INT8) memcpy(&floats[byte], &(float){(int8_t)byte}, sizeof(float));
        assert((floats[byte] & 0xffff) == 0);
        values->bits[byte] = (uint16_t)(floats[byte] >> 16);
    }
}

void ml_converter_prepare(ml_converter *converter, const ml_conversion *conversion) {
    if (same_conversion(&converter->conversion, conversion)) return;
    const ml_kernels *kernels = ml_kernels_at(0);
    ml_dtype_kind kind = ml_dtype_kind_of(conversion->from);
    converter->conversion = *conversion;
    converter->from_size = maploc_dtype_size(conversion->from);
    converter->to_size = maploc_dtype_size(conversion->to);
    converter->part_size = converter->from_size / (kind == ML_KIND_COMPLEX ? 2 : 1);
    converter->swap = !conversion->swap || converter->part_size == 1 ? NULL
                      : converter->part_size == 2                    ? kernels->swap16
                      : converter->part_size == 4                    ? kernels->swap32
                                                                     : kernels->swap64;
    converter->to_float32 = kernel_for(
        conversion->from, kernels->widen_float16, kernels->widen_bfloat16,
        converter->to_size == 2 ? kernels->from_float64_for_16_bits : kernels->from_float64);
    converter->from_float32 = kernel_for(conversion->to, kernels->narrow_float16,
                                         kernels->narrow_bfloat16, kernels->to_float64);
    maploc_dtype product =
        conversion->product == conversion->to ? MAPLOC_FLOAT32 : conversion->product;
    converter->to_product =
        kernel_for(product, kernels->narrow_float16, kernels->narrow_bfloat16, NULL);
    converter->from_product =
        kernel_for(product, kernels->widen_float16, kernels->widen_bfloat16, NULL);
    converter->kernels = kernels;
    if (kind == ML_KIND_FLOAT8 || conversion->from == MAPLOC_INT8)
        list_byte_values(conversion->from, &converter->byte_values);
}

static inline void gather_sized(unsigned char *to, const unsigned char *from, size_t stride,
                                size_t count, size_t size) {
    for (size_t i = 0; i < count; i++) memcpy(to + i * size, from + i * stride * size, size);
}

/* A constant size turns each memcpy into one move. */
static void gather(unsigned char *to, const unsigned char *from, size_t stride, size_t count,
                   size_t size) {
    switch (stride == 1 ? 0 : size) {
    case 0: memcpy(to, from, count * size); break;
    case 1: gather_sized(to, from, stride, count, 1); break;
    case 2: gather_sized(to, from, stride, count, 2); break;
    case 4: gather_sized(to, from, stride, count, 4); break;
    case 8: gather_sized(to, from, stride, count, 8); break;
    default: gather_sized(to, from, stride, count, LARGEST_ELEMENT); break;
    }
}

static void negate_integer(unsigned char *number, size_t size) {
    unsigned carry = 1;
    for (size_t i = 0; i < size; i++) {
        unsigned char *byte = &number[ML_HOST_IS_BIG_ENDIAN ? size - 1 - i : i];
        carry += *byte ^ 0xffu;
        *byte = (unsigned char)carry;
        carry >>= 8;
    }
}

static void change_signs(const ml_converter *converter, unsigned char *elements, size_t count) {
    const ml_conversion *conversion = &converter->conversion;
    ml_dtype_kind kind = ml_dtype_kind_of(conversion->from);
    size_t size = converter->part_size, sign_at = ML_HOST_IS_BIG_ENDIAN ? 0 : size - 1;
    for (size_t i = 0; i < count; i++, elements += converter->from_size) {
        if (kind == ML_KIND_COMPLEX && conversion->negate != conversion->conjugate)
            elements[size + sign_at] ^= 0x80;
        if (!conversion->negate) continue;
        if (kind == ML_KIND_SIGNED || kind == ML_KIND_UNSIGNED)
            negate_integer(elements, size);
        else
            elements[sign_at] ^= 0x80;
    }
}

static void widen(const ml_converter *converter, unsigned char *to, const unsigned char *from,
                  size_t count) {
    if (converter->to_float32)
        converter->to_float32(to, from, count);
    else
        converter->kernels->widen_bytes(to, from, count, &converter->byte_values);
}

#define RETURN_COUNT_OF_MAGNITUDE(type, magnitude)                                                 \
    do {                                                                                           \
        unsigned found = 0;                                                                        \
        for (size_t i = 0; i < count; i++) {                                                       \
            type bits;                                                                             \
            memcpy(&bits, values + i * sizeof bits, sizeof bits);                                  \
            found += (type)(bits << 1) == (type)((type)(magnitude) << 1);                          \
        }                                                                                          \
        return found;                                                                              \
    } while (0)

static unsigned count_infinities(maploc_dtype dtype, const unsigned char *values, size_t count) {
    switch (dtype) {
    case MAPLOC_FLOAT8_E5M2: RETURN_COUNT_OF_MAGNITUDE(uint8_t, 0x7c);
    case MAPLOC_FLOAT16: RETURN_COUNT_OF_MAGNITUDE(uint16_t, 0x7c00);
    case MAPLOC_BFLOAT16: RETURN_COUNT_OF_MAGNITUDE(uint16_t, 0x7f80);
    case MAPLOC_FLOAT32: RETURN_COUNT_OF_MAGNITUDE(uint32_t, 0x7f800000);
    case MAPLOC_FLOAT64: RETURN_COUNT_OF_MAGNITUDE(uint64_t, 0x7ff0000000000000);
    default: return 0;
    }
}

/* An infinity stays one, so those that the result has more were finite. */
static void count_overflows(const ml_converter *converter, const unsigned char *to,
                            const unsigned char *from, size_t count) {
    unsigned after = count_infinities(converter->conversion.to, to, count);
    if (after == 0) return;
    /* Only a factor of 0 or NaN takes one away. */
    unsigned before = count_infinities(converter->conversion.from, from, count);
    if (after > before) *converter->overflows += after - before;
}

/* Through float32. */
static void cast(const ml_converter *converter, unsigned char *to, const unsigned char *from,
                 size_t count, unsigned char *spare) {
    if (converter->conversion.from != MAPLOC_FLOAT32) {
        unsigned char *floats = converter->from_float32 ? spare : to;
        widen(converter, floats, from, count);
        from = floats;
    }
    if (converter->from_float32) converter->from_float32(to, from, count);
}

static void multiply(const ml_converter *converter, float *values, size_t count,
                     const ml_factors *factors) {
    uint64_t at = factors->skipped / factors->block * factors->stride;
    uint64_t begun = factors->skipped % factors->block;
    size_t head = begun ? ml_min(factors->block - begun, count) : 0;
    if (head) converter->kernels->multiply(values, head, factors->first + at, head, 0);
    if (head == count) return;
    converter->kernels->multiply(values + head, count - head,
                                 factors->first + at + (head ? factors->stride : 0), factors->block,
                                 factors->stride);
}

static void dequantize(const ml_converter *converter, unsigned char *to, const unsigned char *from,
                       size_t count, const ml_factors *factors, unsigned char *spare) {
    _Alignas(64) float products[BATCH_ELEMENTS];
    unsigned char *bytes = (unsigned char *)products;
    widen(converter, bytes, from, count);
    multiply(converter, products, count, factors);
    if (converter->to_product) {
        converter->to_product(spare, bytes, count);
        converter->from_product(bytes, spare, count);
    }
    if (converter->from_float32)
        converter->from_float32(to, bytes, count);
    else
        memcpy(to, products, count * sizeof *products);
}

static void convert_batch(const ml_converter *converter, unsigned char *to, const ml_line *batch) {
    _Alignas(64) unsigned char gathered[BATCH_ELEMENTS * LARGEST_ELEMENT];
    _Alignas(64) unsigned char stored[BATCH_ELEMENTS * LARGEST_ELEMENT];
    const unsigned char *from = batch->from;
    size_t stride = batch->stride, count = batch->count;
    const ml_conversion *conversion = &converter->conversion;
    bool casts = conversion->from != conversion->to;
    bool signs = conversion->conjugate || conversion->negate;
    unsigned char *native = casts ? stored : to;
    if (converter->swap) {
        if (stride != 1) gather(gathered, from, stride, count, converter->from_size);
        converter->swap(native, stride != 1 ? gathered : from,
                        count * converter->from_size / converter->part_size);
        from = native;
    } else if (stride != 1 || signs || !casts) {
        gather(native, from, stride, count, converter->from_size);
        from = native;
    }
    if (signs) change_signs(converter, native, count);
    if (batch->factors.first)
        dequantize(converter, to, from, count, &batch->factors, gathered);
    else if (casts)
        cast(converter, to, from, count, gathered);
    if (converter->overflows && (casts || batch->factors.first))
        count_overflows(converter, to, from, count);
}

void ml_convert(const ml_converter *converter, unsigned char *to, const ml_line *line) {
    assert(!line->factors.first == !converter->conversion.product);
    if (!ml_converts(&converter->conversion)) {
        gather(to, line->from, line->stride, line->count, converter->from_size);
        return;
    }
    ml_line batch = *line;
    for (size_t done = 0; done < line->count; done += BATCH_ELEMENTS) {
        batch.from = line->from + done * line->stride * converter->from_size;
        batch.count = ml_min(BATCH_ELEMENTS, line->count - done);
        batch.factors.skipped = line->factors.skipped + done;
        convert_batch(converter, to + done * converter->to_size, &batch);
    }
}

void ml_convert_streaming(const ml_converter *converter, unsigned char *to, const ml_line *line) {
    _Alignas(64) unsigned char converted[BATCH_ELEMENTS * LARGEST_ELEMENT];
    size_t nbytes = line->count * converter->to_size;
    assert(line->stride == 1);
    if (!ml_converts(&converter->conversion)) {
        converter->kernels->stream(to, line->from, nbytes);
    } else if (nbytes <= sizeof converted) {
        ml_convert(converter, converted, line);
        converter->kernels->stream(to, converted, nbytes);
    } else {
        ml_convert(converter, to, line);
    }
}
