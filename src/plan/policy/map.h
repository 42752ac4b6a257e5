/* A map_location, checked and in one form whichever way it was given. */
#ifndef ML_PLAN_POLICY_MAP_H
#define ML_PLAN_POLICY_MAP_H

#include "base/arena.h"
#include "base/table.h"

typedef enum ml_map_form {
    ML_MAP_SAVED,
    ML_MAP_DEVICE,
    ML_MAP_DICT,
    ML_MAP_CALLBACK,
    ML_MAP_AUTO, /* the memory policies come last */
    ML_MAP_BALANCED,
    ML_MAP_ROUND_ROBIN
} ml_map_form;

typedef struct ml_map_pair {
    const char *from;
    const char *text; /* "from=to" */
    maploc_device to;
    bool folds; /* `to` was "cuda:*": the saved index, modulo the number of GPUs */
} ml_map_pair;

typedef struct ml_map {
    ml_map_form form;
    bool any_target;
    maploc_device device;
    maploc_map_fn callback;
    void *user;
    ml_map_pair *pairs;
    size_t pair_count;
    ml_table exact, by_type; /* to pairs: from a tag, and from the type of a key like "cuda:*" */
    ml_arena arena;
} ml_map;

/* The caller frees the map, after a failure too. */
maploc_status ml_map_read(maploc_map given, ml_map *map, maploc_error *error);

/* The same, but a target may be any well-formed tag, such as "mps". Its device is then unset. */
maploc_status ml_map_read_any(maploc_map given, ml_map *map, maploc_error *error);

void ml_map_free(ml_map *map);

/* A tag or a key in lower case and without white space, to tell that two were meant to be one. */
typedef struct ml_loose_tag {
    char text[64];
} ml_loose_tag;

ml_loose_tag ml_tag_loosely(const char *tag);

/* The pair that takes a saved tag, or NULL. */
const ml_map_pair *ml_map_find(const ml_map *map, const char *tag);

#endif
