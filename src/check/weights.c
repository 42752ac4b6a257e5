#include "check/weights.h"

#include "base/device_name.h"
#include "base/report.h"
#include "base/text.h"
#include "check/tag.h"

#include <string.h>

/* Tracing on a GPU leaves the numbers and CPU tensors that the code used among its constants. */
static bool is_host_constant(const maploc_tensor *tensor) {
    return tensor->device.type == MAPLOC_DEVICE_CPU && ml_tag_has_type(tensor->saved, "cpu") &&
           ml_starts_with(tensor->saved_name, "CONSTANTS.");
}

/* An exported graph may expect a weight on another device than its input. To find out takes a look
 * at every model, so `answers` keeps what was found for each tag, as far as memory allows. */
static bool is_as_exported(const ml_script *script, const maploc_tensor *tensor,
                           maploc_device input, ml_table *answers) {
    const char *tag = tensor->saved;
    if (script->programs.package.models.count == 0 || maploc_device_equal(tensor->device, input) ||
        tensor->device.type == MAPLOC_DEVICE_META ||
        strcmp(maploc_device_name(tensor->device).text, tag) != 0)
        return false;
    size_t known = ml_table_find(answers, tag, strlen(tag));
    if (known != ML_NOT_FOUND) return known;
    bool expected = ml_programs_expect(&script->programs, tag, input);
    ml_table_add(answers, tag, strlen(tag), expected);
    return expected;
}

static bool uses_gpu(const ml_plan *plan) {
    return plan->device_count > 0 && ml_is_gpu(plan->devices[0].device);
}

static maploc_status report_spread(const maploc_tensor *first, const maploc_tensor *other,
                                   maploc_device input, maploc_report *report,
                                   maploc_error *error) {
    const maploc_tensor *astray = maploc_device_equal(first->device, input) ? other : first;
    maploc_device_text device = maploc_device_name(astray->device);
    maploc_finding finding = {MAPLOC_FINDING_SPREAD, MAPLOC_PROBLEM, .name = astray->name,
                              .device = device.text};
    bool on_meta = astray->device.type == MAPLOC_DEVICE_META && strcmp(astray->saved, "meta") == 0;
    return ml_report_add(
        report, &finding, error,
        "the weights would be on several devices: \"%.300s\" on %s and \"%.300s\" on %s. Load "
        "with map_location \"%s\" and no rule that places them elsewhere%s",
        first->name, maploc_device_name(first->device).text, other->name,
        maploc_device_name(other->device).text, maploc_device_name(input).text,
        on_meta ? "; tensors saved on meta have no data, and need another checkpoint" : "");
}

static maploc_status report_elsewhere(const maploc_tensor *tensor, maploc_device input,
                                      maploc_report *report, maploc_error *error) {
    maploc_device_text there = maploc_device_name(tensor->device), here = maploc_device_name(input);
    maploc_finding finding = {MAPLOC_FINDING_WEIGHTS_DEVICE, MAPLOC_PROBLEM, .name = tensor->name,
                              .device = there.text};
    if (strcmp(tensor->saved, "meta") == 0)
        return ml_report_add(report, &finding, error,
                             "the input is on %s, but \"%.300s\" was saved on meta and has no "
                             "data. Save the model again with its weights loaded",
                             here.text, tensor->name);
    return ml_report_add(report, &finding, error,
                         "the weights, such as \"%.300s\", would be on %s and the input on %s. "
                         "Load with map_location \"%s\", move the model there after loading, or "
                         "move the input to %s",
                         tensor->name, there.text, here.text, here.text, there.text);
}

static maploc_status report_host_constant(const maploc_tensor *tensor, maploc_device input,
                                          maploc_report *report, maploc_error *error) {
    maploc_finding finding = {MAPLOC_FINDING_SPREAD, MAPLOC_WARNING, .name = tensor->name,
                              .device = "cpu"};
    return ml_report_add(report, &finding, error,
                         "the constant \"%.300s\" stays on cpu, as it was traced. If the code does "
                         "not move it, load with map_location \"%s\"",
                         tensor->name, maploc_device_name(input).text);
}

/* torch.get_rng_state() has 5056 bytes; that of a GPU is too short to be told without its name. */
static bool is_generator_state(const maploc_tensor *tensor) {
    return tensor->dtype == MAPLOC_UINT8 && tensor->ndim == 1 &&
           (tensor->numel == 5056 || strcasestr(tensor->saved_name, "rng") ||
            strcasestr(tensor->saved_name, "random_state"));
}

