/* Results that overlap in the file share their reads. */
#include "base/checked.h"
#include "support/sample.h"
#include "transfer/targets.h"

#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

enum {
    ROWS = 150,
    COLUMNS = 9000, /* so that a third leaves gaps that are worth skipping */
    THIRD = COLUMNS / 3,
    RANGE = 1 << 20
};

#define SAVED "layers.0.weight"

static sample files[] = {{SAMPLE_ZIP, .count = 1, .rows = ROWS, .columns = COLUMNS},
                         {SAMPLE_DEFLATED, .count = 1, .rows = ROWS, .columns = COLUMNS}};
static atomic_ullong bytes_read, reads;

static int make_files(void **state) {
    for (size_t i = 0; i < ML_COUNT_OF(files); i++) sample_make(&files[i]);
    return 0;
}

static int close_files(void **state) {
    for (size_t i = 0; i < ML_COUNT_OF(files); i++) sample_close(&files[i]);
    return 0;
}

static maploc_status open_file(const char *path, maploc_store_file *file, maploc_store_call *call,
                               void *user) {
    file->nbytes = ((sample *)user)->nbytes;
    return MAPLOC_OK;
}

static maploc_status read_file(const maploc_store_file *file, void *buffer, size_t nbytes,
                               uint64_t offset, maploc_store_call *call, void *user) {
    bytes_read += nbytes;
    reads++;
    ssize_t got = pread(((sample *)user)->descriptor, buffer, nbytes, (off_t)offset);
    return got == (ssize_t)nbytes ? MAPLOC_OK : MAPLOC_ERROR_IO;
}

typedef enum way {
    BY_TASKS,
    BY_RANGES,
    INFLATED,
    DIRECT, /* of which the bytes are not counted */
    WAYS
} way;

static maploc_status note_total(uint64_t done, uint64_t total, void *noted) {
    *(uint64_t *)noted = total;
    return MAPLOC_OK;
}

/* Requires that no more than this many of the columns are read. */
static maploc_checkpoint *load_columns(way how, maploc_device device, maploc_policy *owned,
                                       size_t columns) {
    sample *file = &files[how == INFLATED];
    const maploc_store store = {sizeof store, file, open_file, read_file,
                                .read_bytes = how == BY_RANGES ? RANGE : 0};
    uint64_t total = 0;
    maploc_options options = {
        sizeof options,         .policy = owned,
        .threads = 3,           .read_mode = how == DIRECT ? MAPLOC_READ_DIRECT : MAPLOC_READ_AUTO,
        .progress = note_total, .progress_user = &total};
    maploc_error error;
    maploc_index *index = how == DIRECT ? maploc_open(file->path, &options, &error)
                                        : maploc_open_store(&store, "model", &options, &error);
    assert_made(index, error);
    bytes_read = reads = 0;
    maploc_checkpoint *model =
        maploc_load_index(index, maploc_map_device(device), &options, &error);
    assert_made(model, error);
    maploc_index_close(index);
    maploc_policy_free(owned);
    assert_in_range(total, 1, ROWS * columns * sizeof(float));
    assert_in_range(bytes_read, how != DIRECT, file->nbytes * columns / COLUMNS);
    if (how == BY_RANGES) assert_in_range(reads, 1, file->nbytes / (RANGE / 2) + 1);
    return model;
}

static void assert_columns(const maploc_checkpoint *model, const char *name, size_t first,
                           bool transposed) {
    maploc_tensor tensor = *maploc_find(model, name);
    size_t size = maploc_dtype_size(tensor.dtype), columns = tensor.numel / ROWS;
    unsigned char *got = read_bytes(tensor.data, tensor.device, tensor.nbytes),
                  *turned = malloc(tensor.nbytes);
    assert_non_null(turned);
    for (size_t i = 0; transposed && i < tensor.numel; i++)
        memcpy(turned + i * size, got + (i % columns * ROWS + i / columns) * size, size);
    tensor.ndim = 2;
    tensor.shape = (int64_t[]){ROWS, (int64_t)columns};
    assert_sample_window(&files[0], 0, 0, first, &tensor, transposed ? turned : got);
    free(turned);
    free(got);
}

static maploc_policy *split_in_thirds(void) {
    maploc_policy *policy = maploc_policy_new();
    maploc_layout_split(policy, SAVED, (const char *[]){"q", "k", "v"}, NULL, 3, 1, 0);
    return policy;
}

