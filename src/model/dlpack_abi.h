/* The binary form of a DLPack tensor, which is fixed for all of version 1. It is stated here so
 * that what can be lent does not depend on the header that a system has, or lacks.
 * tests/model/dlpack_test.c holds it equal to that header. */
#ifndef ML_MODEL_DLPACK_ABI_H
#define ML_MODEL_DLPACK_ABI_H

#include <stdint.h>

enum {
    ML_DL_MAJOR = 1,
    ML_DL_MINOR = 1, /* the first with float8 and float4 */
    ML_DL_FLAG_READ_ONLY = 1
};

typedef enum ml_dl_device {
    ML_DL_HOST = 1,
    ML_DL_GPU = 2 /* the kind of GPU that the library drives */
} ml_dl_device;

typedef enum ml_dl_code {
    ML_DL_NO_CODE = -1, /* ours */
    ML_DL_SIGNED = 0,
    ML_DL_UNSIGNED = 1,
    ML_DL_FLOAT = 2,
    ML_DL_BFLOAT = 4,
    ML_DL_COMPLEX = 5,
    ML_DL_BOOL = 6,
    ML_DL_FLOAT8_E4M3FN = 10,
    ML_DL_FLOAT8_E4M3FNUZ = 11,
    ML_DL_FLOAT8_E5M2 = 12,
    ML_DL_FLOAT8_E5M2FNUZ = 13,
    ML_DL_FLOAT8_E8M0FNU = 14,
    ML_DL_FLOAT4_E2M1FN = 17
} ml_dl_code;

typedef struct ml_dl_view {
    void *data;
    int32_t device_kind, device_index;
    int32_t ndim;
    uint8_t code, bits; /* of one number */
    uint16_t lanes;     /* numbers in an element */
    int64_t *shape, *strides;
    uint64_t byte_offset;
} ml_dl_view;

/* What the public header calls struct DLManagedTensor. */
typedef struct ml_dl_plain {
    ml_dl_view view;
    void *lender;
    void (*end)(struct ml_dl_plain *self);
} ml_dl_plain;

/* And struct DLManagedTensorVersioned. */
typedef struct ml_dl_versioned {
    uint32_t major, minor;
    void *lender;
    void (*end)(struct ml_dl_versioned *self);
    uint64_t flags;
    ml_dl_view view;
} ml_dl_versioned;

#endif