const char *ml_why_host_only(const ml_script *script, const maploc_tensor *tensor) {
    if (is_generator_state(tensor))
        return "looks like the state of a random generator, which PyTorch takes only from the CPU. "
               "Call .cpu() on it before you restore it";
    const char *name = tensor->saved_name, *dot = strrchr(name, '.');
    bool constant = ml_starts_with(name, "CONSTANTS.");
    if (!constant && !tensor->layer_class) return NULL;
    unsigned facts =
        constant ? ml_script_facts(script, NULL, ml_span_of(name))
                 : ml_script_facts(script, tensor->layer_class, ml_span_of(dot ? dot + 1 : name));
    if (!(facts & ML_FLOW_HOST_WEIGHT)) return NULL;
    return "goes to an operator that takes it only on the CPU, as with lengths and split points. "
           "Export the model again with .cpu() on it there";
}

static maploc_status report_off_host(const maploc_tensor *tensor, const char *why,
                                     maploc_report *report, maploc_error *error) {
    maploc_device_text device = maploc_device_name(tensor->device);
    maploc_finding finding = {MAPLOC_FINDING_HOST_ONLY, MAPLOC_WARNING, .name = tensor->name,
                              .device = device.text};
    return ml_report_add(report, &finding, error,
                         "\"%.300s\" would be on %s, but it %s, or keep it there (--place "
                         "%.300s=cpu, maploc_policy_place)",
                         tensor->name, device.text, why, tensor->name);
}

static maploc_status check_weights(const ml_plan *plan, const ml_script *script,
                                   maploc_device input, ml_table *answers, maploc_report *report,
                                   maploc_error *error) {
    const maploc_tensor *first = NULL, *constant = NULL;
    for (size_t i = 0; i < plan->named_count; i++) {
        const maploc_tensor *tensor = &plan->tensors[i];
        const char *why = ml_why_host_only(script, tensor);
        if (why) {
            if (ml_is_gpu(tensor->device)) ML_TRY(report_off_host(tensor, why, report, error));
        } else if (is_as_exported(script, tensor, input, answers)) {
            continue;
        } else if (uses_gpu(plan) && is_host_constant(tensor)) {
            /* PyTorch lets a scalar on the CPU meet a tensor on any device. */
            if (!constant && tensor->ndim > 0) constant = tensor;
        } else if (!first) {
            first = tensor;
        } else if (!maploc_device_equal(tensor->device, first->device)) {
            return report_spread(first, tensor, input, report, error);
        }
    }
    if (first && !maploc_device_equal(first->device, input))
        return report_elsewhere(first, input, report, error);
    return constant ? report_host_constant(constant, input, report, error) : MAPLOC_OK;
}

maploc_status ml_check_weights(const ml_plan *plan, const ml_script *script, maploc_device input,
                               maploc_report *report, maploc_error *error) {
    ml_table answers = {0};
    maploc_status status = check_weights(plan, script, input, &answers, report, error);
    ml_table_free(&answers);
    return status;
}

static const char *name_at(const ml_catalog *catalog, const ml_plan *plan, size_t position) {
    return plan ? plan->tensors[position].name : catalog->entries.items[position].tensor.name;
}

#define PREFIX "module."

/* Where PREFIX stands in a name as a whole step, or NULL. */
static const char *find_prefix(const char *name) {
    if (ml_starts_with(name, PREFIX)) return name;
    const char *inside = strstr(name, "." PREFIX);
    return inside ? inside + 1 : NULL;
}

maploc_status ml_check_prefix(const ml_catalog *catalog, const ml_plan *plan, maploc_report *report,
                              maploc_error *error) {
    size_t count = plan ? plan->named_count : catalog->entries.count;
    const char *name = NULL, *prefix = NULL;
    for (size_t i = 0; i < count && !prefix; i++)
        prefix = find_prefix(name = name_at(catalog, plan, i));
    if (!prefix) return MAPLOC_OK;

    /* Below the top, as in "state_dict.module.fc", a layer may just be called "module". It is taken
     * for DataParallel's only if nothing else stands beside it. */
    size_t outer = (size_t)(prefix - name), length = outer + strlen(PREFIX);
    for (size_t i = 0; i < count && outer > 0; i++) {
        const char *other = name_at(catalog, plan, i);
        if (strncmp(other, name, outer) == 0 && strncmp(other, name, length) != 0) return MAPLOC_OK;
    }
    int shown = length < 300 ? (int)length : 300;
    maploc_finding finding = {MAPLOC_FINDING_MODULE_PREFIX, MAPLOC_WARNING, .name = name};
    return ml_report_add(report, &finding, error,
                         "names such as \"%.300s\" have the \"" PREFIX "\" that DataParallel and "
                         "DistributedDataParallel add. To match a bare model, strip it "
                         "(--strip-prefix %.*s, maploc_policy_rename)",
                         name, shown, name);
}
