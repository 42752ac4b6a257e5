/* Every fixture, from every kind of source, against PyTorch's answers. */
#include "support/files.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <jansson.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define SUFFIX ".expected.json"

typedef struct fixture {
    char *path;
    json_t *tensors;
    unsigned char *bytes; /* NULL for a model in several files */
    size_t nbytes;
    int closed; /* times that a reader of it was closed */
} fixture;

static const maploc_options mapping = {.size = sizeof(maploc_options), .mmap = true};

static void read_whole(fixture *file) {
    struct stat facts;
    assert_int_equal(stat(file->path, &facts), 0);
    if (S_ISDIR(facts.st_mode) || strstr(file->path, ".index.json")) return;
    file->nbytes = (size_t)facts.st_size;
    file->bytes = malloc(file->nbytes);
    get_bytes(file->path, file->bytes, file->nbytes);
}

static void for_each_fixture(void (*test)(fixture *), bool shards_too) {
    glob_t found;
    size_t tested = 0;
    assert_int_equal(glob(FIXTURES "/*/*" SUFFIX, 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *answers = found.gl_pathv[i];
#ifndef ML_HAVE_ZSTD
        if (strstr(answers, "/dcp-zstd")) continue;
#endif
        json_t *expected = json_load_file(answers, JSON_DECODE_INT_AS_REAL, NULL);
        assert_non_null(expected);
        fixture file = {.path = strndup(answers, strlen(answers) - strlen(SUFFIX)),
                        .tensors = json_object_get(expected, "tensors")};
        if (file.tensors) read_whole(&file);
        if (file.bytes || (file.tensors && shards_too)) {
            test(&file);
            tested++;
        }
        free(file.bytes);
        free(file.path);
        json_decref(expected);
    }
    globfree(&found);
    assert_true(tested >= 50);
}

/* Loads to the CPU, and closes the index. */
static maploc_checkpoint *load(maploc_index *index, const maploc_options *options,
                               maploc_error *error) {
    assert_made(index, *error);
    maploc_checkpoint *model = maploc_load_index(index, maploc_map_string("cpu"), options, error);
    assert_made(model, *error);
    maploc_index_close(index);
    return model;
}

static void check_and_close(const fixture *file, maploc_checkpoint *model) {
    for (size_t i = 0; i < json_array_size(file->tensors); i++) {
        const json_t *wanted = json_array_get(file->tensors, i);
        const char *name = json_string_value(json_object_get(wanted, "name"));
        const char *digest = json_string_value(json_object_get(wanted, "crc32"));
        const maploc_tensor *tensor = maploc_find(model, name);
        uint32_t crc = 0;
        if (!tensor || (digest && (maploc_digest(tensor, &crc, NULL) != MAPLOC_OK ||
                                   crc != strtoul(digest, NULL, 16))))
            fail_msg("%s: '%s' is missing or wrong", file->path, name);
    }
    maploc_close(model);
}

static void from_descriptor(fixture *file) {
    maploc_error error;
    int descriptor = open(file->path, O_RDONLY);
    assert_int_equal(lseek(descriptor, 5, SEEK_SET), 5);
    maploc_index *index = maploc_open_fd(descriptor, NULL, &error);
    assert_int_equal(lseek(descriptor, 0, SEEK_CUR), 5);
    assert_int_equal(close(descriptor), 0);
    check_and_close(file, load(index, NULL, &error));
}

typedef struct feed {
    const fixture *file;
    int ends[2];
} feed;

static void *write_pipe(void *user) {
    const feed *to = user;
    ssize_t written = write(to->ends[1], to->file->bytes, to->file->nbytes);
    close(to->ends[1]);
    return written == (ssize_t)to->file->nbytes ? user : NULL;
}

static void from_pipe(fixture *file) {
    maploc_error error;
    feed to = {.file = file};
    pthread_t writer;
    void *written;
    assert_int_equal(pipe(to.ends), 0);
    assert_int_equal(pthread_create(&writer, NULL, write_pipe, &to), 0);
    maploc_index *index = maploc_open_fd(to.ends[0], NULL, &error);
    assert_int_equal(pthread_join(writer, &written), 0);
    assert_non_null(written);
    close(to.ends[0]);
    check_and_close(file, load(index, &mapping, &error));
}

static void from_memory(fixture *file) {
    maploc_error error;
    maploc_checkpoint *model =
        load(maploc_open_memory(file->bytes, file->nbytes, NULL, &error), NULL, &error);
    memset(file->bytes, 0, file->nbytes);
    check_and_close(file, model);
}

/* Each tensor is mapped or says why it is not. Gives the count of the mapped. */
static size_t count_mapped(const fixture *file, const maploc_checkpoint *model) {
    size_t count = 0;
    for (size_t i = 0; i < maploc_tensor_count(model); i++) {
        const maploc_tensor *tensor = maploc_tensor_at(model, i);
        if (tensor->data && tensor->mapped == (tensor->unmapped_reason != NULL))
            fail_msg("%s: '%s' needs either a mapping or a reason", file->path, tensor->name);
        if (tensor->mapped)
            assert_int_equal((uintptr_t)tensor->data % maploc_dtype_size(tensor->dtype), 0);
        count += tensor->mapped;
    }
    if (strstr(file->path, "/linear.pt") || strstr(file->path, "/dtypes.safetensors"))
        assert_int_equal(count, maploc_tensor_count(model));
    if (strstr(file->path, "/zipped-again.pt") || strstr(file->path, "/big-endian.pt"))
        assert_int_equal(count, 0);
    return count;
}

static void from_memory_without_a_copy(fixture *file) {
    maploc_error error;
    maploc_checkpoint *model =
        load(maploc_open_memory(file->bytes, file->nbytes, NULL, &error), &mapping, &error);
    size_t inside = 0;
    for (size_t i = 0; i < maploc_tensor_count(model); i++)
        inside +=
            (uintptr_t)maploc_tensor_at(model, i)->data - (uintptr_t)file->bytes < file->nbytes;
    assert_int_equal(inside, count_mapped(file, model));
    check_and_close(file, model);
}

static void from_mapped_path(fixture *file) {
    maploc_error error;
    maploc_checkpoint *model = load(maploc_open(file->path, NULL, &error), &mapping, &error);
    count_mapped(file, model);
    check_and_close(file, model);
}

static int64_t read_a_little(void *buffer, size_t nbytes, uint64_t offset, void *user) {
    const fixture *file = user;
    if (file->closed || offset + nbytes > file->nbytes) return -EINVAL;
    size_t count = nbytes < 7 ? nbytes : 7;
    memcpy(buffer, file->bytes + offset, count);
    return (int64_t)count;
}

static void note_close(void *user) {
    ((fixture *)user)->closed++;
}

static void from_reader(fixture *file) {
    maploc_error error;
    maploc_reader reader = {sizeof reader, file->path, file->nbytes,
                            read_a_little, note_close, file};
    check_and_close(file, load(maploc_open_reader(&reader, NULL, &error), &mapping, &error));
    assert_int_equal(file->closed, 1);
}

static void a_descriptor_is_taken_whole_and_left_alone(void **state) {
    for_each_fixture(from_descriptor, false);
}

static void a_pipe_is_read_to_its_end(void **state) {
    for_each_fixture(from_pipe, false);
}

static void tensors_from_memory_are_copies(void **state) {
    for_each_fixture(from_memory, false);
}

static void memory_is_used_in_place_when_asked(void **state) {
    for_each_fixture(from_memory_without_a_copy, false);
}

static void a_path_is_mapped_when_asked(void **state) {
    for_each_fixture(from_mapped_path, true);
}

static void a_reader_may_give_short_reads(void **state) {
    for_each_fixture(from_reader, false);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_descriptor_is_taken_whole_and_left_alone),
        cmocka_unit_test(a_pipe_is_read_to_its_end),
        cmocka_unit_test(tensors_from_memory_are_copies),
        cmocka_unit_test(memory_is_used_in_place_when_asked),
        cmocka_unit_test(a_path_is_mapped_when_asked),
        cmocka_unit_test(a_reader_may_give_short_reads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
