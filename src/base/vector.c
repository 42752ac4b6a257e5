#include "base/vector.h"

#include "base/checked.h"
#include "base/pages.h"

#include <stdlib.h>
#include <string.h>

bool ml_vector_grow(void *items_address, size_t *capacity, size_t count, size_t extra,
                    size_t item_size) {
    uint64_t wanted = ml_max(ml_add_saturating(count, extra), ml_max(*capacity * 2, 8));
    uint64_t nbytes;
    if (!ml_multiply(wanted, item_size, &nbytes) || nbytes > PTRDIFF_MAX) return false;
    void *items;
    memcpy(&items, items_address, sizeof items);
    items = realloc(items, nbytes);
    if (!items) return false;
    /* Not for one that keeps growing: after such advice, realloc has to copy it. */
    if (*capacity == 0) ml_pages_prefer_huge(items, nbytes);
    memcpy(items_address, &items, sizeof items);
    *capacity = wanted;
    return true;
}
