/* Lending needs no DLPack header. Where there is one, our statement of its ABI is held against it.
 */
#include "model/dlpack_abi.h"
#include "support/files.h"

#ifdef TEST_DLPACK
#include <dlpack/dlpack.h>

#define SAME_FIELD(ours, our_field, theirs, their_field)                                           \
    _Static_assert(offsetof(ours, our_field) == offsetof(theirs, their_field) &&                   \
                       sizeof(((ours *)0)->our_field) == sizeof(((theirs *)0)->their_field),       \
                   #their_field)
#define SAME(ours, theirs) _Static_assert((int)(ours) == (int)(theirs), #theirs)

SAME(sizeof(ml_dl_plain), sizeof(DLManagedTensor));
SAME_FIELD(ml_dl_view, data, DLTensor, data);
SAME_FIELD(ml_dl_view, device_kind, DLTensor, device.device_type);
SAME_FIELD(ml_dl_view, device_index, DLTensor, device.device_id);
SAME_FIELD(ml_dl_view, ndim, DLTensor, ndim);
SAME_FIELD(ml_dl_view, code, DLTensor, dtype.code);
SAME_FIELD(ml_dl_view, bits, DLTensor, dtype.bits);
SAME_FIELD(ml_dl_view, lanes, DLTensor, dtype.lanes);
SAME_FIELD(ml_dl_view, shape, DLTensor, shape);
SAME_FIELD(ml_dl_view, strides, DLTensor, strides);
SAME_FIELD(ml_dl_view, byte_offset, DLTensor, byte_offset);
SAME_FIELD(ml_dl_plain, view, DLManagedTensor, dl_tensor);
SAME_FIELD(ml_dl_plain, lender, DLManagedTensor, manager_ctx);
SAME_FIELD(ml_dl_plain, end, DLManagedTensor, deleter);
SAME(ML_DL_HOST, kDLCPU);
SAME(ML_DL_GPU, kDLCUDA);
SAME(ML_DL_SIGNED, kDLInt);
SAME(ML_DL_UNSIGNED, kDLUInt);
SAME(ML_DL_FLOAT, kDLFloat);
SAME(ML_DL_BFLOAT, kDLBfloat);
SAME(ML_DL_COMPLEX, kDLComplex);

#if defined(DLPACK_MAJOR_VERSION) && DLPACK_MAJOR_VERSION == 1
SAME(sizeof(ml_dl_versioned), sizeof(DLManagedTensorVersioned));
SAME_FIELD(ml_dl_versioned, major, DLManagedTensorVersioned, version.major);
SAME_FIELD(ml_dl_versioned, minor, DLManagedTensorVersioned, version.minor);
SAME_FIELD(ml_dl_versioned, lender, DLManagedTensorVersioned, manager_ctx);
SAME_FIELD(ml_dl_versioned, end, DLManagedTensorVersioned, deleter);
SAME_FIELD(ml_dl_versioned, flags, DLManagedTensorVersioned, flags);
SAME_FIELD(ml_dl_versioned, view, DLManagedTensorVersioned, dl_tensor);
SAME(ML_DL_FLAG_READ_ONLY, DLPACK_FLAG_BITMASK_READ_ONLY);
SAME(ML_DL_BOOL, kDLBool);
#if DLPACK_MINOR_VERSION >= 1
SAME(ML_DL_FLOAT8_E4M3FN, kDLFloat8_e4m3fn);
SAME(ML_DL_FLOAT8_E4M3FNUZ, kDLFloat8_e4m3fnuz);
SAME(ML_DL_FLOAT8_E5M2, kDLFloat8_e5m2);
SAME(ML_DL_FLOAT8_E5M2FNUZ, kDLFloat8_e5m2fnuz);
SAME(ML_DL_FLOAT8_E8M0FNU, kDLFloat8_e8m0fnu);
SAME(ML_DL_FLOAT4_E2M1FN, kDLFloat4_e2m1fn);
#endif
#endif
#endif

static maploc_error error;

static ml_dl_versioned *lend(const maploc_checkpoint *model, const char *name) {
    void *lent = maploc_to_dlpack_versioned(maploc_find(model, name), &error);
    assert_made(lent, error);
    return lent;
}

/* The numbers are those in the capsules that PyTorch 2.16 makes of such tensors. */
static void narrow_dtypes_are_lent_in_both_forms(void **state) {
    const struct {
        const char *name;
        int code, bits, lanes;
    } cases[] = {{"bool", 6, 8, 1},
                 {"float8_e4m3fn", 10, 8, 1},
                 {"float8_e4m3fnuz", 11, 8, 1},
                 {"float8_e5m2", 12, 8, 1},
                 {"float8_e5m2fnuz", 13, 8, 1},
                 {"float8_e8m0fnu", 14, 8, 1},
                 {"float4_e2m1fn_x2", 17, 4, 2}};
    maploc_checkpoint *model =
        maploc_load(FIXTURES "/made/dtypes.pt", maploc_map_none(), NULL, &error);
    assert_made(model, error);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const maploc_tensor *tensor = maploc_find(model, cases[i].name);
        ml_dl_versioned *versioned = lend(model, cases[i].name);
        ml_dl_plain *plain = (void *)maploc_to_dlpack(tensor, &error);
        assert_made(plain, error);
        assert_true(versioned->major == 1 && versioned->minor == 1 && versioned->flags == 0);
        for (int form = 0; form < 2; form++) {
            const ml_dl_view *view = form ? &versioned->view : &plain->view;
            assert_true(view->code == cases[i].code && view->bits == cases[i].bits);
            assert_true(view->lanes == cases[i].lanes && view->data == tensor->data);
            assert_memory_equal(view->shape, tensor->shape, tensor->ndim * sizeof(int64_t));
        }
        versioned->end(versioned);
        plain->end(plain);
    }
    maploc_close(model);
}

static uint64_t flags_of_a_loan(maploc_index *index, bool mapped) {
    assert_made(index, error);
    maploc_options options = {.size = sizeof options, .mmap = mapped};
    maploc_checkpoint *model = maploc_load_index(index, maploc_map_none(), &options, &error);
    maploc_index_close(index);
    assert_made(model, error);
    ml_dl_versioned *lent = lend(model, "fc.weight");
    maploc_close(model);
    uint64_t flags = lent->flags;
    lent->end(lent);
    return flags;
}

static void only_the_callers_const_memory_is_read_only(void **state) {
    static _Alignas(64) unsigned char file[8192];
    size_t nbytes = get_bytes(FIXTURES "/made/linear.pt", file, sizeof file);
    assert_int_equal(flags_of_a_loan(maploc_open_memory(file, nbytes, NULL, &error), true), 1);
    assert_int_equal(flags_of_a_loan(maploc_open_memory(file, nbytes, NULL, &error), false), 0);
    assert_int_equal(flags_of_a_loan(maploc_open(FIXTURES "/made/linear.pt", NULL, &error), true),
                     0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(narrow_dtypes_are_lent_in_both_forms),
        cmocka_unit_test(only_the_callers_const_memory_is_read_only),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
