/* Which loads of a cold file go past the page cache. This program is linked so that it decides what
 * is cold and how much memory is free, and sees the reads and the threads. */
#include "base/os/file.h"
#include "base/os/page_cache.h"
#include "support/sample.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#define FILE_MIB 72

static sample file = {SAMPLE_SAFETENSORS, .count = 2, .rows = FILE_MIB * 128, .columns = 1024};

typedef struct machine {
    bool is_cold;
    unsigned free_mib, group_mib; /* the second is its control group's limit, or 0 */
} machine;

static machine now;
static atomic_ullong direct_bytes;
static atomic_int threads_started;

int64_t __real_ml_os_read_at(int descriptor, void *buffer, size_t nbytes, uint64_t offset);
int __real_pthread_create(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);

bool __wrap_ml_os_is_cold(int descriptor, uint64_t offset) {
    return now.is_cold;
}

void __wrap_ml_os_read_text(const char *path, char *text, size_t capacity) {
    text[0] = '\0';
    if (strcmp(path, "/proc/meminfo") == 0)
        snprintf(text, capacity, "MemAvailable: %u kB\n", now.free_mib << 10);
    if (strcmp(path, "/proc/self/cgroup") == 0)
        snprintf(text, capacity, "4:blkio,memory:/job\n2:cpuset:/other\n1:cpu,cpuacct:/job\n");
    if (strcmp(path, "/sys/fs/cgroup/memory/job/memory.limit_in_bytes") == 0 && now.group_mib)
        snprintf(text, capacity, "%u\n", now.group_mib << 20);
    if (strcmp(path, "/sys/fs/cgroup/cpu/job/cpu.max") == 0) snprintf(text, capacity, "100 100\n");
}

int64_t __wrap_ml_os_read_at(int descriptor, void *buffer, size_t nbytes, uint64_t offset) {
    if (fcntl(descriptor, F_GETFL) & O_DIRECT) direct_bytes += nbytes;
    return __real_ml_os_read_at(descriptor, buffer, nbytes, offset);
}

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                          void *argument) {
    threads_started++;
    return __real_pthread_create(thread, attributes, run, argument);
}

static bool reads_direct(machine on, maploc_read_mode mode) {
    now = on;
    direct_bytes = 0;
    threads_started = 0;
    maploc_options options = {sizeof options, .read_mode = mode};
    maploc_error error;
    maploc_checkpoint *model = maploc_load(file.path, maploc_map_string("cpu"), &options, &error);
    assert_made(model, error);
    const maploc_tensor *tensor = maploc_find(model, sample_name_of(1).text);
    if (direct_bytes) assert_sample_window(&file, 1, 0, 0, tensor, tensor->data);
    maploc_close(model);
    return direct_bytes > 0;
}

static void a_cold_file_is_cached_by_more_threads_than_cpus(void **state) {
    assert_false(reads_direct((machine){true, .free_mib = 2 * FILE_MIB}, MAPLOC_READ_AUTO));
    assert_in_range(threads_started, 2, 15);
    assert_false(reads_direct((machine){true, .free_mib = 1}, MAPLOC_READ_CACHED));
    assert_in_range(threads_started, 2, 15);
}

static void a_warm_file_is_read_from_the_cache_by_a_thread_for_each_cpu(void **state) {
    assert_false(reads_direct((machine){false, .free_mib = 1}, MAPLOC_READ_AUTO));
    assert_int_equal(threads_started, 0);
}

static void what_the_cache_cannot_keep_beside_the_results_goes_past_it(void **state) {
    int direct = ml_os_open_direct(file.descriptor);
    if (direct < 0) skip(); /* this file system has no direct reads */
    ml_os_close(direct);
    assert_true(reads_direct((machine){true, .free_mib = 2 * FILE_MIB - 1}, MAPLOC_READ_AUTO));
    assert_true(reads_direct((machine){true, 1000, 2 * FILE_MIB - 1}, MAPLOC_READ_AUTO));
    assert_true(reads_direct((machine){false, .free_mib = 1000}, MAPLOC_READ_DIRECT));
}

static void the_cpu_has_no_more_memory_than_the_control_group(void **state) {
    uint64_t free_bytes, total_bytes;
    maploc_error error;
    now = (machine){.free_mib = 100, .group_mib = 30};
    assert_ok(maploc_device_memory(maploc_cpu(), &free_bytes, &total_bytes, &error), error);
    assert_int_equal(free_bytes, 30 << 20);
    assert_int_equal(total_bytes, 30 << 20);
    now.free_mib = 20;
    assert_ok(maploc_device_memory(maploc_cpu(), &free_bytes, &total_bytes, &error), error);
    assert_int_equal(free_bytes, 20 << 20);
    assert_int_equal(total_bytes, 30 << 20);
}

static int make_file(void **state) {
    sample_make(&file);
    return 0;
}

static int close_file(void **state) {
    sample_close(&file);
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_cold_file_is_cached_by_more_threads_than_cpus),
        cmocka_unit_test(a_warm_file_is_read_from_the_cache_by_a_thread_for_each_cpu),
        cmocka_unit_test(what_the_cache_cannot_keep_beside_the_results_goes_past_it),
        cmocka_unit_test(the_cpu_has_no_more_memory_than_the_control_group),
    };
    return cmocka_run_group_tests(tests, make_file, close_file);
}
