#include "output/outline.h"

#include "arithmetic.h"
#include "output/json.h"
#include "output/leaf_json.h"
#include "output/table.h"
#include "output/text.h"

#include <inttypes.h>

/* Longer text is told by its length alone: a file can repeat one long string at little cost. */
enum {
    LONGEST_TEXT = 256,
    LONGEST_CELL = 100,
    MOST_ROWS = 100
};

typedef struct child {
    const maploc_value *value;
    const char *name;
    size_t name_length;
    char number[24]; /* holds a name that is one */
} child;

static const char *type_name(const maploc_value *value) {
    static const char *const names[] = {
        [MAPLOC_VALUE_ABSENT] = "none",     [MAPLOC_VALUE_NONE] = "none",
        [MAPLOC_VALUE_BOOL] = "bool",       [MAPLOC_VALUE_INT] = "int",
        [MAPLOC_VALUE_BIG_INT] = "int",     [MAPLOC_VALUE_FLOAT] = "float",
        [MAPLOC_VALUE_COMPLEX] = "complex", [MAPLOC_VALUE_STRING] = "string",
        [MAPLOC_VALUE_BYTES] = "bytes",     [MAPLOC_VALUE_LIST] = "list",
        [MAPLOC_VALUE_TUPLE] = "tuple",     [MAPLOC_VALUE_SET] = "set",
        [MAPLOC_VALUE_DICT] = "dict",       [MAPLOC_VALUE_OBJECT] = "object",
        [MAPLOC_VALUE_CLASS] = "class",     [MAPLOC_VALUE_DEVICE] = "device",
        [MAPLOC_VALUE_DTYPE] = "dtype",     [MAPLOC_VALUE_ARRAY] = "array"};
    size_t type = maploc_value_type_of(value);
    return type < COUNT(names) ? names[type] : "other";
}

/* False for a tensor, and for a child that no short path names. */
static bool find_child(const maploc_value *parent, size_t position, child *found) {
    found->value = maploc_value_at(parent, position);
    if (maploc_value_type_of(found->value) == MAPLOC_VALUE_TENSOR) return false;
    const maploc_value *key = maploc_value_key(parent, position);
    if (maploc_value_type_of(key) == MAPLOC_VALUE_STRING) {
        found->name = maploc_value_text(key, &found->name_length);
        return found->name_length <= LONGEST_TEXT;
    }
    int64_t number = (int64_t)position;
    if (key && !maploc_value_int(key, &number)) return false;
    found->name = found->number;
    found->name_length = (size_t)snprintf(found->number, sizeof found->number, "%" PRId64, number);
    return true;
}

static size_t text_length(const maploc_value *value) {
    size_t length = 0;
    maploc_value_text(value, &length);
    return length;
}

static const char *short_class_name(const maploc_value *value) {
    return text_length(value) <= LONGEST_TEXT ? maploc_value_text(value, NULL) : NULL;
}

static void print_brief(FILE *out, const maploc_value *value) {
    const maploc_tensor *array = maploc_value_array(value);
    if (array) {
        fprintf(out, "%s ", maploc_dtype_name(array->dtype));
        print_json_integers(out, array->shape, array->ndim);
    } else if (!is_leaf(value)) {
        const char *class_name = short_class_name(value);
        if (class_name) print_string(out, class_name);
        size_t count = maploc_value_count(value);
        fprintf(out, "%s(%zu item%s)", class_name ? " " : "", count, plural(count));
    } else if (text_length(value) > LONGEST_CELL) {
        fprintf(out, "(%s)", size_name(text_length(value)).text);
    } else {
        print_leaf(out, value);
    }
}

void print_outline(const maploc_value *parent, const char *heading) {
    table rows;
    size_t count = 0;
    for (size_t i = 0; i < maploc_value_count(parent); i++) {
        child each;
        if (!find_child(parent, i, &each) || ++count > MOST_ROWS) continue;
        if (count == 1) {
            table_begin(&rows, "lll");
            table_add(&rows, heading);
            table_add(&rows, "TYPE");
            table_add(&rows, "VALUE");
        }
        print_text(table_cell(&rows), each.name, each.name_length);
        table_add(&rows, type_name(each.value));
        print_brief(table_cell(&rows), each.value);
    }
    if (count == 0) return;
    table_end(&rows);
    if (count > MOST_ROWS) printf("and %zu more; --json lists all\n", count - MOST_ROWS);
    putchar('\n');
}

static void print_child_json(const child *each) {
    fputs("{\"name\": ", stdout);
    print_json_text(stdout, each->name, each->name_length);
    print_json_member(stdout, "type", type_name(each->value));
    if (!is_leaf(each->value)) {
        print_json_member(stdout, "class", short_class_name(each->value));
        printf(", \"count\": %zu", maploc_value_count(each->value));
    } else if (!maploc_value_array(each->value) && text_length(each->value) <= LONGEST_TEXT) {
        fputs(", \"value\": ", stdout);
        print_leaf(stdout, each->value);
    }
    putchar('}');
}

void print_outline_json(const maploc_value *parent) {
    putchar('[');
    for (size_t i = 0, printed = 0; i < maploc_value_count(parent); i++) {
        child each;
        if (!find_child(parent, i, &each)) continue;
        print_json_next_line(stdout, printed++);
        print_child_json(&each);
    }
    putchar(']');
}
