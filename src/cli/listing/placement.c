#include "listing/placement.h"

#include "listing/listing_output.h"
#include "output/text.h"

#include <string.h>

enum {
    MOST_REASONS = 8
};

/* Each is told once, with the tensors that share it. */
typedef struct reasons {
    struct {
        const char *text;
        const maploc_tensor *first;
        size_t count;
    } told[MOST_REASONS];
    size_t untold;
} reasons;

static void add_reason(reasons *all, const char *text, const maploc_tensor *tensor) {
    if (!text) return;
    for (size_t i = 0; i < MOST_REASONS; i++) {
        if (!all->told[i].text) {
            all->told[i].text = text;
            all->told[i].first = tensor;
        }
        if (strcmp(all->told[i].text, text) == 0) {
            all->told[i].count++;
            return;
        }
    }
    all->untold++;
}

static void print_reasons(FILE *out, const char *lead, const reasons *all) {
    for (size_t i = 0; i < MOST_REASONS && all->told[i].text; i++) {
        fprintf(out, "%s: ", lead);
        print_tensor_name(out, all->told[i].first);
        if (all->told[i].count > 1) fprintf(out, " and %zu more", all->told[i].count - 1);
        fputs(": ", out);
        print_string(out, all->told[i].text);
        fputc('\n', out);
    }
    if (all->untold) fprintf(out, "%s: %zu more; --json gives every reason\n", lead, all->untold);
}

void print_placement(const request *asked, const maploc_index *index, const listing *list) {
    reasons fallen = {0}, unmapped = {0};
    for (size_t i = 0; i < list->count; i++) {
        const maploc_tensor *tensor = list->tensors[i].tensor;
        add_reason(&fallen, tensor->fallback_reason, tensor);
        add_reason(&unmapped, tensor->unmapped_reason, tensor);
    }
    print_reasons(stderr, "maploc: not mapped", &unmapped);
    if (asked->json) {
        begin_json(asked, index);
        if (list->source == LOAD) printf(", \"without_checksum\": %zu", list->without_checksum);
        print_listing_members(list);
        puts("}");
        return;
    }
    print_listing(list);
    print_reasons(stdout, "Fell back", &fallen);
    if (list->without_checksum)
        printf("%zu tensor%s had no checksum to verify\n", list->without_checksum,
               plural(list->without_checksum));
    printf("%s %zu tensor%s in %.3f s\n", list->source == PLAN ? "Planned" : "Loaded", list->count,
           plural(list->count), asked->seconds);
}
