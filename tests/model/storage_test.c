/* From values to tensors, and from tensors to storages. The fixture's facts are in its maker. */
#include "support/sample.h"

#include <stdlib.h>

#define STORAGES FIXTURES "/../model/fixtures/storages.pt"

static maploc_error error;

/* Frees the policy. */
static maploc_checkpoint *load_with(maploc_policy *policy, maploc_map map) {
    maploc_options options = {.size = sizeof options, .policy = policy};
    maploc_checkpoint *model = maploc_load(STORAGES, map, &options, &error);
    maploc_policy_free(policy);
    assert_made(model, error);
    return model;
}

static const maploc_tensor *tensor_of(const maploc_checkpoint *model, const char *path) {
    const maploc_value *value = maploc_get(model, path);
    assert_non_null(value);
    return maploc_value_tensor(model, value);
}

static maploc_storage_info storage_at(const maploc_checkpoint *model, const char *name) {
    maploc_storage_info info = {.size = sizeof info};
    assert_ok(maploc_storage_of(model, maploc_find(model, name), &info, &error), error);
    return info;
}

static void a_view_has_its_whole_storage(void **state) {
    maploc_checkpoint *model = load_with(NULL, maploc_map_none());
    maploc_storage_info middle = storage_at(model, "middle");
    assert_true(middle.nbytes == 4000 && middle.dtype == MAPLOC_FLOAT32);
    assert_true(middle.has_checksum && !middle.read_only);
    assert_true(maploc_device_equal(middle.device, maploc_cpu()));
    assert_string_equal(middle.saved, "cpu");
    const float *values = middle.data;
    for (int i = 0; i < 1000; i++) assert_true(values[i] == (float)i);
    assert_ptr_equal(maploc_find(model, "middle")->data, values + 500);
    maploc_storage_info empty = storage_at(model, "empty");
    assert_true(empty.id == middle.id && empty.data == middle.data && empty.nbytes == 4000);
    assert_int_not_equal(storage_at(model, "first").id, middle.id);

    assert_ok(maploc_move(model, "middle", maploc_meta(), NULL, &error), error);
    maploc_storage_info moved = storage_at(model, "middle");
    assert_true(!moved.data && moved.saved_id == middle.saved_id && moved.id != middle.id);
    assert_true(moved.nbytes == 4000 && values[999] == 999);
    maploc_close(model);
}

static void bare_storages_and_scales_are_described(void **state) {
    maploc_checkpoint *model = load_with(NULL, maploc_map_none());
    assert_true(maploc_value_is_storage(maploc_get(model, "bare")));
    assert_false(maploc_value_is_storage(maploc_get(model, "first")));
    assert_false(maploc_value_is_storage(maploc_get(model, "")) || maploc_value_is_storage(NULL));
    maploc_storage_info info = storage_at(model, "bare");
    assert_true(info.dtype == MAPLOC_INT16 && info.nbytes == 6);
    const maploc_tensor *scales = maploc_find(model, "quantized")->quantization->scales;
    assert_ok(maploc_storage_of(model, scales, &info, &error), error);
    assert_true(info.dtype == MAPLOC_FLOAT64 && info.nbytes == 16 && info.data == scales->data);
    maploc_close(model);
}

static void a_cast_part_is_a_storage_of_its_own(void **state) {
    maploc_policy *policy = maploc_policy_new();
    maploc_policy_only(policy, "middle", 0);
    maploc_policy_cast(policy, "", MAPLOC_FLOAT64, 0);
    maploc_checkpoint *model = load_with(policy, maploc_map_none());
    maploc_storage_info part = storage_at(model, "middle");
    assert_true(part.dtype == MAPLOC_FLOAT64 && part.nbytes == 32 && *(double *)part.data == 500);

    maploc_index *index = maploc_open(STORAGES, NULL, &error);
    assert_made(index, error);
    maploc_storage_info saved = {.size = sizeof saved};
    assert_ok(maploc_index_storage_of(index, maploc_index_find(index, "middle"), &saved, &error),
              error);
    assert_true(saved.id == part.saved_id && saved.nbytes == 4000 && !saved.data);
    assert_true(saved.dtype == MAPLOC_FLOAT32 && saved.device.type == MAPLOC_DEVICE_UNSET);
    maploc_index_close(index);
    maploc_close(model);
}

static void values_lead_to_tensors_where_names_are_ambiguous(void **state) {
    maploc_index *index = maploc_open(STORAGES, NULL, &error);
    assert_made(index, error);
    maploc_checkpoint *model = maploc_load_index(index, maploc_map_none(), NULL, &error);
    assert_made(model, error);
    const maploc_value *twins = maploc_index_get(index, "twins");
    for (size_t i = 0; i < 2; i++) {
        const maploc_tensor *loaded = maploc_value_tensor(model, maploc_value_at(twins, i));
        assert_string_equal(loaded->name, "twins.1");
        assert_int_equal(loaded->numel, i + 1);
        assert_int_equal(maploc_index_value_tensor(index, maploc_value_at(twins, i))->numel, i + 1);
    }
    assert_ptr_equal(tensor_of(model, "again"), maploc_find(model, "first"));
    assert_null(tensor_of(model, "twins"));

    maploc_checkpoint *other = load_with(NULL, maploc_map_none());
    assert_null(maploc_value_tensor(model, maploc_get(other, "first")));
    assert_null(maploc_index_value_tensor(index, maploc_get(other, "first")));
    maploc_close(other);
    maploc_close(model);
    maploc_index_close(index);
}

