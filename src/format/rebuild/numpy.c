/* Rules for NumPy. Its pickles look like this:
 *
 *   dtype("f4", ...)            with the state (version, byte order, ...)
 *   scalar(dtype, bytes)
 *   _reconstruct(ndarray, ...)  with the state (version, shape, dtype, is Fortran, bytes or list)
 *   _frombuffer(bytes, dtype, shape, "C" or "F" or "K"[, order of axes])        in protocol 5
 *
 * Arrays of text and of objects become flat lists. Records, dates and the like stay objects. */
#include "base/checked.h"
#include "base/dtype.h"
#include "base/geometry.h"
#include "base/utf8.h"
#include "format/rebuild/rules.h"

#include <math.h>

typedef struct element_type {
    char kind;          /* NumPy's letter; 0 where the node is no dtype */
    size_t size;        /* in bytes */
    maploc_dtype dtype; /* unset unless it is a number that PyTorch has too */
    bool swapped;
} element_type;

static element_type element_type_of(const ml_node *node) {
    static const struct {
        const char *code;
        maploc_dtype dtype;
    } numbers[] = {{"f2", MAPLOC_FLOAT16},   {"f4", MAPLOC_FLOAT32},    {"f8", MAPLOC_FLOAT64},
                   {"i1", MAPLOC_INT8},      {"i2", MAPLOC_INT16},      {"i4", MAPLOC_INT32},
                   {"i8", MAPLOC_INT64},     {"u1", MAPLOC_UINT8},      {"u2", MAPLOC_UINT16},
                   {"u4", MAPLOC_UINT32},    {"u8", MAPLOC_UINT64},     {"b1", MAPLOC_BOOL},
                   {"c8", MAPLOC_COMPLEX64}, {"c16", MAPLOC_COMPLEX128}};
    element_type type = {0};
    const ml_node *code =
        ml_node_calls(node, "numpy.dtype") ? ml_node_item(node->arguments, 0) : NULL;
    if (!ml_node_is_string(code) || code->length < 2 || code->length > 10) return type;
    type.kind = code->text[0];
    for (size_t i = 1; i < code->length; i++) type.size = 10 * type.size + (code->text[i] & 0xf);
    if (type.kind == 'U') type.size *= 4;
    for (size_t i = 0; i < ML_COUNT_OF(numbers); i++)
        if (ml_node_spells(code, numbers[i].code)) type.dtype = numbers[i].dtype;
    type.swapped =
        ml_node_spells(ml_node_item(ml_node_state(node), 1), ML_HOST_IS_BIG_ENDIAN ? "<" : ">");
    return type;
}

static void swap_bytes(unsigned char *bytes, size_t nbytes, size_t width) {
    for (size_t at = 0; at + width <= nbytes; at += width)
        for (size_t low = at, high = at + width - 1; low < high; low++, high--) {
            unsigned char kept = bytes[low];
            bytes[low] = bytes[high];
            bytes[high] = kept;
        }
}

/* The width of the numbers that an element consists of. */
static size_t number_width(maploc_dtype dtype) {
    return maploc_dtype_size(dtype) / (ml_dtype_kind_of(dtype) == ML_KIND_COMPLEX ? 2 : 1);
}

/* ---- Arrays ---- */

typedef struct array_parts {
    ml_node *shape, *dtype, *data, *axes;
    bool fortran;
} array_parts;

static array_parts array_parts_of(const ml_node *node) {
    if (ml_node_calls(node, "numpy._core.numeric._frombuffer")) {
        const ml_node *given = node->arguments, *order = ml_node_item(given, 3);
        return (array_parts){ml_node_item(given, 2), ml_node_item(given, 1), ml_node_item(given, 0),
                             ml_node_spells(order, "K") ? ml_node_item(given, 4) : NULL,
                             ml_node_spells(order, "F")};
    }
    const ml_node *state = ml_node_state(node);
    if (!ml_node_calls(node, "numpy._core.multiarray._reconstruct") ||
        !ml_node_is_sequence(state) || state->count != 5)
        return (array_parts){0};
    const ml_node *fortran = state->items[3];
    bool is_number = fortran->kind == ML_NODE_BOOL || fortran->kind == ML_NODE_INT;
    return (array_parts){state->items[1], state->items[2], state->items[4], NULL,
                         is_number && fortran->integer};
}

/* Leaves the shape and then the strides at the start of `rebuild->dims`. */
static maploc_status lay_out(ml_rebuild *rebuild, const array_parts *parts, size_t *ndim) {
    rebuild->dims.count = 0;
    ML_TRY(ml_rebuild_dims(rebuild, parts->shape));
    size_t n = *ndim = rebuild->dims.count;
    if (!ML_RESERVE(&rebuild->dims, 3 * n + 1)) return ml_fail_memory(rebuild->error);
    int64_t *shape = rebuild->dims.items, *stride = shape + n;
    int64_t *stored_shape = stride + n, *stored_stride = stored_shape + n;
    for (size_t i = 0; i < n; i++) stored_shape[i] = shape[parts->fortran ? n - 1 - i : i];
    if (!ml_row_major_strides(n, stored_shape, stored_stride))
        return ml_fail_malformed(rebuild, "a NumPy array's shape");
    for (size_t i = 0; i < n; i++) {
        const ml_node *given = ml_node_item(parts->axes, i);
        size_t axis = parts->fortran ? n - 1 - i : i;
        if (ml_node_is_size(given) && (size_t)given->integer < n) axis = (size_t)given->integer;
        shape[i] = stored_shape[axis];
        stride[i] = stored_stride[axis];
    }
    return MAPLOC_OK;
}

