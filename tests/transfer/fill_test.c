/* The executor on made-up buffers, against a loop that takes one element at a time. */
#include "base/arena.h"
#include "base/checked.h"
#include "source/direct.h"
#include "source/handle.h"
#include "support/random.h"
#include "support/testing.h"
#include "transfer/transfer.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

enum {
    CONTENT_BYTES = 9 << 20,
    HEADER_BYTES = 37, /* so that nothing is aligned */
    AXIS_COUNT = 4,
    UNTOUCHED = 0xa5
};

/* One file with the same contents twice: stored, then deflated. */
static struct {
    unsigned char *contents;
    ml_source *source;
    ml_record stored, deflated;
} file;

static ml_arena pieces; /* of all tests */

static int make_file(void **state) {
    uint64_t seed = 1;
    file.contents = malloc(CONTENT_BYTES);
    unsigned char *packed = malloc(2 * CONTENT_BYTES);
    assert_true(file.contents && packed);
    random_bytes(&seed, file.contents, CONTENT_BYTES);
    z_stream stream = {.next_in = file.contents,
                       .avail_in = CONTENT_BYTES,
                       .next_out = packed,
                       .avail_out = 2 * CONTENT_BYTES};
    deflateInit2(&stream, 0, Z_DEFLATED, -MAX_WBITS, 8, Z_DEFAULT_STRATEGY);
    assert_int_equal(deflate(&stream, Z_FINISH), Z_STREAM_END);
    deflateEnd(&stream);

    char path[] = "fill_test_XXXXXX";
    int descriptor = mkstemp(path);
    unlink(path);
    assert_int_equal(pwrite(descriptor, file.contents, CONTENT_BYTES, HEADER_BYTES), CONTENT_BYTES);
    assert_int_equal(pwrite(descriptor, packed, stream.total_out, HEADER_BYTES + CONTENT_BYTES),
                     stream.total_out);
    maploc_error error;
    assert_ok(ml_source_open_descriptor(descriptor, &file.source, &error), error);
    close(descriptor);
    free(packed);
    uint32_t crc = crc32(0, file.contents, CONTENT_BYTES);
    file.stored = (ml_record){file.source, HEADER_BYTES, CONTENT_BYTES, CONTENT_BYTES, .crc = crc};
    file.deflated = (ml_record){file.source,   HEADER_BYTES + CONTENT_BYTES,
                                CONTENT_BYTES, stream.total_out,
                                .crc = crc,    .compressed = true};
    return 0;
}

static int close_file(void **state) {
    ml_source_close(file.source);
    free(file.contents);
    ml_arena_free(&pieces);
    return 0;
}

static ml_piece *piece_of(const ml_buffer *buffer) {
    return (ml_piece *)buffer->pieces;
}

static ml_buffer bytes_of(const ml_record *record, uint64_t first, uint64_t count) {
    ml_piece run = {
        .origin.record = record, .conversion = ML_PLAIN_BYTES, .count = count, .from = first};
    return (ml_buffer){.pieces = ml_arena_copy(&pieces, &run, sizeof run),
                       .piece_count = 1,
                       .destination = ML_TO_CALLER,
                       .device = maploc_cpu(),
                       .nbytes = count,
                       .name = "weight"};
}

static maploc_status fill(ml_buffer *buffers, ml_buffer_data *data, size_t count,
                          maploc_options options, maploc_error *error) {
    return ml_fill(&(ml_work){.buffers = buffers, .buffer_count = count}, data, &options, error);
}

typedef struct view {
    int64_t shape[AXIS_COUNT], from[AXIS_COUNT], to[AXIS_COUNT];
    ml_axis axes[AXIS_COUNT];
    size_t first, count, to_span;
} view;

