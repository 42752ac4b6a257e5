/* Buffers whose pieces come from several records and files, whole and in windows, and when their
 * CRCs are judged. */
#include "base/checked.h"
#include "transfer/targets.h"
#include "transfer/transfer.h"

#include <string.h>
#include <zlib.h>

enum {
    ROWS = 96,
    COLUMNS = 10000, /* so that the rows of a few columns lie too far apart for one read */
    COUNT = ROWS * COLUMNS,
    RECORD_BYTES = COUNT * sizeof(float),
    RECORDS = 4, /* two in each file; the last is deflated */
    FIRST_OFFSET = 37
};

static float values[RECORDS][COUNT];
static ml_record records[RECORDS];

static struct file {
    unsigned char bytes[FIRST_OFFSET + 3 * RECORD_BYTES];
    ml_source *source;
    atomic_ullong read;
} files[2];

static int64_t read_file(void *buffer, size_t nbytes, uint64_t offset, void *user) {
    struct file *file = user;
    file->read += nbytes;
    memcpy(buffer, file->bytes + offset, nbytes);
    return (int64_t)nbytes;
}

static int make_files(void **state) {
    maploc_error error;
    for (size_t i = 0; i < 2; i++) {
        maploc_reader reader = {
            sizeof reader, i ? "second" : "first", sizeof files[i].bytes, read_file, NULL,
            &files[i]};
        assert_ok(ml_source_open_reader(&reader, &files[i].source, &error), error);
    }
    for (size_t i = 0; i < RECORDS; i++) {
        for (size_t at = 0; at < COUNT; at++) values[i][at] = (float)(i * COUNT + at);
        records[i] = (ml_record){.source = files[i / 2].source,
                                 .offset = FIRST_OFFSET + i % 2 * RECORD_BYTES,
                                 .size = RECORD_BYTES,
                                 .stored_size = RECORD_BYTES,
                                 .crc = crc32(0, (const Bytef *)values[i], RECORD_BYTES)};
        memcpy(files[i / 2].bytes + records[i].offset, values[i], RECORD_BYTES);
    }
    z_stream stream = {.next_in = (Bytef *)values[3],
                       .avail_in = RECORD_BYTES,
                       .next_out = files[1].bytes + records[3].offset,
                       .avail_out = 2 * RECORD_BYTES};
    deflateInit2(&stream, 0, Z_DEFLATED, -MAX_WBITS, 8, Z_DEFAULT_STRATEGY);
    assert_int_equal(deflate(&stream, Z_FINISH), Z_STREAM_END);
    records[3].stored_size = stream.total_out;
    records[3].compressed = true;
    return deflateEnd(&stream);
}

static int close_files(void **state) {
    for (size_t i = 0; i < 2; i++) ml_source_close(files[i].source);
    return 0;
}

static uint64_t bytes_read_since_last_asked(void) {
    return atomic_exchange(&files[0].read, 0) + atomic_exchange(&files[1].read, 0);
}

static ml_piece run_of(const ml_record *record, uint64_t from, uint64_t count, uint64_t to) {
    return (ml_piece){.origin.record = record,
                      .conversion = {.from = MAPLOC_FLOAT32, .to = MAPLOC_FLOAT32},
                      .count = count,
                      .from = from,
                      .to = to};
}

typedef struct result {
    void *values; /* the caller frees them; NULL after a failure */
    bool verified;
    maploc_error error;
} result;

static result fill(ml_windows *windows, const ml_piece *pieces, size_t count, maploc_device device,
                   maploc_options options) {
    ml_buffer buffer = {.pieces = pieces,
                        .piece_count = count,
                        .destination = ML_TO_SLAB,
                        .device = device,
                        .name = "joined"};
    for (size_t i = 0; i < count; i++)
        buffer.nbytes += pieces[i].count * maploc_dtype_size(pieces[i].conversion.to);
    ml_slab slab = {device, buffer.nbytes};
    ml_work work = {.buffers = &buffer, .buffer_count = 1, .slabs = &slab, .slab_count = 1};
    ml_allocation allocation;
    result got = {0};
    assert_ok(ml_allocate(&work, &options, &allocation, &got.error), got.error);
    if (ml_fill_window(windows, &work, allocation.buffers, &options, &got.error) == MAPLOC_OK)
        got.values = read_bytes(allocation.buffers->data, device, buffer.nbytes);
    got.verified = allocation.buffers->verified;
    ml_allocation_free(&allocation);
    return got;
}

