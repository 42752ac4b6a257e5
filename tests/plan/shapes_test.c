/* The rules that change a tensor, read back from the CPU: slices, ranges, contiguous and casts. */
#include "scene.h"
#include "support/files.h"

static void slices_follow_torch_chunk(void **state) {
    scene *s = *state;
    add_matrix(s, "w", 5, 6);
    /* The lengths of torch.chunk(w, world, dim), with 0 for the ranks that it leaves over. */
    const struct {
        int dim, world;
        int64_t lengths[7];
    } splits[] = {{0, 1, {5}},          {0, 2, {3, 2}},     {0, 4, {2, 2, 1, 0}},
                  {1, 4, {2, 2, 2, 0}}, {-1, 5, {2, 2, 2}}, {-2, 7, {1, 1, 1, 1, 1}}};
    for (size_t i = 0; i < ML_COUNT_OF(splits); i++) {
        bool by_row = splits[i].dim % 2 == 0;
        int64_t start = 0;
        for (int rank = 0; rank < splits[i].world; start += splits[i].lengths[rank++]) {
            maploc_policy_slice(new_policy(s), "w", splits[i].dim, 0);
            maploc_policy_rank(s->policy, rank, splits[i].world);
            load(s, NULL);
            const maploc_tensor *w = tensor(s, "w");
            int64_t length = splits[i].lengths[rank], columns = by_row ? 6 : length;
            assert_memory_equal(w->shape, DIMS(by_row ? length : 5, columns), 16);
            assert_true(w->contiguous);
            if (by_row) assert_int_equal(s->bytes_read, w->nbytes);
            for (int64_t at = 0; at < (int64_t)w->numel; at++)
                assert_int_equal(((const float *)w->data)[at],
                                 at / columns * 6 + at % columns + start * (by_row ? 6 : 1));
        }
    }
}

static void ranges_add_up_and_a_slice_splits_their_result(void **state) {
    scene *s = *state;
    add_matrix(s, "w", 5, 6);
    maploc_policy_range(s->policy, "", 0, 0, 1, 0);
    maploc_policy_range(s->policy, "w", 0, -1, 1, 0);
    maploc_policy_range(s->policy, "w", 1, 4, 2, 0);
    maploc_policy_range(s->policy, "w", 0, 5, 0, 0);
    maploc_policy_range(s->policy, "w", 0, 1, 2, 0);
    maploc_policy_range(s->policy, "w", -1, 0, 1, 0);
    load(s, NULL);
    assert_values(s, "w", 28, 29, 24, 10, 11, 6, 16, 17, 12);
    maploc_policy_slice(s->policy, "w", 1, 0);
    maploc_policy_slice(s->policy, "w", 0, 0);
    maploc_policy_rank(s->policy, 0, 2);
    maploc_policy_cast(s->policy, "w", MAPLOC_FLOAT64, 0);
    load(s, NULL);
    assert_values(s, "w", 28, 29, 24, 10, 11, 6);
}

static void identical_cuts_stay_tied(void **state) {
    scene *s = *state;
    size_t storage = add_storage(s, "cpu", 8);
    add_view(s, "embed", storage, 2, 2, DIMS(3, 2), DIMS(1, 3));
    add_view(s, "other", storage, 0, 2, DIMS(3, 2), DIMS(1, 3));
    add_view(s, "head", storage, 2, 2, DIMS(3, 2), DIMS(1, 3));
    add_view(s, "plain", storage, 1, 1, DIMS(3), NULL);
    maploc_policy_contiguous(s->policy, "", 0);
    load(s, NULL);
    assert_values(s, "head", 2, 5, 3, 6, 4, 7);
    assert_values(s, "other", 0, 3, 1, 4, 2, 5);
    assert_values(s, "plain", 1, 2, 3);
    assert_memory_equal(tensor(s, "head")->stride, DIMS(2, 1), 16);
    assert_ptr_equal(tensor(s, "head")->data, tensor(s, "embed")->data);
    maploc_policy_slice(s->policy, "*", 0, 0);
    maploc_policy_rank(s->policy, 1, 2);
    load(s, NULL);
    assert_values(s, "embed", 4, 7);
    assert_ptr_equal(tensor(s, "head")->data, tensor(s, "embed")->data);
}

