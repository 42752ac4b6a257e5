/* Tensors that no single record holds, under the rules of a policy. */
#include "scene.h"

/* A 4x3 matrix from two records: its upper rows, and its lower ones saved transposed. A record that
 * nothing uses lies between, so the values are 0 1 2 / 3 4 5 / 10 12 14 / 11 13 15. */
static void add_assembled(scene *s, const char *name) {
    static const ml_axis transposed[] = {{.length = 2, .from = 1, .to = 3},
                                         {.length = 3, .from = 2, .to = 1}};
    ml_catalog *catalog = s->index->catalog;
    size_t upper = add_storage(s, "cpu", 6);
    add_storage(s, "cpu", 4);
    size_t lower = add_storage(s, "cpu", 6), whole = add_storage(s, "cuda:1", 12);
    ml_storage *storages = catalog->storages.items;
    storages[whole].record.source = NULL;
    storages[whole].assembled = true;
    ml_conversion none = {.from = MAPLOC_FLOAT32, .to = MAPLOC_FLOAT32};
    ml_piece pieces[] = {{{.record = &storages[upper].record}, none, .count = 6},
                         {{.record = &storages[lower].record}, none, 2, transposed, 6, .to = 6}};
    add_view(s, name, whole, 0, 2, DIMS(4, 3), NULL)->pieces =
        (ml_pieces){ml_arena_copy(&catalog->arena, pieces, sizeof pieces), 2};
}

static void pieces_arrive_as_one_tensor(void **state) {
    scene *s = *state;
    add_assembled(s, "w");
    s->options.mmap = true;
    load(s, "cpu");
    assert_values(s, "w", 0, 1, 2, 3, 4, 5, 10, 12, 14, 11, 13, 15);
    assert_true(tensor(s, "w")->contiguous);
    assert_false(tensor(s, "w")->mapped);
    assert_non_null(tensor(s, "w")->unmapped_reason);
    assert_int_equal(maploc_plan_bytes(s->plan, maploc_cpu()), 64);
}

static void a_cut_reads_only_the_pieces_that_it_touches(void **state) {
    scene *s = *state;
    add_assembled(s, "w");
    maploc_policy_slice(s->policy, "w", 0, 0);
    maploc_policy_rank(s->policy, 1, 2);
    load(s, "cpu");
    assert_values(s, "w", 10, 12, 14, 11, 13, 15);
    assert_int_equal(s->bytes_read, 6 * sizeof(float));

    maploc_policy_range(new_policy(s), "w", 1, 1, 2, 0);
    maploc_policy_range(s->policy, "w", 0, 3, 1, 0);
    maploc_policy_range(s->policy, "w", 0, 1, 2, 0);
    maploc_policy_cast(s->policy, "w", MAPLOC_FLOAT64, 0);
    load(s, "cpu");
    assert_int_equal(tensor(s, "w")->dtype, MAPLOC_FLOAT64);
    assert_values(s, "w", 13, 15, 4, 5, 12, 14);
}

static void pieces_fill_pitched_rows(void **state) {
    scene *s = *state;
    add_assembled(s, "w");
    float rows[16] = {[3] = -1, [7] = -1, [11] = -1, [15] = -1};
    maploc_binding binding = {
        .size = sizeof binding, .data = rows, .capacity = sizeof rows, .row_pitch = 16};
    maploc_policy_bind(s->policy, "w", &binding, 0);
    load(s, "cpu");
    assert_memory_equal(rows, ((float[]){0, 1, 2, -1, 3, 4, 5, -1, 10, 12, 14, -1, 11, 13, 15, -1}),
                        sizeof rows);
}

static maploc_status count_storages(const maploc_storage *storage, maploc_placement *to,
                                    void *count) {
    ++*(int *)count;
    assert_string_equal(storage->saved, "cuda:1");
    assert_int_equal(storage->nbytes, 12 * sizeof(float));
    to->device = maploc_meta();
    return MAPLOC_OK;
}

static void a_map_location_sees_one_storage(void **state) {
    scene *s = *state;
    add_assembled(s, "w");
    int count = 0;
    assert_true(try_plan(s, maploc_map_callback(count_storages, &count)));
    assert_int_equal(count, 1);
    assert_on(s, "w", "meta");
    use_gpus(s, 2, ML_MIB);
    plan(s, NULL);
    assert_on(s, "w", "cuda:1");
}

int main(void) {
    const struct CMUnitTest tests[] = {scene_test(pieces_arrive_as_one_tensor),
                                       scene_test(a_cut_reads_only_the_pieces_that_it_touches),
                                       scene_test(pieces_fill_pitched_rows),
                                       scene_test(a_map_location_sees_one_storage)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