/* Permuted, with gaps, and now and then repeating or overlapping. False if it does not fit. */
static bool random_view(uint64_t *seed, size_t elements, view *v) {
    static const uint64_t lengths[] = {1, 3, 20, 700}, gaps[] = {1, 1, 5, 30000};
    size_t order[AXIS_COUNT] = {0};
    for (size_t i = 1; i < AXIS_COUNT; i++) {
        size_t other = random_below(seed, i + 1);
        order[i] = order[other];
        order[other] = i;
    }
    uint64_t span = 1;
    for (size_t i = 0; i < AXIS_COUNT; i++) {
        size_t d = order[i];
        uint64_t kind = random_below(seed, 12);
        v->shape[d] = 1 + (int64_t)random_below(seed, lengths[random_below(seed, 4)]);
        v->from[d] =
            (int64_t)(kind == 0   ? 0
                      : kind == 1 ? span / 2
                                  : span + random_below(seed, gaps[random_below(seed, 4)]));
        span += (uint64_t)(v->shape[d] - 1) * (uint64_t)v->from[d];
    }
    v->count = v->to_span = 1;
    for (size_t d = AXIS_COUNT; d-- > 0;) {
        v->to[d] = (int64_t)(v->to_span + (d == AXIS_COUNT - 2 ? random_below(seed, 2) * 3 : 0));
        v->to_span = (size_t)(v->to[d] * v->shape[d]);
        v->count *= (size_t)v->shape[d];
    }
    if (span > elements || v->to_span > 1 << 20) return false;
    v->first = random_below(seed, elements - span + 1);
    for (size_t d = 0; d < AXIS_COUNT; d++)
        v->axes[d] = (ml_axis){.length = v->shape[d], .from = v->from[d], .to = v->to[d]};
    return true;
}

static void copy_one_by_one(const view *v, size_t size, bool swap, unsigned char *to) {
    size_t part = size == 16 ? 8 : size;
    for (size_t n = 0; n < v->count; n++) {
        size_t from_at = v->first, to_at = 0;
        for (size_t d = 0, rest = n; d < AXIS_COUNT; rest /= (size_t)v->shape[d++]) {
            from_at += rest % (size_t)v->shape[d] * (size_t)v->from[d];
            to_at += rest % (size_t)v->shape[d] * (size_t)v->to[d];
        }
        for (size_t i = 0; i < size; i++)
            to[to_at * size + i] = file.contents[from_at * size + (swap ? i ^ (part - 1) : i)];
    }
}

static void random_views_arrive_and_nothing_else_is_written(void **state) {
    static const maploc_dtype dtypes[] = {MAPLOC_UINT8, MAPLOC_INT16, MAPLOC_FLOAT32, MAPLOC_INT64,
                                          MAPLOC_COMPLEX128};
    uint64_t seed = 2;
    for (int round = 0; round < 300; round++) {
        maploc_dtype dtype = dtypes[round % 5];
        size_t size = maploc_dtype_size(dtype);
        view v;
        while (!random_view(&seed, CONTENT_BYTES / size, &v)) continue;
        ml_buffer buffer = bytes_of(round % 4 ? &file.stored : &file.deflated, 0, v.to_span * size);
        ml_piece *piece = piece_of(&buffer);
        *piece = (ml_piece){.origin = piece->origin,
                            .conversion = {dtype, dtype, .swap = random_below(&seed, 3) == 0},
                            .axis_count = AXIS_COUNT,
                            .axes = v.axes,
                            .count = v.count,
                            .from = v.first};
        maploc_options options = {.threads = 1 + round % 3,
                                  .verify = round % 7 ? MAPLOC_VERIFY_WHOLE : MAPLOC_VERIFY_ALWAYS,
                                  .read_mode = round % 11 ? MAPLOC_READ_AUTO : MAPLOC_READ_DIRECT};
        unsigned char *got = malloc(2 * buffer.nbytes), *expected = got + buffer.nbytes;
        assert_non_null(got);
        memset(got, UNTOUCHED, 2 * buffer.nbytes);
        copy_one_by_one(&v, size, piece->conversion.swap, expected);
        maploc_error error;
        ml_buffer_data place = {.data = got};
        assert_ok(fill(&buffer, &place, 1, options, &error), error);
        if (memcmp(got, expected, buffer.nbytes) != 0) fail_msg("round %d", round);
        if (options.verify == MAPLOC_VERIFY_ALWAYS) assert_true(place.verified);
        free(got);
    }
}

