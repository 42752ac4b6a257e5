/* Rules that make a tensor from data. Most start with (storage, offset, shape, strides). */
#include "base/checked.h"
#include "base/dtype.h"
#include "format/rebuild/rules.h"
#include "format/rebuild/storage_id.h"

#include <stdlib.h>

maploc_status ml_rebuild_dims(ml_rebuild *rebuild, const ml_node *node) {
    if (ml_node_calls(node, "torch.Size")) node = ml_node_item(node->arguments, 0);
    if (!ml_node_is_sequence(node)) return ml_fail_malformed(rebuild, "a shape or its strides");
    size_t count = ml_item_count(node);
    ML_TRY(ml_limit_check(&rebuild->reading->limits, ML_LIMIT_DIMS, count, rebuild->error));
    if (!ML_RESERVE(&rebuild->dims, count + 1)) return ml_fail_memory(rebuild->error);
    ml_items rest = {.nodes = node->items, .count = node->count};
    for (const ml_node *item; (item = ml_items_next(&rest));) {
        if (item->kind != ML_NODE_INT) return ml_fail_malformed(rebuild, "a shape or its strides");
        rebuild->dims.items[rebuild->dims.count++] = item->integer;
    }
    return MAPLOC_OK;
}

static ml_storage *storage_at(ml_rebuild *rebuild, size_t id) {
    return &rebuild->reading->catalog->storages.items[id];
}

maploc_status ml_tensor_on(ml_rebuild *rebuild, const ml_stored *stored, ml_saved_tensor tensor,
                           maploc_value **value) {
    uint64_t first =
        stored->first / maploc_dtype_size(tensor.dtype) * ml_dtype_packing(tensor.dtype);
    tensor.storage = stored->id;
    if (tensor.offset >= 0)
        tensor.offset =
            (int64_t)ml_min(ml_add_saturating((uint64_t)tensor.offset, first), INT64_MAX);
    return ml_reading_add_tensor(rebuild->reading, &tensor, value, rebuild->error);
}

maploc_status ml_bare_storage(ml_rebuild *rebuild, const ml_stored *stored, maploc_value **value) {
    maploc_dtype dtype = stored->dtype;
    int64_t length = (int64_t)(stored->nbytes / maploc_dtype_size(dtype) * ml_dtype_packing(dtype));
    return ml_tensor_on(rebuild, stored,
                        (ml_saved_tensor){.dtype = dtype, .ndim = 1, .shape = &length}, value);
}

maploc_status ml_old_tensor_on(ml_rebuild *rebuild, const ml_stored *stored, ml_saved_tensor tensor,
                               maploc_value **value) {
    if (tensor.ndim == 0 && stored->nbytes == 0) return ml_bare_storage(rebuild, stored, value);
    return ml_tensor_on(rebuild, stored, tensor, value);
}

/* `storage` has its record, if any, and its tag and dtype. */
static maploc_status add_storage(ml_rebuild *rebuild, const ml_storage *storage,
                                 ml_stored *stored) {
    *stored = (ml_stored){.dtype = storage->dtype, .nbytes = storage->record.size};
    return ml_reading_add_storage(rebuild->reading, storage, &stored->id, rebuild->error);
}

maploc_status ml_tensor_without_storage(ml_rebuild *rebuild, maploc_dtype dtype,
                                        maploc_value **value) {
    ml_stored empty;
    ML_TRY(add_storage(rebuild, &(ml_storage){.saved = "cpu", .dtype = dtype}, &empty));
    return ml_bare_storage(rebuild, &empty, value);
}

static maploc_status read_geometry(ml_rebuild *rebuild, const ml_node *shape, const ml_node *stride,
                                   ml_saved_tensor *tensor) {
    rebuild->dims.count = 0;
    ML_TRY(ml_rebuild_dims(rebuild, shape));
    tensor->ndim = rebuild->dims.count;
    ML_TRY(ml_rebuild_dims(rebuild, stride));
    if (rebuild->dims.count != 2 * tensor->ndim)
        return ml_fail_malformed(rebuild, "the number of a tensor's strides");
    tensor->shape = rebuild->dims.items;
    tensor->stride = tensor->shape + tensor->ndim;
    return MAPLOC_OK;
}

