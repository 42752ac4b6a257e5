/* Limits on CPUs and memory, the hash map, geometry and versioned structs. */
#include "base/cgroup.h"
#include "base/cpus.h"
#include "base/geometry.h"
#include "base/sized.h"
#include "base/table.h"
#include "support/files.h"

#include <sched.h>
#include <string.h>
#include <sys/stat.h>

static void put(const char *path, const char *text) {
    put_bytes(path, text, strlen(text));
}

static void the_tightest_quota_of_a_group_and_its_parents_counts(void **state) {
    assert_true(mkdir("a", 0700) == 0 && mkdir("a/b", 0700) == 0);
    put("a/b/cpu.max", "max 100000\n");
    assert_int_equal(ml_cgroup_cpus(".", "/a/b"), UINT64_MAX);
    put("a/cpu.max", "250000 100000\n");
    assert_int_equal(ml_cgroup_cpus(".", "/a/b"), 3);
    put("cpu.cfs_quota_us", "50000\n");
    put("cpu.cfs_period_us", "100000\n");
    assert_int_equal(ml_cgroup_cpus(".", "/a/b"), 1);
}

static void a_group_has_free_what_is_unused_or_only_cached(void **state) {
    assert_true(mkdir("new", 0700) == 0 && mkdir("new/job", 0700) == 0 && mkdir("old", 0700) == 0);
    put("new/job/memory.max", "max\n");
    assert_int_equal(ml_cgroup_free_bytes(".", "/new/job"), UINT64_MAX);
    put("new/memory.max", "9000\n");
    put("new/memory.current", "8000\n");
    put("new/memory.stat", "anon 4000\nfile 4000\ninactive_file 3000\nactive_file 500\n");
    assert_int_equal(ml_cgroup_free_bytes(".", "/new/job"), 4500);
    put("new/job/memory.high", "100\n");
    put("new/job/memory.current", "101\n");
    assert_int_equal(ml_cgroup_free_bytes(".", "/new/job"), 0);

    put("old/memory.limit_in_bytes", "9000\n");
    put("old/memory.usage_in_bytes", "8000\n");
    put("old/memory.stat", "rss 1\nactive_file 7\ntotal_inactive_file 20\ntotal_active_file 300\n");
    assert_int_equal(ml_cgroup_free_bytes(".", "/old"), 1320);
}

static void affinity_bounds_the_cpus(void **state) {
    cpu_set_t before, one;
    sched_getaffinity(0, sizeof before, &before);
    assert_in_range(ml_usable_cpus(), 1, CPU_COUNT(&before));
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    assert_int_equal(ml_usable_cpus(), 1);
    sched_setaffinity(0, sizeof before, &before);
}

static void a_table_keeps_the_first_value_of_each_key(void **state) {
    static size_t keys[1000];
    ml_table table = {0};
    assert_int_equal(ml_table_find(&table, "", 0), ML_NOT_FOUND);
    for (size_t i = 0; i < 1000; i++) {
        keys[i] = i % 700;
        assert_int_equal(ml_table_add(&table, &keys[i], sizeof keys[i], i), i % 700);
    }
    for (size_t key = 0; key < 800; key++)
        assert_int_equal(ml_table_find(&table, &key, sizeof key), key < 700 ? key : ML_NOT_FOUND);
    ml_table_free(&table);
}

static bool measures(int64_t rows, int64_t row_stride, int64_t offset, maploc_tensor *tensor) {
    static int64_t shape[2], stride[2];
    shape[0] = rows, shape[1] = 4, stride[0] = row_stride, stride[1] = 1;
    *tensor = (maploc_tensor){
        .dtype = MAPLOC_FLOAT32, .ndim = 2, .shape = shape, .stride = stride, .offset = offset};
    return ml_tensor_measure(tensor);
}

static void geometry_refuses_what_overflows(void **state) {
    maploc_tensor tensor;
    assert_true(measures(3, 10, 2, &tensor) && !tensor.contiguous);
    assert_int_equal(tensor.nbytes, 3 * 4 * 4);
    assert_int_equal(ml_tensor_span_bytes(&tensor), (2 * 10 + 4) * 4);
    assert_true(measures(1, 99, 0, &tensor) && tensor.contiguous);
    assert_true(measures(0, INT64_MAX, 0, &tensor) && tensor.numel == 0);
    assert_false(measures(-1, 4, 0, &tensor));
    assert_false(measures(2, -4, 0, &tensor));
    assert_false(measures(2, 4, -1, &tensor));
    assert_false(measures(INT64_MAX, 0, 0, &tensor));
    assert_false(measures(4, INT64_MAX, 0, &tensor));
    assert_false(measures(2, 4, INT64_MAX / 4, &tensor));
}

static void options_of_a_newer_caller_work_until_a_new_field_is_set(void **state) {
    struct {
        maploc_options options;
        uint64_t newer;
    } given = {{.size = sizeof given, .threads = 3}, 0};
    maploc_options ours;
    maploc_error error;
    assert_ok(ml_options_read(&given.options, &ours, &error), error);
    assert_true(ours.threads == 3 && ours.size == sizeof ours);
    given.newer = 1;
    ml_options_read(&given.options, &ours, &error);
    assert_error(error, MAPLOC_ERROR_UNSUPPORTED, "newer");
    assert_ok(ml_options_read(&(maploc_options){.threads = 2}, &ours, &error), error);
    assert_int_equal(ours.threads, 2);
}

static void release(maploc_device device, void *data, size_t nbytes, void *user) {}

static void malformed_options_are_refused(void **state) {
    const maploc_options wrong[] = {{.size = 8},
                                    {.verify = 3},
                                    {.read_mode = 3},
                                    {.release = release},
                                    {.pinned = true, .mmap = true}};
    const char *words[] = {"sizeof", "verify", "read_mode", "allocate", "pinned"};
    for (size_t i = 0; i < 5; i++) {
        maploc_options ours;
        maploc_error error;
        ml_options_read(&wrong[i], &ours, &error);
        assert_error(error, MAPLOC_ERROR_ARGUMENT, words[i]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(the_tightest_quota_of_a_group_and_its_parents_counts),
        scratch_test(a_group_has_free_what_is_unused_or_only_cached),
        cmocka_unit_test(affinity_bounds_the_cpus),
        cmocka_unit_test(a_table_keeps_the_first_value_of_each_key),
        cmocka_unit_test(geometry_refuses_what_overflows),
        cmocka_unit_test(options_of_a_newer_caller_work_until_a_new_field_is_set),
        cmocka_unit_test(malformed_options_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
