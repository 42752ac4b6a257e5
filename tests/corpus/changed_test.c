/* Files that change after they were opened, and more shards than may be open at once. */
#include "scratch.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define assert_changed(result, error, ...)                                                         \
    do {                                                                                           \
        assert_null(result);                                                                       \
        assert_error(error, MAPLOC_ERROR_CORRUPT, "changed since it was opened", __VA_ARGS__);     \
        assert_int_equal((error).system_error, ESTALE);                                            \
    } while (0)

/* So that the next write has another time, however coarse the file system's clock. */
static void make_old(const char *path) {
    const struct timespec long_ago[2] = {{.tv_sec = 1000000000}, {.tv_sec = 1000000000}};
    assert_int_equal(utimensat(AT_FDCWD, path, long_ago, 0), 0);
}

static maploc_index *must_open(const char *path) {
    maploc_error error;
    maploc_index *index = maploc_open(path, NULL, &error);
    assert_made(index, error);
    return index;
}

static void put_model(void) {
    put_scalars("one", "a", 1);
    put_scalars("two", "b", 2);
    put_json("index", "{'weight_map': {'a': 'one', 'b': 'two'}}");
    make_old("two");
}

static void a_file_that_was_written_over_is_an_error(void **state) {
    for (int way = 0; way < 6; way++) {
        put_model();
        int descriptor = open("two", O_RDONLY);
        maploc_index *index =
            way < 4 ? must_open(way < 2 ? "two" : "index") : maploc_open_fd(descriptor, NULL, NULL);
        close(descriptor);
        put_scalars("two", "b", 9);
        maploc_error error;
        maploc_options options = {sizeof options, .mmap = way % 2};
        assert_changed(maploc_load_index(index, maploc_map_none(), &options, &error), error,
                       way < 4 ? "two: " : "descriptor", "rename");
        maploc_index_close(index);
    }
}

static void another_size_is_enough(void **state) {
    put_model();
    maploc_index *index = must_open("two");
    put_scalars("two", "bc", 9);
    make_old("two");
    maploc_error error;
    assert_changed(maploc_load_index(index, maploc_map_none(), NULL, &error), error, "two: ");
    maploc_index_close(index);
}

/* Writes its first byte again. */
static maploc_status write_to(uint64_t done, uint64_t total, void *path) {
    char byte;
    int descriptor = open(path, O_RDWR);
    assert_true(pread(descriptor, &byte, 1, 0) == 1 && pwrite(descriptor, &byte, 1, 0) == 1);
    close(descriptor);
    return MAPLOC_OK;
}

static void a_write_during_the_load_is_an_error(void **state) {
    put_model();
    maploc_error error;
    maploc_options options = {sizeof options, .progress = write_to, .progress_user = "two"};
    assert_changed(maploc_load("index", maploc_map_none(), &options, &error), error, "two: ");
}

static void check_and_remap_notice_too(void **state) {
    static char bytes[1 << 16];
    put_bytes("in.pt", bytes, get_bytes(FIXTURES "/made/scripted.pt", bytes, sizeof bytes));
    make_old("in.pt");
    maploc_index *index = must_open("in.pt");
    maploc_error error;
    maploc_map cpu = maploc_map_string("cpu");
    maploc_options options = {sizeof options, .progress = write_to, .progress_user = "in.pt"};
    assert_changed(maploc_remap(index, "out.pt", cpu, &options, &error), error, "in.pt: ");
    assert_int_equal(access("out.pt", F_OK), -1);
    assert_changed(maploc_check(index, cpu, maploc_cpu(), NULL, &error), error, "in.pt: ");
    assert_changed(maploc_find_devices(index, NULL, &error), error, "in.pt: ");
    maploc_index_close(index);
}

static void renaming_deleting_and_a_new_index_are_harmless(void **state) {
    put_model();
    maploc_index *index = must_open("index");
    put_scalars("new", "b", 9);
    assert_int_equal(rename("new", "two") | unlink("one"), 0);
    put_json("index", "{}");
    maploc_error error;
    maploc_checkpoint *model = maploc_load_index(index, maploc_map_none(), NULL, &error);
    assert_made(model, error);
    assert_int_equal(scalar(model, "a"), 1);
    assert_int_equal(scalar(model, "b"), 2);
    maploc_close(model);
    maploc_index_close(index);
}

/* ---- Near the limit of open files ---- */

enum {
    LARGE = 80 << 10 /* enough for a direct read */
};

static struct rlimit usual;

static void limit_files(rlim_t count) {
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){count, usual.rlim_max}), 0);
}

static int leave_limit(void **state) {
    return setrlimit(RLIMIT_NOFILE, &usual) | leave_scratch(state);
}

