#include "plan/compare.h"

#include "base/geometry.h"
#include "base/report.h"

#include <stdlib.h>
#include <string.h>

static maploc_status compare_one(const maploc_expected *expected, const maploc_tensor *tensor,
                                 maploc_report *report, maploc_error *error) {
    maploc_finding finding = {MAPLOC_FINDING_MISSING, MAPLOC_PROBLEM, .name = expected->name};
    if (!tensor)
        return ml_report_add(report, &finding, error, "tensor \"%.400s\" is missing",
                             expected->name);
    finding.kind = MAPLOC_FINDING_SHAPE;
    if (expected->ndim != -1 && !ml_shape_fits((size_t)expected->ndim, expected->shape, tensor))
        ML_TRY(ml_report_add(report, &finding, error,
                             "tensor \"%.400s\" has the shape %s, but %s is expected", tensor->name,
                             ml_shape_name(tensor).text,
                             ml_lengths_name((size_t)expected->ndim, expected->shape).text));
    finding.kind = MAPLOC_FINDING_DTYPE;
    if (expected->dtype == MAPLOC_DTYPE_UNSET || expected->dtype == tensor->dtype) return MAPLOC_OK;
    return ml_report_add(report, &finding, error, "tensor \"%.400s\" is %s, but %s is expected",
                         tensor->name, maploc_dtype_name(tensor->dtype),
                         maploc_dtype_name(expected->dtype));
}

/* Where the name without its first part, such as "module.", is missing, the message says to strip
 * that part. */
static maploc_status add_unexpected(const maploc_tensor *tensor, const ml_table *missing,
                                    maploc_report *report, maploc_error *error) {
    maploc_finding finding = {MAPLOC_FINDING_UNEXPECTED, MAPLOC_PROBLEM, .name = tensor->name};
    const char *dot = strchr(tensor->name, '.');
    if (!dot || ml_table_find(missing, dot + 1, strlen(dot + 1)) == ML_NOT_FOUND)
        return ml_report_add(report, &finding, error, "tensor \"%.400s\" is unexpected",
                             tensor->name);
    return ml_report_add(report, &finding, error,
                         "tensor \"%.400s\" is unexpected; strip the prefix \"%.*s\"", tensor->name,
                         (int)(dot + 1 - tensor->name), tensor->name);
}

static maploc_status compare_all(const ml_plan *plan, const maploc_expected *expected, size_t count,
                                 bool *seen, ml_table *missing, maploc_report *report,
                                 maploc_error *error) {
    for (size_t i = 0; i < count; i++) {
        const maploc_expected *one = &expected[i];
        if (!one->name || one->ndim < -1 || (one->ndim > 0 && !one->shape))
            return ml_fail(error, MAPLOC_ERROR_ARGUMENT,
                           "expected[%zu] needs a name, and an ndim of -1 or that of its shape", i);
        size_t length = strlen(one->name), found = ml_table_find(plan->names, one->name, length);
        if (found != ML_NOT_FOUND)
            seen[found] = true;
        else if (ml_table_add(missing, one->name, length, i) == ML_NOT_FOUND)
            return ml_fail_memory(error);
        ML_TRY(
            compare_one(one, found == ML_NOT_FOUND ? NULL : &plan->tensors[found], report, error));
    }
    for (size_t i = 0; i < plan->named_count; i++)
        if (!seen[i]) ML_TRY(add_unexpected(&plan->tensors[i], missing, report, error));
    return MAPLOC_OK;
}

maploc_status ml_plan_compare(const ml_plan *plan, const maploc_expected *expected, size_t count,
                              maploc_report *report, maploc_error *error) {
    bool *seen = calloc(plan->named_count + 1, sizeof *seen);
    if (!seen) return ml_fail_memory(error);
    ml_table missing = {0};
    maploc_status status = compare_all(plan, expected, count, seen, &missing, report, error);
    ml_table_free(&missing);
    free(seen);
    return status;
}