static void records_of_several_files_are_joined_by_rows(void **state) {
    ml_piece pieces[RECORDS];
    for (size_t i = 0; i < RECORDS; i++)
        pieces[i] = run_of(&records[i], 0, COUNT, (RECORDS - 1 - i) * COUNT);
    for (int i = 0; i < TARGET_COUNT; i++) {
        result got = fill(NULL, pieces, RECORDS, target(i), (maploc_options){.threads = 3});
        assert_made(got.values, got.error);
        assert_true(got.verified);
        for (size_t j = 0; j < RECORDS; j++)
            assert_memory_equal((float *)got.values + pieces[j].to, values[j], RECORD_BYTES);
        free(got.values);
    }
}

/* The rows of the pieces alternate in the result, and the last record is read only in part. */
static void records_are_joined_by_columns_and_cast(void **state) {
    const size_t widths[] = {COLUMNS, COLUMNS, COLUMNS, 7}, pitch = 3 * COLUMNS + 7;
    ml_axis axes[RECORDS][2];
    ml_piece pieces[RECORDS];
    for (size_t i = 0; i < RECORDS; i++) {
        axes[i][0] = (ml_axis){ROWS, COLUMNS, pitch, 0};
        axes[i][1] = (ml_axis){widths[i], 1, 1, 0};
        pieces[i] = run_of(&records[i], 0, ROWS * widths[i], i * COLUMNS);
        pieces[i].conversion.to = MAPLOC_FLOAT64;
        pieces[i].axis_count = 2;
        pieces[i].axes = axes[i];
    }
    for (int i = 0; i < TARGET_COUNT; i++) {
        result got = fill(NULL, pieces, RECORDS, target(i), (maploc_options){.threads = 3});
        assert_made(got.values, got.error);
        assert_false(got.verified);
        for (size_t at = 0; at < ROWS * pitch; at++) {
            size_t row = at / pitch, column = at % pitch;
            if (((double *)got.values)[at] !=
                values[column / COLUMNS][row * COLUMNS + column % COLUMNS])
                fail_msg("row %zu, column %zu", row, column);
        }
        free(got.values);
    }
}

static void a_bad_first_record_stops_the_load_early(void **state) {
    ml_record damaged = records[0];
    damaged.crc ^= 1;
    const ml_piece pieces[] = {run_of(&records[1], 0, COUNT, 0), run_of(&damaged, 0, COUNT, COUNT)};
    for (int i = 0; i < TARGET_COUNT; i++) {
        bytes_read_since_last_asked();
        result got = fill(NULL, pieces, 2, target(i), (maploc_options){.threads = 1});
        assert_error(got.error, MAPLOC_ERROR_CHECKSUM, "first", "\"joined\"");
        assert_int_equal(bytes_read_since_last_asked(), RECORD_BYTES);
        free(got.values);
    }
}

enum {
    WINDOWS = 5,
    WINDOW = 2 * COUNT / WINDOWS
};

/* One window of two records, joined: the third has a piece of each. */
static result fill_window(ml_windows *windows, const ml_record *first, size_t number,
                          maploc_device device, maploc_verify verify) {
    ml_piece pieces[2];
    size_t count = 0, start = number * WINDOW, end = start + WINDOW, middle = ml_max(start, COUNT);
    if (start < COUNT) pieces[count++] = run_of(first, start, ml_min(end, COUNT) - start, 0);
    if (end > COUNT)
        pieces[count++] = run_of(&records[3], middle - COUNT, end - middle, middle - start);
    return fill(windows, pieces, count, device, (maploc_options){.verify = verify});
}

