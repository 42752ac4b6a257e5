#include "remap/targets.h"

#include "base/device_name.h"
#include "plan/plan.h"
#include "plan/policy/policy.h"

#include <string.h>

/* PyTorch keeps an index in a signed byte. */
#define MAX_INDEX 127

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

static maploc_status check_policy(const maploc_policy *policy, maploc_error *error) {
    ML_TRY(maploc_policy_status(policy, error));
    if (!ml_policy_has_rules(policy)) return MAPLOC_OK;
    return ml_fail(error, MAPLOC_ERROR_UNSUPPORTED,
                   "a remap changes devices only, and cannot apply a policy's rules; give a "
                   "map_location alone");
}

maploc_status ml_targets_read(maploc_map map, const maploc_policy *policy, const ml_facts *facts,
                              ml_targets *targets, maploc_error *error) {
    *targets = (ml_targets){.facts = facts};
    if (policy) ML_TRY(check_policy(policy, error));
    if (policy && policy->map_location && map.kind == MAPLOC_MAP_NONE)
        map = maploc_map_string(policy->map_location);
    ML_TRY(ml_map_read_any(map, &targets->map, error));

    switch (targets->map.form) {
    case ML_MAP_DEVICE:
        targets->device_name = maploc_device_name(targets->map.device);
        targets->device = map.kind == MAPLOC_MAP_STRING ? map.string : targets->device_name.text;
        return check_target(targets->device, error);
    case ML_MAP_DICT:
        for (size_t i = 0; i < targets->map.pair_count; i++)
            if (!targets->map.pairs[i].folds)
                ML_TRY(check_target(target_text(&targets->map.pairs[i]), error));
        return MAPLOC_OK;
    case ML_MAP_SAVED:
        return ml_fail(error, MAPLOC_ERROR_ARGUMENT,
                       "a remap needs a map_location: a device, or a dict such as cuda:1=cuda:0");
    default:
        return ml_fail(error, MAPLOC_ERROR_UNSUPPORTED,
                       "a remap cannot use %s as its map_location, which decides for storages and "
                       "says nothing of code; give a device, or a dict such as cuda:1=cuda:0",
                       map.kind == MAPLOC_MAP_CALLBACK ? "a callback" : map.string);
    }
}

void ml_targets_free(ml_targets *targets) {
    ml_map_free(&targets->map);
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

ml_tag ml_targets_look_up(const ml_targets *targets, const ml_tag *saved) {
    const char *text = targets->device;
    int32_t index = -1;
    const ml_map_pair *pair = text ? NULL : ml_map_find(&targets->map, saved->text);
    if (pair) text = pair->folds ? "cuda" : target_text(pair);
    if (pair && pair->folds) index = folded_index(targets->facts, saved->text);
    /* torch.load knows no storage on "cpu:0". */
    if (text && ml_tag_has_type(text, "cpu")) text = "cpu";
    ml_tag target = {""};
    if (text) ml_tag_make(text, strlen(text), index, &target);
    return target;
}

maploc_status ml_target_of(ml_targets *targets, const ml_tag *saved, ml_role role, ml_tag *target,
                           maploc_error *error) {
    *target = ml_targets_look_up(targets, saved);
    targets->matched |= target->text[0] != '\0';
    if (!targets->first_saved.text[0]) targets->first_saved = *saved;

    bool stays = !target->text[0] || strcmp(target->text, saved->text) == 0 ||
                 (role == ML_ROLE_VALUE && targets->device && ml_tag_has_type(saved->text, "cpu"));
    if (!stays && role == ML_ROLE_STORAGE && ml_tag_has_type(saved->text, "meta"))
        stays = targets->meta_stayed = true;
    if (stays) target->text[0] = '\0';
    targets->changes += !stays;
    if (role == ML_ROLE_VALUE || !ml_tag_has_type(target->text, "meta")) return MAPLOC_OK;
    return ml_fail(error, MAPLOC_ERROR_UNSUPPORTED,
                   "weights remapped to meta could never be loaded again; keep the file, and load "
                   "it with map_location \"meta\"");
}
