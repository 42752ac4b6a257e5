/* Checkpoints inside other files: in a record, and in a bytes value. */
#include "format/laid_out.h"

#include "format/nested.h"
#include "format/zip.h"

static const laid_out inner = {.count = 3, .length = 5};

typedef struct outer {
    maploc_index *index;
    maploc_options options;
    ml_reading reading;
    ml_source *source;
} outer;

/* A reading of `file`, as a reader of some format would have it. */
static void begin(outer *in, bytes file) {
    maploc_error error;
    *in = (outer){.index = calloc(1, sizeof(maploc_index)), .options.size = sizeof in->options};
    assert_non_null(in->index);
    assert_ok(ml_catalog_new("outer", &in->index->catalog, &error), error);
    in->reading = (ml_reading){.index = in->index,
                               .catalog = in->index->catalog,
                               .arena = &in->index->catalog->arena,
                               .options = &in->options};
    assert_ok(ml_source_adopt_memory(file.data, file.size, "outer", &in->source, &error), error);
    assert_ok(ml_reading_add_file(&in->reading, in->source, &error), error);
}

static void check_load(const maploc_index *index) {
    maploc_error error;
    maploc_checkpoint *model = maploc_load_index(index, maploc_map_string("cpu"), NULL, &error);
    assert_made(model, error);
    assert_laid_out(model, inner, 0);
    maploc_close(model);
}

static void check_nested(outer *in, const ml_record *record) {
    maploc_error error;
    ml_contents contents;
    assert_ok(ml_read_nested(&in->reading, record, "inner.pt", &contents, &error), error);
    assert_ok(ml_reading_finish(&in->reading, &contents, &error), error);
    assert_int_equal(in->index->sources.count, record->compressed ? 2 : 1);
    check_load(in->index);

    maploc_index *own;
    assert_ok(ml_index_open_nested(record, "inner.pt", &in->options, &own, &error), error);
    check_load(own);
    maploc_index_close(own);
}

static void a_checkpoint_is_read_from_an_entry(void **state) {
    bytes checkpoint = lay_out(inner);
    for (unsigned method = 0; method <= 8; method += 8) {
        forged_entry entries[] = {ENTRY("first", "1"),
                                  {"inner.pt", checkpoint.data, checkpoint.size, .method = method}};
        outer in;
        begin(&in, forge_zip(entries, 2));
        maploc_error error;
        ml_zip *zip;
        ml_record record;
        assert_ok(ml_zip_open(in.source, &in.reading.limits, MAPLOC_VERIFY_WHOLE, &zip, &error),
                  error);
        assert_ok(ml_zip_record(zip, 1, &record, &error), error);
        ml_zip_close(zip);
        check_nested(&in, &record);
        maploc_index_close(in.index);
    }
    free(checkpoint.data);
}

/* What follows the part in the outer file must not pass for the rest of it. */
static void a_part_cannot_reach_past_its_end(void **state) {
    bytes file = {0}, legacy = forge_legacy(TENSOR ".", "(V0\nl.");
    ADD(&file, "before");
    bytes_add(&file, legacy.data, legacy.size);
    free(legacy.data);
    outer in;
    begin(&in, file);
    ml_record part = {in.source, 6, legacy.size - 1, .stored_size = legacy.size - 1};
    maploc_error error;
    ml_contents contents;
    assert_int_not_equal(ml_read_nested(&in.reading, &part, "rank 0", &contents, &error),
                         MAPLOC_OK);
    assert_error(error, MAPLOC_ERROR_CORRUPT, "in rank 0: ", "truncated");
    maploc_index_close(in.index);
}

/* pickle.dumps({"lr": 1, "net's": [contents]}) */
static bytes wrap(bytes contents) {
    bytes file = {0};
    ADD(&file, "\x80\3}(Vlr\nI1\nVnet's\n]B");
    for (int i = 0; i < 4; i++) bytes_add(&file, &(char){(char)(contents.size >> 8 * i)}, 1);
    bytes_add(&file, contents.data, contents.size);
    ADD(&file, "au.");
    free(contents.data);
    return file;
}

static void a_pickle_around_a_checkpoint_says_how_to_get_it(void **state) {
    bytes file = wrap(lay_out(inner));
    maploc_error error;
    maploc_index *index = maploc_open_memory(file.data, file.size, NULL, &error);
    assert_made(index, error);
    assert_null(maploc_load_index(index, maploc_map_string("cpu"), NULL, &error));
    assert_error(error, MAPLOC_ERROR_NOT_CHECKPOINT, "`maploc get FILE 'net'\\''s.0' --raw");
    assert_null(maploc_check(index, maploc_map_string("cpu"), maploc_cpu(), NULL, &error));
    assert_error(error, MAPLOC_ERROR_NOT_CHECKPOINT, "--raw");

    size_t nbytes;
    const char *raw = maploc_value_text(maploc_index_get(index, "net's.0"), &nbytes);
    maploc_index *held = maploc_open_memory(raw, nbytes, NULL, &error);
    assert_made(held, error);
    check_load(held);
    maploc_index_close(held);
    maploc_index_close(index);
    free(file.data);

    error = refusal_of(wrap(forge_zip((forged_entry[]){ENTRY("notes.txt", "none")}, 1)), NULL);
    assert_error(error, MAPLOC_ERROR_NOT_CHECKPOINT, "no PyTorch tensor");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_checkpoint_is_read_from_an_entry),
        cmocka_unit_test(a_part_cannot_reach_past_its_end),
        cmocka_unit_test(a_pickle_around_a_checkpoint_says_how_to_get_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
