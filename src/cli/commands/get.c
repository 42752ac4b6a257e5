/* maploc get: one value or tensor, as JSON or as its own bytes. */
#include "commands/checksums.h"
#include "commands/get_tensor.h"
#include "output/text.h"
#include "output/value_json.h"

#include <stdio.h>
#include <unistd.h>

/* A terminal would act on the bytes, so it gets no bytes value, and a string only escaped. */
static outcome write_raw(const char *file, const char *name, const maploc_value *value) {
    maploc_value_type type = maploc_value_type_of(value);
    if (type != MAPLOC_VALUE_BYTES && type != MAPLOC_VALUE_STRING)
        return fail(FAULT, "%s: '%s' is neither bytes nor a string; leave out --raw", file, name);
    size_t length;
    const char *bytes = maploc_value_text(value, &length);
    if (!isatty(STDOUT_FILENO)) {
        fwrite(bytes, 1, length, stdout);
    } else if (type == MAPLOC_VALUE_STRING) {
        print_text(stdout, bytes, length);
        putchar('\n');
    } else {
        return refuse_bytes_on_terminal();
    }
    return SUCCESS;
}

outcome run_get(request *asked, const maploc_index *index) {
    const char *file = asked->operands[0], *name = asked->operands[1];
    const maploc_value *value = maploc_index_get(index, name);
    /* A tensor that is reached by a path which is not among its names still has its first. */
    const maploc_tensor *reached = maploc_index_value_tensor(index, value);
    if (reached && !maploc_index_find(index, name)) name = reached->name;
    if (!value || maploc_value_type_of(value) == MAPLOC_VALUE_TENSOR)
        return get_tensor(asked, index, name);
    warn_of_no_weight(asked, "get of a value");
    if (asked->raw) return write_raw(file, name, value);
    if (!is_printable(value))
        return fail(FAULT,
                    "%s: '%s' repeats its parts so often that its JSON would be past the limit "
                    "on output; ask for a path below it",
                    file, name);
    print_value(value);
    putchar('\n');
    return SUCCESS;
}
