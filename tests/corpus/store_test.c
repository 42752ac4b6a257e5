/* A store of the user's. It serves "bucket:PATH" from the test's folder, without descriptors. */
#include "scratch.h"
#include "source/store.h"
#include "support/sample.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define PREFIX "bucket:"
#define LOCAL (maploc_local_store())

static struct {
    atomic_int opens, open_now, reads, releases;
    _Atomic uint64_t bytes_read;
    int most_open;                            /* 0 for no limit */
    bool (*before_read)(maploc_store_call *); /* false fails the read */
    const char *refusal;                      /* of every open and list */
} bucket;

static maploc_status open_object(const char *path, maploc_store_file *file, maploc_store_call *call,
                                 void *user) {
    if (bucket.refusal) return maploc_store_fail(call, MAPLOC_ERROR_IO, EACCES, bucket.refusal);
    if (++bucket.open_now > bucket.most_open && bucket.most_open) {
        bucket.open_now--;
        return maploc_store_fail(call, MAPLOC_ERROR_IO, EMFILE, NULL);
    }
    maploc_status status = LOCAL->open(path + strlen(PREFIX), file, call, NULL);
    if (status != MAPLOC_OK) {
        bucket.open_now--;
        return status;
    }
    bucket.opens++;
    maploc_store_warn(call, "no \x1b ranges: %s");
    file->handle = memcpy(malloc(sizeof *file), file, sizeof *file);
    file->descriptor = -1;
    return MAPLOC_OK;
}

static maploc_status read_object(const maploc_store_file *file, void *buffer, size_t nbytes,
                                 uint64_t offset, maploc_store_call *call, void *user) {
    bucket.reads++;
    bucket.bytes_read += nbytes;
    if (bucket.before_read && !bucket.before_read(call)) return MAPLOC_ERROR_MISMATCH;
    return LOCAL->read(file->handle, buffer, nbytes, offset, call, NULL);
}

static void close_object(const maploc_store_file *file, void *user) {
    LOCAL->close(file->handle, NULL);
    free(file->handle);
    bucket.open_now--;
}

static maploc_status list_objects(const char *folder, maploc_store_call *call, void *user) {
    if (bucket.refusal) return maploc_store_fail(call, MAPLOC_ERROR_IO, 0, bucket.refusal);
    assert_int_equal(maploc_store_add_name(call, "../model.safetensors", false), MAPLOC_OK);
    return LOCAL->list(folder + strlen(PREFIX), call, NULL);
}

static void release_bucket(void *user) {
    assert_ptr_equal(user, &bucket);
    assert_int_equal(bucket.open_now, 0);
    bucket.releases++;
}

static maploc_store new_store(void) {
    memset(&bucket, 0, sizeof bucket);
    return (maploc_store){.size = sizeof(maploc_store),
                          .user = &bucket,
                          .open = open_object,
                          .read = read_object,
                          .close = close_object,
                          .list = list_objects,
                          .release = release_bucket};
}

static maploc_index *must_open(const maploc_store *store, const char *path) {
    maploc_error error;
    maploc_index *index = maploc_open_store(store, path, NULL, &error);
    assert_made(index, error);
    return index;
}

static void put_model(void) {
    assert_int_equal(mkdir("m", 0700), 0);
    put_scalars("m/one", "a", 1);
    put_scalars("m/two", "b", 2);
    put_json("m/model.index.json", "{'weight_map': {'a': 'one', 'b': 'two'}}");
}

static void shards_and_folders_come_from_a_store(void **state) {
    put_model();
    const char *const paths[] = {PREFIX "m", PREFIX "m/", PREFIX "m/model.index.json"};
    for (int i = 0; i < 3; i++) {
        maploc_error error;
        maploc_store store = new_store();
        bucket.most_open = i;
        maploc_index *index = must_open(&store, paths[i]);
        maploc_options options = {sizeof options, .mmap = true};
        maploc_plan *plan = maploc_plan_new(index, maploc_map_none(), &options, &error);
        maploc_index_close(index);
        maploc_checkpoint *model = maploc_carry_out(plan, &error);
        assert_made(model, error);
        assert_int_equal(bucket.releases, 0);
        maploc_plan_free(plan);
        assert_int_equal(bucket.releases, 1);
        assert_true(bucket.most_open == 1 ? bucket.opens > 3 : bucket.opens == 3);
        assert_int_equal(scalar(model, "a"), 1);
        assert_int_equal(scalar(model, "b"), 2);
        assert_non_null(maploc_find(model, "a")->unmapped_reason);
        maploc_close(model);
    }
}

static bool give_a_reason(maploc_store_call *call) {
    maploc_store_fail(call, MAPLOC_ERROR_MISMATCH, 0, "412: the %s changed\n");
    return false;
}

static bool give_no_reason(maploc_store_call *call) {
    return false;
}

