#include "commands/subscript.h"

#include "output/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

const char *find_subscript(const char *text) {
    const char *open = strrchr(text, '[');
    return open && text[strlen(text) - 1] == ']' ? open : NULL;
}

/* Skips the spaces around it. False where there is none. Negative ones count from the end. */
static bool read_position(const char **text, int64_t length, int64_t *position) {
    char *end;
    int64_t number = strtoll(*text, &end, 10);
    bool found = end != *text;
    if (found) *position = number < 0 ? number + length : number;
    *text = end + strspn(end, " ");
    return found;
}

static int64_t clip(int64_t position, int64_t least, int64_t most) {
    return position < least ? least : position > most ? most : position;
}

static bool read_stretch(const char **text, int64_t length, stretch *taken) {
    int64_t start = 0, stop = length;
    bool has_start = read_position(text, length, &start);
    *taken = (stretch){start, 1, true};
    if (**text != ':') return has_start;
    ++*text;
    read_position(text, length, &stop);
    start = clip(start, 0, length);
    *taken = (stretch){start, clip(stop, start, length) - start, false};
    return true;
}

outcome read_subscript(const char *subscript, const maploc_tensor *tensor, stretch *stretches) {
    for (size_t dim = 0; dim < tensor->ndim; dim++)
        stretches[dim] = (stretch){0, tensor->shape[dim], false};
    const char *at = subscript;
    for (size_t dim = 0; strcmp(at, "]") != 0; dim++) {
        at++;
        int64_t length = dim < tensor->ndim ? tensor->shape[dim] : 0;
        stretch taken;
        if (!read_stretch(&at, length, &taken) || (*at != ',' && strcmp(at, "]") != 0))
            return fail(WRONG_USAGE,
                        "cannot read %s; give an index or START:STOP for each dimension, as in "
                        "[0, 2:5]",
                        subscript);
        if (dim == tensor->ndim)
            return fail(FAULT, "%s is too long for '%s', which has %zu dimension%s", subscript,
                        tensor->name, dim, plural(dim));
        if (taken.dropped && (taken.start < 0 || taken.start >= length))
            return fail(FAULT, "%s is outside '%s', whose dimension %zu has length %" PRId64,
                        subscript, tensor->name, dim, length);
        stretches[dim] = taken;
    }
    return SUCCESS;
}

uint64_t run_of_elements(const maploc_tensor *tensor, const stretch *stretches, uint64_t element,
                         bool *taken) {
    uint64_t step = tensor->numel, run = 1;
    *taken = true;
    for (size_t dim = 0; *taken && dim < tensor->ndim; dim++) {
        uint64_t length = (uint64_t)tensor->shape[dim], start = (uint64_t)stretches[dim].start;
        step /= length;
        uint64_t at = element / step % length, stop = start + (uint64_t)stretches[dim].length;
        *taken = at >= start && at < stop;
        run = ((at < start ? start : *taken ? stop : length) - at) * step - element % step;
    }
    return run;
}
