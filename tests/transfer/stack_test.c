/* The library's threads have the stack that they and the caller's callbacks need, also where the
 * default is tiny, as `ulimit -s 64` makes it. */
#include "support/sample.h"
#include "transfer/targets.h"

#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

static pthread_t caller;
static atomic_int reads_elsewhere;
static atomic_bool loading;

__attribute__((noinline)) static void use_a_mebibyte_of_stack(void) {
    volatile char stack[1 << 20];
    for (size_t at = sizeof stack; at > 0; at -= 1024) stack[at - 1] = 1;
}

/* The calling thread holds back, so that another has to read. */
static int64_t read_greedily(void *buffer, size_t nbytes, uint64_t offset, void *file) {
    if (!pthread_equal(pthread_self(), caller)) {
        use_a_mebibyte_of_stack();
        reads_elsewhere++;
    }
    for (int i = 0; i < 5000 && loading && reads_elsewhere == 0; i++) usleep(1000);
    return pread(((sample *)file)->descriptor, buffer, nbytes, (off_t)offset);
}

static void a_tiny_default_stack_is_not_taken(void **state) {
    pthread_attr_t tiny;
    assert_int_equal(pthread_attr_init(&tiny), 0);
    if (pthread_attr_setstacksize(&tiny, 64 << 10) != 0)
        assert_int_equal(pthread_attr_setstacksize(&tiny, 128 << 10), 0); /* the least on Arm */
    assert_int_equal(pthread_setattr_default_np(&tiny), 0);
    pthread_attr_destroy(&tiny);

    caller = pthread_self();
    sample file = {SAMPLE_ZIP, .count = 2, .rows = 1024, .columns = 1024};
    sample_make(&file);
    maploc_error error;
    maploc_reader reader = {sizeof reader, "sample", file.nbytes, read_greedily, NULL, &file};
    maploc_options options = {sizeof options, .threads = 2};
    maploc_index *index = maploc_open_reader(&reader, &options, &error);
    loading = true;
    for (int i = 0; i < TARGET_COUNT; i++) {
        reads_elsewhere = 0;
        maploc_checkpoint *model =
            maploc_load_index(index, maploc_map_device(target(i)), &options, &error);
        assert_made(model, error);
        assert_true(reads_elsewhere > 0);
        maploc_close(model);
    }
    maploc_index_close(index);
    sample_close(&file);
}

int main(void) {
    const struct CMUnitTest tests[] = {target_case(a_tiny_default_stack_is_not_taken)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