static maploc_status read_view(ml_rebuild *rebuild, const ml_call *call, const ml_stored **stored,
                               ml_saved_tensor *tensor) {
    *stored = ml_rebuild_stored(ml_argument(call, 0));
    if (!*stored || !ml_node_is(ml_argument(call, 1), ML_NODE_INT))
        return ml_fail_malformed(rebuild, "a tensor's storage or offset");
    *tensor = (ml_saved_tensor){.dtype = (*stored)->dtype, .offset = call->arguments[1]->integer};
    return read_geometry(rebuild, ml_argument(call, 2), ml_argument(call, 3), tensor);
}

maploc_status ml_rebuild_dtype(ml_rebuild *rebuild, ml_node *node, maploc_dtype *dtype) {
    ml_meaning *meaning;
    ML_TRY(ml_meaning_of(rebuild, node, &meaning));
    if (!meaning) return ml_fail_malformed(rebuild, "a tensor's dtype");
    *dtype = meaning->dtype;
    if (*dtype) return MAPLOC_OK;
    return ml_fail(rebuild->error, MAPLOC_ERROR_UNSUPPORTED,
                   "the dtype %.*s is unknown; convert its tensors to another dtype in PyTorch, or "
                   "use a newer libmaploc",
                   (int)ml_min(node->length, 200), node->text);
}

/* PyTorch goes by the keys alone. Others are a back end's own notes. */
static maploc_status read_bits(ml_rebuild *rebuild, const ml_node *metadata,
                               ml_saved_tensor *tensor) {
    if (!ml_node_is(metadata, ML_NODE_DICT)) return MAPLOC_OK;
    for (size_t i = 0; i < metadata->count; i += 2) {
        tensor->conjugate |= ml_node_spells(metadata->items[i], "conj");
        tensor->negate |= ml_node_spells(metadata->items[i], "neg");
    }
    return ml_rebuild_spend(rebuild, ML_LIMIT_VALUES, metadata->count);
}

/* ---- Dense tensors ---- */

static maploc_status tensor_v1(ml_rebuild *rebuild, const ml_call *call, maploc_value **value) {
    const ml_stored *stored;
    ml_saved_tensor tensor;
    ML_TRY(read_view(rebuild, call, &stored, &tensor));
    return ml_old_tensor_on(rebuild, stored, tensor, value);
}

/* (..., requires_grad, hooks[, metadata]) */
maploc_status ml_dense_tensor(ml_rebuild *rebuild, const ml_call *call, maploc_value **value) {
    const ml_stored *stored;
    ml_saved_tensor tensor;
    ML_TRY(read_view(rebuild, call, &stored, &tensor));
    ML_TRY(read_bits(rebuild, ml_argument(call, 6), &tensor));
    return ml_tensor_on(rebuild, stored, tensor, value);
}

/* (..., requires_grad, hooks, dtype[, metadata]), on an untyped storage */
static maploc_status tensor_v3(ml_rebuild *rebuild, const ml_call *call, maploc_value **value) {
    const ml_stored *stored;
    ml_saved_tensor tensor;
    ML_TRY(read_view(rebuild, call, &stored, &tensor));
    ML_TRY(ml_rebuild_dtype(rebuild, ml_argument(call, 6), &tensor.dtype));
    ML_TRY(read_bits(rebuild, ml_argument(call, 7), &tensor));
    ml_storage *storage = storage_at(rebuild, stored->id);
    if (stored->untyped && storage->dtype == MAPLOC_UINT8 &&
        storage->record.size % maploc_dtype_size(tensor.dtype) == 0)
        storage->dtype = tensor.dtype;
    return ml_tensor_on(rebuild, stored, tensor, value);
}

/* (dtype, shape, strides, requires_grad) */
static maploc_status meta_tensor(ml_rebuild *rebuild, const ml_call *call, maploc_value **value) {
    ml_saved_tensor tensor = {0};
    ml_stored stored;
    ML_TRY(ml_rebuild_dtype(rebuild, ml_argument(call, 0), &tensor.dtype));
    ML_TRY(read_geometry(rebuild, ml_argument(call, 1), ml_argument(call, 2), &tensor));
    ML_TRY(add_storage(rebuild, &(ml_storage){.saved = "meta", .dtype = tensor.dtype}, &stored));
    return ml_tensor_on(rebuild, &stored, tensor, value);
}