static void cuts_that_do_not_fit_are_refused(void **state) {
    scene *s = *state;
    add_matrix(s, "w", 5, 6);
    maploc_policy_slice(s->policy, "w", 2, 0);
    assert_refused(s, NULL, MAPLOC_ERROR_ARGUMENT, "rank", "world");
    maploc_policy_rank(s->policy, 0, 2);
    assert_refused(s, NULL, MAPLOC_ERROR_MISMATCH, "dimension 2", "\"w\" has 2");
    const int64_t ranges[][3] = {{0, 4, 2}, {0, -6, 1}, {1, 7, 0}, {0, 1, INT64_MAX}, {-3, 0, 1}};
    for (size_t i = 0; i < ML_COUNT_OF(ranges); i++) {
        maploc_policy_range(new_policy(s), "w", (int)ranges[i][0], ranges[i][1], ranges[i][2], 0);
        assert_refused(s, NULL, MAPLOC_ERROR_MISMATCH, "\"w\"", "dimension");
    }
    new_policy(s);
    for (int i = 0; i < 600; i++) maploc_policy_range(s->policy, "w", i % 2, 0, 1, 0);
    assert_refused(s, NULL, MAPLOC_ERROR_LIMIT, "pieces");
}

static void casts_keep_views_and_ties(void **state) {
    scene *s = *state;
    size_t storage = add_storage(s, "cpu", 6);
    add_view(s, "base", storage, 0, 2, DIMS(2, 3), NULL);
    add_view(s, "column", storage, 1, 1, DIMS(2), DIMS(3));
    add_view(s, "vast", storage, 5, 1, DIMS((int64_t)1 << 40), DIMS(0));
    maploc_policy_cast(s->policy, "*", MAPLOC_FLOAT64, 0);
    load(s, NULL);
    assert_values(s, "column", 1, 4);
    assert_ptr_equal(tensor(s, "column")->data, (double *)tensor(s, "base")->data + 1);
    assert_true(*(const double *)tensor(s, "vast")->data == 5);
    assert_int_equal(maploc_plan_bytes(s->plan, maploc_cpu()), 64);

    maploc_policy_cast(s->policy, "base", MAPLOC_FLOAT16, 0);
    load(s, NULL);
    const uint16_t halves[] = {0, 0x3c00, 0x4000, 0x4200, 0x4400, 0x4500};
    assert_memory_equal(tensor(s, "base")->data, halves, sizeof halves);
    assert_values(s, "column", 1, 4);
}

static void casts_leave_other_kinds_alone(void **state) {
    scene *s = *state;
    use_fixture(s, "made/dtypes.pt");
    maploc_policy_cast(s->policy, "", MAPLOC_BFLOAT16, 0);
    plan(s, NULL);
    for (size_t i = 0; i < maploc_plan_tensor_count(s->plan); i++) {
        const maploc_tensor *planned = maploc_plan_tensor_at(s->plan, i);
        bool floating = strstr(planned->name, "float") && !strstr(planned->name, "float4");
        assert_string_equal(maploc_dtype_name(planned->dtype),
                            floating ? "bfloat16" : planned->name);
    }
}

static void writing_out_repeats_is_limited(void **state) {
    scene *s = *state;
    size_t storage = add_storage(s, "cpu", 2);
    add_view(s, "small", storage, 0, 2, DIMS(2, 3), DIMS(1, 0));
    add_view(s, "vast", storage, 0, 1, DIMS((int64_t)1 << 60), DIMS(0));
    maploc_policy_contiguous(s->policy, "small", 0);
    load(s, NULL);
    assert_values(s, "small", 0, 0, 0, 1, 1, 1);
    s->options.max_expanded_bytes = 15;
    assert_refused(s, NULL, MAPLOC_ERROR_LIMIT, "\"small\"", "max_expanded_bytes");
    s->options.max_expanded_bytes = 0;
    maploc_policy_contiguous(s->policy, "vast", 0);
    assert_refused(s, NULL, MAPLOC_ERROR_LIMIT, "\"vast\"", "max_expanded_bytes");
    maploc_policy_cast(s->policy, "vast", MAPLOC_FLOAT64, 0);
    assert_refused(s, NULL, MAPLOC_ERROR_LIMIT, "\"vast\"", "2^63");
}

