#include "output/leaf_json.h"

#include "arithmetic.h"
#include "output/json.h"

#include <inttypes.h>
#include <math.h>

bool is_leaf(const maploc_value *value) {
    switch (maploc_value_type_of(value)) {
    case MAPLOC_VALUE_LIST:
    case MAPLOC_VALUE_TUPLE:
    case MAPLOC_VALUE_SET:
    case MAPLOC_VALUE_DICT:
    case MAPLOC_VALUE_OBJECT: return false;
    default: return true;
    }
}

static void print_complex(FILE *out, double real, double imaginary) {
    fputs("{\"$complex\": [", out);
    print_json_float(out, real);
    fputs(", ", out);
    print_json_float(out, imaginary);
    fputs("]}", out);
}

/* ---- Arrays and tensors ---- */

/* The dimensions before the first empty one. */
static size_t filled_dims(const maploc_tensor *array) {
    size_t dims = 0;
    while (dims < array->ndim && array->shape[dims]) dims++;
    return dims;
}

uint64_t array_item_count(const maploc_tensor *array) {
    uint64_t count = 1;
    for (size_t dim = filled_dims(array); dim--;)
        count = multiply_capped(count, (uint64_t)array->shape[dim]);
    return count;
}

static void repeat(FILE *out, char mark, size_t times) {
    while (times--) fputc(mark, out);
}

/* What stands before an item: the ends of the lists that are full, and the starts of the next. */
static void begin_item(FILE *out, const maploc_tensor *array, size_t dims, uint64_t item) {
    size_t starting = 0;
    for (uint64_t rest = item; starting < dims; starting++) {
        uint64_t length = (uint64_t)array->shape[dims - 1 - starting];
        if (rest % length != 0) break;
        rest /= length;
    }
    if (item) {
        repeat(out, ']', starting);
        fputs(", ", out);
    }
    repeat(out, '[', starting);
}

/* `exact` is of an integer, and `parts` of any other number. */
static void print_number(FILE *out, number_kind kind, long double exact, const double *parts) {
    if (kind == INTEGER)
        fprintf(out, "%.0Lf", exact);
    else if (kind == COMPLEX)
        print_complex(out, parts[0], parts[1]);
    else if (kind == TRUTH)
        fputs(bool_name(*parts != 0), out);
    else
        print_json_float(out, *parts);
}

void print_listed_numbers(FILE *out, const maploc_tensor *array, uint64_t item, numbers some) {
    number_kind kind = kind_of(some.of->tensor->dtype);
    while (some.count > 0) {
        numbers batch = take_numbers(&some, BATCH);
        double parts[2 * BATCH];
        long double exact[BATCH];
        decode(&batch, parts);
        if (kind == INTEGER) decode_exactly(&batch, exact);
        for (size_t i = 0; i < batch.count; i++) {
            begin_item(out, array, array->ndim, item++);
            print_number(out, kind, kind == INTEGER ? exact[i] : 0,
                         &parts[kind == COMPLEX ? 2 * i : i]);
        }
    }
}

void end_lists(FILE *out, const maploc_tensor *array) {
    size_t dims = filled_dims(array);
    for (uint64_t item = 0, count = array->numel ? 0 : array_item_count(array); item < count;
         item++) {
        begin_item(out, array, dims, item);
        fputs("[]", out);
    }
    repeat(out, ']', dims);
}

/* As ndarray.tolist() gives it. */
static void print_array(FILE *out, const maploc_tensor *array) {
    const decoder plain = {.tensor = array};
    for (uint64_t item = 0; item < array->numel; item++) {
        uint64_t rest = item, offset = 0;
        for (size_t dim = array->ndim; dim--; rest /= (uint64_t)array->shape[dim])
            offset += rest % (uint64_t)array->shape[dim] * (uint64_t)array->stride[dim];
        const char *address = (const char *)array->data + offset * maploc_dtype_size(array->dtype);
        print_listed_numbers(out, array, item, (numbers){&plain, address, item, 1});
    }
    end_lists(out, array);
}

/* ---- The rest ---- */

static void print_bytes(FILE *out, const char *bytes, size_t length) {
    static const char digits[] = "0123456789abcdef";
    fputs("{\"$bytes\": \"", out);
    for (size_t i = 0; i < length; i++) {
        fputc(digits[(unsigned char)bytes[i] >> 4], out);
        fputc(digits[bytes[i] & 0xf], out);
    }
    fputs("\"}", out);
}

static double float_of(const maploc_value *value) {
    double number = NAN;
    maploc_value_float(value, &number);
    return number;
}

void print_leaf(FILE *out, const maploc_value *value) {
    size_t length = 0;
    const char *text = maploc_value_text(value, &length);
    bool truth = false;
    int64_t integer = 0;
    if (maploc_value_bool(value, &truth)) {
        fputs(bool_name(truth), out);
        return;
    }
    switch (maploc_value_type_of(value)) {
    case MAPLOC_VALUE_INT:
        maploc_value_int(value, &integer);
        fprintf(out, "%" PRId64, integer);
        break;
    case MAPLOC_VALUE_BIG_INT: fputs(text, out); break;
    case MAPLOC_VALUE_FLOAT: print_json_float(out, float_of(value)); break;
    case MAPLOC_VALUE_COMPLEX:
        print_complex(out, float_of(maploc_value_at(value, 0)),
                      float_of(maploc_value_at(value, 1)));
        break;
    case MAPLOC_VALUE_BYTES: print_bytes(out, text, length); break;
    case MAPLOC_VALUE_ARRAY: print_array(out, maploc_value_array(value)); break;
    case MAPLOC_VALUE_TENSOR:
        fputs("{\"$tensor\": ", out);
        print_json_text(out, text ? text : "", length);
        fputc('}', out);
        break;
    default:
        if (text)
            print_json_text(out, text, length);
        else
            fputs("null", out);
    }
}
