#include "base/report.h"

#include "base/arena.h"
#include "base/checked.h"
#include "base/text.h"
#include "base/vector.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct maploc_report {
    ml_arena text;
    ML_VECTOR(maploc_finding) findings;
    bool has_problem;
};

maploc_status ml_report_new(maploc_report **report, maploc_error *error) {
    *report = calloc(1, sizeof **report);
    return *report ? MAPLOC_OK : ml_fail_memory(error);
}

static bool keep(maploc_report *report, const char **text) {
    return !*text || (*text = ml_arena_text(&report->text, *text, strlen(*text))) != NULL;
}

maploc_status ml_report_add(maploc_report *report, const maploc_finding *finding,
                            maploc_error *error, const char *format, ...) {
    char raw[sizeof error->message], message[sizeof raw];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);
    ml_printable(message, sizeof message, raw);

    maploc_finding copy = *finding;
    copy.message = message;
    if (!keep(report, &copy.message) || !keep(report, &copy.name) || !keep(report, &copy.device) ||
        !keep(report, &copy.class_name) || !keep(report, &copy.method) ||
        !keep(report, &copy.record) || !ML_PUSH(&report->findings, copy))
        return ml_fail_memory(error);
    report->has_problem |= copy.severity == MAPLOC_PROBLEM;
    return MAPLOC_OK;
}

maploc_status ml_report_prepend(maploc_report *report, size_t first, const char *text,
                                maploc_error *error) {
    char printable[sizeof error->message];
    ml_printable(printable, sizeof printable, text);
    for (size_t i = first; i < report->findings.count; i++) {
        maploc_finding *finding = &report->findings.items[i];
        const char *whole = ml_arena_format(&report->text, "%s%s", printable, finding->message);
        if (!whole) return ml_fail_memory(error);
        finding->message = whole;
    }
    return MAPLOC_OK;
}

maploc_status ml_report_add_all(maploc_report *report, const maploc_report *other,
                                maploc_error *error) {
    for (size_t i = 0; i < other->findings.count; i++) {
        const maploc_finding *finding = &other->findings.items[i];
        ML_TRY(ml_report_add(report, finding, error, "%s", finding->message));
    }
    return MAPLOC_OK;
}

bool maploc_report_ok(const maploc_report *report) {
    return report && !report->has_problem;
}

size_t maploc_report_count(const maploc_report *report) {
    return report ? report->findings.count : 0;
}

const maploc_finding *maploc_report_at(const maploc_report *report, size_t position) {
    return position < maploc_report_count(report) ? &report->findings.items[position] : NULL;
}

void maploc_report_free(maploc_report *report) {
    if (!report) return;
    ml_arena_free(&report->text);
    free(report->findings.items);
    free(report);
}

const char *maploc_finding_kind_name(maploc_finding_kind kind) {
    static const char *const names[] = {
        "unknown",       "missing",        "unexpected",     "shape",         "dtype",
        "absent_device", "weights_device", "spread",         "code_device",   "attribute_device",
        "device_call",   "module_prefix",  "default_device", "lost_constant", "nested_device",
        "host_only",     "store",          "idle_rule",      "unplaced",      "near_key",
        "no_tensor",     "unscaled",       "rank_shard",     "left_out",      "overflow",
        "damaged"};
    return names[(size_t)kind < ML_COUNT_OF(names) ? kind : 0];
}