static bool end_windows(ml_windows *windows, maploc_verify verify, maploc_error *error) {
    bool verified = false;
    error->code = MAPLOC_OK;
    ml_fill_windows_end(windows, &(maploc_options){.verify = verify}, &verified, error);
    ml_windows_free(windows);
    return verified;
}

static void windows_verify_their_records_and_read_each_byte_once(void **state) {
    for (int i = 0; i < 3 * TARGET_COUNT; i++) {
        maploc_verify verify = (maploc_verify)(i % 3);
        maploc_error error;
        ml_windows windows = {0};
        bytes_read_since_last_asked();
        for (size_t number = 0; number < WINDOWS; number++) {
            result got = fill_window(&windows, &records[2], number, target(i / 3), verify);
            assert_made(got.values, got.error);
            assert_true(!memcmp(got.values,
                                (char *)values + (2 * COUNT + number * WINDOW) * sizeof(float),
                                WINDOW * sizeof(float)));
            free(got.values);
        }
        assert_int_equal(end_windows(&windows, verify, &error), verify != MAPLOC_VERIFY_OFF);
        assert_int_equal(error.code, MAPLOC_OK);
        assert_int_equal(bytes_read_since_last_asked(), RECORD_BYTES + records[3].stored_size);
    }
}

static void damage_fails_the_window_that_ends_its_record(void **state) {
    ml_windows windows = {0};
    files[0].bytes[FIRST_OFFSET] ^= 1;
    for (size_t number = 0; number < 3; number++) {
        result got = fill_window(&windows, &records[0], number, maploc_cpu(), MAPLOC_VERIFY_WHOLE);
        assert_int_equal(got.error.code, number < 2 ? MAPLOC_OK : MAPLOC_ERROR_CHECKSUM);
        free(got.values);
    }
    files[0].bytes[FIRST_OFFSET] ^= 1;
    ml_windows_free(&windows);
}

/* Takes some fifths of a record's columns, as the windows of its transpose. */
static bool verify_transposed(const ml_record *record, size_t fifths, maploc_verify verify,
                              maploc_error *error) {
    const ml_axis axes[] = {{COLUMNS / 5, 1, ROWS, 0}, {ROWS, COLUMNS, 1, 0}};
    ml_windows windows = {0};
    for (size_t i = 0; i < fifths; i++) {
        ml_piece piece = run_of(record, i * COLUMNS / 5, COUNT / 5, 0);
        piece.axis_count = 2;
        piece.axes = axes;
        result got = fill(&windows, &piece, 1, maploc_cpu(), (maploc_options){.verify = verify});
        assert_made(got.values, got.error);
        assert_true(((float *)got.values)[ROWS + 2] == values[0][2 * COLUMNS + piece.from + 1]);
        free(got.values);
    }
    return end_windows(&windows, verify, error);
}

static void the_ending_verifies_what_windows_read_out_of_order(void **state) {
    maploc_error error;
    ml_record damaged = records[0];
    damaged.crc ^= 1;
    assert_true(verify_transposed(&records[0], 5, MAPLOC_VERIFY_WHOLE, &error));
    assert_true(verify_transposed(&records[0], 2, MAPLOC_VERIFY_ALWAYS, &error));
    assert_false(verify_transposed(&damaged, 2, MAPLOC_VERIFY_WHOLE, &error));
    assert_int_equal(error.code, MAPLOC_OK);
    verify_transposed(&damaged, 5, MAPLOC_VERIFY_WHOLE, &error);
    assert_error(error, MAPLOC_ERROR_CHECKSUM, "\"joined\"");
    verify_transposed(&damaged, 2, MAPLOC_VERIFY_ALWAYS, &error);
    assert_error(error, MAPLOC_ERROR_CHECKSUM, "\"joined\"");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        target_case(records_of_several_files_are_joined_by_rows),
        target_case(records_are_joined_by_columns_and_cast),
        target_case(a_bad_first_record_stops_the_load_early),
        target_case(windows_verify_their_records_and_read_each_byte_once),
        target_case(damage_fails_the_window_that_ends_its_record),
        target_case(the_ending_verifies_what_windows_read_out_of_order),
    };
    return cmocka_run_group_tests(tests, make_files, close_files);
}