static unsigned char first[CONTENT_BYTES], second[CONTENT_BYTES];

static void a_record_is_verified_when_its_buffers_cover_it(void **state) {
    maploc_error error;
    for (int gap = -5000; gap <= 1; gap += gap < 0 ? 5000 : 1) {
        size_t middle = 5000000, rest = middle + (size_t)gap;
        ml_buffer buffers[] = {bytes_of(&file.stored, rest, CONTENT_BYTES - rest),
                               bytes_of(&file.stored, 0, middle)};
        ml_buffer_data data[] = {{.data = second}, {.data = first}};
        assert_ok(fill(buffers, data, 2, (maploc_options){0}, &error), error);
        assert_true(memcmp(first, file.contents, middle) == 0);
        assert_true(memcmp(second, file.contents + rest, CONTENT_BYTES - rest) == 0);
        assert_int_equal(data[0].verified, gap <= 0);
        assert_int_equal(data[1].verified, gap <= 0);
    }
}

static void a_wrong_crc_counts_as_the_verify_option_says(void **state) {
    ml_record damaged = file.stored;
    damaged.crc ^= 1;
    ml_buffer whole = bytes_of(&damaged, 0, CONTENT_BYTES), part = bytes_of(&damaged, 100, 100);
    ml_buffer_data place = {.data = first};
    maploc_error error;
    assert_ok(fill(&whole, &place, 1, (maploc_options){.verify = MAPLOC_VERIFY_OFF}, &error),
              error);
    assert_ok(fill(&part, &place, 1, (maploc_options){0}, &error), error);
    assert_false(place.verified);
    fill(&whole, &place, 1, (maploc_options){0}, &error);
    assert_error(error, MAPLOC_ERROR_CHECKSUM, "\"weight\"", "--verify off");
    fill(&part, &place, 1, (maploc_options){.verify = MAPLOC_VERIFY_ALWAYS}, &error);
    assert_error(error, MAPLOC_ERROR_CHECKSUM, "\"weight\"");
}

static void a_deflate_stream_that_is_cut_or_wrong_is_an_error(void **state) {
    ml_record cut = file.deflated, wrong = file.deflated;
    cut.stored_size /= 2;
    wrong.offset += 1;
    maploc_error error;
    ml_buffer buffer = bytes_of(&cut, 0, CONTENT_BYTES);
    fill(&buffer, &(ml_buffer_data){.data = first}, 1, (maploc_options){0}, &error);
    assert_error(error, MAPLOC_ERROR_CORRUPT, "\"weight\"", "ends early");
    piece_of(&buffer)->origin.record = &wrong;
    fill(&buffer, &(ml_buffer_data){.data = first}, 1, (maploc_options){0}, &error);
    assert_error(error, MAPLOC_ERROR_CORRUPT, "damaged");
}

static void a_negated_bool_is_refused(void **state) {
    ml_buffer buffer = bytes_of(&file.stored, 0, 4);
    piece_of(&buffer)->conversion = (ml_conversion){MAPLOC_BOOL, MAPLOC_BOOL, .negate = true};
    maploc_error error;
    fill(&buffer, &(ml_buffer_data){.data = first}, 1, (maploc_options){0}, &error);
    assert_error(error, MAPLOC_ERROR_UNSUPPORTED, "negated", "bool");
}

typedef struct watcher {
    pthread_t caller;
    atomic_size_t reads, reads_elsewhere;
    uint64_t done, total;
} watcher;

static int64_t watched_read(void *buffer, size_t nbytes, uint64_t offset, void *user) {
    watcher *w = user;
    w->reads++;
    w->reads_elsewhere += !pthread_equal(pthread_self(), w->caller);
    memcpy(buffer, file.contents + offset, nbytes);
    return (int64_t)nbytes;
}

