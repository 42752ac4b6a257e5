#include "format/laid_out.h"

#include "write/zip_writer.h"

#include <stdio.h>
#include <zlib.h>

static void add_entry(ml_zip_writer *writer, const char *folder, const char *name, const void *data,
                      size_t size) {
    maploc_error error;
    ml_record record = {
        .size = size, .stored_size = size, .crc = (uint32_t)crc32(0, data, (uInt)size)};
    assert_ok(ml_zip_begin_entry(writer, folder, name, &record, &error), error);
    assert_ok(ml_output_write(writer->output, data, size, &error), error);
    assert_ok(ml_zip_end_entry(writer, &error), error);
}

static bytes pickle_of(laid_out wanted) {
    bytes pickle;
    FILE *out = open_memstream(&pickle.data, &pickle.size);
    assert_non_null(out);
    fputs("}(", out);
    for (size_t i = 0; i < wanted.count; i++)
        fprintf(out,
                "Vw%zu\n" UTILS("tensor_v2",
                                STORAGE_ID("Float", "%zu", "%zu", "") VIEW("0", "I%zu\n", "I1\n")),
                i, i, wanted.length, wanted.length);
    fputs("u.", out);
    assert_int_equal(fclose(out), 0);
    return pickle;
}

bytes lay_out(laid_out wanted) {
    maploc_error error;
    ml_bytes file = {0};
    const char *folder = wanted.folder ? wanted.folder : "archive";
    ml_zip_writer writer = {.alignment = wanted.alignment ? wanted.alignment : 64};
    assert_ok(ml_output_open_memory(&file, &writer.output, &error), error);
    bytes pickle = pickle_of(wanted);
    float *elements = calloc(wanted.length, sizeof *elements);
    assert_non_null(elements);

    char text[32];
    add_entry(&writer, folder, "data.pkl", pickle.data, pickle.size);
    add_entry(&writer, folder, ".format_version", "1", 1);
    snprintf(text, sizeof text, "%u", (unsigned)writer.alignment);
    add_entry(&writer, folder, ".storage_alignment", text, strlen(text));
    add_entry(&writer, folder, "byteorder", "little", 6);
    for (size_t i = 0; i < wanted.count; i++) {
        for (size_t j = 0; j < wanted.length; j++) elements[j] = (float)(i * wanted.length + j);
        snprintf(text, sizeof text, "data/%zu", i);
        add_entry(&writer, folder, text, elements, wanted.length * sizeof *elements);
    }
    add_entry(&writer, folder, "version", "3\n", 2);
    add_entry(&writer, folder, ".data/serialization_id", "0", 1);
    assert_ok(ml_zip_write_directory(&writer, &error), error);

    ml_output_close(writer.output);
    ml_zip_writer_free(&writer);
    free(elements);
    free(pickle.data);
    return (bytes){(char *)file.items, file.count};
}

void assert_laid_out(const maploc_checkpoint *model, laid_out wanted, size_t first) {
    assert_int_equal(maploc_tensor_count(model), wanted.count);
    for (size_t i = 0; i < wanted.count; i++) {
        const maploc_tensor *tensor = maploc_tensor_at(model, i);
        assert_int_equal(tensor->numel, wanted.length - first);
        for (size_t j = first; j < wanted.length; j++)
            if (((const float *)tensor->data)[j - first] != (float)(i * wanted.length + j))
                fail_msg("%s is wrong at %zu", tensor->name, j);
    }
}

char *header_of(bytes file, const char *end_of_name) {
    char *at = memmem(file.data, file.size, end_of_name, strlen(end_of_name));
    assert_non_null(at);
    while (memcmp(at, "PK\3\4", 4) != 0) at--;
    return at;
}

static int64_t read_counted(void *buffer, size_t nbytes, uint64_t offset, void *user) {
    counted *reader = user;
    reader->reads++;
    memcpy(buffer, reader->file.data + offset, nbytes);
    return (int64_t)nbytes;
}

maploc_index *open_counted(counted *reader, const maploc_options *options, maploc_error *error) {
    maploc_reader public = {.size = sizeof public,
                            .name = "remote",
                            .nbytes = reader->file.size,
                            .read = read_counted,
                            .user = reader};
    return maploc_open_reader(&public, options, error);
}
