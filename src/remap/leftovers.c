/* Decides which uses of a device a remap rewrites, and warns of those that it leaves and that the
 * output would fail on. */
#include "base/report.h"
#include "base/text.h"
#include "check/judge.h"
#include "check/weights.h"
#include "remap/job.h"

#include <stdio.h>
#include <stdlib.h>

static bool is_off_host(const ml_tag *target) {
    return target->text[0] && strcmp(target->text, "cpu") != 0;
}

/* Whether the map sends what is saved on a device of this type to another type. */
static bool leaves_type(const ml_remap_job *job, const ml_tag *type) {
    const ml_catalog *catalog = job->index->catalog;
    ml_tag saved = *type;
    if (catalog->storages.count > 0) {
        const char *tag = catalog->storages.items[0].saved;
        if (!ml_tag_make(tag, strlen(tag), -1, &saved)) saved = *type;
    }
    ml_tag target = ml_targets_look_up(&job->targets, &saved);
    return target.text[0] && !ml_tag_has_type(target.text, type->text);
}

static maploc_status warn(ml_remap_job *job, const ml_use *use, const char *how,
                          const char *way_out, maploc_error *error) {
    ML_TRY(ml_spend_on_finding(&job->limits, &use->finding, error));
    maploc_finding finding = use->finding;
    finding.severity = MAPLOC_WARNING;
    if (use->how == ML_CODE_LITERAL && ml_use_keeps_host(use))
        finding.kind = MAPLOC_FINDING_HOST_ONLY;
    return ml_report_add(job->report, &finding, error, "%s%s%s", use->statement, how, way_out);
}

maploc_status ml_warn_of_call(ml_remap_job *job, const ml_use *use, maploc_error *error) {
    if (ml_fault_anywhere(use)) return warn(job, use, ml_fault_anywhere(use), "", error);
    if (ml_fault_off_host(use)) return warn(job, use, ". ", ml_fault_off_host(use), error);
    if (use->how == ML_CODE_OPERATOR)
        return warn(job, use, ", which the new device does not have. To run there, ",
                    ML_OTHER_BACK_END, error);
    return warn(job, use, ", which stays as it is. ",
                "If that is the wrong device, export the model again with the device of an input "
                "or a weight in its place",
                error);
}

static bool call_matters(const ml_remap_job *job, const ml_use *use) {
    if (ml_fault_anywhere(use)) return true;
    if (ml_fault_off_host(use) || use->how == ML_CODE_OPERATOR || use->how == ML_CODE_COMPILED)
        return leaves_type(job, &use->device);
    ml_tag of_host = ml_targets_look_up(&job->targets, &(ml_tag){"cpu"});
    return !ml_use_keeps_host(use) && !use->is_harmless &&
           (!ml_tag_has_type(use->device.text, "cpu") || is_off_host(&of_host));
}

maploc_status ml_settle_use(ml_remap_job *job, const ml_use *use, ml_tag *target,
                            maploc_error *error) {
    *target = (ml_tag){""};
    if (use->how != ML_CODE_LITERAL)
        return call_matters(job, use) ? ml_warn_of_call(job, use, error) : MAPLOC_OK;
    ml_tag wanted = ml_targets_look_up(&job->targets, &use->device);
    bool differs = wanted.text[0] && strcmp(wanted.text, use->device.text) != 0;
    if (ml_use_keeps_host(use) || use->way_out) {
        job->targets.matched |= differs;
        if (!differs || (ml_use_keeps_host(use) && job->targets.retag.device)) return MAPLOC_OK;
        return warn(job, use, ", which stays. ",
                    ml_use_keeps_host(use)
                        ? "PyTorch takes the lengths of a packed sequence, and the like, only there"
                        : use->way_out,
                    error);
    }
    ML_TRY(ml_target_of(&job->targets, &use->device, ML_ROLE_VALUE, target, error));
    if (target->text[0] || use->is_harmless || !ml_tag_has_type(use->device.text, "cpu") ||
        !is_off_host(&wanted))
        return MAPLOC_OK;
    char dict[2 * sizeof wanted];
    snprintf(dict, sizeof dict, "%s=%s", use->device.text, wanted.text);
    return warn(job, use,
                ", which stays, since it is often meant. To rewrite it too, remap the output with "
                "the dict ",
                dict, error);
}

typedef struct review {
    ml_remap_job *job;
    ml_arena arena;
    ml_table keys; /* of the devices that are keys, as they will be */
} review;

typedef struct device_key {
    const maploc_value *dict;
    ml_tag device;
} device_key;

static maploc_status review_key(review *values, const ml_visit *visit, const char *device,
                                maploc_error *error) {
    device_key *key = ML_NEW(&values->arena, device_key, 1);
    if (!key) return ml_fail_memory(error);
    key->dict = visit->parent;
    memcpy(key->device.text, device, strlen(device) + 1);
    size_t fresh = values->keys.count;
    size_t number = ml_table_add(&values->keys, key, sizeof *key, fresh);
    if (number == ML_NOT_FOUND) return ml_fail_memory(error);
    if (number == fresh) return MAPLOC_OK;
    return ml_fail(error, MAPLOC_ERROR_UNSUPPORTED,
                   "two keys of one dict would become %s, and the entry \"%s\" would replace the "
                   "other; remap with a dict that keeps those devices apart",
                   device, visit->name);
}

