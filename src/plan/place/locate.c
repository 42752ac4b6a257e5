/* The stage that gives tensors their devices: map_location decides for a storage, and place rules
 * and bindings overrule it for a tensor. What auto, balanced and round-robin decide stays unset. */
#include "plan/draft.h"

#include "base/checked.h"
#include "base/device_name.h"
#include "base/geometry.h"
#include "plan/work/pack.h"

#include <stdlib.h>
#include <string.h>

/* What map_location says for a storage. With `open`, a memory policy will choose later. Otherwise
 * an unset device means a saved tag that we cannot load to, such as "mps". */
typedef struct choice {
    maploc_device device;
    const char *rule;
    bool open, skip;
} choice;

typedef struct locator {
    maploc_storage asked; /* first, so that maploc_planned_bytes finds the rest */
    ml_draft *draft;
    const ml_map *map;
    const ml_rule **places;
    const char **place_texts, **pair_texts; /* made when first used */
    ML_VECTOR(const maploc_tensor *) tensors;
    const char *last_tag; /* storages mostly have the tag of the one before */
    choice last_choice;
} locator;

static maploc_status choose_by_pair(locator *locate, const ml_map_pair *pair, const char *tag,
                                    choice *chosen) {
    ml_draft *draft = locate->draft;
    const char **text = &locate->pair_texts[pair - locate->map->pairs];
    if (!*text) *text = ml_arena_format(&draft->plan->arena, "map_location %s", pair->text);
    if (!*text) return ml_fail_memory(draft->error);
    *chosen = (choice){.device = pair->to, .rule = *text};
    size_t type_length;
    int32_t index;
    if (!pair->folds || !ml_tag_split(tag, &type_length, &index) || index < 0) return MAPLOC_OK;
    ML_TRY(ml_count_gpus(draft));
    chosen->device.index = draft->gpu_count ? index % (int32_t)draft->gpu_count : index;
    return MAPLOC_OK;
}

static maploc_status choose_by_tag(locator *locate, const char *tag, choice *chosen) {
    if (!locate->last_tag || strcmp(tag, locate->last_tag) != 0) {
        const ml_map_pair *pair = ml_map_find(locate->map, tag);
        locate->last_tag = tag;
        locate->last_choice = (choice){.rule = ML_AS_SAVED};
        if (pair)
            ML_TRY(choose_by_pair(locate, pair, tag, &locate->last_choice));
        else
            ml_device_from_tag(tag, &locate->last_choice.device);
    }
    *chosen = locate->last_choice;
    return MAPLOC_OK;
}

static maploc_status describe(locator *locate, size_t first) {
    ml_draft *draft = locate->draft;
    const ml_storage *storage = ml_storage_of(draft, &draft->items[first]);
    locate->tensors.count = 0;
    for (size_t i = first; i != ML_NOT_FOUND; i = draft->items[i].next)
        if (!draft->items[i].dropped && !ML_PUSH(&locate->tensors, &draft->tensors[i]))
            return ml_fail_memory(draft->error);
    size_t element_size = ml_max(maploc_dtype_size(storage->dtype), 1);
    locate->asked = (maploc_storage){.id = draft->items[first].entry->tensor.storage,
                                     .saved = storage->saved,
                                     .nbytes = storage->record.size,
                                     .element_size = element_size,
                                     .element_count = storage->record.size / element_size,
                                     .dtype = storage->dtype,
                                     .tensor_count = locate->tensors.count,
                                     .tensors = locate->tensors.items};
    return MAPLOC_OK;
}

static maploc_status choose_by_callback(locator *locate, size_t first, choice *chosen) {
    maploc_error *error = locate->draft->error;
    ML_TRY(describe(locate, first));
    if (locate->tensors.count == 0) return MAPLOC_OK;
    const char *name = locate->tensors.items[0]->name;
    maploc_placement answer = {.skip = false};
    maploc_status status = locate->map->callback(&locate->asked, &answer, locate->map->user);
    if (status != MAPLOC_OK)
        return ml_fail(error, status,
                       "the map_location callback stopped the load at tensor \"%.200s\" (%s)", name,
                       maploc_status_name(status));
    if (answer.skip)
        *chosen = (choice){.skip = true};
    else if (answer.device.type == MAPLOC_DEVICE_UNSET)
        status = choose_by_tag(locate, locate->asked.saved, chosen);
    else if ((status = ml_device_normalize(&answer.device, error)) == MAPLOC_OK)
        *chosen = (choice){.device = answer.device, .rule = "map_location callback"};
    else
        ml_error_prepend(error, "the map_location callback's answer for \"%.200s\": ", name);
    return status;
}

