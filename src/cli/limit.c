#include "limit.h"

#include "arithmetic.h"
#include "output/text.h"

#include <string.h>

static const struct {
    const char *name;
    size_t offset;
} limits[] = {
#define LIMIT(field) #field, offsetof(maploc_options, field)
    {LIMIT(max_pickle_bytes)},   {LIMIT(max_depth)},         {LIMIT(max_values)},
    {LIMIT(max_tensors)},        {LIMIT(max_name_bytes)},    {LIMIT(max_dims)},
    {LIMIT(max_inflated_bytes)}, {LIMIT(max_expanded_bytes)}
#undef LIMIT
};

uint64_t *limit_named(maploc_options *options, const char *name, maploc_error *error) {
    for (size_t i = 0; i < COUNT(limits); i++)
        if (strcmp(name, limits[i].name) == 0)
            return (uint64_t *)((char *)options + limits[i].offset);
    char *end = stpcpy(error->message, "no such limit; use one of");
    for (size_t i = 0; i < COUNT(limits); i++)
        end = stpcpy(stpcpy(end, i ? ", " : " "), limits[i].name);
    return NULL;
}

/* A limit's error ends with the option's name. Elsewhere in a message, that word could be part of a
 * file's or a tensor's name. */
const char *limit_to_raise(const maploc_error *error) {
    for (size_t i = 0; error->code == MAPLOC_ERROR_LIMIT && i < COUNT(limits); i++)
        if (has_ending(error->message, limits[i].name)) return limits[i].name;
    return NULL;
}
