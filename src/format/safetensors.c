/* safetensors:
 *
 *     8 bytes   N, little-endian
 *     N bytes   {"NAME": {"dtype": "F32", "shape": [2, 3], "data_offsets": [BEGIN, END]}, ...,
 *                "__metadata__": {"KEY": "TEXT", ...}}
 *     the rest  the values, row-major and little-endian; offsets count from here
 *
 * The tensors cover the rest exactly. There is no checksum, no device and no shared storage. */
#include "format/safetensors.h"

#include "base/bytes.h"
#include "base/checked.h"
#include "base/dtype.h"
#include "base/text.h"
#include "format/json.h"
#include "format/readers.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    LENGTH_BYTES = 8
};

static const struct {
    const char *name;
    maploc_dtype dtype;
} dtypes[] = {
    {"BF16", MAPLOC_BFLOAT16},
    {"F32", MAPLOC_FLOAT32},
    {"F16", MAPLOC_FLOAT16},
    {"F64", MAPLOC_FLOAT64},
    {"I8", MAPLOC_INT8},
    {"I16", MAPLOC_INT16},
    {"I32", MAPLOC_INT32},
    {"I64", MAPLOC_INT64},
    {"U8", MAPLOC_UINT8},
    {"U16", MAPLOC_UINT16},
    {"U32", MAPLOC_UINT32},
    {"U64", MAPLOC_UINT64},
    {"BOOL", MAPLOC_BOOL},
    {"C64", MAPLOC_COMPLEX64},
    {"F8_E4M3", MAPLOC_FLOAT8_E4M3FN},
    {"F8_E4M3FNUZ", MAPLOC_FLOAT8_E4M3FNUZ},
    {"F8_E5M2", MAPLOC_FLOAT8_E5M2},
    {"F8_E5M2FNUZ", MAPLOC_FLOAT8_E5M2FNUZ},
    {"F8_E8M0", MAPLOC_FLOAT8_E8M0FNU},
    {"F4", MAPLOC_FLOAT4_E2M1FN_X2},
};

const char *ml_safetensors_dtype(maploc_dtype dtype) {
    for (size_t i = 0; i < ML_COUNT_OF(dtypes); i++)
        if (dtypes[i].dtype == dtype) return dtypes[i].name;
    return NULL;
}

typedef struct reader {
    ml_reading *reading;
    const ml_source *source;
    uint64_t data_offset;
    uint64_t needed;  /* the length of the file, by its header */
    uint64_t covered; /* bytes in tensors */
    ML_VECTOR(int64_t) shape;
    ML_VECTOR(ml_child) tensors;
    ml_contents *contents;
} reader;

static maploc_status fail_entry(const char *fault, maploc_error *error) {
    return ml_fail(error, MAPLOC_ERROR_CORRUPT,
                   "%s in the safetensors header; download or save the file again", fault);
}

static maploc_status fail_truncated(const ml_source *source, const char *part, uint64_t needed,
                                    maploc_error *error) {
    ml_error_set(error, MAPLOC_ERROR_CORRUPT,
                 "truncated: this safetensors file has %" PRIu64 " bytes and %s needs %" PRIu64
                 "; download or copy it again",
                 source->size, part, needed);
    error->position = (int64_t)source->size;
    return MAPLOC_ERROR_CORRUPT;
}

/* Negative for anything but a whole number from 0 up. */
static int64_t count_at(const ml_json *list, size_t position) {
    const ml_json *item = ml_json_at(list, position);
    return ml_json_is(item, ML_JSON_INT) ? item->integer : -1;
}

static maploc_status read_dtype(const char *name, maploc_dtype *dtype, maploc_error *error) {
    if (!name) return fail_entry("it has no dtype", error);
    for (size_t i = 0; i < ML_COUNT_OF(dtypes); i++) {
        *dtype = dtypes[i].dtype;
        if (strcmp(name, dtypes[i].name) == 0) return MAPLOC_OK;
    }
    return ml_fail(error, MAPLOC_ERROR_UNSUPPORTED,
                   "its dtype %.40s is none of PyTorch's; save it in one that PyTorch has", name);
}

static maploc_status read_shape(reader *in, const ml_json *shape, ml_saved_tensor *tensor,
                                uint64_t *nbytes, maploc_error *error) {
    if (!ml_json_is(shape, ML_JSON_LIST)) return fail_entry("it has no shape", error);
    size_t ndim = ml_json_item_count(shape);
    if (!ML_RESERVE(&in->shape, ndim + 1)) return ml_fail_memory(error);
    int64_t *lengths = in->shape.items;
    for (size_t i = 0; i < ndim; i++) {
        lengths[i] = count_at(shape, i);
        if (lengths[i] < 0) return fail_entry("its shape is malformed", error);
    }
    if (tensor->dtype == MAPLOC_FLOAT4_E2M1FN_X2) { /* the file counts numbers, PyTorch pairs */
        if (ndim == 0 || lengths[ndim - 1] % 2 != 0)
            return ml_fail(error, MAPLOC_ERROR_UNSUPPORTED,
                           "PyTorch holds F4 numbers in pairs, and its last dimension is odd; "
                           "pad it to an even length");
        lengths[ndim - 1] /= 2;
    }
    *nbytes = maploc_dtype_size(tensor->dtype);
    for (size_t i = 0; i < ndim; i++)
        if (!ml_multiply(*nbytes, (uint64_t)lengths[i], nbytes))
            return fail_entry("its shape is impossibly large", error);
    tensor->ndim = ndim;
    tensor->shape = lengths;
    return MAPLOC_OK;
}