static maploc_status choose(locator *locate, size_t first, choice *chosen) {
    const ml_storage *storage = ml_storage_of(locate->draft, &locate->draft->items[first]);
    *chosen = (choice){.open = true};
    switch (locate->map->form) {
    case ML_MAP_SAVED:
    case ML_MAP_DICT: return choose_by_tag(locate, storage->saved, chosen);
    case ML_MAP_CALLBACK: return choose_by_callback(locate, first, chosen);
    case ML_MAP_DEVICE:
        *chosen = (choice){.device = locate->map->device, .rule = "map_location"};
        return MAPLOC_OK;
    default: return MAPLOC_OK;
    }
}

static maploc_status choose_by_place(locator *locate, const ml_rule *first, choice *chosen) {
    ml_draft *draft = locate->draft;
    const ml_rule *rule = ml_last_of_chain(draft, ML_RULE_PLACE, first);
    const char **text = &locate->place_texts[rule->first];
    if (!*text)
        *text = ml_arena_format(&draft->plan->arena, "%s %s%s=%s",
                                rule->of_device_map ? "device_map" : "place",
                                rule->pattern.of_class ? "class:" : "", rule->pattern.text,
                                maploc_device_name(rule->device).text);
    *chosen = (choice){.device = rule->device, .rule = *text};
    return *text ? MAPLOC_OK : ml_fail_memory(draft->error);
}

static maploc_status fall_back_from(ml_draft *draft, maploc_tensor *tensor, maploc_device absent) {
    maploc_device_text name = maploc_device_name(absent);
    tensor->rule = "fallback";
    tensor->fallback_reason = ml_arena_format(&draft->plan->arena, "%.60s is not present",
                                              *name.text ? name.text : tensor->saved);
    if (!tensor->fallback_reason) return ml_fail_memory(draft->error);
    bool present;
    ML_TRY(ml_resolve(draft, &draft->fallback, &present));
    tensor->device = draft->fallback;
    return present ? MAPLOC_OK : ml_fail_absent_fallback(draft, tensor->fallback_reason);
}

static maploc_status locate_tensor(locator *locate, size_t position, choice chosen) {
    ml_draft *draft = locate->draft;
    maploc_tensor *tensor = &draft->tensors[position];
    ml_item *item = &draft->items[position];
    if (item->bound) {
        chosen = (choice){.device = draft->bindings[position]->device, .rule = "binding"};
    } else if (chosen.skip) {
        item->dropped = true;
        return MAPLOC_OK;
    } else if (locate->places && locate->places[position]) {
        item->placed = true;
        ML_TRY(choose_by_place(locate, locate->places[position], &chosen));
    } else if (chosen.open) {
        return MAPLOC_OK;
    }
    bool present;
    ML_TRY(ml_resolve(draft, &chosen.device, &present));
    tensor->device = chosen.device;
    tensor->rule = chosen.rule;
    if (present) return MAPLOC_OK;
    if (draft->fallback.type != MAPLOC_DEVICE_UNSET && !item->bound)
        return fall_back_from(draft, tensor, chosen.device);
    return ml_fail_absent(draft, tensor, chosen.device,
                          item->bound || item->placed ? NULL : locate->map);
}

static void follow(ml_draft *draft, size_t position, size_t leader) {
    maploc_tensor *tensor = &draft->tensors[position];
    if (tensor->device.type == MAPLOC_DEVICE_META) return;
    tensor->device = draft->tensors[leader].device;
    tensor->rule = draft->tensors[leader].rule;
    tensor->fallback_reason = draft->tensors[leader].fallback_reason;
}

static bool overlap(const maploc_tensor *a, const maploc_tensor *b) {
    if (a->numel == 0 || b->numel == 0) return false;
    uint64_t a_start = ml_tensor_offset_bytes(a), b_start = ml_tensor_offset_bytes(b);
    return a_start < b_start + ml_tensor_span_bytes(b) &&
           b_start < a_start + ml_tensor_span_bytes(a);
}

