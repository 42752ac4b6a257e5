#include "write/torch_pickle.h"

#include "base/checked.h"
#include "pickle/opcode.h"

#include <stdio.h>

enum {
    PROTOCOL = 2,
    ITEMS_AT_ONCE = 1000 /* as Python has it, which keeps the reader's stack low */
};

/* Newer dtypes have no class: their storages are untyped, and their tensors name them. */
static const char *storage_class(maploc_dtype dtype) {
    static const char *const classes[] = {[MAPLOC_FLOAT32] = "FloatStorage",
                                          [MAPLOC_FLOAT64] = "DoubleStorage",
                                          [MAPLOC_FLOAT16] = "HalfStorage",
                                          [MAPLOC_BFLOAT16] = "BFloat16Storage",
                                          [MAPLOC_INT8] = "CharStorage",
                                          [MAPLOC_INT16] = "ShortStorage",
                                          [MAPLOC_INT32] = "IntStorage",
                                          [MAPLOC_INT64] = "LongStorage",
                                          [MAPLOC_UINT8] = "ByteStorage",
                                          [MAPLOC_BOOL] = "BoolStorage",
                                          [MAPLOC_COMPLEX64] = "ComplexFloatStorage",
                                          [MAPLOC_COMPLEX128] = "ComplexDoubleStorage",
                                          [MAPLOC_QINT8] = "QInt8Storage",
                                          [MAPLOC_QUINT8] = "QUInt8Storage",
                                          [MAPLOC_QINT32] = "QInt32Storage",
                                          [MAPLOC_QUINT4X2] = "QUInt4x2Storage",
                                          [MAPLOC_QUINT2X4] = "QUInt2x4Storage"};
    return (size_t)dtype < ML_COUNT_OF(classes) ? classes[dtype] : NULL;
}

static void put_opcode(ml_torch_pickle *pickle, unsigned opcode) {
    ml_put_little_endian(&pickle->out, opcode, 1);
}

static void put_with(ml_torch_pickle *pickle, unsigned opcode, uint64_t argument, size_t width) {
    put_opcode(pickle, opcode);
    ml_put_little_endian(&pickle->out, argument, width);
}

static void put_int(ml_torch_pickle *pickle, int64_t number) {
    if (number >= 0 && number <= UINT8_MAX) {
        put_with(pickle, ML_OP_BININT1, (uint64_t)number, 1);
    } else if (number >= INT32_MIN && number <= INT32_MAX) {
        put_with(pickle, ML_OP_BININT, (uint64_t)number, sizeof(int32_t));
    } else {
        put_with(pickle, ML_OP_LONG1, sizeof number, 1);
        ml_put_little_endian(&pickle->out, (uint64_t)number, sizeof number);
    }
}

static void put_float(ml_torch_pickle *pickle, double number) {
    uint64_t bits;
    memcpy(&bits, &number, sizeof bits);
    put_with(pickle, ML_OP_BINFLOAT, __builtin_bswap64(bits), sizeof bits);
}

static void put_string(ml_torch_pickle *pickle, const char *text, size_t length) {
    put_with(pickle, ML_OP_BINUNICODE, length, sizeof(uint32_t));
    ml_put(&pickle->out, text, length);
}

/* A global, or a string where `module` is NULL. It is spelt out once, and then recalled. */
static void put_recurring(ml_torch_pickle *pickle, const char *module, const char *name) {
    for (size_t i = 0; i < pickle->memo_count; i++) {
        if (!pickle->memo[i].module != !module || strcmp(pickle->memo[i].name, name) != 0) continue;
        put_with(pickle, ML_OP_BINGET, i, 1);
        return;
    }
    if (module) {
        char lines[96];
        snprintf(lines, sizeof lines, "%c%s\n%s\n", ML_OP_GLOBAL, module, name);
        ml_put_text(&pickle->out, lines);
    } else {
        put_string(pickle, name, strlen(name));
    }
    if (pickle->memo_count == ML_COUNT_OF(pickle->memo)) return;
    pickle->memo[pickle->memo_count].module = module;
    pickle->memo[pickle->memo_count].name = name;
    put_with(pickle, ML_OP_BINPUT, pickle->memo_count++, 1);
}

static void put_lengths(ml_torch_pickle *pickle, const int64_t *lengths, size_t count) {
    put_opcode(pickle, ML_OP_MARK);
    for (size_t i = 0; i < count; i++) put_int(pickle, lengths[i]);
    put_opcode(pickle, ML_OP_TUPLE);
}

static void begin_call(ml_torch_pickle *pickle, const char *function) {
    put_recurring(pickle, "torch._utils", function);
    put_opcode(pickle, ML_OP_MARK);
}

static void end_call(ml_torch_pickle *pickle) {
    put_opcode(pickle, ML_OP_TUPLE);
    put_opcode(pickle, ML_OP_REDUCE);
}

