/* maploc convert: the tensors, after the rules, in another file. */
#include "commands/checksums.h"
#include "commands/written.h"
#include "output/findings.h"
#include "output/progress.h"

outcome run_convert(request *asked, const maploc_index *index) {
    const char *out_path = asked->operands[1];
    const maploc_output output = {.size = sizeof output, .shard_bytes = asked->shard_bytes};
    maploc_error error;
    progress bar;
    progress_begin(&bar, &asked->options);
    double start = now();
    maploc_report *report =
        maploc_convert(index, out_path, asked->map, &output, &asked->options, &error);
    asked->seconds += now() - start;
    progress_end(&bar, &asked->options);
    if (!report) return fail_with(&error);
    warn_of_findings(report);
    warn_of_absent_checksums(asked, asked->operands[0], checksums_of_index(index));
    print_written(asked, index, report);
    maploc_report_free(report);
    return SUCCESS;
}