static void a_split_by_columns_reads_its_source_once(void **state) {
    for (int i = 0; i < WAYS * TARGET_COUNT; i++) {
        maploc_policy *policy = split_in_thirds();
        maploc_layout_rearrange(policy, "k", "i o -> o i", NULL, 0, 0);
        maploc_policy_cast(policy, "v", MAPLOC_BFLOAT16, 0);
        maploc_policy_place(policy, "q", target(TARGET_COUNT - 1 - i / WAYS), 0);
        maploc_checkpoint *model = load_columns((way)(i % WAYS), target(i / WAYS), policy, COLUMNS);
        assert_columns(model, "q", 0, false);
        assert_columns(model, "k", THIRD, true);
        assert_columns(model, "v", 2 * (size_t)THIRD, false);
        maploc_close(model);
    }
}

/* On the host each third's lines go past the cache. */
static void columns_are_joined_again(void **state) {
    for (int i = 0; i < 2 * TARGET_COUNT; i++) {
        maploc_policy *policy = split_in_thirds();
        maploc_layout_join(policy, (const char *[]){"q", "k", "v"}, 3, "whole", 1, 0);
        if (i % 2) maploc_policy_cast(policy, "whole", MAPLOC_BFLOAT16, 0);
        maploc_checkpoint *model = load_columns(BY_TASKS, target(i / 2), policy, COLUMNS);
        assert_columns(model, "whole", 0, false);
        maploc_close(model);
    }
}

static void a_source_that_is_used_twice_is_read_once(void **state) {
    for (int i = 0; i < WAYS * TARGET_COUNT; i++) {
        maploc_policy *policy = maploc_policy_new();
        maploc_layout_alias(policy, SAVED, "turned", 0);
        maploc_layout_alias(policy, SAVED, "narrow", 0);
        maploc_layout_rearrange(policy, "turned", "i o -> o i", NULL, 0, 0);
        maploc_policy_cast(policy, "narrow", MAPLOC_BFLOAT16, 0);
        maploc_checkpoint *model = load_columns((way)(i % WAYS), target(i / WAYS), policy, COLUMNS);
        assert_columns(model, SAVED, 0, false);
        assert_columns(model, "narrow", 0, false);
        assert_columns(model, "turned", 0, true);
        maploc_close(model);
    }
}

static void columns_that_nobody_wants_are_not_read(void **state) {
    for (int i = 0; i < TARGET_COUNT; i++) {
        maploc_policy *policy = maploc_policy_new();
        maploc_layout_split(policy, SAVED, (const char *[]){"a", "b", "c"},
                            (int64_t[]){700, 1100, COLUMNS - 1800}, 3, 1, 0);
        maploc_layout_rearrange(policy, "a", "i o -> o i", NULL, 0, 0);
        maploc_layout_rearrange(policy, "b", "i o -> o i", NULL, 0, 0);
        maploc_policy_place(policy, "c", maploc_meta(), 0);
        maploc_checkpoint *model = load_columns(BY_TASKS, target(i), policy, 1801);
        assert_columns(model, "a", 0, true);
        assert_columns(model, "b", 700, true);
        maploc_close(model);
    }
}

static void hundreds_of_single_columns_share_large_reads(void **state) {
    enum {
        VIEWS = 400
    };
    static sample_name names[VIEWS];
    const char *parts[VIEWS];
    int64_t sizes[VIEWS];
    for (size_t i = 0; i < VIEWS; i++) {
        names[i] = sample_name_of(i + 1);
        parts[i] = names[i].text;
        sizes[i] = i + 1 < VIEWS ? 1 : COLUMNS - (VIEWS - 1);
    }
    for (way how = BY_TASKS; how < WAYS; how++) {
        maploc_policy *policy = maploc_policy_new();
        maploc_layout_split(policy, SAVED, parts, sizes, VIEWS, 1, 0);
        maploc_checkpoint *model = load_columns(how, maploc_cpu(), policy, COLUMNS);
        assert_in_range(reads, 0, ROWS);
        for (size_t i = 0; i < VIEWS; i++) assert_columns(model, parts[i], i, false);
        maploc_close(model);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        target_case(a_split_by_columns_reads_its_source_once),
        target_case(columns_are_joined_again),
        target_case(a_source_that_is_used_twice_is_read_once),
        target_case(columns_that_nobody_wants_are_not_read),
        target_case(hundreds_of_single_columns_share_large_reads),
    };
    return cmocka_run_group_tests(tests, make_files, close_files);
}
