/* Puts units in the model's order. */
#include "plan/place/units.h"

#include "base/natural.h"
#include "plan/model_order.h"

#include <stdlib.h>

typedef struct sort_key {
    const maploc_tensor *first;
    size_t unit;
} sort_key;

static int compare_names(const void *left, const void *right) {
    const sort_key *a = left, *b = right;
    int order = ml_natural_order(a->first->name, b->first->name);
    return order ? order : (a->unit > b->unit) - (a->unit < b->unit);
}

maploc_status ml_units_order(ml_draft *draft, ml_units *units) {
    if (!ml_names_were_sorted(draft->plan->catalog, draft->tensors, draft->named_count))
        return MAPLOC_OK;
    sort_key *keys = ML_NEW(&draft->scratch, sort_key, units->count);
    size_t *places = ML_NEW(&draft->scratch, size_t, units->count);
    ml_unit *sorted = ML_NEW(&draft->scratch, ml_unit, units->count);
    if (!keys || !places || !sorted) return ml_fail_memory(draft->error);
    for (size_t i = draft->count; i-- > 0;) {
        size_t unit = units->of_item[i];
        if (unit != ML_NOT_FOUND) keys[unit] = (sort_key){&draft->tensors[i], unit};
    }
    qsort(keys, units->count, sizeof *keys, compare_names);
    for (size_t i = 0; i < units->count; i++) {
        sorted[i] = units->list[keys[i].unit];
        places[keys[i].unit] = i;
    }
    for (size_t i = 0; i < draft->count; i++)
        if (units->of_item[i] != ML_NOT_FOUND) units->of_item[i] = places[units->of_item[i]];
    units->list = sorted;
    return MAPLOC_OK;
}
