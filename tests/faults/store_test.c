/* Every fault in turn, over a store; and a file system that refuses reads that may not wait. */
#include "faults/trial.h"
#include "source/direct.h"
#include "support/files.h"

#include <fcntl.h>
#include <unistd.h>

static maploc_status open_and_warn(const char *path, maploc_store_file *file,
                                   maploc_store_call *call, void *user) {
    maploc_store_warn(call, path);
    return maploc_local_store()->open(path, file, call, user);
}

static maploc_status load_from_store(const scenario *self, uint32_t *print, maploc_error *error) {
    maploc_store store = *maploc_local_store();
    store.open = open_and_warn;
    store.read_bytes = 512;
    maploc_options options = options_of(self);
    maploc_index *index = maploc_open_store(&store, self->path, &options, error);
    maploc_report *warnings = index ? maploc_store_warnings(index, error) : NULL;
    maploc_checkpoint *model =
        warnings ? maploc_load_index(index, maploc_map_string("cpu"), &options, error) : NULL;
    fault_pause(true);
    maploc_status status = model ? print_model(model, true, print, error) : error->code;
    fault_pause(false);
    maploc_close(model);
    maploc_report_free(warnings);
    maploc_index_close(index);
    return status;
}

static void a_store_that_reads_ahead(void **state) {
    const char *const paths[] = {"views.pt", "model.safetensors.index.json",
                                 "../rare/single-checkpoint/"};
    for (size_t i = 0; i < sizeof paths / sizeof *paths; i++)
        survive_all_faults(&(scenario){load_from_store, paths[i], .map = "cpu"});
}

static void evict(int descriptor) {
    assert_int_equal(fsync(descriptor) | posix_fadvise(descriptor, 0, 0, POSIX_FADV_DONTNEED), 0);
}

static void a_cold_file_is_recognised_as_on_overlayfs(void **state) {
    static char bytes[1 << 20];
    put_bytes("file", bytes, sizeof bytes);
    maploc_error error;
    ml_source *source;
    assert_ok(ml_source_open_path("file", &source, &error), error);
    int descriptor = open("file", O_RDONLY);
    evict(descriptor);
    bool can_be_cold = ml_source_is_cold(source, 0, sizeof bytes);

    fault_refuse_reads_without_waiting(true);
    assert_ok(ml_source_read(source, bytes, sizeof bytes, 0, &error), error);
    int warm = 0, cold = 0;
    for (int i = 0; i < 8; i++) warm += !ml_source_is_cold(source, 0, sizeof bytes);
    for (int i = 0; i < 8; i++) {
        evict(descriptor);
        cold += ml_source_is_cold(source, 0, sizeof bytes);
    }
    fault_refuse_reads_without_waiting(false);
    close(descriptor);
    ml_source_close(source);
    if (!can_be_cold) skip(); /* the folder is in memory */
    /* It is a hint: a thread may sleep for other reasons, and a page may resist eviction. */
    assert_in_range(warm, 6, 8);
    assert_in_range(cold, 6, 8);
}

int main(void) {
    const struct CMUnitTest faults[] = {cmocka_unit_test(a_store_that_reads_ahead)};
    const struct CMUnitTest cache[] = {scratch_test(a_cold_file_is_recognised_as_on_overlayfs)};
    int failures = cmocka_run_group_tests(cache, NULL, NULL);
    return failures + cmocka_run_group_tests(faults, trials_begin, trials_end);
}
