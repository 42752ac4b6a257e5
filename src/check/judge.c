#include "check/judge.h"

#include "base/device_name.h"
#include "base/report.h"

typedef struct verdict {
    const ml_use *use;
    maploc_finding finding;
    maploc_device_text input;
    bool input_on_gpu;
    maploc_report *report;
} verdict;

/* The finding as a problem if it is certain to fail, and else as a warning. */
static const maploc_finding *rated(verdict *on, bool certain) {
    on->finding.severity = certain && !on->use->may_be_idle ? MAPLOC_PROBLEM : MAPLOC_WARNING;
    return &on->finding;
}

const char *ml_fault_anywhere(const ml_use *use) {
    if (use->how == ML_CODE_LOST)
        return ", whose contents were lost in saving, so PyTorch cannot load the file. Save the "
               "model as it was before optimize_for_inference, and call that after loading";
    if (use->how == ML_CODE_UNREAD)
        return ". If it names a device, write it to a file in Python, and check or remap that";
    return NULL;
}

const char *ml_fault_off_host(const ml_use *use) {
    if (use->how == ML_CODE_FACTORY)
        return "That tensor is made on cpu and then meets the model's own: export the model again "
               "with device=x.device in that call";
    if (use->how == ML_CODE_HOST_INPUT)
        return "It takes its lengths or indices only on cpu, and they come from an input: pass "
               "that input on cpu, or export the model again with .cpu() on them";
    return NULL;
}

static maploc_status judge_literal(verdict *on, maploc_error *error) {
    const ml_use *use = on->use;
    const char *tag = use->device.text;
    bool often_meant =
        !use->is_binding && (ml_tag_has_type(tag, "cpu") || ml_tag_has_type(tag, "meta"));
    bool by_dict = often_meant || use->needs_dict;
    if (use->way_out)
        return ml_report_add(on->report, rated(on, !often_meant), error,
                             "%s, and the input is on %s. %s", use->statement, on->input.text,
                             use->way_out);
    return ml_report_add(on->report, rated(on, !often_meant), error,
                         "%s, and the input is on %s. %s, rewrite the file: maploc remap FILE OUT "
                         "--map-location %s%s%s",
                         use->statement, on->input.text,
                         often_meant ? "That is often meant; if not"
                                     : "Since no map_location changes that",
                         by_dict ? tag : "", by_dict ? "=" : "", on->input.text);
}

/* A device that the lengths of a packed sequence, or the like, are sent to. */
static maploc_status judge_for_host(verdict *on, maploc_error *error) {
    const ml_use *use = on->use;
    bool on_host = ml_tag_has_type(use->device.text, "cpu");
    if (on_host && (!on->input_on_gpu || !(use->facts & ML_FLOW_MEETS))) return MAPLOC_OK;
    on->finding.kind = MAPLOC_FINDING_HOST_ONLY;
    return ml_report_add(on->report, rated(on, !on_host), error,
                         "%s, for lengths or indices that PyTorch takes only on cpu%s. Export the "
                         "model again with .cpu() on them where they are used",
                         use->statement, on_host ? ", and for tensors that meet the model's" : "");
}

static maploc_status judge_call(verdict *on, maploc_error *error) {
    const ml_use *use = on->use;
    bool on_host = ml_tag_has_type(use->device.text, "cpu");
    return ml_report_add(on->report, rated(on, !on_host), error,
                         "%s, which works on %s, and the input is on %s. %s export the model again "
                         "with .to(x.device) in its place",
                         use->statement, on_host ? "cpu" : "the current GPU", on->input.text,
                         on_host            ? "That is often meant; if not,"
                         : on->input_on_gpu ? "Make that GPU the current one, or"
                                            : "Remapping cannot change a call:");
}

