#include "base/dtype.h"

#include "base/checked.h"

#include <string.h>

static const struct facts {
    const char *name;
    const char *alias; /* PyTorch's */
    unsigned size;
    ml_dtype_kind kind;
} dtypes[] = {
    [MAPLOC_DTYPE_UNSET] = {"", NULL, 0, ML_KIND_NONE},
    [MAPLOC_FLOAT32] = {"float32", "float", 4, ML_KIND_FLOAT},
    [MAPLOC_FLOAT64] = {"float64", "double", 8, ML_KIND_FLOAT},
    [MAPLOC_FLOAT16] = {"float16", "half", 2, ML_KIND_FLOAT},
    [MAPLOC_BFLOAT16] = {"bfloat16", NULL, 2, ML_KIND_FLOAT},
    [MAPLOC_INT8] = {"int8", NULL, 1, ML_KIND_SIGNED},
    [MAPLOC_INT16] = {"int16", "short", 2, ML_KIND_SIGNED},
    [MAPLOC_INT32] = {"int32", "int", 4, ML_KIND_SIGNED},
    [MAPLOC_INT64] = {"int64", "long", 8, ML_KIND_SIGNED},
    [MAPLOC_UINT8] = {"uint8", NULL, 1, ML_KIND_UNSIGNED},
    [MAPLOC_UINT16] = {"uint16", NULL, 2, ML_KIND_UNSIGNED},
    [MAPLOC_UINT32] = {"uint32", NULL, 4, ML_KIND_UNSIGNED},
    [MAPLOC_UINT64] = {"uint64", NULL, 8, ML_KIND_UNSIGNED},
    [MAPLOC_BOOL] = {"bool", NULL, 1, ML_KIND_BOOL},
    [MAPLOC_COMPLEX32] = {"complex32", "chalf", 4, ML_KIND_COMPLEX},
    [MAPLOC_COMPLEX64] = {"complex64", "cfloat", 8, ML_KIND_COMPLEX},
    [MAPLOC_COMPLEX128] = {"complex128", "cdouble", 16, ML_KIND_COMPLEX},
    [MAPLOC_BCOMPLEX32] = {"bcomplex32", NULL, 4, ML_KIND_COMPLEX},
    [MAPLOC_FLOAT8_E4M3FN] = {"float8_e4m3fn", NULL, 1, ML_KIND_FLOAT8},
    [MAPLOC_FLOAT8_E4M3FNUZ] = {"float8_e4m3fnuz", NULL, 1, ML_KIND_FLOAT8},
    [MAPLOC_FLOAT8_E5M2] = {"float8_e5m2", NULL, 1, ML_KIND_FLOAT8},
    [MAPLOC_FLOAT8_E5M2FNUZ] = {"float8_e5m2fnuz", NULL, 1, ML_KIND_FLOAT8},
    [MAPLOC_FLOAT8_E5M3FNU] = {"float8_e5m3fnu", NULL, 1, ML_KIND_FLOAT8},
    [MAPLOC_FLOAT8_E8M0FNU] = {"float8_e8m0fnu", NULL, 1, ML_KIND_FLOAT8},
    [MAPLOC_FLOAT4_E2M1FN_X2] = {"float4_e2m1fn_x2", NULL, 1, ML_KIND_OPAQUE},
    [MAPLOC_QINT8] = {"qint8", NULL, 1, ML_KIND_QUANTIZED},
    [MAPLOC_QUINT8] = {"quint8", NULL, 1, ML_KIND_QUANTIZED},
    [MAPLOC_QINT32] = {"qint32", NULL, 4, ML_KIND_QUANTIZED},
    [MAPLOC_QUINT4X2] = {"quint4x2", NULL, 1, ML_KIND_QUANTIZED},
    [MAPLOC_QUINT2X4] = {"quint2x4", NULL, 1, ML_KIND_QUANTIZED},
    [MAPLOC_BITS8] = {"bits8", NULL, 1, ML_KIND_OPAQUE},
    [MAPLOC_BITS16] = {"bits16", NULL, 2, ML_KIND_OPAQUE},
    [MAPLOC_BITS1X8] = {"bits1x8", NULL, 1, ML_KIND_OPAQUE},
    [MAPLOC_BITS2X4] = {"bits2x4", NULL, 1, ML_KIND_OPAQUE},
    [MAPLOC_BITS4X2] = {"bits4x2", NULL, 1, ML_KIND_OPAQUE},
};

/* As people and other tools write them. PyTorch has no such names. */
static const struct {
    const char *name;
    maploc_dtype dtype;
} short_names[] = {{"fp16", MAPLOC_FLOAT16},
                   {"bf16", MAPLOC_BFLOAT16},
                   {"fp32", MAPLOC_FLOAT32},
                   {"fp64", MAPLOC_FLOAT64}};

static const struct facts *facts_of(maploc_dtype dtype) {
    return &dtypes[(size_t)dtype < ML_COUNT_OF(dtypes) ? dtype : MAPLOC_DTYPE_UNSET];
}

const char *maploc_dtype_name(maploc_dtype dtype) {
    return facts_of(dtype)->name;
}

size_t maploc_dtype_size(maploc_dtype dtype) {
    return facts_of(dtype)->size;
}

ml_dtype_kind ml_dtype_kind_of(maploc_dtype dtype) {
    return facts_of(dtype)->kind;
}

maploc_dtype maploc_dtype_parse(const char *name) {
    if (!name) return MAPLOC_DTYPE_UNSET;
    for (size_t i = 0; i < ML_COUNT_OF(short_names); i++)
        if (strcmp(name, short_names[i].name) == 0) return short_names[i].dtype;
    if (strncmp(name, "torch.", 6) == 0) name += 6;
    for (size_t i = 1; i < ML_COUNT_OF(dtypes); i++) {
        const char *alias = dtypes[i].alias;
        if (strcmp(name, dtypes[i].name) == 0 || (alias && strcmp(name, alias) == 0))
            return (maploc_dtype)i;
    }
    return MAPLOC_DTYPE_UNSET;
}

unsigned ml_dtype_packing(maploc_dtype dtype) {
    return dtype == MAPLOC_QUINT4X2 ? 2 : dtype == MAPLOC_QUINT2X4 ? 4 : 1;
}

bool ml_dtype_bytes(maploc_dtype dtype, uint64_t count, uint64_t *nbytes) {
    unsigned packing = ml_dtype_packing(dtype);
    if (packing > 1) count = count / packing + (count % packing != 0);
    return ml_multiply(count, maploc_dtype_size(dtype), nbytes);
}
