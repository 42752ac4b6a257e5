/* Finds a child of a large dict or object by its step, without a scan. The table for that is made
 * when it is first needed, so a caller who follows no path pays nothing for it. Threads that race
 * to make it each make one, and the first to finish wins. */
#ifndef ML_CATALOG_LOOKUP_H
#define ML_CATALOG_LOOKUP_H

#include "base/table.h"
#include "catalog/value.h"

/* Lets a parent that has its children be searched fast, if they are many. False when out of memory.
 */
bool ml_lookup_allow(ml_arena *arena, maploc_value *parent);

/* The first position, from `from` on, of a child with a key whose step is `path` or the part of it
 * before a dot. ML_NOT_FOUND where there is none. */
size_t ml_lookup_child(const maploc_value *parent, const char *path, size_t length, size_t from);

#endif
