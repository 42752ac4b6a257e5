#include "support/sample.h"

#include <zip.h>

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

sample_name sample_name_of(size_t layer) {
    sample_name name;
    snprintf(name.text, sizeof name.text, "layers.%zu.weight", layer);
    return name;
}

/* A float32 of magnitude 1 to 2. */
static uint32_t bits_at(const sample *file, size_t layer, size_t row, size_t column) {
    uint64_t position = (layer * file->rows + row) * file->columns + column + 1;
    return ((uint32_t)(position * 0x9E3779B97F4A7C15u >> 32) & 0x807FFFFFu) | 0x3F800000u;
}

static size_t layer_bytes(const sample *file) {
    return file->rows * file->columns * sizeof(float);
}

static void fill_storage(const sample *file, size_t layer, uint32_t *storage) {
    for (size_t row = 0; row < file->rows; row++)
        for (size_t column = 0; column < file->columns; column++) {
            uint32_t bits = bits_at(file, layer, row, column);
            size_t at = file->transposed ? column * file->rows + row : row * file->columns + column;
            storage[at] = file->big_endian ? __builtin_bswap32(bits) : bits;
        }
}

static void write_safetensors(const sample *file, const char *path) {
    FILE *out = fopen(path, "wb");
    assert_non_null(out);
    fseek(out, sizeof(uint64_t), SEEK_SET);
    for (size_t i = 0; i < file->count; i++)
        fprintf(out, "%c\"%s\":{\"dtype\":\"F32\",\"shape\":[%zu,%zu],\"data_offsets\":[%zu,%zu]}",
                i ? ',' : '{', sample_name_of(i).text, file->rows, file->columns,
                i * layer_bytes(file), (i + 1) * layer_bytes(file));
    fputc('}', out);
    while (ftell(out) % 8) fputc(' ', out);
    uint64_t header_bytes = (uint64_t)ftell(out) - sizeof header_bytes;
    uint32_t *storage = malloc(layer_bytes(file));
    assert_non_null(storage);
    for (size_t i = 0; i < file->count; i++) {
        fill_storage(file, i, storage);
        assert_int_equal(fwrite(storage, layer_bytes(file), 1, out), 1);
    }
    free(storage);
    rewind(out);
    assert_int_equal(fwrite(&header_bytes, sizeof header_bytes, 1, out), 1);
    assert_int_equal(fclose(out), 0);
}

/* A dict of calls to _rebuild_tensor_v2, in the opcodes that take their arguments as text. */
static char *pickle_of(const sample *file, size_t *nbytes) {
    char *pickle;
    FILE *out = open_memstream(&pickle, nbytes);
    assert_non_null(out);
    fputs("\x80\x02}(", out);
    for (size_t i = 0; i < file->count; i++) {
        bool is_int8 = i == 0 && file->first_is_int8;
        fprintf(out,
                "V%s\nctorch._utils\n_rebuild_tensor_v2\n("
                "(Vstorage\nctorch\n%sStorage\nV%zu\nVcpu\nI%zu\ntQ"
                "I0\n(I%zu\nI%zu\nt(I%zu\nI%zu\ntI00\n}tR",
                sample_name_of(i).text, is_int8 ? "Char" : "Float", i,
                layer_bytes(file) / (is_int8 ? 1 : sizeof(float)), file->rows, file->columns,
                file->transposed ? 1 : file->columns, file->transposed ? file->rows : 1);
    }
    fputs("u.", out);
    assert_int_equal(fclose(out), 0);
    return pickle;
}

/* `data` must last until the archive is closed. */
static void add_entry(const sample *file, zip_t *archive, const char *name, const void *data,
                      size_t nbytes) {
    zip_int64_t entry = zip_file_add(archive, name, zip_source_buffer(archive, data, nbytes, 0), 0);
    zip_int32_t method = file->format == SAMPLE_DEFLATED ? ZIP_CM_DEFLATE : ZIP_CM_STORE;
    assert_true(entry >= 0);
    assert_int_equal(zip_set_file_compression(archive, (zip_uint64_t)entry, method, 1), 0);
}

static void write_zip(const sample *file, const char *path) {
    zip_t *archive = zip_open(path, ZIP_CREATE | ZIP_TRUNCATE, NULL);
    assert_non_null(archive);
    uint32_t *storages = calloc(file->count, layer_bytes(file));
    assert_non_null(storages);
    size_t pickle_bytes;
    char *pickle = pickle_of(file, &pickle_bytes);
    const char *order = file->big_endian ? "big" : "little";
    add_entry(file, archive, "archive/data.pkl", pickle, pickle_bytes);
    add_entry(file, archive, "archive/byteorder", order, strlen(order));
    for (size_t i = 0; i < file->count; i++) {
        char name[40];
        snprintf(name, sizeof name, "archive/data/%zu", i);
        uint32_t *storage = storages + i * file->rows * file->columns;
        fill_storage(file, i, storage);
        add_entry(file, archive, name, storage, layer_bytes(file));
    }
    add_entry(file, archive, "archive/version", "3\n", 2);
    assert_int_equal(zip_close(archive), 0);
    free(storages);
    free(pickle);
}

void sample_make(sample *file) {
    char path[4096];
    const char *folder = getenv("TMPDIR");
    snprintf(path, sizeof path, "%s/maploc-sample-XXXXXX", folder ? folder : "/tmp");
    assert_int_equal(close(mkstemp(path)), 0);
    (file->format == SAMPLE_SAFETENSORS ? write_safetensors : write_zip)(file, path);
    file->descriptor = open(path, O_RDWR | O_CLOEXEC);
    assert_int_equal(unlink(path), 0);
    file->nbytes = (uint64_t)lseek(file->descriptor, 0, SEEK_END);
    snprintf(file->path, sizeof file->path, "/proc/self/fd/%d", file->descriptor);
}

void sample_close(sample *file) {
    assert_int_equal(close(file->descriptor), 0);
}

static bool holds(maploc_dtype dtype, const void *values, size_t position, uint32_t bits) {
    if (dtype == MAPLOC_BFLOAT16) /* to the nearest, ties to even */
        return ((const uint16_t *)values)[position] == (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
    float wanted;
    memcpy(&wanted, &bits, sizeof wanted);
    if (dtype == MAPLOC_FLOAT64) return ((const double *)values)[position] == wanted;
    return dtype == MAPLOC_FLOAT32 && ((const float *)values)[position] == wanted;
}

void assert_sample_window(const sample *file, size_t layer, size_t first_row, size_t first_column,
                          const maploc_tensor *tensor, const void *values) {
    size_t rows = (size_t)tensor->shape[0], columns = (size_t)tensor->shape[1];
    for (size_t row = 0; row < rows; row++)
        for (size_t column = 0; column < columns; column++)
            if (!holds(tensor->dtype, values, row * columns + column,
                       bits_at(file, layer, first_row + row, first_column + column)))
                fail_msg("%s is wrong at [%zu, %zu]", tensor->name, row, column);
}
