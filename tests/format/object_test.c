/* The saved object as steps, for bindings. tests/python holds what they build against PyTorch. */
#include "support/testing.h"

#include <maploc/object.h>

static maploc_object *object_of(const char *path) {
    maploc_error error;
    maploc_index *index = maploc_open(path, NULL, &error);
    assert_made(index, error);
    maploc_object *object = maploc_read_object(index, NULL, &error);
    assert_made(object, error);
    maploc_index_close(index);
    return object;
}

static const maploc_step *input(const maploc_object *object, const maploc_step *step, size_t at) {
    assert_true(at < step->count);
    return &object->steps[step->as.inputs[at]];
}

static void a_state_dict_keeps_its_class_and_state(void **state) {
    maploc_object *object = object_of(FIXTURES "/made/state-dict-cuda.pt");
    const maploc_step *root = &object->steps[object->root];
    const maploc_step *last = &object->steps[object->step_count - 1];
    assert_int_equal(root->kind, MAPLOC_STEP_CALL);
    assert_string_equal(input(object, root, 0)->as.text, "collections.OrderedDict");
    assert_int_equal(last->kind, MAPLOC_STEP_SET_STATE);
    assert_ptr_equal(input(object, last, 0), root);
    maploc_object_free(object);
}

static void storages_load_whole_under_their_first_names(void **state) {
    maploc_error error;
    maploc_object *object = object_of(FIXTURES "/made/views.pt");
    maploc_checkpoint *storages =
        maploc_load_index(object->storages, maploc_map_string("cpu"), NULL, &error);
    assert_made(storages, error);
    assert_false(maploc_index_has_object(object->storages));
    maploc_object_free(object);
    maploc_checkpoint *model =
        maploc_load(FIXTURES "/made/views.pt", maploc_map_string("cpu"), NULL, &error);
    assert_made(model, error);
    for (size_t i = 0; i < maploc_tensor_count(storages); i++) {
        const maploc_tensor *whole = maploc_tensor_at(storages, i);
        maploc_storage_info info = {.size = sizeof info};
        assert_ok(maploc_storage_of(model, maploc_find(model, whole->name), &info, &error), error);
        assert_int_equal(info.saved_id, i);
        assert_int_equal(whole->nbytes, info.nbytes);
        if (info.nbytes) assert_memory_equal(whole->data, info.data, info.nbytes);
    }
    assert_true(maploc_tensor_count(storages) > 0);
    maploc_close(model);
    maploc_close(storages);
}

static void other_formats_have_no_object(void **state) {
    const char *const paths[] = {FIXTURES "/made/dtypes.safetensors", FIXTURES "/made/scripted.pt",
                                 FIXTURES "/made/pytorch_model.bin.index.json"};
    maploc_error error;
    for (size_t i = 0; i < sizeof paths / sizeof *paths; i++) {
        maploc_index *index = maploc_open(paths[i], NULL, &error);
        assert_made(index, error);
        assert_false(maploc_index_has_object(index));
        assert_null(maploc_read_object(index, NULL, &error));
        assert_error(error, MAPLOC_ERROR_UNSUPPORTED, "not one pickled object");
        maploc_index_close(index);
    }
    assert_null(maploc_read_object(NULL, NULL, &error));
    assert_error(error, MAPLOC_ERROR_ARGUMENT, "NULL");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_state_dict_keeps_its_class_and_state),
        cmocka_unit_test(storages_load_whole_under_their_first_names),
        cmocka_unit_test(other_formats_have_no_object),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
