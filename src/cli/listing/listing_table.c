/* Prints a listing as tables, for people. */
#include "arithmetic.h"
#include "listing/listing_output.h"
#include "listing/sources.h"
#include "output/json.h"
#include "output/table.h"
#include "output/text.h"

#include <inttypes.h>

static void add_headings(table *rows, const listing *list, bool with_sources) {
    static const char *const shared[] = {"NAME", "DTYPE", "SHAPE", "SIZE", "STORAGE", "SAVED"};
    for (size_t i = 0; i < COUNT(shared); i++) table_add(rows, shared[i]);
    if (list->source == INSPECT) return;
    table_add(rows, "DEVICE");
    table_add(rows, list->source == PLAN ? "RULE" : "NOTES");
    if (list->has_digests) table_add(rows, "CRC32");
    if (with_sources) table_add(rows, "FROM");
}

static void add_notes(table *rows, const maploc_tensor *tensor) {
    const char *notes[] = {tensor->verified ? "verified" : NULL, tensor->mapped ? "mapped" : NULL,
                           tensor->fallback_reason ? "fell back" : NULL};
    FILE *cell = table_cell(rows);
    for (size_t i = 0, added = 0; i < COUNT(notes); i++)
        if (notes[i]) fprintf(cell, "%s%s", added++ ? ", " : "", notes[i]);
}

void print_tensor_name(FILE *out, const maploc_tensor *tensor) {
    if (tensor->name_length == 0) fputs("(root)", out);
    print_text(out, tensor->name, tensor->name_length);
}

static void add_tensor(table *rows, const listing *list, const listed_tensor *listed) {
    const maploc_tensor *tensor = listed->tensor;
    print_tensor_name(table_cell(rows), tensor);
    table_add(rows, maploc_dtype_name(tensor->dtype));
    print_json_integers(table_cell(rows), tensor->shape, tensor->ndim);
    table_add(rows, size_name(tensor->nbytes).text);
    fprintf(table_cell(rows), "%zu", tensor->storage);
    table_add(rows, tensor->saved);
    if (list->source == INSPECT) return;
    table_add(rows, listed_device(listed));
    if (list->source == PLAN)
        table_add(rows, tensor->rule);
    else
        add_notes(rows, tensor);
    if (listed->has_digest)
        fprintf(table_cell(rows), "%08" PRIx32, listed->digest);
    else if (list->has_digests)
        table_add(rows, NULL);
}

static void print_tensors(const listing *list) {
    bool with_sources = false;
    for (size_t i = 0; i < list->count; i++)
        with_sources |= has_other_sources(list->tensors[i].tensor);
    char alignment[] = "lllrrlllll";
    alignment[list->source == INSPECT ? 6 : 8 + list->has_digests + with_sources] = '\0';
    table rows;
    table_begin(&rows, alignment);
    add_headings(&rows, list, with_sources);
    for (size_t i = 0; i < list->count; i++) {
        add_tensor(&rows, list, &list->tensors[i]);
        if (with_sources) print_sources(table_cell(&rows), list->tensors[i].tensor);
    }
    table_end(&rows);
}

void print_listed_devices(const listing *list) {
    if (list->count == 0) return;
    table rows;
    table_begin(&rows, list->plan ? "lrrr" : "lrr");
    table_add(&rows, list->source == INSPECT ? "SAVED ON" : "DEVICE");
    table_add(&rows, "TENSORS");
    table_add(&rows, "SIZE");
    if (list->plan) table_add(&rows, "TO ALLOCATE");
    for (size_t i = 0; i < list->device_count; i++) {
        const device_total *total = &list->devices[i];
        table_add(&rows, listed_device(total->first));
        fprintf(table_cell(&rows), "%zu", total->tensor_count);
        table_add(&rows, size_name(total->nbytes).text);
        if (!list->plan) continue;
        uint64_t planned = maploc_plan_bytes(list->plan, total->first->tensor->device);
        table_add(&rows, size_name(planned).text);
    }
    table_end(&rows);
    putchar('\n');
}

void print_listing(const listing *list) {
    if (list->count == 0) return;
    print_tensors(list);
    putchar('\n');
    print_listed_devices(list);
}
