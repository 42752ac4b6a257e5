#include "listing/digest.h"

#include "arithmetic.h"
#include "listing/views.h"
#include "output/text.h"

#include <stdlib.h>

/* The work allowed: this many times what was loaded, and a fixed amount more. */
enum {
    TIMES_LOADED = 16,
    DEFAULT_ALLOWANCE = 256 << 20
};

static bool is_loaded(const maploc_tensor *tensor) {
    return tensor->device.type != MAPLOC_DEVICE_META;
}

/* Equal for the same view of the same memory. */
static int by_view(const void *left, const void *right) {
    return compare_views((*(listed_tensor *const *)left)->tensor,
                         (*(listed_tensor *const *)right)->tensor);
}

static bool repeats_previous(listed_tensor *const *sorted, size_t position) {
    return position && by_view(&sorted[position - 1], &sorted[position]) == 0;
}

/* Gathering costs by the element, however narrow that is. */
static uint64_t work_for(const maploc_tensor *tensor) {
    const uint64_t least_size = 4;
    if (tensor->contiguous || maploc_dtype_size(tensor->dtype) >= least_size) return tensor->nbytes;
    return multiply_capped(tensor->numel, least_size);
}

static outcome check_work(const listing *list, listed_tensor *const *sorted, const request *asked) {
    uint64_t loaded = 0, nbytes = 0, work = 0;
    for (size_t i = 0; i < list->device_count; i++)
        if (is_loaded(list->devices[i].first->tensor)) loaded += list->devices[i].nbytes;
    const maploc_tensor *largest = NULL;
    for (size_t i = 0; i < list->count; i++) {
        const maploc_tensor *tensor = sorted[i]->tensor;
        if (!is_loaded(tensor) || repeats_previous(sorted, i)) continue;
        nbytes = add_capped(nbytes, tensor->nbytes);
        work = add_capped(work, work_for(tensor));
        if (!largest || tensor->nbytes > largest->nbytes) largest = tensor;
    }
    uint64_t allowance = asked->options.max_expanded_bytes;
    if (!allowance) allowance = DEFAULT_ALLOWANCE;
    if (!largest || work <= add_capped(allowance, loaded * TIMES_LOADED)) return SUCCESS;
    return fail(FAULT,
                "%s: --digest would go through %s where %s were loaded, because views repeat "
                "elements (the largest is '%.200s'). Choose tensors with --only, or raise the "
                "limit with --limit max_expanded_bytes=SIZE",
                asked->operands[0], size_name(nbytes).text, size_name(loaded).text, largest->name);
}

outcome add_digests(listing *list, const request *asked) {
    listed_tensor **sorted = listing_sorted(list, by_view);
    outcome result = check_work(list, sorted, asked);
    for (size_t i = 0; result == SUCCESS && i < list->count; i++) {
        listed_tensor *listed = sorted[i];
        maploc_error error;
        listed->has_digest = is_loaded(listed->tensor);
        if (repeats_previous(sorted, i))
            listed->digest = sorted[i - 1]->digest;
        else if (listed->has_digest && maploc_digest(listed->tensor, &listed->digest, &error))
            result = fail(FAULT, "%s", error.message);
    }
    list->has_digests = true;
    free(sorted);
    return result;
}