static void small_neighbours_share_reads_and_start_no_thread(void **state) {
    enum {
        COUNT = 5000,
        SIZE = 300,
        PITCH = 448
    };
    static ml_record records[COUNT];
    static ml_buffer buffers[COUNT];
    static ml_buffer_data data[COUNT];
    watcher w = {.caller = pthread_self()};
    ml_source *source;
    maploc_error error;
    assert_ok(ml_source_open_reader(
                  &(maploc_reader){.nbytes = CONTENT_BYTES, .read = watched_read, .user = &w},
                  &source, &error),
              error);
    for (size_t i = 0; i < COUNT; i++) {
        size_t at = i * 7 % COUNT * PITCH;
        records[i] = (ml_record){source, at, SIZE, SIZE, .crc = crc32(0, file.contents + at, SIZE)};
        buffers[i] = bytes_of(&records[i], 0, SIZE);
        data[i] = (ml_buffer_data){.data = first + i * SIZE};
    }
    assert_ok(fill(buffers, data, COUNT, (maploc_options){0}, &error), error);
    for (size_t i = 0; i < COUNT; i++)
        assert_true(data[i].verified &&
                    !memcmp(data[i].data, file.contents + records[i].offset, SIZE));
    assert_in_range(w.reads, 1, COUNT / 100);
    assert_int_equal(w.reads_elsewhere, 0);
    ml_source_close(source);
}

static maploc_status watch_progress(uint64_t done, uint64_t total, void *user) {
    watcher *w = user;
    bool in_order = w->total == 0 ? done == 0 : done > w->done && total == w->total;
    w->done = done;
    w->total = total;
    return in_order && pthread_equal(pthread_self(), w->caller) ? MAPLOC_OK : MAPLOC_ERROR_MISMATCH;
}

static void progress_rises_to_its_total_on_the_calling_thread(void **state) {
    watcher w = {.caller = pthread_self()};
    ml_buffer buffer = bytes_of(&file.stored, 0, CONTENT_BYTES);
    maploc_options options = {.threads = 3, .progress = watch_progress, .progress_user = &w};
    maploc_error error;
    assert_ok(fill(&buffer, &(ml_buffer_data){.data = first}, 1, options, &error), error);
    assert_int_equal(w.done, CONTENT_BYTES);
    assert_int_equal(w.total, CONTENT_BYTES);
}

/* The same record eight times is enough for the page cache to be asked. */
static void a_cold_file_gives_the_same_bytes(void **state) {
    ml_buffer buffers[8];
    ml_buffer_data data[8];
    for (size_t i = 0; i < 8; i++) {
        buffers[i] = bytes_of(&file.stored, 0, CONTENT_BYTES);
        data[i] = (ml_buffer_data){.data = malloc(CONTENT_BYTES)};
    }
    fsync(file.source->handle->file.descriptor);
    posix_fadvise(file.source->handle->file.descriptor, 0, 0, POSIX_FADV_DONTNEED);
    maploc_error error;
    assert_ok(fill(buffers, data, 8, (maploc_options){0}, &error), error);
    for (size_t i = 0; i < 8; i++) {
        assert_true(data[i].verified && !memcmp(data[i].data, file.contents, CONTENT_BYTES));
        free(data[i].data);
    }
    assert_ok(ml_source_read(file.source, first, 4096, 0, &error), error);
    assert_false(ml_source_is_cold(file.source, 0, 4096));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_views_arrive_and_nothing_else_is_written),
        cmocka_unit_test(a_record_is_verified_when_its_buffers_cover_it),
        cmocka_unit_test(a_wrong_crc_counts_as_the_verify_option_says),
        cmocka_unit_test(a_deflate_stream_that_is_cut_or_wrong_is_an_error),
        cmocka_unit_test(a_negated_bool_is_refused),
        cmocka_unit_test(small_neighbours_share_reads_and_start_no_thread),
        cmocka_unit_test(progress_rises_to_its_total_on_the_calling_thread),
        cmocka_unit_test(a_cold_file_gives_the_same_bytes),
    };
    return cmocka_run_group_tests(tests, make_file, close_file);
}
