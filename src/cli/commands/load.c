/* maploc load: loads, lists and frees. */
#include "commands/checksums.h"
#include "listing/digest.h"
#include "listing/placement.h"
#include "output/findings.h"
#include "output/progress.h"

static maploc_checkpoint *load(request *asked, const maploc_index *index, maploc_error *error) {
    progress bar;
    progress_begin(&bar, &asked->options);
    double start = now();
    maploc_checkpoint *model = maploc_load_index(index, asked->map, &asked->options, error);
    asked->seconds += now() - start;
    progress_end(&bar, &asked->options);
    return model;
}

outcome run_load(request *asked, const maploc_index *index) {
    maploc_error error;
    maploc_checkpoint *model = load(asked, index, &error);
    if (!model) return fail_with(&error);
    warn_of_findings(maploc_warnings(model));
    listing list = list_checkpoint(model);
    checksums counted = checksums_of_checkpoint(model);
    list.without_checksum = counted.absent;
    warn_of_absent_checksums(asked, asked->operands[0], counted);
    outcome result = asked->digest ? add_digests(&list, asked) : SUCCESS;
    if (result == SUCCESS) print_placement(asked, index, &list);
    listing_free(&list);
    maploc_close(model);
    return result;
}
