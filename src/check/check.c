#include "check/check.h"

#include "base/device_name.h"
#include "base/report.h"
#include "check/judge.h"
#include "check/weights.h"

#define ASSUME_GPUS "To check for another machine, give its GPUs (--assume-gpus, maploc_machine)"

/* What both entry points have while they run. */
typedef struct checking {
    ml_limits limits;
    ml_script script;
    maploc_report *report;

    /* Only when a placement is judged. */
    const ml_facts *facts;
    ml_setting setting;
} checking;

static maploc_status read_script(checking *check, const maploc_index *index,
                                 const maploc_options *options, maploc_error *error) {
    ml_limits_set(&check->limits, options, index->catalog->file_bytes);
    return ml_script_read(index, options, &check->limits, &check->script, error);
}

static maploc_status search(checking *check, const maploc_index *index,
                            const maploc_options *options, ml_use_fn found, maploc_error *error) {
    ml_search in = {index, &check->script, options, &check->limits, found, .user = check};
    if (index->format->rewrite == ML_REWRITE_NONE)
        in.way_out = "A remap cannot rewrite this format: change that in PyTorch and save it again";
    ML_TRY(ml_search_code(&in, error));
    return ml_search_values(&in, error);
}

static maploc_status note_use(const ml_use *use, const ml_visit *visit, void *user,
                              maploc_error *error) {
    (void)visit;
    checking *check = user;
    ML_TRY(ml_spend_on_finding(&check->limits, &use->finding, error));
    return ml_report_add(check->report, &use->finding, error, "%s", use->statement);
}

maploc_status ml_note_devices(const maploc_index *index, const maploc_options *options,
                              maploc_report *report, maploc_error *error) {
    if (!(index->format->devices & (ML_DEVICES_IN_CODE | ML_DEVICES_IN_GRAPHS))) return MAPLOC_OK;
    checking check = {.report = report};
    maploc_status status = read_script(&check, index, options, error);
    if (status == MAPLOC_OK) status = search(&check, index, options, note_use, error);
    ml_script_free(&check.script);
    return status;
}

static maploc_status judge(const ml_use *use, const ml_visit *visit, void *user,
                           maploc_error *error) {
    (void)visit;
    checking *check = user;
    ML_TRY(ml_spend_on_finding(&check->limits, &use->finding, error));
    return ml_judge_use(use, &check->setting, check->report, error);
}

/* Gives the current GPU its index, and reports an input whose GPU is not there. */
static maploc_status place_input(checking *check, bool has_graphs, maploc_error *error) {
    if (!ml_is_gpu(check->setting.input) && !has_graphs) return MAPLOC_OK;
    const ml_facts *facts = check->facts;
    maploc_error reason;
    ml_error_clear(&reason);
    int count = facts->gpu_count(facts->context, &reason);
    check->setting.gpu_count = count;
    if (!ml_is_gpu(check->setting.input)) return MAPLOC_OK;
    if (count > 0) check->setting.current_gpu = facts->current_gpu(facts->context);
    if (check->setting.input.index == MAPLOC_CURRENT_GPU)
        check->setting.input.index = check->setting.current_gpu;
    if (check->setting.input.index < count) return MAPLOC_OK;

    maploc_device_text input = maploc_device_name(check->setting.input);
    maploc_finding finding = {MAPLOC_FINDING_ABSENT_DEVICE, MAPLOC_PROBLEM, .device = input.text};
    return ml_report_add(check->report, &finding, error,
                         "the input is on %s, which is absent: the machine has %d GPU%s%s%.500s. "
                         "Put the input on a device that is there%s",
                         input.text, count, count == 1 ? "" : "s", reason.message[0] ? ": " : "",
                         reason.message, facts->assumed ? "" : ". " ASSUME_GPUS);
}

/* Turns the planner's refusal, which is in `error`, into a finding. */
static maploc_status report_absent(const checking *check, maploc_error *error) {
    maploc_error absent = *error;
    ml_error_clear(error);
    maploc_device_text device = maploc_device_name(absent.device);
    maploc_finding finding = {MAPLOC_FINDING_ABSENT_DEVICE, MAPLOC_PROBLEM,
                              .device = device.text[0] ? device.text : NULL};
    bool may_be_elsewhere = !check->facts->assumed && ml_is_gpu(absent.device);
    return ml_report_add(check->report, &finding, error, "%s%s", absent.message,
                         may_be_elsewhere ? ". " ASSUME_GPUS : "");
}

static maploc_status check_all(checking *check, const maploc_index *index, maploc_map map,
                               const maploc_options *options, maploc_error *error) {
    ML_TRY(place_input(check, index->format->devices & ML_DEVICES_IN_GRAPHS, error));
    ML_TRY(read_script(check, index, options, error));
    ml_plan *plan = NULL;
    maploc_status status = ml_plan_make(index->catalog, map, options, check->facts, &plan, error);
    if (status == MAPLOC_OK)
        status = ml_check_weights(plan, &check->script, check->setting.input, check->report, error);
    else if (status == MAPLOC_ERROR_NO_DEVICE)
        status = report_absent(check, error);
    if (status == MAPLOC_OK) status = search(check, index, options, judge, error);
    if (status == MAPLOC_OK) status = ml_check_prefix(index->catalog, plan, check->report, error);
    if (status == MAPLOC_OK && plan)
        status = ml_report_add_all(check->report, plan->warnings, error);
    if (plan) ml_plan_release(plan);
    return status;
}

maploc_status ml_check_placement(const maploc_index *index, maploc_map map, maploc_device input,
                                 const maploc_options *options, const ml_facts *facts,
                                 maploc_report *report, maploc_error *error) {
    checking check = {.report = report, .facts = facts, .setting.input = input};
    maploc_status status = check_all(&check, index, map, options, error);
    ml_script_free(&check.script);
    return status;
}
