/* A directory that libzip is given in batches reads as it does whole, damaged or not. */
#include "format/laid_out.h"
#include "format/zip/batch.h"
#include "format/zip/directory.h"

static const laid_out SEVERAL_BATCHES = {.count = 600, .length = 1};

static unsigned char *end_of(bytes file) {
    return (unsigned char *)file.data + file.size - ML_ZIP_END_BYTES;
}

static ml_zip_place place_of(bytes file) {
    ml_zip_place place;
    assert_true(ml_zip_get_place(end_of(file), file.size - ML_ZIP_END_BYTES, &place));
    return place;
}

/* The directory's last header. */
static char *last_header(bytes file) {
    char *at = (char *)end_of(file);
    while (memcmp(at, ML_ZIP_DIRECTORY_MARK, 4) != 0) at--;
    return at;
}

static maploc_status read_directory(bytes file, ml_zip_directory *directory) {
    ml_source source = {.memory = (unsigned char *)file.data, .size = file.size};
    *directory = (ml_zip_directory){0};
    return ml_zip_read_directory(&(ml_lookahead){.source = &source}, directory, &(maploc_error){0});
}

/* With a byte after its end, a file is given to libzip whole. */
static maploc_status assert_reads_as_whole(bytes file) {
    bytes longer = {0};
    bytes_add(&longer, file.data, file.size);
    bytes_add(&longer, "x", 1);
    ml_zip_directory batched, whole;
    maploc_status status = read_directory(longer, &whole);
    assert_int_equal(read_directory(file, &batched), status);
    if (status == MAPLOC_OK) assert_int_equal(batched.count, whole.count);
    for (size_t i = 0; status == MAPLOC_OK && i < whole.count; i++) {
        const ml_zip_entry *a = &batched.entries[i], *b = &whole.entries[i];
        assert_string_equal(a->name, b->name);
        assert_true(a->header == b->header && a->size == b->size && a->crc == b->crc &&
                    a->stored_size == b->stored_size && a->method == b->method &&
                    a->encrypted == b->encrypted);
    }
    ml_arena_free(&batched.arena);
    ml_arena_free(&whole.arena);
    free(longer.data);
    return status;
}

static void a_sound_directory_reads_the_same(void **state) {
    bytes file = lay_out(SEVERAL_BATCHES);
    ml_zip_place place = place_of(file);
    assert_int_equal(place.count, SEVERAL_BATCHES.count + 6);
    assert_true(place.nbytes > (size_t)2 * ML_ZIP_BATCH_BYTES);
    assert_int_equal(assert_reads_as_whole(file), MAPLOC_OK);
    free(file.data);
}

static void each_damaged_byte_of_the_last_header_and_the_end_reads_the_same(void **state) {
    bytes file = lay_out((laid_out){.count = 300, .length = 1});
    size_t refused = 0, tried = 0;
    /* The last two are the length of the comment, which the added byte would then be. */
    for (char *at = last_header(file); at < file.data + file.size - 2; at++, tried++) {
        *at ^= 1;
        refused += assert_reads_as_whole(file) != MAPLOC_OK;
        *at ^= 1;
    }
    assert_in_range(refused, 1, tried - 1);
    free(file.data);
}

static void a_wrong_count_is_refused(void **state) {
    bytes file = lay_out(SEVERAL_BATCHES);
    ml_zip_place place = place_of(file);
    const uint64_t counts[] = {0, 1, place.count - 1, place.count + 1, UINT32_MAX};
    for (size_t i = 0; i < ML_COUNT_OF(counts); i++) {
        ml_zip_set_place(end_of(file), (ml_zip_place){place.start, place.nbytes, counts[i]});
        assert_int_not_equal(assert_reads_as_whole(file), MAPLOC_OK);
    }
    free(file.data);
}

static void a_header_may_be_longer_than_a_batch(void **state) {
    bytes file = lay_out(SEVERAL_BATCHES), longer = {0};
    ml_zip_place place = place_of(file);
    last_header(file)[33] = ML_ZIP_BATCH_BYTES >> 8; /* the length of its comment */
    place.nbytes += ML_ZIP_BATCH_BYTES;
    ml_zip_set_place(end_of(file), place);
    bytes_add(&longer, file.data, file.size - ML_ZIP_END_BYTES);
    bytes_repeat(&longer, "c", ML_ZIP_BATCH_BYTES);
    bytes_add(&longer, (char *)end_of(file), ML_ZIP_END_BYTES);
    assert_int_equal(assert_reads_as_whole(longer), MAPLOC_OK);
    free(longer.data);
    free(file.data);
}

static void a_crc_may_spell_the_mark_of_the_end(void **state) {
    static const unsigned char crc_and_size[8] = {'P', 'K', 5, 6};
    bytes file = lay_out((laid_out){.count = 2000, .length = 1});
    memcpy(file.data + place_of(file).start + 16, crc_and_size, sizeof crc_and_size);
    assert_int_equal(assert_reads_as_whole(file), MAPLOC_OK);
    free(file.data);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sound_directory_reads_the_same),
        cmocka_unit_test(each_damaged_byte_of_the_last_header_and_the_end_reads_the_same),
        cmocka_unit_test(a_wrong_count_is_refused),
        cmocka_unit_test(a_header_may_be_longer_than_a_batch),
        cmocka_unit_test(a_crc_may_spell_the_mark_of_the_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
