/* maploc plan: where each tensor would go. */
#include "listing/placement.h"
#include "output/findings.h"

outcome run_plan(request *asked, const maploc_index *index) {
    maploc_error error;
    double start = now();
    maploc_plan *plan = maploc_plan_new(index, asked->map, &asked->options, &error);
    asked->seconds += now() - start;
    if (!plan) return fail_with(&error);
    warn_of_findings(maploc_plan_warnings(plan));
    listing list = list_plan(plan);
    print_placement(asked, index, &list);
    listing_free(&list);
    maploc_plan_free(plan);
    return SUCCESS;
}