maploc_status ml_array_of(ml_rebuild *rebuild, const ml_node *node, ml_array *array) {
    array_parts parts = array_parts_of(node);
    element_type type = element_type_of(parts.dtype);
    *array = (ml_array){.tensor.dtype = type.dtype, .swapped = type.swapped};
    if (type.dtype) ML_TRY(ml_payload_of(rebuild, parts.data, &array->payload));
    if (!array->payload.node) return MAPLOC_OK;
    maploc_tensor *tensor = &array->tensor;
    ML_TRY(lay_out(rebuild, &parts, &tensor->ndim));
    tensor->shape = rebuild->dims.items;
    tensor->stride = tensor->shape + tensor->ndim;
    if (!ml_tensor_measure(tensor) || tensor->nbytes != array->payload.size ||
        ml_tensor_span_bytes(tensor) != tensor->nbytes)
        return ml_fail_malformed(rebuild, "a NumPy array's size");
    return MAPLOC_OK;
}

maploc_status ml_array_copy(ml_rebuild *rebuild, const ml_array *array, ml_arena *arena,
                            unsigned char **bytes) {
    ML_TRY(ml_payload_copy(rebuild, &array->payload, arena, bytes));
    if (array->swapped) swap_bytes(*bytes, array->payload.size, number_width(array->tensor.dtype));
    return MAPLOC_OK;
}

static maploc_status numbers(ml_rebuild *rebuild, const ml_array *array, maploc_value **value) {
    ml_arena *arena = rebuild->reading->arena;
    size_t ndim = array->tensor.ndim;
    ML_TRY(ml_rebuild_spend(rebuild, ML_LIMIT_VALUES, 2 + ndim));
    maploc_tensor *tensor = ml_arena_copy(arena, &array->tensor, sizeof *tensor);
    int64_t *dims = ml_arena_copy(arena, array->tensor.shape, 2 * ndim * sizeof *dims);
    *value = ml_value_new(arena, MAPLOC_VALUE_ARRAY);
    if (!tensor || !dims || !*value) return ml_fail_memory(rebuild->error);
    unsigned char *bytes;
    ML_TRY(ml_array_copy(rebuild, array, arena, &bytes));
    tensor->name = tensor->saved_name = "";
    tensor->saved = "cpu";
    tensor->device = maploc_cpu();
    tensor->data = tensor->numel ? bytes : NULL;
    tensor->shape = dims;
    tensor->stride = dims + ndim;
    (*value)->array = tensor;
    return MAPLOC_OK;
}

/* One element of bytes ('S') or of UTF-32 ('U'), without its padding. It is decoded in place. */
static maploc_status text_element(ml_rebuild *rebuild, element_type type, unsigned char *bytes,
                                  maploc_value **value) {
    size_t length = type.kind == 'S' ? type.size : 0;
    if (type.kind == 'U' && type.swapped) swap_bytes(bytes, type.size, 4);
    for (size_t at = 0; type.kind == 'U' && at + 4 <= type.size; at += 4) {
        uint32_t point;
        memcpy(&point, bytes + at, sizeof point);
        length += ml_utf8_write((char *)bytes + length, point <= 0x10ffff ? point : '?');
    }
    while (length > 0 && bytes[length - 1] == 0) length--;
    if (type.kind == 'U')
        return ml_rebuild_text(rebuild, MAPLOC_VALUE_STRING, (char *)bytes, length, value);
    *value = ml_value_new_text(rebuild->reading->arena, MAPLOC_VALUE_BYTES, (char *)bytes, length);
    return ml_rebuild_made(rebuild, *value);
}

static maploc_status texts(ml_rebuild *rebuild, element_type type, const ml_node *data,
                           maploc_value **value) {
    ml_payload payload;
    ML_TRY(ml_payload_of(rebuild, data, &payload));
    if (!payload.node || type.size == 0) return MAPLOC_OK;
    size_t count = payload.size / type.size;
    ML_TRY(ml_rebuild_spend(rebuild, ML_LIMIT_VALUES, count));
    unsigned char *bytes;
    ML_TRY(ml_payload_copy(rebuild, &payload, &rebuild->graph.arena, &bytes));
    *value = ml_value_new_parent(rebuild->reading->arena, MAPLOC_VALUE_LIST, count);
    if (!*value) return ml_fail_memory(rebuild->error);
    for (size_t i = 0; i < count; i++)
        ML_TRY(text_element(rebuild, type, bytes + i * type.size, &(*value)->children[i].value));
    return MAPLOC_OK;
}

