#include "commands/written.h"

#include "output/findings.h"
#include "output/text.h"

void print_written(const request *asked, const maploc_index *index, const maploc_report *report) {
    if (asked->json) {
        begin_json(asked, index);
        print_findings_member(report);
        puts("}");
        return;
    }
    fputs("Wrote ", stdout);
    print_string(stdout, asked->operands[1]);
    printf(" in %.3f s\n", asked->seconds);
}
