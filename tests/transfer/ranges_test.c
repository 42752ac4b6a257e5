/* A store gets reads of the size that it prefers, as many at once as it asks for. */
#include "support/sample.h"
#include "transfer/targets.h"

#include <errno.h>
#include <stdatomic.h>
#include <unistd.h>

enum {
    RANGE = 1 << 20,
    CONCURRENCY = 9
};

typedef struct remote {
    const sample *file;
    bool loading, fails;
    atomic_int reads, too_large, in_flight, too_many;
    atomic_bool reached_depth, gave_up;
    atomic_ullong bytes;
} remote;

static maploc_status open_file(const char *path, maploc_store_file *file, maploc_store_call *call,
                               void *user) {
    file->nbytes = ((remote *)user)->file->nbytes;
    return MAPLOC_OK;
}

/* The first reads wait for each other. Where the store fails, the last of them does so, and the
 * others wait on. */
static maploc_status read_file(const maploc_store_file *file, void *buffer, size_t nbytes,
                               uint64_t offset, maploc_store_call *call, void *user) {
    remote *store = user;
    if (store->loading) {
        store->reads++;
        store->bytes += nbytes;
        store->too_large += nbytes > RANGE;
        int depth = ++store->in_flight;
        store->too_many += depth > CONCURRENCY;
        if (depth == CONCURRENCY && store->fails)
            return maploc_store_fail(call, MAPLOC_ERROR_IO, EIO, "lost");
        if (depth == CONCURRENCY) store->reached_depth = true;
        for (int i = 0; !store->reached_depth && !store->gave_up; i++) {
            if (!maploc_store_wait(call, 1)) return MAPLOC_ERROR_CANCELLED;
            if (i == 5000) store->gave_up = true;
        }
        store->in_flight--;
    }
    ssize_t got = pread(store->file->descriptor, buffer, nbytes, (off_t)offset);
    return got == (ssize_t)nbytes ? MAPLOC_OK : MAPLOC_ERROR_IO;
}

static maploc_checkpoint *load_from(remote *store, maploc_device device, maploc_policy *owned,
                                    maploc_error *error) {
    const maploc_store table = {
        sizeof table, store, open_file, read_file, .read_bytes = RANGE, .concurrency = CONCURRENCY};
    maploc_options options = {sizeof options, .policy = owned};
    maploc_index *index = maploc_open_store(&table, "model", &options, error);
    assert_made(index, *error);
    store->loading = true;
    maploc_checkpoint *model = maploc_load_index(index, maploc_map_device(device), &options, error);
    maploc_index_close(index);
    maploc_policy_free(owned);
    assert_false(store->gave_up);
    return model;
}

typedef enum rule {
    AS_SAVED,
    CAST,
    LEFT_COLUMNS
} rule;

static void check(const sample *file, maploc_device device, rule applied) {
    maploc_error error;
    maploc_policy *policy = maploc_policy_new();
    if (applied == CAST) maploc_policy_cast(policy, "*", MAPLOC_BFLOAT16, 0);
    if (applied == LEFT_COLUMNS)
        maploc_policy_range(policy, "*", 1, 0, (int64_t)file->columns / 2, 0);
    remote store = {.file = file};
    maploc_checkpoint *model = load_from(&store, device, policy, &error);
    assert_made(model, error);
    assert_true(store.reached_depth);
    assert_int_equal(store.too_many + store.too_large, 0);
    assert_in_range(store.reads, CONCURRENCY, file->nbytes / (RANGE / 4 * 3) + 1);
    assert_in_range(store.bytes, 1, file->nbytes);
    for (size_t layer = 0; layer < file->count; layer++) {
        const maploc_tensor *tensor = maploc_find(model, sample_name_of(layer).text);
        void *values = read_bytes(tensor->data, device, tensor->nbytes);
        assert_sample_window(file, layer, 0, 0, tensor, values);
        free(values);
    }
    maploc_close(model);
}

static void check_all(sample file, rule last) {
    sample_make(&file);
    for (int i = 0; i < TARGET_COUNT; i++)
        for (rule applied = AS_SAVED; applied <= last; applied++) check(&file, target(i), applied);
    sample_close(&file);
}

static void large_tensors_are_cut_into_ranges(void **state) {
    check_all((sample){SAMPLE_ZIP, .count = 2, .rows = 131, .columns = 10001}, LEFT_COLUMNS);
    check_all((sample){SAMPLE_SAFETENSORS, .count = 1, .rows = 262, .columns = 10001}, AS_SAVED);
}

static void small_tensors_are_joined_into_ranges(void **state) {
    check_all((sample){SAMPLE_ZIP, .count = 260, .rows = 100, .columns = 101}, CAST);
}

static void deflated_records_are_read_in_ranges(void **state) {
    sample file = {SAMPLE_DEFLATED, .count = 1, .rows = 100, .columns = 10001};
    sample_make(&file);
    maploc_error error;
    remote store = {.file = &file, .reached_depth = true}; /* one thread follows a deflate stream */
    maploc_checkpoint *model = load_from(&store, maploc_cpu(), NULL, &error);
    assert_made(model, error);
    assert_in_range(store.reads, 1, file.nbytes / RANGE + 1);
    const maploc_tensor *tensor = maploc_tensor_at(model, 0);
    assert_sample_window(&file, 0, 0, 0, tensor, tensor->data);
    maploc_close(model);
    sample_close(&file);
}

static void a_failure_ends_the_reads_that_wait(void **state) {
    sample file = {SAMPLE_SAFETENSORS, .count = 1, .rows = 262, .columns = 10001};
    sample_make(&file);
    maploc_error error;
    assert_null(load_from(&(remote){.file = &file, .fails = true}, maploc_cpu(), NULL, &error));
    assert_error(error, MAPLOC_ERROR_IO, "lost");
    sample_close(&file);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        target_case(large_tensors_are_cut_into_ranges),
        target_case(small_tensors_are_joined_into_ranges),
        target_case(deflated_records_are_read_in_ranges),
        target_case(a_failure_ends_the_reads_that_wait),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
