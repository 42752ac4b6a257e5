#include "output/findings.h"

#include "fail.h"
#include "output/json.h"
#include "output/text.h"

#include <inttypes.h>

static const char *severity_name(maploc_severity severity) {
    return severity == MAPLOC_PROBLEM ? "problem" : severity == MAPLOC_WARNING ? "warning" : "note";
}

void print_findings(const maploc_report *report) {
    for (size_t i = 0; i < maploc_report_count(report); i++) {
        const maploc_finding *finding = maploc_report_at(report, i);
        printf("%s: ", severity_name(finding->severity));
        print_string(stdout, finding->message);
        putchar('\n');
    }
}

void warn_of_findings(const maploc_report *report) {
    for (size_t i = 0; i < maploc_report_count(report); i++)
        warn_user("%s", maploc_report_at(report, i)->message);
}

void print_findings_member(const maploc_report *report) {
    fputs(",\n \"findings\": [", stdout);
    for (size_t i = 0; i < maploc_report_count(report); i++) {
        const maploc_finding *finding = maploc_report_at(report, i);
        print_json_next_line(stdout, i);
        printf("{\"kind\": \"%s\"", maploc_finding_kind_name(finding->kind));
        print_json_member(stdout, "severity", severity_name(finding->severity));
        print_json_member(stdout, "message", finding->message);
        print_json_member(stdout, "name", finding->name);
        print_json_member(stdout, "device", finding->device);
        print_json_member(stdout, "class", finding->class_name);
        print_json_member(stdout, "method", finding->method);
        print_json_member(stdout, "record", finding->record);
        if (finding->line) printf(", \"line\": %zu", finding->line);
        if (finding->count) printf(", \"count\": %" PRIu64, finding->count);
        putchar('}');
    }
    putchar(']');
}
