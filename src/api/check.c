/* The public functions that answer with a report on a checkpoint's devices. */
#include "check/check.h"
#include "api/plan.h"
#include "base/device_name.h"
#include "base/report.h"
#include "base/sized.h"
#include "remap/remap.h"

static maploc_status begin(const maploc_index *index, maploc_report **report, maploc_error *error) {
    ML_TRY(ml_require_index(index, error));
    ML_TRY(ml_index_confirm(index, MAPLOC_OK, error));
    return ml_report_new(report, error);
}

static maploc_report *finish(const maploc_index *index, maploc_status status, maploc_report *report,
                             maploc_error *error) {
    if (status == MAPLOC_OK) return report;
    maploc_report_free(report);
    if (index) ml_error_in_file(error, index->catalog->name);
    return NULL;
}

maploc_report *maploc_find_devices(const maploc_index *index, const maploc_options *options,
                                   maploc_error *error) {
    maploc_error spare;
    error = ml_error_begin(error, &spare);
    maploc_report *report = NULL;
    maploc_options ours;
    maploc_status status = begin(index, &report, error);
    if (status == MAPLOC_OK) status = ml_options_read(options, &ours, error);
    if (status == MAPLOC_OK)
        status = ml_index_confirm(index, ml_note_devices(index, &ours, report, error), error);
    return finish(index, status, report, error);
}

/* The caller's options, and what follows from them. */
typedef struct setting {
    maploc_options options;
    maploc_machine machine;
    ml_facts facts;
} setting;

static maploc_status read_setting(const maploc_options *options, setting *ours,
                                  maploc_error *error) {
    ML_TRY(ml_options_read(options, &ours->options, error));
    return ml_facts_from_options(&ours->options, &ours->machine, &ours->facts, error);
}

maploc_report *maploc_check(const maploc_index *index, maploc_map map, maploc_device input,
                            const maploc_options *options, maploc_error *error) {
    maploc_error spare;
    error = ml_error_begin(error, &spare);
    maploc_report *report = NULL;
    setting ours;
    maploc_status status = begin(index, &report, error);
    /* A compiled model can be judged although its weights cannot be loaded. */
    if (status == MAPLOC_OK && !(index->format->devices & ML_DEVICES_IN_GRAPHS))
        status = ml_index_check_loadable(index, error);
    if (status == MAPLOC_OK) status = ml_device_normalize(&input, error);
    if (status == MAPLOC_OK) status = read_setting(options, &ours, error);
    if (status == MAPLOC_OK)
        status = ml_index_confirm(
            index, ml_check_placement(index, map, input, &ours.options, &ours.facts, report, error),
            error);
    return finish(index, status, report, error);
}

maploc_report *maploc_remap(const maploc_index *index, const char *out_path, maploc_map map,
                            const maploc_options *options, maploc_error *error) {
    maploc_error spare;
    error = ml_error_begin(error, &spare);
    maploc_report *report = NULL;
    setting ours;
    maploc_status status = begin(index, &report, error);
    if (status == MAPLOC_OK && !out_path)
        status = ml_fail(error, MAPLOC_ERROR_ARGUMENT, "the path to write to is NULL");
    if (status == MAPLOC_OK) status = read_setting(options, &ours, error);
    if (status == MAPLOC_OK)
        status = ml_remap(index, out_path, map, &ours.options, &ours.facts, report, error);
    return finish(index, status, report, error);
}
