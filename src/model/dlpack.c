#include "model/dlpack.h"

#include "base/device_name.h"
#include "base/dtype.h"
#include "model/checkpoint.h"
#include "model/dlpack_abi.h"

#include <stdlib.h>

typedef struct loan {
    union {
        ml_dl_plain plain;
        ml_dl_versioned versioned;
    };
    ml_hold hold;
    int64_t shape_and_strides[]; /* copies, since the loan outlives the checkpoint */
} loan;

static ml_dl_code code_of(maploc_dtype dtype) {
    switch (dtype) {
    case MAPLOC_BFLOAT16: return ML_DL_BFLOAT;
    case MAPLOC_BCOMPLEX32: return ML_DL_NO_CODE;
    case MAPLOC_FLOAT8_E4M3FN: return ML_DL_FLOAT8_E4M3FN;
    case MAPLOC_FLOAT8_E4M3FNUZ: return ML_DL_FLOAT8_E4M3FNUZ;
    case MAPLOC_FLOAT8_E5M2: return ML_DL_FLOAT8_E5M2;
    case MAPLOC_FLOAT8_E5M2FNUZ: return ML_DL_FLOAT8_E5M2FNUZ;
    case MAPLOC_FLOAT8_E8M0FNU: return ML_DL_FLOAT8_E8M0FNU;
    case MAPLOC_FLOAT4_E2M1FN_X2: return ML_DL_FLOAT4_E2M1FN;
    default: break;
    }
    switch (ml_dtype_kind_of(dtype)) {
    case ML_KIND_FLOAT: return ML_DL_FLOAT;
    case ML_KIND_SIGNED: return ML_DL_SIGNED;
    case ML_KIND_UNSIGNED: return ML_DL_UNSIGNED;
    case ML_KIND_COMPLEX: return ML_DL_COMPLEX;
    case ML_KIND_BOOL: return ML_DL_BOOL;
    default: return ML_DL_NO_CODE;
    }
}

static maploc_status require_lendable(const maploc_tensor *tensor, maploc_error *error) {
    ML_TRY(ml_tensor_require_data(tensor, error));
    if (code_of(tensor->dtype) == ML_DL_NO_CODE)
        return ml_fail(
            error, MAPLOC_ERROR_UNSUPPORTED,
            "tensor \"%.300s\" is %s, which DLPack has no type for; use its data "
            "directly, which maploc_keep_storage lets outlive the checkpoint%s",
            tensor->name, maploc_dtype_name(tensor->dtype),
            ml_dtype_kind_of(tensor->dtype) == ML_KIND_FLOAT8 ? ", or cast it while loading" : "");
    if (tensor->device.type == MAPLOC_DEVICE_UNSET)
        return ml_fail(error, MAPLOC_ERROR_ARGUMENT,
                       "only a checkpoint's tensors can be lent, not an index's or a NumPy array");
    return MAPLOC_OK;
}

static ml_dl_view view_of(const maploc_tensor *tensor, int64_t *shape) {
    int64_t *strides = shape + tensor->ndim;
    for (size_t i = 0; i < tensor->ndim; i++) {
        shape[i] = tensor->shape[i];
        strides[i] = tensor->stride[i];
    }
    uint16_t lanes = tensor->dtype == MAPLOC_FLOAT4_E2M1FN_X2 ? 2 : 1;
    return (ml_dl_view){.data = tensor->data,
                        .device_kind = ml_is_gpu(tensor->device) ? ML_DL_GPU : ML_DL_HOST,
                        .device_index = tensor->device.index,
                        .ndim = (int32_t)tensor->ndim,
                        .code = (uint8_t)code_of(tensor->dtype),
                        .bits = (uint8_t)(8 * maploc_dtype_size(tensor->dtype) / lanes),
                        .lanes = lanes,
                        .shape = shape,
                        .strides = strides};
}

static void end_loan(loan *ended) {
    ml_hold_end_loan(&ended->hold);
    free(ended);
}

static void end_plain(ml_dl_plain *lent) {
    end_loan(lent->lender);
}

static void end_versioned(ml_dl_versioned *lent) {
    end_loan(lent->lender);
}

void *ml_tensor_lend(const maploc_tensor *tensor, bool versioned, maploc_error *error) {
    if (require_lendable(tensor, error) != MAPLOC_OK) return NULL;
    loan *made = malloc(sizeof *made + 2 * tensor->ndim * sizeof(int64_t));
    if (!made) {
        (void)ml_fail_memory(error);
        return NULL;
    }
    made->hold = tensor->data && tensor->internal ? ml_hold_lend(tensor->internal) : (ml_hold){0};
    ml_dl_view view = view_of(tensor, made->shape_and_strides);
    uint64_t flags = ml_is_read_only(tensor, &made->hold) ? ML_DL_FLAG_READ_ONLY : 0;
    if (versioned)
        made->versioned =
            (ml_dl_versioned){ML_DL_MAJOR, ML_DL_MINOR, made, end_versioned, flags, view};
    else
        made->plain = (ml_dl_plain){view, made, end_plain};
    return made;
}