static maploc_status skip_the_first(const maploc_storage *storage, maploc_placement *to,
                                    void *user) {
    to->skip = storage->id == 0;
    return MAPLOC_OK;
}

static void values_follow_renames_and_what_is_left_out(void **state) {
    maploc_policy *policy = maploc_policy_new();
    maploc_policy_rename(policy, "again", "renamed", 0);
    maploc_policy_only(policy, "renamed", 0);
    maploc_checkpoint *model = load_with(policy, maploc_map_none());
    assert_ptr_equal(tensor_of(model, "first"), maploc_tensor_at(model, 0));
    assert_string_equal(tensor_of(model, "again")->name, "renamed");
    assert_null(tensor_of(model, "middle"));
    maploc_close(model);

    model = load_with(NULL, maploc_map_callback(skip_the_first, NULL));
    assert_true(!tensor_of(model, "first") && !tensor_of(model, "again"));
    assert_string_equal(tensor_of(model, "bare")->name, "bare");
    maploc_close(model);
}

static void *count_allocation(maploc_device device, size_t nbytes, size_t alignment, void *user) {
    *(size_t *)user += nbytes;
    return aligned_alloc(alignment, nbytes);
}

static void count_release(maploc_device device, void *data, size_t nbytes, void *user) {
    *(size_t *)user -= nbytes;
    free(data);
}

static size_t bytes_kept_for_the_smallest(bool separate) {
    size_t held = 0;
    maploc_options options = {.size = sizeof options,
                              .allocate = count_allocation,
                              .release = count_release,
                              .allocator_user = &held,
                              .separate_storages = separate};
    maploc_checkpoint *model = maploc_load(STORAGES, maploc_map_none(), &options, &error);
    assert_made(model, error);
    maploc_buffer *kept = maploc_keep_storage(model, maploc_find(model, "bare"), &error);
    assert_made(kept, error);
    maploc_close(model);
    assert_true(kept->nbytes == 6 && ((const int16_t *)kept->data)[2] == 9);
    size_t after_close = held;
    maploc_buffer_free(kept);
    assert_int_equal(held, 0);
    return after_close;
}

static void separate_storages_are_freed_separately(void **state) {
    assert_true(bytes_kept_for_the_smallest(false) > 4000);
    assert_int_equal(bytes_kept_for_the_smallest(true), 64);
}

/* A GPU rounds each of these storages of 1.25 MiB up to 2 MiB. */
static void separate_storages_keep_within_a_budget(void **state) {
    sample file = {SAMPLE_SAFETENSORS, .count = 6, .rows = 320, .columns = 1024};
    sample_make(&file);
    maploc_index *index = maploc_open(file.path, NULL, &error);
    sample_close(&file);
    assert_made(index, error);
    const maploc_machine machine = {sizeof machine, 1, 0, (const uint64_t[]){8 << 20}};
    const maploc_options options = {sizeof options, .machine = &machine, .separate_storages = true};
    maploc_plan *plan = maploc_plan_new(index, maploc_map_string("auto"), &options, &error);
    assert_made(plan, error);
    assert_int_equal(maploc_plan_bytes(plan, maploc_cuda(0)), 8 << 20);
    assert_int_equal(maploc_plan_tensor_at(plan, 4)->device.type, MAPLOC_DEVICE_CPU);
    maploc_plan_free(plan);
    maploc_index_close(index);
}

static void wrong_arguments_are_errors(void **state) {
    maploc_checkpoint *model = load_with(NULL, maploc_map_none());
    maploc_checkpoint *other = load_with(NULL, maploc_map_none());
    const maploc_tensor *first = maploc_find(model, "first");
    struct {
        maploc_storage_info info;
        size_t later_field;
    } newer = {{.size = sizeof newer}, 1};
    assert_ok(maploc_storage_of(model, first, &newer.info, &error), error);
    assert_true(newer.info.size == sizeof newer && newer.later_field == 0);

    maploc_storage_of(other, first, &newer.info, &error);
    assert_error(error, MAPLOC_ERROR_ARGUMENT, "not one of this checkpoint's");
    maploc_storage_of(model, first, &(maploc_storage_info){.size = 8}, &error);
    assert_error(error, MAPLOC_ERROR_ARGUMENT, "sizeof(maploc_storage_info)");
    assert_int_equal(maploc_storage_of(model, first, NULL, NULL), MAPLOC_ERROR_ARGUMENT);
    assert_int_equal(maploc_index_storage_of(NULL, first, NULL, NULL), MAPLOC_ERROR_ARGUMENT);
    assert_true(!maploc_keep_storage(model, NULL, NULL) && !maploc_keep_storage(NULL, first, NULL));
    assert_true(!maploc_value_tensor(model, NULL) && !maploc_index_value_tensor(NULL, NULL));
    maploc_close(other);
    maploc_close(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_view_has_its_whole_storage),
        cmocka_unit_test(bare_storages_and_scales_are_described),
        cmocka_unit_test(a_cast_part_is_a_storage_of_its_own),
        cmocka_unit_test(values_lead_to_tensors_where_names_are_ambiguous),
        cmocka_unit_test(values_follow_renames_and_what_is_left_out),
        cmocka_unit_test(separate_storages_are_freed_separately),
        cmocka_unit_test(separate_storages_keep_within_a_budget),
        cmocka_unit_test(wrong_arguments_are_errors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