/* ---- Numbers written out in lists ---- */

static bool write_number(const ml_node *node, maploc_dtype dtype, unsigned char *out) {
    size_t size = maploc_dtype_size(dtype);
    if (dtype != MAPLOC_FLOAT32 && dtype != MAPLOC_FLOAT64) {
        if (node->kind != ML_NODE_INT || size > 8 || ml_dtype_kind_of(dtype) == ML_KIND_FLOAT)
            return false;
        memcpy(out, (const char *)&node->integer + (ML_HOST_IS_BIG_ENDIAN ? 8 - size : 0), size);
        return true;
    }
    if (node->kind != ML_NODE_FLOAT && node->kind != ML_NODE_INT) return false;
    double wide = node->kind == ML_NODE_FLOAT ? node->real : (double)node->integer;
    float narrow = (float)wide;
    memcpy(out, size == 4 ? (void *)&narrow : (void *)&wide, size);
    return true;
}

/* `storage` has its tag and dtype. */
static maploc_status storage_from_list(ml_rebuild *rebuild, const ml_node *list, ml_storage storage,
                                       ml_stored *stored) {
    size_t size = maploc_dtype_size(storage.dtype), count = ml_item_count(list);
    ml_items rest = {.nodes = list->items, .count = list->count};
    ML_TRY(ml_rebuild_spend(rebuild, ML_LIMIT_VALUES, count));
    unsigned char *memory = malloc(count * size + 1);
    if (!memory) return ml_fail_memory(rebuild->error);
    ML_TRY(ml_reading_add_memory(rebuild->reading, memory, count * size, &storage.record,
                                 rebuild->error));
    for (size_t i = 0; i < count; i++)
        if (!write_number(ml_items_next(&rest), storage.dtype, memory + i * size))
            return ml_fail(rebuild->error, MAPLOC_ERROR_UNSUPPORTED,
                           "a list of numbers cannot be read as %s; load the file in PyTorch and "
                           "write it with torch.save",
                           maploc_dtype_name(storage.dtype));
    return add_storage(rebuild, &storage, stored);
}

/* Until 0.4, plain pickle wrote FloatStorage([...]). */
static maploc_status listed_storage(ml_rebuild *rebuild, const ml_call *call,
                                    maploc_value **value) {
    (void)value;
    if (!ml_node_is(ml_argument(call, 0), ML_NODE_LIST)) return MAPLOC_OK;
    const ml_node *class = ml_node_class(call->callable);
    bool on_gpu = memmem(class->text, class->length, ".cuda.", strlen(".cuda."));
    ml_storage storage = {.saved = on_gpu ? "cuda" : "cpu", .dtype = call->meaning->storage_dtype};
    ml_stored stored;
    ML_TRY(storage_from_list(rebuild, call->arguments[0], storage, &stored));
    return ml_rebuild_set_stored(rebuild, call->node, &stored);
}

/* The earliest tensors are FloatTensor(), with the state (storage, offset, shape, strides). */
static maploc_status earliest_tensor(ml_rebuild *rebuild, const ml_call *call,
                                     maploc_value **value) {
    const ml_node *state = ml_node_state(call->node);
    if (!ml_node_is_sequence(state) || state->count != 4)
        return ml_fail(rebuild->error, MAPLOC_ERROR_UNSUPPORTED,
                       "a tensor is written out as nested lists, as PyTorch's first alphas did; "
                       "load the file in PyTorch and write it with torch.save");
    ml_call view = {.arguments = state->items, .count = state->count};
    if (state->items[0]->kind != ML_NODE_NONE) return tensor_v1(rebuild, &view, value);
    return ml_tensor_without_storage(rebuild, call->meaning->tensor_dtype, value);
}

/* ---- Quantized tensors ---- */

