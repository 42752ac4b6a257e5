/* A pickle that is run beside the reading of the directory gives what it gives afterwards. */
#include "format/early_pickle.h"
#include "format/laid_out.h"
#include "source/zip_header.h"

static const laid_out LARGE = {.count = 4100, .length = 512};

static int lay_out_large(void **state) {
    static bytes file;
    file = lay_out(LARGE);
    *state = &file;
    return 0;
}

static int free_large(void **state) {
    free(((bytes *)*state)->data);
    return 0;
}

static bytes pickle_in(bytes file) {
    const unsigned char *header = (unsigned char *)file.data;
    return (bytes){file.data + ml_zip_header_bytes(header), ml_little_endian(header + 22, 4)};
}

/* Whether the graph is taken for `found`, by a reader that has `left` values to spend. */
static bool is_taken(bytes file, uint32_t threads, bytes found, uint64_t left) {
    ml_source source = {.memory = (unsigned char *)file.data, .size = file.size};
    ml_reading reading = {.options = &(maploc_options){.threads = threads}};
    ml_limits_set(&reading.limits, reading.options, file.size);
    ml_early_pickle early = {0};
    ml_early_pickle_start(&early, &reading, &(ml_input){.source = &source, .head = file.data});
    uint64_t before = reading.limits.most[ML_LIMIT_VALUES] - left;
    reading.limits.spent[ML_LIMIT_VALUES] = before;
    ml_rebuild rebuild = {.reading = &reading};
    bool taken = ml_early_pickle_take(&early, &rebuild, found.data, found.size) != NULL;
    assert_int_equal(reading.limits.spent[ML_LIMIT_VALUES] > before, taken);
    ml_rebuild_free(&rebuild);
    ml_early_pickle_free(&early);
    return taken;
}

static void only_the_same_bytes_within_the_limit_are_taken(void **state) {
    bytes file = *(bytes *)*state, pickle = pickle_in(file), other = {0};
    uint64_t plenty = 100 * LARGE.count;
    assert_true(is_taken(file, 2, pickle, plenty));
    assert_false(is_taken(file, 1, pickle, plenty));
    assert_false(is_taken(file, 2, pickle, LARGE.count));
    assert_false(is_taken(file, 2, (bytes){pickle.data, pickle.size - 1}, plenty));
    bytes_add(&other, pickle.data, pickle.size);
    other.data[3] = 'x';
    assert_false(is_taken(file, 2, other, plenty));
    free(other.data);
}

static void it_loads(void **state) {
    const bytes *file = *state;
    maploc_error error;
    maploc_options options = {.size = sizeof options, .threads = 2};
    maploc_index *index = maploc_open_memory(file->data, file->size, &options, &error);
    assert_made(index, error);
    maploc_checkpoint *model = maploc_load_index(index, maploc_map_string("cpu"), NULL, &error);
    assert_made(model, error);
    assert_laid_out(model, LARGE, 0);
    maploc_close(model);
    maploc_index_close(index);
}

static void assert_refused_alike(bytes file, maploc_options options, maploc_status expected) {
    maploc_error errors[2];
    options.size = sizeof options;
    for (options.threads = 1; options.threads <= 2; options.threads++)
        assert_null(
            maploc_open_memory(file.data, file.size, &options, &errors[options.threads - 1]));
    assert_int_equal(errors[1].code, expected);
    assert_string_equal(errors[1].message, errors[0].message);
}

static void errors_are_those_of_one_thread(void **state) {
    bytes file = *(bytes *)*state, pickle = pickle_in(file);
    assert_refused_alike(file, (maploc_options){.max_values = LARGE.count}, MAPLOC_ERROR_LIMIT);
    assert_refused_alike(file, (maploc_options){.max_pickle_bytes = 100}, MAPLOC_ERROR_LIMIT);
    pickle.data[3] = 'x'; /* in a key, so it still runs */
    assert_refused_alike(file, (maploc_options){0}, MAPLOC_ERROR_CHECKSUM);
    pickle.data[3] = 'w';
    pickle.data[0] = '\xff';
    assert_refused_alike(file, (maploc_options){.verify = MAPLOC_VERIFY_OFF}, MAPLOC_ERROR_CORRUPT);
    pickle.data[0] = '}';
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_same_bytes_within_the_limit_are_taken),
        cmocka_unit_test(it_loads),
        cmocka_unit_test(errors_are_those_of_one_thread),
    };
    return cmocka_run_group_tests(tests, lay_out_large, free_large);
}
