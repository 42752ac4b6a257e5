/* What holds for every plan, tried on seeded random catalogs, machines and policies. */
#include "scene.h"

#include "base/geometry.h"
#include "support/random.h"

static const char *const maps[] = {"auto", "balanced", "round-robin", "cuda:0", "cuda:*=cuda:*"};

static void make_catalog(scene *s, uint64_t *seed, uint64_t most_elements) {
    const char *tags[] = {"cpu", "cuda:0", "cuda:1", "cuda:6"};
    size_t count = 2 + random_below(seed, 40), storages = 0;
    for (size_t i = 0; i < count; i++) {
        char name[64];
        snprintf(name, sizeof name, "layers.%zu.p%zu", i < 2 ? i : i / 3, i % 3 + 3 * (i < 2));
        size_t storage = random_below(seed, 5 * storages + 1);
        if (storage >= storages)
            storage = add_storage(s, tags[random_below(seed, 4)],
                                  random_below(seed, most_elements >> random_below(seed, 6)));
        storages = s->index->catalog->storages.count;
        uint64_t size = s->index->catalog->storages.items[storage].record.size / 4;
        uint64_t offset = random_below(seed, 2) ? random_below(seed, size + 1) : 0;
        int64_t columns = 1 + (int64_t)random_below(seed, 3);
        int64_t rows = (int64_t)(size - offset) / columns >> random_below(seed, 3);
        add_view(s, name, storage, (int64_t)offset, 2, DIMS(rows, columns),
                 random_below(seed, 2) ? NULL : DIMS(1, rows));
    }
}

static void check_slabs(const scene *s) {
    const ml_work *work = &s->plan->plan->work;
    for (size_t i = 0; i < work->buffer_count; i++) {
        const ml_buffer *a = &work->buffers[i];
        if (a->destination != ML_TO_SLAB) continue;
        assert_true(maploc_device_equal(a->device, work->slabs[a->slab].device));
        assert_true(ml_within(a->slab_offset, a->nbytes, work->slabs[a->slab].nbytes));
        assert_int_equal(a->slab_offset % (a->device.type == MAPLOC_DEVICE_CPU ? 64 : 256), 0);
        for (const ml_buffer *b = work->buffers; b < a; b++)
            assert_true(b->destination != ML_TO_SLAB || b->slab != a->slab ||
                        b->slab_offset + b->nbytes <= a->slab_offset ||
                        a->slab_offset + a->nbytes <= b->slab_offset);
    }
    for (int gpu = 0; gpu < s->machine.gpu_count; gpu++) {
        uint64_t sum = 0;
        for (size_t i = 0; i < work->slab_count; i++)
            if (maploc_device_equal(work->slabs[i].device, maploc_cuda(gpu)))
                sum += work->slabs[i].nbytes;
        assert_int_equal(sum, maploc_plan_bytes(s->plan, maploc_cuda(gpu)));
        assert_true(sum <= s->gpu_bytes[gpu]);
    }
}

static void check_tensors(const scene *s, bool ties_kept, bool groups_kept) {
    const ml_plan *made = s->plan->plan;
    const ml_entry *entries = s->index->catalog->entries.items;
    assert_int_equal(made->named_count, s->index->catalog->entries.count);
    for (size_t i = 0; i < made->named_count; i++) {
        const maploc_tensor *a = &made->tensors[i];
        const ml_buffer *buffer = &made->work.buffers[a->storage];
        assert_string_equal(a->name, entries[i].tensor.name);
        assert_non_null(a->rule);
        assert_int_not_equal(a->device.type, MAPLOC_DEVICE_UNSET);
        assert_true(maploc_device_equal(a->device, buffer->device));
        assert_true(a->numel == 0 ||
                    ml_within(ml_tensor_offset_bytes(a), ml_tensor_span_bytes(a), buffer->nbytes));
        for (size_t j = 0; j < i; j++) {
            const maploc_tensor *b = &made->tensors[j];
            if (ties_kept && entries[i].tensor.storage == entries[j].tensor.storage)
                assert_int_equal(a->storage, b->storage);
            if (groups_kept && strncmp(a->name, b->name, a->name_length - 1) == 0)
                assert_true(maploc_device_equal(a->device, b->device));
        }
    }
}

