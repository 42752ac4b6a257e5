/* Finds the tensors that belong on one device, by their names.
 *
 * A block is a name's prefix up to a number, such as "layers.12", where another number follows the
 * same text too. The outermost block counts, unless it is large and has blocks inside: then it is
 * the model's body, unless its list repeats, which is when two neighbours have as many tensors.
 * Outside any block a module's own tensors stay together, unless they are large.
 * Large means more than the roomiest device holds, or more than two thirds of all. */
#include "plan/place/units.h"

#include "base/checked.h"

#include <stdlib.h>

enum {
    MOST_LEVELS = 4 /* numbers further in are not looked at */
};

typedef struct group {
    uint64_t nbytes;
    size_t leader;  /* its first tensor that moves, or ML_NOT_FOUND */
    size_t tensors; /* in the file, whether they move or not */
    size_t list;    /* for a prefix that ends in a number, the group of the text before that */
    size_t numbers; /* how many different ones follow this text */
    size_t latest;  /* the tensors of the number looked at last, while looking for repeats */
    bool has_blocks, repeats;
} group;

typedef struct path {
    size_t levels[MOST_LEVELS]; /* the groups of its prefixes that end in a number */
    size_t level_count;
    size_t module; /* ML_NOT_FOUND unless it is outside any block and has a dot */
} path;

typedef struct finder {
    ml_table prefixes, modules;
    ML_VECTOR(group) groups;
    uint64_t large;
} finder;

/* ML_NOT_FOUND when out of memory. */
static size_t group_of(finder *find, ml_table *table, const char *name, size_t length) {
    if (!ML_RESERVE(&find->groups, 1)) return ML_NOT_FOUND;
    size_t found = ml_table_add(table, name, length, find->groups.count);
    if (found == find->groups.count)
        find->groups.items[find->groups.count++] =
            (group){.leader = ML_NOT_FOUND, .list = ML_NOT_FOUND};
    return found;
}

static bool trace(finder *find, const maploc_tensor *tensor, path *traced) {
    const char *name = tensor->name;
    for (size_t start = 0, end; start < tensor->name_length; start = end + 1) {
        bool number = true;
        for (end = start; end < tensor->name_length && name[end] != '.'; end++)
            number &= name[end] >= '0' && name[end] <= '9';
        if (!number || end == start || traced->level_count == MOST_LEVELS) continue;
        size_t level = group_of(find, &find->prefixes, name, end);
        if (level == ML_NOT_FOUND) return false;
        traced->levels[traced->level_count++] = level;
        find->groups.items[level].tensors++;
        if (find->groups.items[level].list != ML_NOT_FOUND) continue;
        size_t list = group_of(find, &find->prefixes, name, start);
        if (list == ML_NOT_FOUND) return false;
        find->groups.items[level].list = list;
        find->groups.items[list].numbers++;
    }
    return true;
}

static bool is_block(const finder *find, const group *level) {
    return find->groups.items[level->list].numbers > 1;
}

static void find_repeats(finder *find) {
    for (size_t i = 0; i < find->groups.count; i++) {
        const group *level = &find->groups.items[i];
        if (level->list == ML_NOT_FOUND) continue;
        group *list = &find->groups.items[level->list];
        list->repeats |= list->latest == level->tensors;
        list->latest = level->tensors;
    }
}

static void add_tensor(group *to, size_t position, uint64_t nbytes) {
    if (to->leader == ML_NOT_FOUND) to->leader = position;
    to->nbytes = ml_add_saturating(to->nbytes, nbytes);
}

static void weigh(finder *find, const path *traced, size_t position, uint64_t nbytes) {
    bool block_inside = false;
    for (size_t i = traced->level_count; i-- > 0;) {
        group *level = &find->groups.items[traced->levels[i]];
        add_tensor(level, position, nbytes);
        level->has_blocks |= block_inside;
        block_inside |= is_block(find, level);
    }
}

static const group *block_of(const finder *find, const path *traced) {
    for (size_t i = 0; i < traced->level_count; i++) {
        const group *level = &find->groups.items[traced->levels[i]];
        bool is_body = level->has_blocks && level->nbytes > find->large &&
                       !find->groups.items[level->list].repeats;
        if (is_block(find, level) && !is_body) return level;
    }
    return NULL;
}

static bool add_to_module(finder *find, const maploc_tensor *tensor, size_t position,
                          uint64_t nbytes, path *traced) {
    size_t length = tensor->name_length;
    while (length > 0 && tensor->name[length - 1] != '.') length--;
    if (length == 0) return true;
    traced->module = group_of(find, &find->modules, tensor->name, length);
    if (traced->module == ML_NOT_FOUND) return false;
    add_tensor(&find->groups.items[traced->module], position, nbytes);
    return true;
}

static bool find_all(finder *find, ml_draft *draft, const bool *moves, const uint64_t *nbytes,
                     size_t *leaders) {
    size_t count = draft->named_count;
    path *paths = ML_NEW(&draft->scratch, path, count);
    if (!paths || !ML_RESERVE(&find->groups, count + 1)) return false;
    for (size_t i = 0; i < count; i++)
        if (!trace(find, &draft->tensors[i], &paths[i])) return false;
    find_repeats(find);
    for (size_t i = 0; i < count; i++)
        if (moves[i]) weigh(find, &paths[i], i, nbytes[i]);
    for (size_t i = 0; i < count; i++) {
        paths[i].module = ML_NOT_FOUND;
        if (!moves[i]) continue;
        const group *block = block_of(find, &paths[i]);
        if (block)
            leaders[i] = block->leader;
        else if (!add_to_module(find, &draft->tensors[i], i, nbytes[i], &paths[i]))
            return false;
    }
    for (size_t i = 0; i < count; i++) {
        if (paths[i].module == ML_NOT_FOUND) continue;
        const group *module = &find->groups.items[paths[i].module];
        if (module->nbytes <= find->large) leaders[i] = module->leader;
    }
    return true;
}

maploc_status ml_find_blocks(ml_draft *draft, const bool *moves, const uint64_t *nbytes,
                             uint64_t room, size_t *leaders) {
    uint64_t total = 0;
    for (size_t i = 0; i < draft->named_count; i++) total = ml_add_saturating(total, nbytes[i]);
    finder find = {.large = ml_min(room, total - total / 3)};
    bool found = find_all(&find, draft, moves, nbytes, leaders);
    ml_table_free(&find.prefixes);
    ml_table_free(&find.modules);
    free(find.groups.items);
    return found ? MAPLOC_OK : ml_fail_memory(draft->error);
}
