/* Grows one tree of values from several: from key paths, and from the trees of several files. */
#ifndef ML_FORMAT_DISTRIBUTED_TREE_H
#define ML_FORMAT_DISTRIBUTED_TREE_H

#include "format/reading.h"

/* Set the first two fields, and zero the rest. */
typedef struct ml_tree {
    ml_reading *reading;
    maploc_error *error;
    ml_arena scratch;
    ML_VECTOR(struct ml_branch) branches; /* the parents that were given a child */
    ml_table branch_positions, child_positions;
} ml_tree;

/* Gives the parent this child, unless it has one under that key: `there` is the one that counts.
 * The key of an item of a list is its position. The parent changes only in ml_tree_finish. */
maploc_status ml_tree_add(ml_tree *tree, maploc_value *parent, ml_child child,
                          maploc_value **there);

/* Puts a value at the end of a path of keys. An integer key makes its parent a list. */
maploc_status ml_tree_put(ml_tree *tree, maploc_value *root, maploc_value *const *keys,
                          size_t count, maploc_value *value);

/* Is called for the two trees' values at each path. Where only the second tree has the path, its
 * value is given twice. Set `taken` to keep their children from being merged. */
typedef maploc_status (*ml_meet_fn)(maploc_value *ours, maploc_value *theirs, const char *path,
                                    bool *taken, void *user);

/* Adds to `ours` what only `theirs` has, at any depth. `meet` may be NULL. */
maploc_status ml_tree_merge(ml_tree *tree, maploc_value *ours, maploc_value *theirs,
                            ml_meet_fn meet, void *user);

maploc_status ml_tree_finish(ml_tree *tree);
void ml_tree_free(ml_tree *tree);

#endif