static void check_same_again(scene *s, const char *map) {
    maploc_plan *first = s->plan;
    s->plan = NULL;
    plan(s, map);
    assert_int_equal(first->plan->work.buffer_count, s->plan->plan->work.buffer_count);
    for (size_t i = 0; i < first->plan->named_count; i++)
        assert_int_equal(first->plan->tensors[i].storage, s->plan->plan->tensors[i].storage);
    for (size_t i = 0; i < first->plan->work.buffer_count; i++) {
        const ml_buffer *a = &first->plan->work.buffers[i], *b = &s->plan->plan->work.buffers[i];
        assert_true(maploc_device_equal(a->device, b->device) && a->slab == b->slab &&
                    a->slab_offset == b->slab_offset);
    }
    maploc_plan_free(first);
}

static void plans_are_complete_within_budget_and_repeatable(void **state) {
    for (uint64_t round = 0, seed = 7; round < 1500; round++) {
        scene *s;
        scene_begin((void **)&s);
        make_catalog(s, &seed, (uint64_t)1024 << random_below(&seed, 16));
        s->machine.gpu_count = (int)random_below(&seed, 5);
        for (int gpu = 0; gpu < 4; gpu++)
            s->gpu_bytes[gpu] = random_below(&seed, s->index->catalog->file_bytes + 1024);
        size_t map = round % ML_COUNT_OF(maps);
        bool ruled = random_below(&seed, 2);
        if (ruled) {
            maploc_policy_place(s->policy, "*.p1", maploc_cuda(1), MAPLOC_OPTIONAL);
            maploc_policy_cast(s->policy, "layers.1", MAPLOC_BFLOAT16, 0);
            maploc_policy_contiguous(s->policy, "*.p2", MAPLOC_OPTIONAL);
        }
        if (ruled || map >= 3) maploc_policy_fallback(s->policy, maploc_cpu());
        plan(s, maps[map]);
        check_slabs(s);
        check_tensors(s, !ruled, !ruled && map < 2);
        check_same_again(s, maps[map]);
        scene_end((void **)&s);
    }
}

static void check_loaded(const scene *s, const maploc_tensor *loaded, int rank) {
    const maploc_tensor *saved = maploc_index_find(s->index, loaded->name);
    uint64_t first = s->index->catalog->storages.items[saved->storage].record.offset / 4;
    int64_t skipped = strstr(loaded->name, ".p0") ? rank * ((saved->shape[0] + 1) / 2) : 0;
    for (int64_t row = 0; row < loaded->shape[0]; row++) {
        for (int64_t column = 0; column < loaded->shape[1]; column++) {
            int64_t at = row * loaded->stride[0] + column * loaded->stride[1];
            double value = loaded->dtype == MAPLOC_FLOAT64 ? ((const double *)loaded->data)[at]
                                                           : ((const float *)loaded->data)[at];
            assert_int_equal(value, (int64_t)first + saved->offset + column * saved->stride[1] +
                                        (row + skipped) * saved->stride[0]);
        }
    }
}

static void combined_rules_load_the_saved_values(void **state) {
    for (uint64_t round = 0, seed = 11; round < 150; round++) {
        scene *s;
        scene_begin((void **)&s);
        make_catalog(s, &seed, 2048);
        int rank = (int)random_below(&seed, 2);
        maploc_policy_only(s->policy, round % 2 ? "" : "layers.1*", 0);
        maploc_policy_slice(s->policy, "*.p0", 0, MAPLOC_OPTIONAL);
        maploc_policy_rank(s->policy, rank, 2);
        maploc_policy_cast(s->policy, "layers.*1", MAPLOC_FLOAT64, 0);
        maploc_policy_contiguous(s->policy, "*.p2", MAPLOC_OPTIONAL);
        load(s, "cpu");
        check_slabs(s);
        for (size_t i = 0; i < maploc_tensor_count(s->model); i++)
            check_loaded(s, maploc_tensor_at(s->model, i), rank);
        scene_end((void **)&s);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(plans_are_complete_within_budget_and_repeatable),
        cmocka_unit_test(combined_rules_load_the_saved_values)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
