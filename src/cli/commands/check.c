/* maploc check: the findings, and a verdict as the last line and the exit status. */
#include "commands.h"
#include "output/findings.h"
#include "output/json.h"
#include "output/text.h"

static size_t count_warnings(const maploc_report *report) {
    size_t count = 0;
    for (size_t i = 0; i < maploc_report_count(report); i++)
        count += maploc_report_at(report, i)->severity == MAPLOC_WARNING;
    return count;
}

outcome run_check(request *asked, const maploc_index *index) {
    maploc_error error;
    double start = now();
    maploc_report *report = maploc_check(index, asked->map, asked->input, &asked->options, &error);
    asked->seconds += now() - start;
    if (!report) return fail_with(&error);
    size_t warnings = count_warnings(report);
    bool has_problem = !maploc_report_ok(report);
    bool ok = !has_problem && !(asked->strict && warnings > 0);
    maploc_device_text input = maploc_device_name(asked->input);
    if (asked->json) {
        begin_json(asked, index);
        printf(", \"input\": \"%s\", \"ok\": %s", input.text, bool_name(ok));
        print_findings_member(report);
        puts("}");
    } else {
        print_findings(report);
        if (ok && warnings == 0) printf("No problem with an input on %s\n", input.text);
        if (ok && warnings > 0)
            printf("May fail with an input on %s: %zu warning%s (--strict exits with 1 then)\n",
                   input.text, warnings, plural(warnings));
    }
    maploc_report_free(report);
    if (ok) return SUCCESS;
    fflush(stdout);
    if (has_problem)
        return fail(FAULT, "%s would fail with an input on %s", asked->operands[0], input.text);
    return fail(FAULT, "%s may fail with an input on %s: %zu warning%s", asked->operands[0],
                input.text, warnings, plural(warnings));
}