static void add_shifted_views(scene *s, const int64_t *shape, const int64_t *stride) {
    size_t storage = add_storage(s, "cpu", 4 * ML_MIB);
    for (int shift = 0; shift < 1000; shift++) {
        char name[16];
        snprintf(name, sizeof name, "%d", shift);
        add_view(s, name, storage, shift, 2, shape, stride);
    }
    plan(s, NULL);
    maploc_policy_slice(s->policy, "", 0, 0);
    maploc_policy_rank(s->policy, 0, 2);
    assert_refused(s, NULL, MAPLOC_ERROR_LIMIT, "overlap", "max_expanded_bytes");
}

static void copying_views_that_overlap_is_limited(void **state) {
    add_shifted_views(*state, DIMS(2, ML_MIB), DIMS(ML_MIB, 1));
}

static void reading_the_same_bytes_for_many_views_is_limited(void **state) {
    add_shifted_views(*state, DIMS(2, 40000), DIMS(1, 100));
}

static void disjoint_columns_load_with_one_read_of_their_storage(void **state) {
    enum {
        ROWS = 2000,
        VIEWS = 400
    };
    scene *s = *state;
    size_t storage = add_storage(s, "cpu", (uint64_t)ROWS * VIEWS);
    for (int column = 0; column < VIEWS; column++) {
        char name[16];
        snprintf(name, sizeof name, "%d", column);
        add_view(s, name, storage, column, 1, DIMS(ROWS), DIMS(VIEWS));
    }
    maploc_policy_contiguous(s->policy, "", 0);
    load(s, NULL);
    assert_int_equal(s->bytes_read, sizeof(float) * ROWS * VIEWS);
    assert_true(((float *)tensor(s, "399")->data)[ROWS - 1] == ROWS * VIEWS - 1);
}

static void what_a_layout_uses_again_is_no_expansion(void **state) {
    scene *s = *state;
    add_matrix(s, "w", 30, 20);
    s->options.max_expanded_bytes = 1;
    maploc_layout_alias(s->policy, "w", "turned", 0);
    maploc_layout_alias(s->policy, "w", "again", 0);
    maploc_layout_rearrange(s->policy, "turned", "i o -> o i", NULL, 0, 0);
    maploc_layout_join(s->policy, (const char *[]){"w", "again"}, 2, "twice", 1, 0);
    load(s, NULL);
    assert_int_equal(tensor(s, "twice")->numel, 1200);
    assert_int_equal(s->bytes_read, 600 * sizeof(float));
}

static void scales_follow_their_tensor(void **state) {
    scene *s = *state;
    use_fixture(s, "made/quantized.pt");
    load(s, NULL);
    const maploc_quantization *whole = tensor(s, "per_channel")->quantization;
    assert_int_equal(whole->axis, 0);
    double scales[4];
    int64_t zero_points[4];
    int8_t integers[20];
    memcpy(scales, whole->scales->data, sizeof scales);
    memcpy(zero_points, whole->zero_points->data, sizeof zero_points);
    memcpy(integers, tensor(s, "per_channel")->data, sizeof integers);

    maploc_policy_slice(s->policy, "per_channel", 0, 0);
    maploc_policy_rank(s->policy, 1, 2);
    maploc_policy_cast(s->policy, "", MAPLOC_FLOAT16, 0);
    load(s, NULL);
    const maploc_quantization *half = tensor(s, "per_channel")->quantization;
    check_values(half->scales, scales + 2, 2);
    assert_memory_equal(half->zero_points->data, zero_points + 2, 16);
    assert_memory_equal(tensor(s, "per_channel")->data, integers + 10, 10);

    use_gpus(s, 2, ML_GIB);
    maploc_policy_slice(s->policy, "per_channel", 1, 0);
    maploc_policy_place(s->policy, "per_channel", maploc_cuda(1), 0);
    plan(s, "cpu");
    assert_int_equal(tensor(s, "per_channel")->quantization->scales->numel, 4);
    assert_int_equal(tensor(s, "per_channel")->quantization->zero_points->device.index, 1);
    new_policy(s);
    plan(s, "round-robin");
    assert_devices(s, "01");
    assert_int_equal(tensor(s, "per_channel")->quantization->scales->device.index, 1);

    const ml_entry *entry = (const ml_entry *)maploc_index_find(s->index, "per_channel");
    ((ml_dependent *)entry->dependents)->dim = 1;
    maploc_policy_range(s->policy, "per_channel", 1, 0, 4, 0);
    assert_refused(s, NULL, MAPLOC_ERROR_CORRUPT, "per channel");
}