/* Scales or zero points: a tensor, or before 1.6 a list. */
static maploc_status read_channels(ml_rebuild *rebuild, ml_node *node, ml_storage like,
                                   const ml_saved_tensor **tensor) {
    maploc_value *value;
    if (node->kind == ML_NODE_LIST) {
        ml_stored stored;
        ML_TRY(storage_from_list(rebuild, node, like, &stored));
        ML_TRY(ml_bare_storage(rebuild, &stored, &value));
    } else {
        ML_TRY(ml_rebuild_value(rebuild, node, &value));
    }
    if (value->type != MAPLOC_VALUE_TENSOR)
        return ml_fail_malformed(rebuild, "a quantizer's scales");
    *tensor = value->tensor;
    return MAPLOC_OK;
}

/* (scheme, scale, zero point) or (scheme, scales, zero points, axis). In 1.2 the scale and the zero
 * point are arguments of their own. */
static maploc_status read_quantizer(ml_rebuild *rebuild, const ml_call *call, const char *tag,
                                    ml_saved_quantization *made) {
    ml_node *given = ml_argument(call, 4), *axis = ml_node_item(given, 3);
    bool apart = ml_node_is(given, ML_NODE_FLOAT);
    ml_node *scale = apart ? given : ml_node_item(given, 1);
    ml_node *zero_point = apart ? ml_argument(call, 5) : ml_node_item(given, 2);
    if (!axis && ml_node_is(scale, ML_NODE_FLOAT) && ml_node_is(zero_point, ML_NODE_INT)) {
        *made = (ml_saved_quantization){-1, scale->real, zero_point->integer, NULL, NULL};
        return MAPLOC_OK;
    }
    if (!scale || !zero_point || !ml_node_is_size(axis) || axis->integer > INT32_MAX)
        return ml_fail_malformed(rebuild, "a tensor's quantizer");
    made->axis = (int32_t)axis->integer;
    bool floats = ml_node_spells(ml_node_item(given, 0), "torch.per_channel_affine_float_qparams");
    ml_storage like = {.saved = tag, .dtype = floats ? MAPLOC_FLOAT32 : MAPLOC_FLOAT64};
    ML_TRY(read_channels(rebuild, scale, like, &made->scales));
    if (!floats) like.dtype = MAPLOC_INT64;
    return read_channels(rebuild, zero_point, like, &made->zero_points);
}

static maploc_status quantized(ml_rebuild *rebuild, const ml_call *call, maploc_value **value) {
    const ml_stored *stored = ml_rebuild_stored(ml_argument(call, 0));
    if (!stored || ml_dtype_kind_of(stored->dtype) != ML_KIND_QUANTIZED)
        return ml_fail_malformed(rebuild, "a quantized tensor's storage");
    ml_saved_quantization *quantization = ML_NEW(rebuild->reading->arena, ml_saved_quantization, 1);
    if (!quantization) return ml_fail_memory(rebuild->error);
    ML_TRY(read_quantizer(rebuild, call, storage_at(rebuild, stored->id)->saved, quantization));
    ml_saved_tensor tensor;
    ML_TRY(read_view(rebuild, call, &stored, &tensor));
    tensor.quantization = quantization;
    return ml_tensor_on(rebuild, stored, tensor, value);
}

/* ---- Tensors of xla and the like: (data on the CPU, dtype, device tag, requires_grad) ---- */

static maploc_status refuse_conversion(ml_rebuild *rebuild, maploc_dtype from, maploc_dtype to) {
    return ml_fail(
        rebuild->error, MAPLOC_ERROR_UNSUPPORTED,
        "a tensor of %s has its data saved as %s; move it to the CPU in PyTorch and save "
        "it again",
        maploc_dtype_name(to), maploc_dtype_name(from));
}

static maploc_status from_cpu_tensor(ml_rebuild *rebuild, const ml_call *call,
                                     maploc_value **value) {
    maploc_dtype dtype;
    ML_TRY(ml_rebuild_dtype(rebuild, ml_argument(call, 1), &dtype));
    ML_TRY(ml_rebuild_value(rebuild, call->arguments[0], value));
    if ((*value)->type != MAPLOC_VALUE_TENSOR ||
        strcmp(storage_at(rebuild, (*value)->tensor->storage)->saved, "meta") == 0)
        return ml_fail_malformed(rebuild, "a device tensor's data");
    const ml_saved_tensor *tensor = (*value)->tensor;
    if (tensor->dtype != dtype) return refuse_conversion(rebuild, tensor->dtype, dtype);
    return ml_storage_tag(rebuild, ml_argument(call, 2),
                          &storage_at(rebuild, tensor->storage)->saved);
}