static maploc_status array(ml_rebuild *rebuild, const ml_call *call, maploc_value **value) {
    array_parts parts = array_parts_of(call->node);
    element_type type = element_type_of(parts.dtype);
    if (type.kind == 'O' && ml_node_is(parts.data, ML_NODE_LIST))
        return ml_rebuild_defer(rebuild, MAPLOC_VALUE_LIST, (ml_recipe){.content = parts.data},
                                value);
    if (type.kind == 'U' || type.kind == 'S') return texts(rebuild, type, parts.data, value);
    ml_array found;
    ML_TRY(ml_array_of(rebuild, call->node, &found));
    return found.payload.node ? numbers(rebuild, &found, value) : MAPLOC_OK;
}

/* ---- Scalars ---- */

static uint64_t read_bits(const unsigned char *bytes, size_t width) {
    uint64_t bits = 0;
    for (size_t i = 0; i < width; i++)
        bits = bits << 8 | bytes[ML_HOST_IS_BIG_ENDIAN ? i : width - 1 - i];
    return bits;
}

static double read_float(const unsigned char *bytes, size_t width) {
    union {
        float narrow;
        double wide;
    } number;
    memcpy(&number, bytes, width);
    if (width > 2) return width == 4 ? number.narrow : number.wide;
    int bits = (int)read_bits(bytes, 2), exponent = bits >> 10 & 31, fraction = bits & 1023;
    double size = exponent ? ldexp(1024 + fraction, exponent - 25) : ldexp(fraction, -24);
    if (exponent == 31) size = fraction ? NAN : INFINITY;
    return bits >> 15 ? -size : size;
}

static maploc_value *new_complex(ml_arena *arena, const unsigned char *bytes, size_t width) {
    maploc_value *value = ml_value_new_parent(arena, MAPLOC_VALUE_COMPLEX, 2);
    for (size_t i = 0; value && i < 2; i++) {
        value->children[i].value = ml_value_new_float(arena, read_float(bytes + i * width, width));
        if (!value->children[i].value) return NULL;
    }
    return value;
}

static maploc_value *new_number(ml_arena *arena, maploc_dtype dtype, const unsigned char *bytes) {
    size_t width = number_width(dtype);
    ml_dtype_kind kind = ml_dtype_kind_of(dtype);
    if (kind == ML_KIND_FLOAT) return ml_value_new_float(arena, read_float(bytes, width));
    if (kind == ML_KIND_COMPLEX) return new_complex(arena, bytes, width);
    uint64_t bits = read_bits(bytes, width);
    if (kind == ML_KIND_UNSIGNED && bits > INT64_MAX) {
        char *digits = ml_arena_format(arena, "%llu", (unsigned long long)bits);
        return digits ? ml_value_new_text(arena, MAPLOC_VALUE_BIG_INT, digits, strlen(digits))
                      : NULL;
    }
    for (size_t i = width; kind == ML_KIND_SIGNED && i > 0 && i < 8; i++)
        if (bits >> (8 * i - 1)) bits |= (uint64_t)0xff << 8 * i;
    maploc_value *value = ml_value_new_int(arena, (int64_t)bits);
    if (value && kind == ML_KIND_BOOL) value->type = MAPLOC_VALUE_BOOL;
    return value;
}

static maploc_status scalar(ml_rebuild *rebuild, const ml_call *call, maploc_value **value) {
    element_type type = element_type_of(ml_argument(call, 0));
    if (!type.dtype && type.kind != 'U' && type.kind != 'S') return MAPLOC_OK;
    ml_payload payload;
    ML_TRY(ml_payload_of(rebuild, ml_argument(call, 1), &payload));
    if (!payload.node || payload.size != type.size) return MAPLOC_OK;
    unsigned char *bytes;
    ML_TRY(ml_payload_copy(rebuild, &payload, &rebuild->graph.arena, &bytes));
    if (!type.dtype) return text_element(rebuild, type, bytes, value);
    if (type.swapped) swap_bytes(bytes, type.size, number_width(type.dtype));
    *value = new_number(rebuild->reading->arena, type.dtype, bytes);
    return ml_rebuild_made(rebuild, *value);
}

static maploc_status dtype(ml_rebuild *rebuild, const ml_call *call, maploc_value **value) {
    const char *name = maploc_dtype_name(element_type_of(call->node).dtype);
    return *name ? ml_rebuild_text(rebuild, MAPLOC_VALUE_DTYPE, name, strlen(name), value)
                 : MAPLOC_OK;
}

const ml_rebuild_rule ml_numpy_rules[] = {
    {"numpy._core.multiarray._reconstruct", array, .time = ML_ON_DEMAND},
    {"numpy._core.numeric._frombuffer", array, .time = ML_ON_DEMAND},
    {"numpy._core.multiarray.scalar", scalar, .time = ML_ON_DEMAND},
    {"numpy.dtype", dtype, .time = ML_ON_DEMAND},
    {0},
};