/* A memory policy keeps tied weights together, also where a rule has placed one of them. */
static void follow_placed_tie(ml_draft *draft, size_t first) {
    const ml_item *items = draft->items;
    size_t placed = first;
    while (placed != ML_NOT_FOUND &&
           !(items[placed].placed && ml_budget_of(draft, draft->tensors[placed].device)))
        placed = items[placed].next;
    if (placed == ML_NOT_FOUND) return;
    for (size_t i = first; i != ML_NOT_FOUND; i = items[i].next)
        if (draft->tensors[i].device.type == MAPLOC_DEVICE_UNSET &&
            overlap(&items[i].entry->tensor, &items[placed].entry->tensor))
            follow(draft, i, placed);
}

static maploc_status count_planned_bytes(ml_draft *draft, size_t first) {
    ml_work *work = &draft->plan->work;
    work->buffer_count = 0;
    ML_TRY(ml_add_buffers(draft, first));
    for (size_t i = 0; i < work->buffer_count; i++) {
        const ml_buffer *buffer = &work->buffers[i];
        ml_budget *budget = ml_budget_of(draft, buffer->device);
        if (budget && buffer->destination == ML_TO_SLAB)
            budget->used = ml_add_saturating(
                budget->used,
                ml_footprint(buffer->nbytes, &draft->options,
                             ml_granularity_of(&draft->granularities, budget->device)));
    }
    return MAPLOC_OK;
}

uint64_t maploc_planned_bytes(const maploc_storage *storage, maploc_device device) {
    if (!storage) return 0;
    ml_draft *draft = ((const locator *)storage)->draft;
    bool present; /* before the GPUs are counted nothing is on one, and after it this cannot fail */
    if (draft->gpus) ml_resolve(draft, &device, &present);
    const ml_budget *budget = ml_budget_of(draft, device);
    return budget ? budget->used : 0;
}

static maploc_status locate_storage(locator *locate, size_t first) {
    ml_draft *draft = locate->draft;
    bool on_meta = ml_saved_on_meta(ml_storage_of(draft, &draft->items[first]));
    choice chosen = {.open = false};
    if (!on_meta) ML_TRY(choose(locate, first, &chosen));
    for (size_t i = first; i != ML_NOT_FOUND; i = draft->items[i].next) {
        if (on_meta) {
            draft->tensors[i].device = maploc_meta();
            draft->tensors[i].rule = "saved on meta";
        } else if (i >= draft->named_count) {
            follow(draft, i, draft->items[i].owner);
        } else if (!draft->items[i].dropped) {
            ML_TRY(locate_tensor(locate, i, chosen));
        }
    }
    if (chosen.open && locate->places) follow_placed_tie(draft, first);
    return locate->map->form == ML_MAP_CALLBACK ? count_planned_bytes(draft, first) : MAPLOC_OK;
}

/* Accelerate refuses such a device_map; mostly its keys lack a prefix that the names have. */
static maploc_status warn_of_unplaced(const locator *locate) {
    ml_draft *draft = locate->draft;
    ml_tally unplaced = {0};
    for (size_t i = 0; draft->policy->has_device_map && i < draft->named_count; i++)
        if (!locate->places[i] && !draft->items[i].bound && !draft->items[i].dropped)
            ml_tally_add(&unplaced, &draft->tensors[i]);
    if (unplaced.count == 0) return MAPLOC_OK;
    return ml_warn(draft, MAPLOC_FINDING_UNPLACED, unplaced.first->name,
                   "no key of the device_map takes %s, so map_location or the saved tag decides; "
                   "correct the keys, or add the key \"\" for all the rest",
                   ml_tally_name(&unplaced).text);
}

static maploc_status locate_all(locator *locate) {
    ml_draft *draft = locate->draft;
    ML_TRY(ml_match_rules(draft, ML_RULE_PLACE, &locate->places));
    locate->place_texts =
        ML_NEW(&draft->scratch, const char *, draft->policy->rules[ML_RULE_PLACE].list.count);
    locate->pair_texts = ML_NEW(&draft->scratch, const char *, locate->map->pair_count);
    if (!locate->place_texts || !locate->pair_texts) return ml_fail_memory(draft->error);
    for (size_t i = 0; i < draft->storage_count; i++)
        ML_TRY(locate_storage(locate, draft->first_items[i]));
    for (size_t i = draft->named_count; i < draft->count; i++) {
        draft->items[i].dropped = draft->items[draft->items[i].owner].dropped;
        follow(draft, i, draft->items[i].owner);
    }
    return warn_of_unplaced(locate);
}

maploc_status ml_locate(ml_draft *draft, const ml_map *map) {
    locator locate = {.draft = draft, .map = map};
    maploc_status status = locate_all(&locate);
    free(locate.tensors.items);
    return status;
}