static const char *class_of(const ml_written_storage *storage) {
    const char *name = storage_class(storage->dtype);
    return name && storage->nbytes % maploc_dtype_size(storage->dtype) == 0 ? name : NULL;
}

/* The arguments storage, offset, size and stride. */
static void put_view(ml_torch_pickle *pickle, const maploc_tensor *tensor,
                     const ml_written_storage *storage) {
    const char *name = class_of(storage);
    char key[24];
    snprintf(key, sizeof key, "%zu", storage->key);
    put_opcode(pickle, ML_OP_MARK);
    put_recurring(pickle, NULL, "storage");
    put_recurring(pickle, name ? "torch" : "torch.storage", name ? name : "UntypedStorage");
    put_string(pickle, key, strlen(key));
    put_recurring(pickle, NULL, storage->tag);
    put_int(pickle, (int64_t)(storage->nbytes / (name ? maploc_dtype_size(storage->dtype) : 1)));
    put_opcode(pickle, ML_OP_TUPLE);
    put_opcode(pickle, ML_OP_BINPERSID);
    put_int(pickle, tensor->offset);
    put_lengths(pickle, tensor->shape, tensor->ndim);
    put_lengths(pickle, tensor->stride, tensor->ndim);
}

/* The arguments requires_grad and backward_hooks. */
static void put_no_gradient(ml_torch_pickle *pickle) {
    put_opcode(pickle, ML_OP_NEWFALSE);
    put_recurring(pickle, "collections", "OrderedDict");
    put_opcode(pickle, ML_OP_EMPTY_TUPLE);
    put_opcode(pickle, ML_OP_REDUCE);
}

static void put_plain(ml_torch_pickle *pickle, const maploc_tensor *tensor,
                      const ml_written_storage *storage) {
    bool typed = class_of(storage) != NULL;
    begin_call(pickle, typed ? "_rebuild_tensor_v2" : "_rebuild_tensor_v3");
    put_view(pickle, tensor, storage);
    put_no_gradient(pickle);
    if (!typed) put_recurring(pickle, "torch", maploc_dtype_name(tensor->dtype));
    end_call(pickle);
}

static void put_quantized(ml_torch_pickle *pickle, const maploc_tensor *tensor,
                          const ml_written_storage *const *storages) {
    const maploc_quantization *quantization = tensor->quantization;
    begin_call(pickle, "_rebuild_qtensor");
    put_view(pickle, tensor, storages[0]);
    put_opcode(pickle, ML_OP_MARK);
    if (quantization->scales) {
        /* Also for floating zero points: PyTorch tells those by their dtype. */
        put_recurring(pickle, "torch", "per_channel_affine");
        put_plain(pickle, quantization->scales, storages[1]);
        put_plain(pickle, quantization->zero_points, storages[2]);
        put_int(pickle, quantization->axis);
    } else {
        put_recurring(pickle, "torch", "per_tensor_affine");
        put_float(pickle, quantization->scale);
        put_int(pickle, quantization->zero_point);
    }
    put_opcode(pickle, ML_OP_TUPLE);
    put_no_gradient(pickle);
    end_call(pickle);
}

static void put_meta(ml_torch_pickle *pickle, const maploc_tensor *tensor) {
    begin_call(pickle, "_rebuild_meta_tensor_no_storage");
    put_recurring(pickle, "torch", maploc_dtype_name(tensor->dtype));
    put_lengths(pickle, tensor->shape, tensor->ndim);
    put_lengths(pickle, tensor->stride, tensor->ndim);
    put_opcode(pickle, ML_OP_NEWFALSE);
    end_call(pickle);
}

void ml_torch_pickle_begin(ml_torch_pickle *pickle) {
    put_with(pickle, ML_OP_PROTO, PROTOCOL, 1);
    put_opcode(pickle, ML_OP_EMPTY_DICT);
}

void ml_torch_pickle_add(ml_torch_pickle *pickle, const maploc_tensor *tensor,
                         const ml_written_storage *const *storages) {
    if (pickle->item_count % ITEMS_AT_ONCE == 0) put_opcode(pickle, ML_OP_MARK);
    put_string(pickle, tensor->name, tensor->name_length);
    if (!storages)
        put_meta(pickle, tensor);
    else if (tensor->quantization)
        put_quantized(pickle, tensor, storages);
    else
        put_plain(pickle, tensor, storages[0]);
    if (++pickle->item_count % ITEMS_AT_ONCE == 0) put_opcode(pickle, ML_OP_SETITEMS);
}

void ml_torch_pickle_end(ml_torch_pickle *pickle) {
    if (pickle->item_count % ITEMS_AT_ONCE != 0) put_opcode(pickle, ML_OP_SETITEMS);
    put_opcode(pickle, ML_OP_STOP);
}
