#include "write/retag.h"

#include "base/device_name.h"
#include "plan/policy/policy.h"

#include <stdio.h>
#include <string.h>

#define MAX_INDEX (ML_MOST_TAGGED_GPUS - 1)

/* A mistyped target would give a file that nothing loads, so only PyTorch's own types are taken,
 * and the names under which vendors register their back ends. */
static maploc_status check_target(const char *target, maploc_error *error) {
    size_t type_length;
    int32_t index;
    if (ml_tag_split(target, &type_length, &index) && index <= MAX_INDEX && ml_tag_is_known(target))
        return MAPLOC_OK;
    return ml_fail(error, MAPLOC_ERROR_ARGUMENT,
                   "\"%.100s\" is no device that PyTorch knows; write cpu, cuda, cuda:N with N up "
                   "to %d, or another of its types, such as mps or xpu:0",
                   target, MAX_INDEX);
}

static const char *target_text(const ml_map_pair *pair) {
    return pair->text + strlen(pair->from) + strlen("=");
}

maploc_map ml_map_or_policys(maploc_map map, const maploc_policy *policy) {
    bool is_policys = map.kind == MAPLOC_MAP_NONE && policy && policy->map_location;
    return is_policys ? maploc_map_string(policy->map_location) : map;
}

maploc_status ml_retag_read(ml_retag *retag, maploc_map map, const ml_facts *facts,
                            maploc_error *error) {
    *retag = (ml_retag){.facts = facts};
    ML_TRY(ml_map_read_any(map, &retag->map, error));
    if (retag->map.form == ML_MAP_DEVICE) {
        retag->device_name = maploc_device_name(retag->map.device);
        retag->device = map.kind == MAPLOC_MAP_STRING ? map.string : retag->device_name.text;
        return check_target(retag->device, error);
    }
    for (size_t i = 0; i < retag->map.pair_count; i++)
        if (!retag->map.pairs[i].folds)
            ML_TRY(check_target(target_text(&retag->map.pairs[i]), error));
    return MAPLOC_OK;
}

void ml_retag_free(ml_retag *retag) {
    ml_map_free(&retag->map);
}

/* As in a load, the index is folded onto the GPUs that are there, if there are any. */
static int32_t folded_index(const ml_facts *facts, const char *saved) {
    size_t type_length;
    int32_t index;
    ml_tag_split(saved, &type_length, &index);
    maploc_error reason;
    int count = index > 0 ? facts->gpu_count(facts->context, &reason) : 0;
    return count > 0 ? index % count : index;
}

ml_tag ml_retag_look_up(const ml_retag *retag, const ml_tag *saved) {
    const char *text = retag->device;
    int32_t index = -1;
    const ml_map_pair *pair = text ? NULL : ml_map_find(&retag->map, saved->text);
    if (pair) text = pair->folds ? "cuda" : target_text(pair);
    if (pair && pair->folds) index = folded_index(retag->facts, saved->text);
    /* torch.load knows no storage on "cpu:0". */
    if (text && ml_tag_has_type(text, "cpu")) text = "cpu";
    ml_tag target = {""};
    if (text) ml_tag_make(text, strlen(text), index, &target);
    return target;
}

static ml_tag tag_of_text(const char *text) {
    ml_tag tag;
    snprintf(tag.text, sizeof tag.text, "%s", text);
    return tag;
}

ml_tag ml_retag_apply(const ml_retag *retag, const char *saved) {
    ml_tag given = tag_of_text(saved), target = ml_retag_look_up(retag, &given);
    return target.text[0] ? target : given;
}

ml_tag ml_tag_of_device(maploc_device device) {
    return tag_of_text(maploc_device_name(device).text);
}
