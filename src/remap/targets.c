#include "remap/targets.h"

#include "plan/policy/policy.h"

#include <string.h>

static maploc_status check_policy(const maploc_policy *policy, maploc_error *error) {
    ML_TRY(maploc_policy_status(policy, error));
    if (!ml_policy_has_rules(policy)) return MAPLOC_OK;
    return ml_fail(error, MAPLOC_ERROR_UNSUPPORTED,
                   "a remap changes devices only, and cannot apply a policy's rules; give a "
                   "map_location alone");
}

maploc_status ml_targets_read(maploc_map map, const maploc_policy *policy, const ml_facts *facts,
                              ml_targets *targets, maploc_error *error) {
    *targets = (ml_targets){0};
    if (policy) ML_TRY(check_policy(policy, error));
    map = ml_map_or_policys(map, policy);
    ML_TRY(ml_retag_read(&targets->retag, map, facts, error));

    switch (targets->retag.map.form) {
    case ML_MAP_DEVICE:
    case ML_MAP_DICT: return MAPLOC_OK;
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
    ml_retag_free(&targets->retag);
}

ml_tag ml_targets_look_up(const ml_targets *targets, const ml_tag *saved) {
    bool stays = targets->host == ML_HOST_STAYS && targets->retag.device &&
                 ml_tag_has_type(saved->text, "cpu");
    return stays ? *saved : ml_retag_look_up(&targets->retag, saved);
}

maploc_status ml_target_of(ml_targets *targets, const ml_tag *saved, ml_role role, ml_tag *target,
                           maploc_error *error) {
    *target = ml_targets_look_up(targets, saved);
    targets->matched |= target->text[0] != '\0';
    if (!targets->first_saved.text[0]) targets->first_saved = *saved;

    bool stays = !target->text[0] || strcmp(target->text, saved->text) == 0 ||
                 (role == ML_ROLE_VALUE && targets->retag.device &&
                  targets->host == ML_HOST_BY_ROLE && ml_tag_has_type(saved->text, "cpu"));
    if (!stays && role == ML_ROLE_STORAGE && ml_tag_has_type(saved->text, "meta"))
        stays = targets->meta_stayed = true;
    if (stays) target->text[0] = '\0';
    targets->changes += !stays;
    if (role == ML_ROLE_VALUE || !ml_tag_has_type(target->text, "meta")) return MAPLOC_OK;
    return ml_fail(error, MAPLOC_ERROR_UNSUPPORTED,
                   "weights remapped to meta could never be loaded again; keep the file, and load "
                   "it with map_location \"meta\"");
}