static maploc_status review_use(const ml_use *use, const ml_visit *visit, void *user,
                                maploc_error *error) {
    review *values = user;
    ml_remap_job *job = values->job;
    bool is_device = visit && visit->value->type == MAPLOC_VALUE_DEVICE && !use->way_out;
    ml_tag target = ml_targets_look_up(&job->targets, &use->device);
    /* A pickle shares one torch.device among all attributes that are equal, so none can stay. */
    if (is_device && ml_use_keeps_host(use) && !job->targets.retag.device && is_off_host(&target))
        return warn(job, use, ", which is rewritten although lengths or indices go there. ",
                    "PyTorch takes those only on the CPU: set the attribute back after loading",
                    error);
    ML_TRY(ml_settle_use(job, use, &target, error));
    if (!is_device || !visit->is_key) return MAPLOC_OK;
    return review_key(values, visit, target.text[0] ? target.text : use->device.text, error);
}

static maploc_status review_held(const ml_visit *visit, const maploc_index *held, void *user,
                                 bool *dealt_with, maploc_error *error) {
    return ml_remap_held(((review *)user)->job, visit, held, dealt_with, error);
}

/* What an object of this class keeps of its devices in other forms than torch.device, or NULL. */
static const char *hidden_devices(const ml_remap_job *job, const char *name) {
    static const char gpu_module[] = "torch.cuda.";
    if (strcmp(name, "torch.nn.parallel.data_parallel.DataParallel") == 0 ||
        strcmp(name, "torch.nn.parallel.distributed.DistributedDataParallel") == 0)
        return "whose device_ids and output_device are plain numbers and stay; use its .module";
    if (strcmp(name, "torch._C.Generator") == 0 || strcmp(name, "torch.Generator") == 0)
        return "whose state suits one type of device and must itself be on the CPU, so PyTorch "
               "may refuse the output; if so, save its seed instead";
    ml_tag of_host = ml_targets_look_up(&job->targets, &(ml_tag){"cpu"});
    if (strcmp(name, "torch.nn.utils.rnn.PackedSequence") == 0 && is_off_host(&of_host))
        return "whose batch_sizes must be on the CPU, so PyTorch will refuse the output; keep the "
               "file, and move the sequence with .to() after loading";
    if (ml_starts_with(name, gpu_module) && strstr(name, "Tensor"))
        return "a type that means a GPU and stays; use a dtype and a device in its place";
    return NULL;
}

static maploc_status review_object(const ml_visit *visit, void *user, maploc_error *error) {
    review *values = user;
    const maploc_value *value = visit->value;
    if (value->type != MAPLOC_VALUE_OBJECT && value->type != MAPLOC_VALUE_CLASS) return MAPLOC_OK;
    ML_TRY(ml_remap_fake_tensor(values->job, value, error));
    const char *hidden = hidden_devices(values->job, value->text);
    if (!hidden) return MAPLOC_OK;
    maploc_finding finding = {MAPLOC_FINDING_ATTRIBUTE_DEVICE, MAPLOC_WARNING, .name = visit->name,
                              .class_name = visit->class_name};
    ML_TRY(ml_spend_on_finding(&values->job->limits, &finding, error));
    return ml_report_add(values->job->report, &finding, error, "\"%s\" is %.100s, %s",
                         *visit->name ? visit->name : "(the saved object)", value->text, hidden);
}

static maploc_status review_tensors(ml_remap_job *job, maploc_error *error) {
    const ml_catalog *catalog = job->index->catalog;
    for (size_t i = 0; i < catalog->entries.count; i++) {
        const maploc_tensor *tensor = &catalog->entries.items[i].tensor;
        const char *why = ml_why_host_only(&job->script, tensor);
        ml_tag saved;
        if (!why || !ml_tag_make(tensor->saved, strlen(tensor->saved), -1, &saved)) continue;
        ml_tag target = ml_targets_look_up(&job->targets, &saved);
        if (!is_off_host(&target)) continue;
        maploc_finding finding = {MAPLOC_FINDING_HOST_ONLY, MAPLOC_WARNING, .name = tensor->name,
                                  .device = target.text};
        ML_TRY(ml_report_add(job->report, &finding, error, "\"%.300s\" is now on %s, but it %s",
                             tensor->name, target.text, why));
    }
    return MAPLOC_OK;
}

maploc_status ml_review_values(ml_remap_job *job, maploc_error *error) {
    const maploc_index *index = job->index;
    ML_TRY(ml_script_read(index, job->options, &job->limits, &job->script, error));
    /* Its values lie in nested files, each of which has a review of its own. */
    if (index->format->devices & ML_DEVICES_IN_GRAPHS) return ml_review_programs(job, error);
    review values = {.job = job};
    ml_search in = {index,        &job->script,        job->options,
                    &job->limits, review_use,          review_held,
                    &values,      .all_devices = true, .nesting = job->nesting};
    maploc_status status = ml_search_values(&in, error);
    if (status == MAPLOC_OK)
        status = ml_walk_values(index->catalog->root, review_object, &values, error);
    ml_table_free(&values.keys);
    ml_arena_free(&values.arena);
    return status == MAPLOC_OK ? review_tensors(job, error) : status;
}