static void packed_elements_load_only_whole(void **state) {
    scene *s = *state;
    ml_entry *packed = add_view(s, "w", add_storage(s, "cpu", 8), 0, 2, DIMS(2, 4), NULL);
    packed->tensor.dtype = MAPLOC_QUINT4X2;
    packed->tensor.nbytes = 4;
    maploc_policy_contiguous(s->policy, "w", 0);
    plan(s, NULL);
    maploc_policy_range(s->policy, "w", 1, 1, 2, 0);
    assert_refused(s, NULL, MAPLOC_ERROR_UNSUPPORTED, "quint4x2", "whole");
}

static void assert_copied_because(scene *s, const char *words) {
    load(s, "cpu");
    const maploc_tensor *first = maploc_tensor_at(s->model, 0);
    assert_false(first->mapped);
    assert_non_null(strstr(first->unmapped_reason, words));
}

static void mapping_falls_back_to_a_copy_with_a_reason(void **state) {
    scene *s = *state;
    s->options.mmap = true;
    add_matrix(s, "w", 2, 2);
    assert_copied_because(s, "cannot be mapped");
    use_fixture(s, "made/zipped-again.pt");
    assert_copied_because(s, "compressed");
    use_fixture(s, "made/linear.pt");
    maploc_policy_cast(s->policy, "", MAPLOC_FLOAT64, 0);
    assert_copied_because(s, "converted");
    maploc_policy_range(new_policy(s), "fc.weight", 1, 2, 3, 0);
    assert_copied_because(s, "sliced");
    maploc_policy_range(new_policy(s), "fc.weight", 0, 2, 3, 0);
    load(s, "cpu");
    assert_true(tensor(s, "fc.weight")->mapped);
    assert_int_equal(maploc_plan_bytes(s->plan, maploc_cpu()), 0);

    static _Alignas(8) char block[8192];
    size_t nbytes = get_bytes(FIXTURES "/made/linear.pt", block + 2, sizeof block - 2);
    maploc_index_close(s->index);
    assert_made(s->index = maploc_open_memory(block + 2, nbytes, NULL, &s->error), s->error);
    assert_copied_because(s, "misaligned");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scene_test(slices_follow_torch_chunk),
        scene_test(ranges_add_up_and_a_slice_splits_their_result),
        scene_test(identical_cuts_stay_tied),
        scene_test(cuts_that_do_not_fit_are_refused),
        scene_test(casts_keep_views_and_ties),
        scene_test(casts_leave_other_kinds_alone),
        scene_test(writing_out_repeats_is_limited),
        scene_test(copying_views_that_overlap_is_limited),
        scene_test(reading_the_same_bytes_for_many_views_is_limited),
        scene_test(disjoint_columns_load_with_one_read_of_their_storage),
        scene_test(what_a_layout_uses_again_is_no_expansion),
        scene_test(scales_follow_their_tensor),
        scene_test(packed_elements_load_only_whole),
        scene_test(mapping_falls_back_to_a_copy_with_a_reason)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
