/* Reading a deflated record out of order. */
#include "source/record.h"
#include "support/random.h"
#include "support/testing.h"

#include <string.h>
#include <zlib.h>

enum {
    CONTENT_BYTES = 400000,
    READ_BYTES = 90000
};

static unsigned char contents[CONTENT_BYTES], found[READ_BYTES];

static uint64_t pack(unsigned char *packed) {
    uint64_t seed = 1;
    random_bytes(&seed, contents, sizeof contents);
    for (size_t i = 0; i < sizeof contents; i++) contents[i] &= 7;
    z_stream stream = {.next_in = contents,
                       .avail_in = CONTENT_BYTES,
                       .next_out = packed,
                       .avail_out = CONTENT_BYTES};
    assert_int_equal(deflateInit2(&stream, 1, Z_DEFLATED, -MAX_WBITS, 8, Z_DEFAULT_STRATEGY), Z_OK);
    assert_int_equal(deflate(&stream, Z_FINISH), Z_STREAM_END);
    deflateEnd(&stream);
    return stream.total_out;
}

static void check_read(ml_record_reader *reader, const ml_record *record, uint64_t offset) {
    maploc_error error;
    assert_ok(ml_record_read(reader, record, found, READ_BYTES, offset, &error), error);
    assert_memory_equal(found, contents + offset, READ_BYTES);
}

/* The record's first byte is spoilt on the way, so a read that starts again fails. */
static void overlapping_reads_do_not_start_again(void **state) {
    unsigned char *packed = malloc(CONTENT_BYTES);
    assert_non_null(packed);
    ml_record record = {.size = CONTENT_BYTES, .stored_size = pack(packed), .compressed = true};
    ml_source *source;
    maploc_error error;
    assert_ok(ml_source_adopt_memory(packed, record.stored_size, "packed", &source, &error), error);
    record.source = source;

    ml_record_reader reader = {0};
    check_read(&reader, &record, 200000);
    check_read(&reader, &record, 150000);
    check_read(&reader, &record, 1000);
    packed[0] = 0xff;
    for (uint64_t offset = 1000; offset <= CONTENT_BYTES - READ_BYTES; offset += 30900)
        check_read(&reader, &record, offset);
    assert_int_equal(ml_record_read(&reader, &record, found, 1, 0, &error), MAPLOC_ERROR_CORRUPT);
    ml_record_reader_free(&reader);
    ml_source_close(source);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(overlapping_reads_do_not_start_again)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
