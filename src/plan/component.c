#include "plan/component.h"

static ml_name name_in_plan(const void *list, size_t position) {
    const ml_plan *plan = list;
    const maploc_tensor *tensor = &plan->tensors[position];
    return (ml_name){tensor->name, tensor->name_length,
                     plan->layers ? plan->layers[position] : NULL};
}

/* Links are sorted by owner. Gives the first one of this owner, or where it would stand. */
static size_t first_link(const ml_plan *plan, size_t owner) {
    size_t low = 0, high = plan->tensor_count - plan->named_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (plan->links[middle].owner < owner)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

bool ml_add_dependents(const ml_plan *plan, ml_positions *found) {
    size_t link_count = plan->tensor_count - plan->named_count;
    for (size_t i = 0, named = found->count; link_count > 0 && i < named; i++) {
        size_t owner = found->items[i];
        for (size_t at = first_link(plan, owner); at < link_count && plan->links[at].owner == owner;
             at++)
            if (!ML_PUSH(found, plan->named_count + at)) return false;
    }
    return true;
}

maploc_status ml_plan_component(const ml_plan *plan, const char *text, ml_positions *found,
                                maploc_error *error) {
    ml_pattern pattern = ml_pattern_read(text ? text : "");
    ml_names names = {name_in_plan, plan, plan->named_count, &plan->order};
    if (!ml_pattern_find(&pattern, &names, pattern.head ? ml_names_sorted(&names) : NULL, found))
        return ml_fail_memory(error);
    if (found->count == 0 && text && *text)
        return ml_pattern_fail(&pattern, "the component", &names, error);
    ml_positions_sort(found);
    return ml_add_dependents(plan, found) ? MAPLOC_OK : ml_fail_memory(error);
}

void ml_link_dependents(const ml_plan *plan, maploc_tensor *tensors,
                        maploc_quantization *quantizations) {
    maploc_quantization *own = NULL;
    for (size_t i = 0; i < plan->tensor_count - plan->named_count; i++) {
        const ml_link *link = &plan->links[i];
        maploc_tensor *owner = &tensors[link->owner];
        if (!own || owner->quantization != own) {
            own = &quantizations[i];
            *own = *owner->quantization;
            owner->quantization = own;
        }
        *ml_field_of(own, link->role) = &tensors[plan->named_count + i];
    }
}