static maploc_status judge_operator(verdict *on, maploc_error *error) {
    const ml_use *use = on->use;
    return ml_report_add(on->report, rated(on, true), error,
                         "%s, which exists only for %s, and the input is on %s. Run the model on "
                         "%s, or " ML_OTHER_BACK_END,
                         use->statement, use->device.text, on->input.text, use->device.text);
}

static maploc_status judge_compiled(verdict *on, bool suits, maploc_error *error) {
    const ml_use *use = on->use;
    if (suits) return ml_report_add(on->report, &on->finding, error, "%s", use->statement);
    bool known = use->device.text[0];
    return ml_report_add(on->report, rated(on, known), error,
                         "%s, and the input is on %s. %s, compile it again there", use->statement,
                         on->input.text,
                         known ? "Since no remap changes compiled code" : "If that is another");
}

/* A device of a .pt2 archive that is not the input's, and that the machine has. */
static maploc_status judge_present(verdict *on, maploc_error *error) {
    const ml_use *use = on->use;
    bool at_home = strcmp(use->home.text, on->input.text) == 0;
    if (at_home && use->only_to_open) return MAPLOC_OK;
    if (!at_home && !use->only_to_open) return judge_literal(on, error);
    return ml_report_add(on->report, rated(on, false), error,
                         "%s, and the input is on %s. %s, rewrite the file: maploc remap FILE OUT "
                         "--map-location %s",
                         use->statement, on->input.text,
                         at_home ? "It was exported for several devices; to use only one"
                                 : "Since torch.export.load has no map_location",
                         on->input.text);
}

maploc_status ml_judge_use(const ml_use *use, const ml_setting *setting, maploc_report *report,
                           maploc_error *error) {
    maploc_device input = setting->input;
    verdict on = {use, use->finding, maploc_device_name(input), ml_is_gpu(input), report};
    if (use->is_harmless) return MAPLOC_OK;
    if (ml_fault_anywhere(use))
        return ml_report_add(report, rated(&on, use->how == ML_CODE_LOST), error, "%s%s",
                             use->statement, ml_fault_anywhere(use));
    if (use->how == ML_CODE_COMPUTED)
        return ml_report_add(report, rated(&on, false), error,
                             "%s, which cannot be checked. Make sure that it gives %s",
                             use->statement, on.input.text);
    if (use->facts & ML_FLOW_NEEDS_HOST &&
        (use->how == ML_CODE_LITERAL || use->how == ML_CODE_CALL) &&
        (on.input_on_gpu || ml_use_keeps_host(use)))
        return judge_for_host(&on, error);

    maploc_device device;
    bool known = ml_device_from_tag(use->device.text, &device);
    bool same_type = known && device.type == input.type;
    if (use->how == ML_CODE_COMPILED) return judge_compiled(&on, same_type, error);
    if (same_type && device.index == MAPLOC_CURRENT_GPU) device.index = setting->current_gpu;
    bool any_index = use->any_index || use->how == ML_CODE_SERVICE || use->how == ML_CODE_OPERATOR;
    if (same_type && (any_index || maploc_device_equal(device, input))) return MAPLOC_OK;

    switch (use->how) {
    case ML_CODE_LITERAL:
        if (known && ml_is_gpu(device) &&
            setting->gpu_count > (device.index < 0 ? 0 : device.index) && !use->way_out)
            return judge_present(&on, error);
        return judge_literal(&on, error);
    case ML_CODE_CALL: return judge_call(&on, error);
    case ML_CODE_OPERATOR: return judge_operator(&on, error);
    case ML_CODE_SERVICE:
        return ml_report_add(report, rated(&on, false), error,
                             "%s, which needs a GPU although the input is on %s. Where there is "
                             "none, export the model again without it",
                             use->statement, on.input.text);
    default:
        return ml_report_add(
            report, rated(&on, use->how == ML_CODE_FACTORY && (use->facts & ML_FLOW_MEETS_NEARBY)),
            error, "%s, and the input is on %s. %s", use->statement, on.input.text,
            ml_fault_off_host(use));
    }
}
