/* maploc inspect: what a checkpoint holds, without its weights. */
#include "findings.h"
#include "listing_output.h"
#include "outline.h"
#include "text.h"
#include "value_json.h"

static void print_json(const request *asked, const maploc_index *index, const listing *list,
                       const maploc_report *code_devices) {
    begin_json(asked, index);
    print_listing_members(list);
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

static void print_tables(const maploc_index *index, const listing *list,
                         const maploc_report *code_devices) {
    print_listing(list);
    print_outline(maploc_index_get(index, ""), "NAME");
    print_outline(maploc_index_metadata(index), "METADATA");
    print_findings(code_devices);
    if (maploc_report_count(code_devices)) putchar('\n');
    printf("%zu tensor%s, format %s\n", list->count, plural(list->count),
           maploc_index_format(index));
}

outcome run_inspect(request *asked, const maploc_index *index) {
    maploc_error error;
    maploc_report *code_devices = maploc_find_devices(index, &asked->options, &error);
    if (!code_devices) return fail_with(&error);
    listing list = list_index(index);
    if (asked->json)
        print_json(asked, index, &list, code_devices);
    else
        print_tables(index, &list, code_devices);
    listing_free(&list);
    maploc_report_free(code_devices);
    return SUCCESS;
}