/* Shard "0007" has the tensor "7", whose bytes are all 7. */
static void put_shard(int number, int value) {
    static unsigned char data[LARGE];
    char name[16], header[96];
    int nbytes = number % 50 == 49 ? LARGE : 8;
    sprintf(name, "%04d", number);
    sprintf(header, "{'%d':{'dtype':'U8','shape':[%d],'data_offsets':[0,%d]}}", number, nbytes,
            nbytes);
    put_safetensors(name, header, memset(data, value, (size_t)nbytes), (size_t)nbytes);
}

static void put_shards(int count) {
    static char index[1200 * 20];
    char *end = stpcpy(index, "{'weight_map':");
    for (int i = 0; i < count; i++) {
        put_shard(i, i);
        end += sprintf(end, "%c'%d':'%04d'%s", i ? ',' : '{', i, i, i + 1 == count ? "}}" : "");
    }
    put_json("index", index);
}

static void load_shards(const maploc_index *index, int count, maploc_options options) {
    maploc_error error;
    maploc_checkpoint *model = maploc_load_index(index, maploc_map_none(), &options, &error);
    assert_made(model, error);
    assert_int_equal(maploc_tensor_count(model), count);
    for (int i = 0; i < count; i++) {
        const maploc_tensor *tensor = maploc_tensor_at(model, (size_t)i);
        assert_int_equal(((const unsigned char *)tensor->data)[tensor->nbytes - 1], i % 256);
        assert_int_equal(tensor->mapped, options.mmap);
    }
    maploc_close(model);
}

static void more_shards_than_descriptors_load_in_every_way(void **state) {
    put_shards(1200);
    limit_files(1024);
    maploc_index *index = must_open("index"), *second = must_open("index");
    int spare[16];
    for (size_t i = 0; i < 16; i++) assert_true((spare[i] = open("index", O_RDONLY)) >= 0);
    for (size_t i = 0; i < 16; i++) close(spare[i]);
    assert_int_equal(mkdir("elsewhere", 0700) | chdir("elsewhere"), 0);
    load_shards(index, 1200, (maploc_options){.threads = 1});
    load_shards(second, 1200, (maploc_options){.threads = 8});
    load_shards(index, 1200, (maploc_options){.threads = 8, .read_mode = MAPLOC_READ_DIRECT});
    load_shards(index, 1200, (maploc_options){.mmap = true});
    assert_int_equal(chdir(".."), 0);
    maploc_index_close(second);
    maploc_index_close(index);
}

static void threads_take_turns_with_the_last_descriptor(void **state) {
    put_shards(100);
    int lowest = open("index", O_RDONLY);
    close(lowest);
    limit_files((rlim_t)lowest + 1);
    maploc_index *index = must_open("index");
    load_shards(index, 100, (maploc_options){.threads = 8, .read_mode = MAPLOC_READ_DIRECT});
    maploc_index_close(index);
    limit_files((rlim_t)lowest);
    assert_refused("index", MAPLOC_ERROR_IO, "ulimit -n");
}

static void only_shards_near_the_limit_are_closed_and_must_come_back_the_same(void **state) {
    static const char *const reasons[] = {"another file has taken its name", "no longer there",
                                          "written to"};
    limit_files(128);
    for (size_t way = 0; way < 3; way++) {
        put_shards(120);
        make_old("0110");
        maploc_index *index = must_open("index");
        assert_int_equal(unlink("0080"), 0);
        load_shards(index, 120, (maploc_options){0});
        if (way < 2) assert_int_equal(rename("0110", "old"), 0);
        if (way != 1) put_shard(110, 0);
        if (way == 0) make_old("0110");
        maploc_error error;
        assert_changed(maploc_load_index(index, maploc_map_none(), NULL, &error), error, "0110",
                       reasons[way]);
        maploc_index_close(index);
    }
}

#define limited_test(test) cmocka_unit_test_setup_teardown(test, enter_scratch, leave_limit)

int main(void) {
    if (getrlimit(RLIMIT_NOFILE, &usual) != 0) return 1;
    const struct CMUnitTest tests[] = {
        scratch_test(a_file_that_was_written_over_is_an_error),
        scratch_test(another_size_is_enough),
        scratch_test(a_write_during_the_load_is_an_error),
        scratch_test(check_and_remap_notice_too),
        scratch_test(renaming_deleting_and_a_new_index_are_harmless),
        limited_test(more_shards_than_descriptors_load_in_every_way),
        limited_test(threads_take_turns_with_the_last_descriptor),
        limited_test(only_shards_near_the_limit_are_closed_and_must_come_back_the_same),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