static void errors_come_in_the_stores_words(void **state) {
    put_model();
    maploc_error error;
    maploc_store store = new_store();
    maploc_index *index = must_open(&store, PREFIX "m");
    bucket.before_read = give_a_reason;
    assert_null(maploc_load_index(index, maploc_map_none(), NULL, &error));
    assert_error(error, MAPLOC_ERROR_MISMATCH, PREFIX "m/", "tensor", "412: the %s changed");
    assert_null(strchr(error.message, '\n'));
    bucket.before_read = give_no_reason;
    assert_null(maploc_load_index(index, maploc_map_none(), NULL, &error));
    assert_error(error, MAPLOC_ERROR_MISMATCH, "cannot read");
    maploc_index_close(index);

    bucket.refusal = "403: expired";
    assert_null(maploc_open_store(&store, PREFIX "m/", NULL, &error));
    assert_error(error, MAPLOC_ERROR_IO, PREFIX "m/: 403: expired");
    assert_null(maploc_open_store(&store, PREFIX "m/one", NULL, &error));
    assert_error(error, MAPLOC_ERROR_IO, PREFIX "m/one: 403: expired");
    assert_int_equal(error.system_error, EACCES);
    store.list = NULL;
    assert_null(maploc_open_store(&store, PREFIX "m/", NULL, &error));
    assert_error(error, MAPLOC_ERROR_UNSUPPORTED, "cannot list", "path of the checkpoint");
    assert_int_equal(bucket.releases, 4);
}

static void a_warning_is_kept_once_and_as_text(void **state) {
    put_model();
    maploc_error error;
    maploc_store store = new_store();
    maploc_index *index = must_open(&store, PREFIX "m");
    maploc_report *report = maploc_store_warnings(index, &error);
    maploc_index_close(index);
    assert_int_equal(maploc_report_count(report), 1);
    const maploc_finding *warning = maploc_report_at(report, 0);
    assert_string_equal(maploc_finding_kind_name(warning->kind), "store");
    assert_int_equal(warning->severity, MAPLOC_WARNING);
    assert_true(strstr(warning->message, "ranges: %s") && !strchr(warning->message, '\x1b'));
    maploc_report_free(report);
}

static void a_malformed_store_is_refused(void **state) {
    maploc_error error;
    maploc_store store = new_store();
    assert_null(maploc_open_store(NULL, "", NULL, &error));
    assert_error(error, MAPLOC_ERROR_ARGUMENT, "store is NULL");
    assert_null(maploc_open_store(&store, NULL, NULL, &error));
    assert_error(error, MAPLOC_ERROR_ARGUMENT, "path is NULL");
    store.read = NULL;
    assert_null(maploc_open_store(&store, "", NULL, &error));
    assert_error(error, MAPLOC_ERROR_ARGUMENT, "read function");
    store.size = 8;
    assert_null(maploc_open_store(&store, "", NULL, &error));
    assert_error(error, MAPLOC_ERROR_ARGUMENT, "maploc_store.size");
    assert_int_equal(bucket.releases, 2);
}

static maploc_index *open_sample(const maploc_store *store, sample *file) {
    char path[64];
    sample_make(file);
    snprintf(path, sizeof path, PREFIX "%s", file->path);
    return must_open(store, path);
}

static void opening_takes_few_reads_where_large_ones_are_preferred(void **state) {
    for (sample_format format = SAMPLE_SAFETENSORS; format <= SAMPLE_ZIP; format++) {
        for (size_t count = 1; count <= 4000; count *= 4000) {
            sample file = {format, .count = count, .rows = 16, .columns = 32};
            maploc_store store = new_store();
            store.read_bytes = 8 << 20;
            maploc_index *index = open_sample(&store, &file);
            /* This zip is not laid out as PyTorch does, so each entry's header has to be read. */
            assert_in_range(bucket.reads, 1, count == 1 ? 1 : format == SAMPLE_ZIP ? 8 : 2);
            if (format != SAMPLE_ZIP) assert_in_range(bucket.bytes_read, 1, 1 << 20);
            maploc_error error;
            maploc_checkpoint *model = maploc_load_index(index, maploc_map_none(), NULL, &error);
            assert_made(model, error);
            for (size_t i = 0; i < count; i++) {
                const maploc_tensor *tensor = maploc_find(model, sample_name_of(i).text);
                assert_sample_window(&file, i, 0, 0, tensor, tensor->data);
            }
            maploc_close(model);
            maploc_index_close(index);
            sample_close(&file);
        }
    }
}

static atomic_int waiting, gave_up;
static pthread_t caller;

static bool wait_for_a_retry(maploc_store_call *call) {
    waiting++;
    gave_up += !maploc_store_wait(call, 20000);
    return false;
}

static bool fail_while_another_waits(maploc_store_call *call) {
    static atomic_int calls;
    if (calls++ == 0) return wait_for_a_retry(call);
    while (waiting == 0) usleep(1000);
    return give_a_reason(call);
}

static void a_store_that_waits_learns_of_a_failure_elsewhere(void **state) {
    put_model();
    maploc_store store = new_store();
    store.concurrency = 2;
    maploc_index *index = must_open(&store, PREFIX "m");
    bucket.before_read = fail_while_another_waits;
    waiting = gave_up = 0;
    maploc_error error;
    assert_null(maploc_load_index(index, maploc_map_none(), NULL, &error));
    assert_error(error, MAPLOC_ERROR_MISMATCH, "412");
    assert_int_equal(gave_up, 1);
    maploc_index_close(index);
}