static maploc_status read_tensor(reader *in, const ml_json *entry, maploc_value **value,
                                 maploc_error *error) {
    ml_saved_tensor tensor = {0};
    uint64_t nbytes;
    ML_TRY(read_dtype(ml_json_string(ml_json_get(entry, "dtype")), &tensor.dtype, error));
    ML_TRY(read_shape(in, ml_json_get(entry, "shape"), &tensor, &nbytes, error));

    const ml_json *offsets = ml_json_get(entry, "data_offsets");
    int64_t begin = count_at(offsets, 0), end = count_at(offsets, 1);
    if (ml_json_item_count(offsets) != 2 || begin < 0 || end < begin)
        return fail_entry("its data_offsets are malformed", error);
    if ((uint64_t)(end - begin) != nbytes)
        return fail_entry("its data_offsets do not fit its shape and dtype", error);
    in->needed = ml_max(in->needed, in->data_offset + (uint64_t)end);
    in->covered = ml_add_saturating(in->covered, nbytes);

    ml_storage storage = {.record = {.source = in->source,
                                     .offset = in->data_offset + (uint64_t)begin,
                                     .size = nbytes,
                                     .stored_size = nbytes},
                          .saved = "cpu",
                          .dtype = tensor.dtype,
                          .swapped = ML_HOST_IS_BIG_ENDIAN};
    ML_TRY(ml_reading_add_storage(in->reading, &storage, &tensor.storage, error));
    return ml_reading_add_tensor(in->reading, &tensor, value, error);
}

static maploc_status fail_trailing(const reader *in, maploc_error *error) {
    ml_error_set(error, MAPLOC_ERROR_CORRUPT,
                 "this safetensors file goes on for %s after its last tensor; if a tool added "
                 "that, such as a signature, cut it off with `head -c %" PRIu64
                 " FILE > NEW`, but first compare the file's checksum with its publisher's: a "
                 "download that was resumed wrongly looks the same",
                 ml_size_name(in->source->size - in->needed).text, in->needed);
    error->position = (int64_t)in->needed;
    return MAPLOC_ERROR_CORRUPT;
}

/* Without a checksum, spare bytes are the only sign of a download that was resumed wrongly.
 * Overlaps are left to ml_reading_finish. */
static maploc_status check_coverage(const reader *in, maploc_error *error) {
    if (in->needed > in->source->size) return fail_truncated(in->source, "it", in->needed, error);
    uint64_t data_bytes = in->source->size - in->data_offset;
    if (in->covered >= data_bytes) return MAPLOC_OK;
    if (in->covered >= in->needed - in->data_offset) return fail_trailing(in, error);
    return ml_fail(error, MAPLOC_ERROR_CORRUPT,
                   "%s of this safetensors file belong to no tensor, so it is damaged; "
                   "download or save it again",
                   ml_size_name(data_bytes - in->covered).text);
}

static maploc_status take_entry(const ml_json *entry, void *user, maploc_error *error) {
    static const char metadata[] = "__metadata__";
    reader *in = user;
    if (entry->key_length == sizeof metadata - 1 && strcmp(entry->key, metadata) == 0)
        return ml_json_to_dict(in->reading, entry, &in->contents->metadata, error);
    ml_child tensor;
    ML_TRY(ml_json_set_key(in->reading, &tensor, entry->key, entry->key_length, error));
    maploc_status status = read_tensor(in, entry, &tensor.value, error);
    if (status == MAPLOC_OK)
        return ML_PUSH(&in->tensors, tensor) ? MAPLOC_OK : ml_fail_memory(error);
    ml_error_prepend(error, "tensor '%.200s': ", entry->key);
    return status;
}

static maploc_status read_header(reader *in, ml_extent where, maploc_error *error) {
    ML_TRY(ml_json_read_members(in->reading, in->source, where, "the safetensors header",
                                take_entry, in, error));
    ML_TRY(check_coverage(in, error));
    maploc_value *root =
        ml_value_new_parent(in->reading->arena, MAPLOC_VALUE_DICT, in->tensors.count);
    if (!root) return ml_fail_memory(error);
    for (size_t i = 0; i < in->tensors.count; i++) root->children[i] = in->tensors.items[i];
    in->contents->root = root;
    in->reading->catalog->sorted_by_writer = true;
    return MAPLOC_OK;
}

maploc_status ml_read_safetensors(ml_reading *reading, const ml_input *input, ml_contents *contents,
                                  maploc_error *error) {
    const ml_source *source = input->source;
    unsigned char bytes[LENGTH_BYTES];
    ML_TRY(ml_source_read(source, bytes, sizeof bytes, 0, error));
    ml_extent where = {LENGTH_BYTES, ml_little_endian(bytes, sizeof bytes)};
    uint64_t data_offset = ml_add_saturating(where.offset, where.size);
    if (data_offset > source->size)
        return fail_truncated(source, "its header alone", data_offset, error);

    reader in = {.reading = reading,
                 .source = source,
                 .data_offset = data_offset,
                 .needed = data_offset,
                 .contents = contents};
    maploc_status status = read_header(&in, where, error);
    free(in.shape.items);
    free(in.tensors.items);
    return status;
}
