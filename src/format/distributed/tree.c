#include "format/distributed/tree.h"

#include "base/checked.h"

#include <stdlib.h>
#include <string.h>

enum {
    MOST_PATH_BYTES = 300 /* as many as a message shows */
};

typedef struct ml_branch {
    maploc_value *parent;
    ML_VECTOR(ml_child) children;
} branch;

static maploc_status spend(ml_tree *tree, uint64_t values) {
    return ml_limit_spend(&tree->reading->limits, ML_LIMIT_VALUES, values, tree->error);
}

static bool is_keyless(const maploc_value *parent) {
    return parent->type != MAPLOC_VALUE_DICT && parent->type != MAPLOC_VALUE_OBJECT;
}

/* Adds the child unless the branch has its key. */
static maploc_status add_child(ml_tree *tree, size_t position, ml_child child,
                               maploc_value **there) {
    branch *to = &tree->branches.items[position];
    ml_step step;
    ml_value_step(&(maploc_value){.type = MAPLOC_VALUE_DICT, .count = 1, .children = &child}, 0,
                  &step);
    ML_TRY(spend(tree, 1 + step.length / 64));
    size_t length = sizeof position + step.length;
    char *key = ml_arena_array(&tree->scratch, length, 1);
    if (!key) return ml_fail_memory(tree->error);
    memcpy(key, &position, sizeof position);
    memcpy(key + sizeof position, step.text, step.length);
    size_t at = ml_table_add(&tree->child_positions, key, length, to->children.count);
    /* A parent's own children all stay, also those that have one spelling. */
    if (at == ML_NOT_FOUND ||
        ((at == to->children.count || !there) && !ML_PUSH(&to->children, child)))
        return ml_fail_memory(tree->error);
    if (there) *there = to->children.items[at].value;
    return MAPLOC_OK;
}

/* With its position for a key, where it has none. */
static maploc_status child_at(ml_tree *tree, const maploc_value *parent, size_t position,
                              ml_child *child) {
    *child = parent->children[position];
    if (!child->key) child->key = ml_value_new_int(tree->reading->arena, (int64_t)position);
    return child->key ? MAPLOC_OK : ml_fail_memory(tree->error);
}

maploc_status ml_tree_add(ml_tree *tree, maploc_value *parent, ml_child child,
                          maploc_value **there) {
    size_t position = ml_table_find(&tree->branch_positions, &parent, sizeof(void *));
    if (position == ML_NOT_FOUND) {
        position = tree->branches.count;
        const void *key = ml_arena_copy(&tree->scratch, &parent, sizeof(void *));
        if (!key || !ML_PUSH(&tree->branches, (branch){.parent = parent}) ||
            ml_table_add(&tree->branch_positions, key, sizeof(void *), position) == ML_NOT_FOUND)
            return ml_fail_memory(tree->error);
        for (size_t i = 0; i < parent->count; i++) {
            ml_child own;
            ML_TRY(child_at(tree, parent, i, &own));
            ML_TRY(add_child(tree, position, own, NULL));
        }
    }
    return add_child(tree, position, child, there);
}

static bool is_position(const maploc_value *key) {
    return key->type == MAPLOC_VALUE_INT && key->integer >= 0 && !key->text;
}

static bool takes_key(const maploc_value *parent, const maploc_value *key) {
    return parent->type == MAPLOC_VALUE_DICT ||
           (parent->type == MAPLOC_VALUE_LIST && !parent->flat && is_position(key));
}

maploc_status ml_tree_put(ml_tree *tree, maploc_value *root, maploc_value *const *keys,
                          size_t count, maploc_value *value) {
    maploc_value *parent = root;
    for (size_t i = 0; i < count && takes_key(parent, keys[i]); i++) {
        maploc_value *child = value;
        if (i + 1 < count)
            child = ml_value_new(tree->reading->arena,
                                 is_position(keys[i + 1]) ? MAPLOC_VALUE_LIST : MAPLOC_VALUE_DICT);
        if (!child) return ml_fail_memory(tree->error);
        ML_TRY(ml_tree_add(tree, parent, (ml_child){keys[i], child}, &parent));
    }
    if (parent == value) return MAPLOC_OK;
    return ml_fail(tree->error, MAPLOC_ERROR_CORRUPT,
                   "its path of keys runs into that of another value; save the same tree of keys "
                   "on every rank");
}

/* ---- Merging ---- */

typedef struct pair {
    maploc_value *ours, *theirs;
    const char *path;
} pair;

typedef struct merger {
    ml_tree *tree;
    ml_arena scratch;
    ML_VECTOR(pair) pairs;
    ml_table seen; /* values may be shared, and may form cycles */
} merger;

static bool same_key(const maploc_value *a, const maploc_value *b, size_t position) {
    ml_step first, second;
    ml_value_step(a, position, &first);
    ml_value_step(b, position, &second);
    return first.length == second.length && memcmp(first.text, second.text, first.length) == 0;
}

