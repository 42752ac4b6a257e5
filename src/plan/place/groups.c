/* Finds the tensors that belong on one device, by their names.
 *
 * A group is the tensors below a numbered prefix such as "layers.12", provided that "layers." is
 * followed by some other number too. Groups can nest, as "layers.12.experts.3" does in "layers.12",
 * and the outermost counts. The exception is a large group that only wraps the model's body, as
 * "net.1" does in Sequential(embedding, all_layers, head): the groups inside it count instead. It
 * is told from a true layer by its neighbours, since layers repeat, with as many tensors in each.
 *
 * Outside any group, a module's own tensors stay together unless they are large. Large means more
 * than the largest device holds, or more than two thirds of all. */
#include "plan/place/units.h"

#include "base/checked.h"

#include <stdlib.h>

enum {
    MOST_LEVELS = 4 /* numbers further in are not looked at */
};

typedef struct prefix {
    uint64_t nbytes;
    size_t leader;  /* its first tensor that moves, or ML_NOT_FOUND */
    size_t tensors; /* in the file, whether they move or not */
    size_t list;    /* for a prefix that ends in a number, the prefix of the text before that */
    size_t numbers; /* how many different ones follow this text */
    size_t latest;  /* the tensors of the number looked at last, while looking for repeats */
    bool has_groups, repeats;
} prefix;

typedef struct path {
    size_t levels[MOST_LEVELS]; /* its prefixes that end in a number */
    size_t level_count;
    size_t module; /* ML_NOT_FOUND unless it is outside any group and has a dot */
} path;

typedef struct finder {
    ml_table numbered, modules;
    ML_VECTOR(prefix) prefixes;
    uint64_t large;
} finder;

/* ML_NOT_FOUND when out of memory. */
static size_t prefix_of(finder *find, ml_table *table, const char *name, size_t length) {
    if (!ML_RESERVE(&find->prefixes, 1)) return ML_NOT_FOUND;
    size_t found = ml_table_add(table, name, length, find->prefixes.count);
    if (found == find->prefixes.count)
        find->prefixes.items[find->prefixes.count++] =
            (prefix){.leader = ML_NOT_FOUND, .list = ML_NOT_FOUND};
    return found;
}

static bool trace(finder *find, const char *name, size_t length, path *traced) {
    for (size_t start = 0, end; start < length; start = end + 1) {
        bool number = true;
        for (end = start; end < length && name[end] != '.'; end++)
            number &= name[end] >= '0' && name[end] <= '9';
        if (!number || end == start || traced->level_count == MOST_LEVELS) continue;
        size_t level = prefix_of(find, &find->numbered, name, end);
        if (level == ML_NOT_FOUND) return false;
        traced->levels[traced->level_count++] = level;
        if (find->prefixes.items[level].list != ML_NOT_FOUND) continue;
        size_t list = prefix_of(find, &find->numbered, name, start);
        if (list == ML_NOT_FOUND) return false;
        find->prefixes.items[level].list = list;
        find->prefixes.items[list].numbers++;
    }
    return true;
}

static bool is_group(const finder *find, const prefix *level) {
    return find->prefixes.items[level->list].numbers > 1;
}

static void find_repeats(finder *find) {
    for (size_t i = 0; i < find->prefixes.count; i++) {
        const prefix *level = &find->prefixes.items[i];
        if (level->list == ML_NOT_FOUND) continue;
        prefix *list = &find->prefixes.items[level->list];
        list->repeats |= list->latest == level->tensors;
        list->latest = level->tensors;
    }
}

static void add_tensor(prefix *to, size_t position, uint64_t nbytes) {
    if (to->leader == ML_NOT_FOUND) to->leader = position;
    to->nbytes = ml_add_saturating(to->nbytes, nbytes);
}

static void weigh(finder *find, const path *traced, size_t position, uint64_t nbytes) {
    bool group_inside = false;
    for (size_t i = traced->level_count; i-- > 0;) {
        prefix *level = &find->prefixes.items[traced->levels[i]];
        add_tensor(level, position, nbytes);
        level->has_groups |= group_inside;
        group_inside |= is_group(find, level);
    }
}

static const prefix *group_of(const finder *find, const path *traced) {
    for (size_t i = 0; i < traced->level_count; i++) {
        const prefix *level = &find->prefixes.items[traced->levels[i]];
        bool is_body = level->has_groups && level->nbytes > find->large &&
                       !find->prefixes.items[level->list].repeats;
        if (is_group(find, level) && !is_body) return level;
    }
    return NULL;
}

static bool add_to_module(finder *find, const maploc_tensor *tensor, size_t position,
                          uint64_t nbytes, path *traced) {
    size_t length = tensor->name_length;
    while (length > 0 && tensor->name[length - 1] != '.') length--;
    if (length == 0) return true;
    traced->module = prefix_of(find, &find->modules, tensor->name, length);
    if (traced->module == ML_NOT_FOUND) return false;
    add_tensor(&find->prefixes.items[traced->module], position, nbytes);
    return true;
}

/* The whole listing tells what repeats, also where the plan takes a part of it. */
static bool trace_all(finder *find, const ml_draft *draft, path *paths) {
    for (size_t i = 0; i < draft->listing.count; i++) {
        ml_listed listed = ml_listing_at(&draft->listing, i);
        path traced = {.level_count = 0};
        if (!trace(find, listed.name, listed.length, &traced)) return false;
        for (size_t j = 0; j < traced.level_count; j++)
            find->prefixes.items[traced.levels[j]].tensors++;
        if (!draft->partial) paths[i] = traced;
    }
    for (size_t i = 0; draft->partial && i < draft->named_count; i++)
        if (!trace(find, draft->tensors[i].name, draft->tensors[i].name_length, &paths[i]))
            return false;
    return true;
}

static bool find_all(finder *find, ml_draft *draft, const bool *moves, const uint64_t *nbytes,
                     size_t *leaders) {
    size_t count = draft->named_count;
    path *paths = ML_NEW(&draft->scratch, path, count);
    if (!paths || !ML_RESERVE(&find->prefixes, count + 1) || !trace_all(find, draft, paths))
        return false;
    find_repeats(find);
    for (size_t i = 0; i < count; i++)
        if (moves[i]) weigh(find, &paths[i], i, nbytes[i]);
    for (size_t i = 0; i < count; i++) {
        paths[i].module = ML_NOT_FOUND;
        if (!moves[i]) continue;
        const prefix *group = group_of(find, &paths[i]);
        if (group)
            leaders[i] = group->leader;
        else if (!add_to_module(find, &draft->tensors[i], i, nbytes[i], &paths[i]))
            return false;
    }
    for (size_t i = 0; i < count; i++) {
        if (paths[i].module == ML_NOT_FOUND) continue;
        const prefix *module = &find->prefixes.items[paths[i].module];
        if (module->nbytes <= find->large) leaders[i] = module->leader;
    }
    return true;
}

maploc_status ml_find_groups(ml_draft *draft, const bool *moves, const uint64_t *nbytes,
                             uint64_t space, size_t *leaders) {
    uint64_t total = 0;
    for (size_t i = 0; i < draft->named_count; i++) total = ml_add_saturating(total, nbytes[i]);
    finder find = {.large = ml_min(space, total - total / 3)};
    bool found = find_all(&find, draft, moves, nbytes, leaders);
    ml_table_free(&find.numbered);
    ml_table_free(&find.modules);
    free(find.prefixes.items);
    return found ? MAPLOC_OK : ml_fail_memory(draft->error);
}