/* NumPy has no bfloat16, so such a tensor is saved as float32, whose lower halves are zero. */
static maploc_status narrow_to_bfloat16(ml_rebuild *rebuild, const ml_array *array,
                                        ml_record *record) {
    size_t count = array->tensor.numel;
    unsigned char *wide;
    ML_TRY(ml_array_copy(rebuild, array, &rebuild->graph.arena, &wide));
    uint16_t *narrow = malloc(count * sizeof *narrow + 1);
    if (!narrow) return ml_fail_memory(rebuild->error);
    bool exact = true;
    for (size_t i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, wide + i * sizeof bits, sizeof bits);
        narrow[i] = (uint16_t)(bits >> 16);
        exact &= (uint16_t)bits == 0;
    }
    ML_TRY(ml_reading_add_memory(rebuild->reading, narrow, count * sizeof *narrow, record,
                                 rebuild->error));
    return exact ? MAPLOC_OK : refuse_conversion(rebuild, MAPLOC_FLOAT32, MAPLOC_BFLOAT16);
}

static maploc_status from_numpy(ml_rebuild *rebuild, const ml_call *call, maploc_value **value) {
    ml_storage storage = {0};
    ml_array array;
    ML_TRY(ml_rebuild_dtype(rebuild, ml_argument(call, 1), &storage.dtype));
    ML_TRY(ml_storage_tag(rebuild, ml_argument(call, 2), &storage.saved));
    ML_TRY(ml_array_of(rebuild, call->arguments[0], &array));
    if (!array.payload.node) return ml_fail_malformed(rebuild, "a device tensor's data");
    if (array.tensor.dtype == storage.dtype) {
        storage.swapped = array.swapped;
        ML_TRY(ml_payload_record(rebuild, &array.payload, &storage.record));
    } else if (array.tensor.dtype == MAPLOC_FLOAT32 && storage.dtype == MAPLOC_BFLOAT16) {
        ML_TRY(narrow_to_bfloat16(rebuild, &array, &storage.record));
    } else {
        return refuse_conversion(rebuild, array.tensor.dtype, storage.dtype);
    }
    ml_stored stored;
    ML_TRY(add_storage(rebuild, &storage, &stored));
    ml_saved_tensor tensor = {.dtype = storage.dtype,
                              .ndim = array.tensor.ndim,
                              .shape = array.tensor.shape,
                              .stride = array.tensor.stride};
    return ml_tensor_on(rebuild, &stored, tensor, value);
}

const ml_rebuild_rule ml_storage_class_rule = {"torch.*Storage", listed_storage, ML_IN_ORDER,
                                               .device = ML_TAG_IN_CLASS};
const ml_rebuild_rule ml_tensor_class_rule = {"torch.*Tensor", earliest_tensor,
                                              .time = ML_IN_ORDER};

const ml_rebuild_rule ml_tensor_rules[] = {
    {"torch._utils._rebuild_tensor", tensor_v1, .time = ML_IN_ORDER},
    {"torch._utils._rebuild_tensor_v2", ml_dense_tensor, .time = ML_IN_ORDER},
    {"torch._utils._rebuild_tensor_v3", tensor_v3, .time = ML_IN_ORDER},
    {"torch._utils._rebuild_meta_tensor_no_storage", meta_tensor, .time = ML_IN_ORDER},
    {"torch._utils._rebuild_qtensor", quantized, .time = ML_IN_ORDER},
    {"torch._utils._rebuild_device_tensor_from_cpu_tensor", from_cpu_tensor, ML_IN_ORDER,
     ML_TAKES_TAG, 2},
    {"torch._utils._rebuild_device_tensor_from_numpy", from_numpy, ML_IN_ORDER, ML_TAKES_TAG, 2},
    {"torch._utils._rebuild_xla_tensor", from_numpy, ML_IN_ORDER, ML_TAKES_TAG, 2},
    {"torch._utils._rebuild_mlc_tensor", from_numpy, ML_IN_ORDER, ML_TAKES_TAG, 2},
    {0},
};
