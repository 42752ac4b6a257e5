/* Forking while another thread opens a zip archive. */
#include "format/laid_out.h"
#include "support/sanitizers.h"

#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    FORKS = 20,
    HUNG_AFTER_SECONDS = 20
};

static atomic_bool stop;

static bool opens(const bytes *file) {
    maploc_index *index = maploc_open_memory(file->data, file->size, NULL, NULL);
    maploc_index_close(index);
    return index != NULL;
}

static void *keep_opening(void *file) {
    while (!stop && opens(file)) continue;
    return NULL;
}

static bool child_opens(const bytes *file) {
    pid_t child = fork();
    if (child == 0) {
        alarm(HUNG_AFTER_SECONDS);
        _exit(!opens(file));
    }
    int status;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

static void a_child_can_open_an_archive(void **state) {
#if THREAD_SANITIZER || ML_ADDRESS_SANITIZER
    skip(); /* the sanitizers' own allocators can be left locked by a fork */
#endif
    unsetenv("TZ"); /* so that mktime holds its lock for long */
    bytes busy = lay_out((laid_out){.count = 1000, .length = 1});
    bytes small = lay_out((laid_out){.count = 1, .length = 1});
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, keep_opening, &busy), 0);
    int forks = 0;
    while (forks < FORKS && child_opens(&small)) forks++;
    stop = true;
    pthread_join(thread, NULL);
    assert_int_equal(forks, FORKS);
    free(busy.data);
    free(small.data);
}

static int64_t read_and_fork(void *buffer, size_t nbytes, uint64_t offset, void *user) {
    const bytes *file = user;
    pid_t child = fork();
    if (child == 0) _exit(0);
    waitpid(child, NULL, 0);
    memcpy(buffer, file->data + offset, nbytes);
    return (int64_t)nbytes;
}

/* The byte after its end has libzip read the directory whole, and that is so large that libzip asks
 * for more while it opens it. */
static void a_reader_may_fork(void **state) {
    bytes file = lay_out((laid_out){.count = 2000, .length = 1});
    bytes_add(&file, "x", 1);
    maploc_reader reader = {
        .size = sizeof reader, .nbytes = file.size, .read = read_and_fork, .user = &file};
    maploc_error error;
    alarm(HUNG_AFTER_SECONDS);
    maploc_index *index = maploc_open_reader(&reader, NULL, &error);
    alarm(0);
    assert_made(index, error);
    maploc_index_close(index);
    free(file.data);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_child_can_open_an_archive),
        cmocka_unit_test(a_reader_may_fork),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
