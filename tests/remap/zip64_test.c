/* The zip writer past 4 GiB and 65,535 entries, read back by libzip. Its output is a sparse file:
 * the suite stands in for write(), and seeks over runs of zeros. */
#include "base/checked.h"
#include "remap/support.h"
#include "write/zip_writer.h"

#include <unistd.h>
#include <zip.h>

static char zeros[16 * ML_MIB];

ssize_t __real_write(int file, const void *data, size_t nbytes);

ssize_t __wrap_write(int file, const void *data, size_t nbytes) {
    if (data != zeros) return __real_write(file, data, nbytes);
    return lseek(file, (off_t)nbytes, SEEK_CUR) < 0 ? -1 : (ssize_t)nbytes;
}

static ml_zip_writer begin(void) {
    ml_zip_writer writer = {.alignment = 64};
    maploc_error error;
    assert_ok(ml_output_open("out.pt", &writer.output, &error), error);
    return writer;
}

/* Gives the bytes of the data descriptor. */
static uint64_t add(ml_zip_writer *writer, const char *name, const char *data, uint64_t size,
                    uint32_t crc) {
    maploc_error error;
    ml_record record = {.size = size, .stored_size = size, .crc = crc};
    assert_ok(ml_zip_begin_entry(writer, "a", name, &record, &error), error);
    assert_int_equal(ml_output_size(writer->output) % 64, 0);
    for (uint64_t done = 0; done < size; done += sizeof zeros)
        assert_ok(ml_output_write(writer->output, data, ml_min(size - done, sizeof zeros), &error),
                  error);
    uint64_t end = ml_output_size(writer->output);
    assert_ok(ml_zip_end_entry(writer, &error), error);
    return ml_output_size(writer->output) - end;
}

/* The last entry holds the text whose CRC-32 the standard gives as its check value. */
static zip_t *finish(ml_zip_writer *writer, uint64_t descriptor_bytes) {
    assert_int_equal(add(writer, "last", "123456789", 9, 0xcbf43926), descriptor_bytes);
    maploc_error error;
    assert_ok(ml_zip_write_directory(writer, &error), error);
    assert_ok(ml_output_commit(writer->output, &error), error);
    ml_output_close(writer->output);
    ml_zip_writer_free(writer);
    assert_same(read_entry("out.pt", "a/last"), BLOB("123456789"));
    return zip_open("out.pt", ZIP_RDONLY, NULL);
}

static void sizes_and_offsets_past_4_gib(void **state) {
    ml_zip_writer writer = begin();
    assert_int_equal(add(&writer, "near", zeros, UINT32_MAX, 0), 24);
    assert_int_equal(add(&writer, "far", zeros, 5 * ML_GIB, 0), 24);
    assert_int_equal(add(&writer, "empty", zeros, 0, 0), 0);
    zip_t *zip = finish(&writer, 24);
    zip_stat_t facts;
    assert_int_equal(zip_stat(zip, "a/near", 0, &facts), 0);
    assert_int_equal(facts.size, UINT32_MAX);
    assert_int_equal(zip_stat(zip, "a/far", 0, &facts), 0);
    assert_int_equal(facts.comp_size, 5 * ML_GIB);
    zip_discard(zip);
}

static void a_stream_past_4_gib_has_its_crc_in_the_directory(void **state) {
    maploc_error error;
    ml_zip_writer writer = begin();
    assert_ok(ml_zip_begin_stream(&writer, "a", "far", 5 * ML_GIB, &error), error);
    for (uint64_t done = 0; done < 5 * ML_GIB; done += sizeof zeros)
        assert_ok(ml_output_write(writer.output, zeros, sizeof zeros, &error), error);
    assert_ok(ml_zip_end_stream(&writer, 0x12345678, &error), error);
    zip_t *zip = finish(&writer, 24);
    zip_stat_t facts;
    assert_int_equal(zip_stat(zip, "a/far", 0, &facts), 0);
    assert_int_equal(facts.size, 5 * ML_GIB);
    assert_int_equal(facts.crc, 0x12345678);
    zip_discard(zip);
}

static void more_entries_than_16_bits_count(void **state) {
    ml_zip_writer writer = begin();
    for (int i = 0; i < 66000; i++) {
        char name[16];
        snprintf(name, sizeof name, "%d", i);
        add(&writer, name, zeros, 0, 0);
    }
    zip_t *zip = finish(&writer, 16);
    assert_int_equal(zip_get_num_entries(zip, 0), 66001);
    zip_discard(zip);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_FOLDER(sizes_and_offsets_past_4_gib),
        IN_FOLDER(a_stream_past_4_gib_has_its_crc_in_the_directory),
        IN_FOLDER(more_entries_than_16_bits_count),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