static maploc_status meet_later(merger *m, const pair *parent, size_t position,
                                maploc_value *ours) {
    pair next = {ours, parent->theirs->children[position].value, NULL};
    if (next.theirs->count == 0) return MAPLOC_OK;
    const void *key = ml_arena_copy(&m->scratch, &next, offsetof(pair, path));
    size_t at =
        key ? ml_table_add(&m->seen, key, offsetof(pair, path), m->pairs.count) : ML_NOT_FOUND;
    if (at < m->pairs.count) return MAPLOC_OK;
    ml_step step;
    ml_value_step(parent->theirs, position, &step);
    next.path = ml_arena_format(&m->scratch, "%.*s%s%.*s", MOST_PATH_BYTES, parent->path,
                                parent->path[0] ? "." : "",
                                (int)ml_min(step.length, MOST_PATH_BYTES), step.text);
    if (at == ML_NOT_FOUND || !next.path || !ML_PUSH(&m->pairs, next))
        return ml_fail_memory(m->tree->error);
    return MAPLOC_OK;
}

static maploc_status merge_children(merger *m, pair both) {
    if (both.ours->type != both.theirs->type || both.ours->flat) return MAPLOC_OK;
    for (size_t i = 0; i < both.theirs->count; i++) {
        const maploc_value *key = both.theirs->children[i].key;
        ML_TRY(spend(m->tree, 1 + (key ? key->length / 64 : 0)));
        maploc_value *ours;
        if (i < both.ours->count && same_key(both.ours, both.theirs, i)) {
            ours = both.ours->children[i].value;
        } else if (takes_key(both.ours, &(maploc_value){.type = MAPLOC_VALUE_INT}) ||
                   both.ours->type == MAPLOC_VALUE_OBJECT) {
            ml_child child;
            ML_TRY(child_at(m->tree, both.theirs, i, &child));
            ML_TRY(ml_tree_add(m->tree, both.ours, child, &ours));
        } else {
            continue;
        }
        ML_TRY(meet_later(m, &both, i, ours));
    }
    return MAPLOC_OK;
}

maploc_status ml_tree_merge(ml_tree *tree, maploc_value *ours, maploc_value *theirs,
                            ml_meet_fn meet, void *user) {
    merger m = {.tree = tree};
    maploc_status status =
        ML_PUSH(&m.pairs, (pair){ours, theirs, ""}) ? MAPLOC_OK : ml_fail_memory(tree->error);
    for (size_t i = 0; status == MAPLOC_OK && i < m.pairs.count; i++) {
        pair both = m.pairs.items[i];
        bool taken = false;
        if (meet) status = meet(both.ours, both.theirs, both.path, &taken, user);
        if (status == MAPLOC_OK && !taken) status = merge_children(&m, both);
    }
    free(m.pairs.items);
    ml_table_free(&m.seen);
    ml_arena_free(&m.scratch);
    return status;
}

/* ---- Finishing ---- */

/* PyTorch saves nothing of an empty dict, and puts None in its place in a list. */
static maploc_status finish_list(ml_tree *tree, const branch *list) {
    uint64_t count = 0;
    for (size_t i = 0; i < list->children.count; i++)
        count = ml_max(count, (uint64_t)list->children.items[i].key->integer + 1);
    ML_TRY(spend(tree, count));
    ml_child *items = count <= UINT32_MAX ? ML_NEW(&tree->scratch, ml_child, count) : NULL;
    maploc_value *none = ml_value_new(tree->reading->arena, MAPLOC_VALUE_NONE);
    if (!items || !none) return ml_fail_memory(tree->error);
    for (size_t i = 0; i < count; i++) items[i].value = none;
    for (size_t i = 0; i < list->children.count; i++)
        items[list->children.items[i].key->integer].value = list->children.items[i].value;
    return ml_value_set_children(tree->reading->arena, list->parent, items, count, count)
               ? MAPLOC_OK
               : ml_fail_memory(tree->error);
}

static maploc_status finish_keyed(ml_tree *tree, branch *keyed) {
    maploc_value *parent = keyed->parent;
    size_t visible = keyed->children.count;
    for (size_t i = 0; i < parent->hidden; i++)
        if (!ML_PUSH(&keyed->children, parent->children[parent->count + i]))
            return ml_fail_memory(tree->error);
    return ml_value_set_children(tree->reading->arena, parent, keyed->children.items,
                                 keyed->children.count, visible)
               ? MAPLOC_OK
               : ml_fail_memory(tree->error);
}

maploc_status ml_tree_finish(ml_tree *tree) {
    for (size_t i = 0; i < tree->branches.count; i++) {
        branch *one = &tree->branches.items[i];
        ML_TRY(is_keyless(one->parent) ? finish_list(tree, one) : finish_keyed(tree, one));
    }
    return MAPLOC_OK;
}

void ml_tree_free(ml_tree *tree) {
    for (size_t i = 0; i < tree->branches.count; i++) free(tree->branches.items[i].children.items);
    free(tree->branches.items);
    ml_table_free(&tree->branch_positions);
    ml_table_free(&tree->child_positions);
    ml_arena_free(&tree->scratch);
}
