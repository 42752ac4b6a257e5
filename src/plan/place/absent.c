/* The errors for a device that is not there. */
#include "plan/draft.h"

#include "base/device_name.h"

#include <string.h>

static void append_present(const ml_draft *draft) {
    maploc_error *error = draft->error;
    ml_error_append(error, ". Devices present: cpu");
    if (draft->gpu_count > 0) ml_error_append(error, ", %s", maploc_device_name(ml_gpu(0)).text);
    if (draft->gpu_count > 1)
        ml_error_append(error, "%s%s", draft->gpu_count > 2 ? " to " : ", ",
                        maploc_device_name(ml_gpu((int)draft->gpu_count - 1)).text);
    if (draft->gpu_count == 0 && *draft->no_gpu_reason)
        ml_error_append(error, " (%.500s)", draft->no_gpu_reason);
}

/* The dict's key that was probably meant for this tag: one that differs only in case or spaces, or
 * else one of the same type of device, preferably without an index. NULL if there is none. */
static const char *near_miss(const ml_map *map, const char *tag) {
    ml_loose_tag wanted = ml_tag_loosely(tag);
    size_t length = strcspn(wanted.text, ":");
    const char *found = NULL;
    for (size_t i = 0; i < map->pair_count; i++) {
        ml_loose_tag key = ml_tag_loosely(map->pairs[i].from);
        if (strcmp(key.text, wanted.text) == 0) return map->pairs[i].from;
        if (strcspn(key.text, ":") == length && memcmp(key.text, wanted.text, length) == 0 &&
            (!found || !key.text[length]))
            found = map->pairs[i].from;
    }
    return found;
}

static void append_cure(const ml_draft *draft, const char *tag, const ml_map *map) {
    maploc_error *error = draft->error;
    const char *key = ml_map_find(map, tag) ? NULL : near_miss(map, tag);
    if (key)
        ml_error_append(error,
                        ". The dict's key \"%.60s\" does not match \"%.60s\": keys match exactly, "
                        "and \"%.*s:*\" takes every index",
                        key, tag, (int)strcspn(tag, ":"), tag);
    ml_error_append(error, ". Load with map_location \"cpu\"");
    maploc_device_text gpu = maploc_device_name(ml_gpu(0));
    if (draft->gpu_count > 0)
        ml_error_append(error, " or \"%s\", or map the tag: \"%.60s=%s\"", gpu.text, tag, gpu.text);
}

maploc_status ml_fail_absent(ml_draft *draft, const maploc_tensor *tensor, maploc_device device,
                             const ml_map *map) {
    ML_TRY(ml_count_gpus(draft));
    maploc_error *error = draft->error;
    maploc_device_text name = maploc_device_name(device);
    ml_error_set(error, MAPLOC_ERROR_NO_DEVICE, "tensor \"%.200s\" was saved on %.60s",
                 tensor->name, tensor->saved);
    if (device.type == MAPLOC_DEVICE_UNSET)
        ml_error_append(error, ", which libmaploc cannot load to");
    else if (strcmp(tensor->rule, ML_AS_SAVED) == 0)
        ml_error_append(error, ", which is not present");
    else
        ml_error_append(error, " and goes to %s (%.200s), which is not present", name.text,
                        tensor->rule);
    append_present(draft);
    if (map)
        append_cure(draft, tensor->saved, map);
    else
        ml_error_append(error, ". Name one of those in its place");
    error->device = device;
    return MAPLOC_ERROR_NO_DEVICE;
}

maploc_status ml_fail_absent_fallback(ml_draft *draft, const char *reason) {
    ml_error_set(draft->error, MAPLOC_ERROR_NO_DEVICE,
                 "%s, and the fallback device %s is not present", reason,
                 maploc_device_name(draft->fallback).text);
    append_present(draft);
    ml_error_append(draft->error, ". Make one of those the fallback");
    draft->error->device = draft->fallback;
    return MAPLOC_ERROR_NO_DEVICE;
}
