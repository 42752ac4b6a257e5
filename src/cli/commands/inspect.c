/* maploc inspect: what a checkpoint holds, without its weights. */
#include "listing/listing_output.h"
#include "listing/tree.h"
#include "listing/views.h"
#include "output/findings.h"
#include "output/outline.h"
#include "output/text.h"
#include "output/value_json.h"
#include "scan/scan.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    SCREENFUL = 200 /* of tensors, past which a line names --depth */
};

static amount amount_of(const listing *list) {
    const maploc_tensor **tensors = allocate(list->count, sizeof *tensors);
    for (size_t i = 0; i < list->count; i++) tensors[i] = list->tensors[i].tensor;
    amount held = count_once(tensors, list->count);
    free(tensors);
    return held;
}

static void print_json(const request *asked, const maploc_index *index, const listing *list,
                       const maploc_report *code_devices) {
    begin_json(asked, index);
    printf(", \"parameters\": %" PRIu64, amount_of(list).parameters);
    print_listing_members(list);
    if (asked->depth) print_tree_member(list, (size_t)asked->depth);
    fputs(",\n \"values\": ", stdout);
    print_outline_json(maploc_index_get(index, ""));
    const maploc_value *metadata = maploc_index_metadata(index);
    if (metadata && is_printable(metadata)) {
        fputs(",\n \"metadata\": ", stdout);
        print_value(metadata);
    }
    print_findings_member(code_devices);
    puts("}");
}

static void print_tables(const request *asked, const maploc_index *index, const listing *list,
                         const maploc_report *code_devices) {
    if (asked->depth) {
        print_tree(list, (size_t)asked->depth);
        print_listed_devices(list);
    } else {
        print_listing(list);
    }
    if (!asked->has_rules) {
        print_outline(maploc_index_get(index, ""), "NAME");
        print_outline(maploc_index_metadata(index), "METADATA");
    }
    print_findings(code_devices);
    if (maploc_report_count(code_devices)) putchar('\n');
    uint64_t parameters = amount_of(list).parameters;
    if (list->count > SCREENFUL && !asked->depth) puts("For an overview, add --depth 3");
    if (parameters) printf("%" PRIu64 " parameter%s", parameters, plural(parameters));
    if (parameters >= 10000) printf(" (%s)", count_name(parameters).text);
    if (parameters) putchar('\n');
    printf("%zu tensor%s, format %s\n", list->count, plural(list->count),
           maploc_index_format(index));
}

/* A file without tensors may hold a checkpoint as a bytes value. The library says so, and how to
 * get at it, only when it is asked for a plan. */
static void hint_at_checkpoint_inside(const request *asked, const maploc_index *index) {
    maploc_error error;
    maploc_plan_free(plan_to_read(asked, index, &error));
    fflush(stdout);
    if (error.code == MAPLOC_ERROR_NOT_CHECKPOINT) warn_user("%s", error.message);
}

outcome run_inspect(request *asked, const maploc_index *index) {
    maploc_error error;
    maploc_plan *choice = asked->has_rules ? plan_to_read(asked, index, &error) : NULL;
    if (asked->has_rules && !choice) return fail_with(&error);
    warn_of_findings(maploc_plan_warnings(choice));
    maploc_report *code_devices = maploc_find_devices(index, &asked->options, &error);
    listing list = list_index(index, choice);
    maploc_plan_free(choice);
    if (!code_devices) {
        listing_free(&list);
        return fail_with(&error);
    }
    if (asked->json)
        print_json(asked, index, &list, code_devices);
    else
        print_tables(asked, index, &list, code_devices);
    if (maploc_index_tensor_count(index) == 0) hint_at_checkpoint_inside(asked, index);
    listing_free(&list);
    maploc_report_free(code_devices);
    return SUCCESS;
}
