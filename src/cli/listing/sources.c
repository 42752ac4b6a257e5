#include "listing/sources.h"

#include "output/text.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"

enum {
    MOST_RUNS = 8
};

typedef struct run {
    const char *first, *last;
    size_t number_at; /* where the two differ, unless they are one name */
} run;

bool has_other_sources(const maploc_tensor *tensor) {
    return tensor->source_count > 1 ||
           (tensor->source_count == 1 && strcmp(tensor->sources[0], tensor->name) != 0);
}

/* Takes the name if it is the run's last with the next number. */
static bool extend(run *names, const char *name) {
    const char *last = names->last;
    size_t at = 0;
    while (name[at] && name[at] == last[at]) at++;
    while (at > 0 && isdigit((unsigned char)name[at - 1])) at--;
    if (last != names->first && at != names->number_at) return false;
    size_t digits = strspn(name + at, DIGITS), last_digits = strspn(last + at, DIGITS);
    if (!digits || !last_digits || strcmp(name + at + digits, last + at + last_digits) != 0 ||
        strtoull(name + at, NULL, 10) != strtoull(last + at, NULL, 10) + 1)
        return false;
    names->last = name;
    names->number_at = at;
    return true;
}

static void print_run(FILE *out, const run *names) {
    if (names->first == names->last) {
        print_string(out, names->first);
        return;
    }
    const char *from = names->first + names->number_at, *to = names->last + names->number_at;
    print_text(out, names->first, names->number_at);
    fprintf(out, "{%.*s..%.*s}", (int)strspn(from, DIGITS), from, (int)strspn(to, DIGITS), to);
    print_string(out, to + strspn(to, DIGITS));
}

void print_sources(FILE *out, const maploc_tensor *tensor) {
    run runs[MOST_RUNS];
    size_t count = 0, untold = 0;
    for (size_t i = 0; i < tensor->source_count; i++) {
        const char *name = tensor->sources[i];
        size_t at = 0;
        while (at < count && !extend(&runs[at], name)) at++;
        if (at == MOST_RUNS)
            untold++;
        else if (at == count)
            runs[count++] = (run){.first = name, .last = name};
    }
    for (size_t i = 0; i < count; i++) {
        if (i > 0) fputs(", ", out);
        print_run(out, &runs[i]);
    }
    if (untold) fprintf(out, " and %zu more", untold);
}