static bool only_workers_wait(maploc_store_call *call) {
    if (!pthread_equal(pthread_self(), caller)) return wait_for_a_retry(call);
    while (waiting == 0) usleep(1000);
    return true;
}

/* Only a report that repeats the one before cancels. */
static maploc_status cancel_when_stuck(uint64_t done, uint64_t total, void *before) {
    assert_true(pthread_equal(pthread_self(), caller));
    bool stuck = done == *(uint64_t *)before;
    *(uint64_t *)before = done;
    return stuck && waiting ? MAPLOC_ERROR_CANCELLED : MAPLOC_OK;
}

static void a_store_that_waits_learns_of_a_cancel(void **state) {
    put_model();
    caller = pthread_self();
    for (int way = 0; way < 3; way++) {
        sample file = {SAMPLE_DEFLATED, .count = 1, .rows = 16, .columns = 32};
        maploc_store store = new_store();
        store.concurrency = way == 1 ? 2 : 1;
        maploc_index *index = way < 2 ? must_open(&store, PREFIX "m") : open_sample(&store, &file);
        bucket.before_read = way == 1 ? only_workers_wait : wait_for_a_retry;
        waiting = gave_up = 0;
        maploc_error error;
        maploc_options options = {sizeof options, .progress = cancel_when_stuck,
                                  .progress_user = &(uint64_t){UINT64_MAX}};
        assert_null(maploc_load_index(index, maploc_map_none(), &options, &error));
        assert_error(error, MAPLOC_ERROR_CANCELLED, "progress callback");
        assert_int_equal(gave_up, 1);
        maploc_index_close(index);
        if (way == 2) sample_close(&file);
    }
}

static void *read_deferred(void *source) {
    char byte;
    maploc_error error;
    return ml_source_read(source, &byte, 1, 3, &error) == MAPLOC_OK && byte == 'd' ? source : NULL;
}

static void a_deferred_file_is_opened_once_by_whoever_needs_it(void **state) {
    assert_int_equal(mkdir("m", 0700), 0);
    put_json("m/first", "");
    put_json("m/rank", "abcde");
    maploc_error error;
    maploc_store table = new_store();
    ml_store *store;
    ml_source *first, *fits, *too_short, *missing;
    assert_ok(ml_store_new(&table, &store, &error), error);
    assert_ok(ml_source_open(store, PREFIX "m/first", &first, &error), error);
    ml_store_release(store);
    assert_ok(ml_source_defer_beside(first, "rank", 4, &fits, &error), error);
    assert_ok(ml_source_defer_beside(first, "rank", 6, &too_short, &error), error);
    assert_ok(ml_source_defer_beside(first, "gone", 1, &missing, &error), error);
    assert_ok(ml_source_confirm(missing, &error), error);
    assert_int_equal(bucket.opens, 1);

    pthread_t threads[8];
    for (size_t i = 0; i < 8; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, read_deferred, fits), 0);
    for (size_t i = 0; i < 8; i++) {
        void *result;
        assert_int_equal(pthread_join(threads[i], &result), 0);
        assert_non_null(result);
    }
    assert_int_equal(bucket.opens, 2);
    ml_source_reach(too_short, &error);
    assert_error(error, MAPLOC_ERROR_CORRUPT, "m/rank", "has 5 bytes and needs at least 6");
    ml_source_reach(missing, &error);
    assert_error(error, MAPLOC_ERROR_IO, "m/gone");
    ml_source *all[] = {first, fits, too_short, missing};
    for (size_t i = 0; i < 4; i++) ml_source_close(all[i]);
    assert_int_equal(bucket.releases, 1);
}

static int64_t interrupt_for_ever(void *buffer, size_t nbytes, uint64_t offset, void *calls) {
    return ++*(int *)calls < 1000000 ? -EINTR : -EIO;
}

static void a_reader_is_not_retried_for_ever(void **state) {
    int calls = 0;
    maploc_error error;
    maploc_reader reader = {sizeof reader, "restless", 100, interrupt_for_ever, NULL, &calls};
    assert_null(maploc_open_reader(&reader, NULL, &error));
    assert_error(error, MAPLOC_ERROR_IO, "restless", "times in a row");
    assert_int_equal(error.system_error, EINTR);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(shards_and_folders_come_from_a_store),
        scratch_test(errors_come_in_the_stores_words),
        scratch_test(a_warning_is_kept_once_and_as_text),
        scratch_test(a_malformed_store_is_refused),
        scratch_test(opening_takes_few_reads_where_large_ones_are_preferred),
        scratch_test(a_store_that_waits_learns_of_a_failure_elsewhere),
        scratch_test(a_store_that_waits_learns_of_a_cancel),
        scratch_test(a_deferred_file_is_opened_once_by_whoever_needs_it),
        scratch_test(a_reader_is_not_retried_for_ever),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
