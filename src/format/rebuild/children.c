/* Gives containers and objects their children. Whatever a call was given becomes a child in some
 * way, so that no tensor goes missing:
 *
 *   items that were set or appended    by key or position
 *   a state that is a dict             by attribute; _parameters, _buffers and _modules add no
 *                                      step to a name
 *   a state that is a tuple or a list  by position, but for the pair of attributes and slots
 *   any other state                    "state"
 *   arguments                          by position, or under "args" where positions are taken
 *   a callable that is no class        "callable" */
#include "base/checked.h"
#include "format/rebuild/rules.h"

static const char *const module_levels[] = {"_parameters", "_buffers", "_modules"};

maploc_status ml_rebuild_defer(ml_rebuild *rebuild, maploc_value_type type, ml_recipe recipe,
                               maploc_value **value) {
    recipe.value = *value = ml_value_new(rebuild->reading->arena, type);
    return *value && ML_PUSH(&rebuild->recipes, recipe) ? MAPLOC_OK
                                                        : ml_fail_memory(rebuild->error);
}

static maploc_value *constant_string(ml_rebuild *rebuild, const char *text) {
    maploc_value *value = ml_value_new(rebuild->reading->arena, MAPLOC_VALUE_STRING);
    if (!value) return NULL;
    value->text = text;
    value->length = strlen(text);
    return value;
}

maploc_status ml_rebuild_parts(ml_rebuild *rebuild, const char *class_name,
                               const char *const *names, ml_node *const *nodes, size_t count,
                               maploc_value **value) {
    ML_TRY(ml_rebuild_spend(rebuild, ML_LIMIT_VALUES, count));
    *value = ml_value_new_parent(rebuild->reading->arena, MAPLOC_VALUE_OBJECT, count);
    if (!*value) return ml_fail_memory(rebuild->error);
    (*value)->text = class_name;
    (*value)->length = strlen(class_name);
    for (size_t i = 0; i < count; i++) {
        ml_child *child = &(*value)->children[i];
        child->key = constant_string(rebuild, names[i]);
        ML_TRY(ml_rebuild_made(rebuild, child->key));
        ML_TRY(ml_rebuild_value(rebuild, nodes[i], &child->value));
    }
    return MAPLOC_OK;
}

static maploc_status add(ml_rebuild *rebuild, maploc_value *key, maploc_value *value) {
    ML_TRY(ml_rebuild_spend(rebuild, ML_LIMIT_VALUES, 1));
    if (ML_PUSH(&rebuild->children, (ml_child){key, value})) return MAPLOC_OK;
    return ml_fail_memory(rebuild->error);
}

static maploc_status add_named(ml_rebuild *rebuild, const char *name, ml_node *node) {
    maploc_value *key = constant_string(rebuild, name), *value;
    ML_TRY(ml_rebuild_made(rebuild, key));
    ML_TRY(ml_rebuild_value(rebuild, node, &value));
    return add(rebuild, key, value);
}

/* With `keyed`, their positions from `*position` on are their keys. */
static maploc_status add_items(ml_rebuild *rebuild, ml_node *const *items, size_t count, bool keyed,
                               int64_t *position) {
    ml_items rest = {.nodes = items, .count = count};
    for (ml_node *item; (item = ml_items_next(&rest));) {
        maploc_value *value, *key = NULL;
        if (keyed) key = ml_value_new_int(rebuild->reading->arena, *position);
        if (keyed) ML_TRY(ml_rebuild_made(rebuild, key));
        ++*position;
        ML_TRY(ml_rebuild_value(rebuild, item, &value));
        ML_TRY(add(rebuild, key, value));
    }
    return MAPLOC_OK;
}

/* The items of a long list that holds nothing but scalars, or NULL. */
static const ml_node *scalars_of(const ml_recipe *recipe) {
    const ml_call_more *more = recipe->call ? recipe->call->more : NULL;
    const ml_node *list = more ? more->elements : recipe->content; /* a deque is filled later */
    if (recipe->value->type != MAPLOC_VALUE_LIST || !ml_node_is(list, ML_NODE_LIST)) return NULL;
    if (recipe->state ||
        (more && (more->entries || more->keywords || (recipe->content && recipe->content->count))))
        return NULL;
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i]->kind != ML_NODE_PACKED && !ml_node_is_scalar(list->items[i]))
            return NULL;
    return ml_item_count(list) > list->count ? list : NULL;
}

static maploc_status fill_flat(ml_rebuild *rebuild, const ml_node *list, maploc_value *value) {
    ml_arena *arena = rebuild->reading->arena;
    size_t count = ml_item_count(list);
    ML_TRY(ml_rebuild_spend(rebuild, ML_LIMIT_VALUES, count));
    ml_scalars *scalars = ML_NEW(arena, ml_scalars, 1);
    if (scalars) *scalars = (ml_scalars){ML_NEW(arena, maploc_value, count), count};
    if (!scalars || !scalars->items) return ml_fail_memory(rebuild->error);
    ml_items rest = {.nodes = list->items, .count = list->count};
    for (size_t i = 0; i < count; i++) ml_scalar_value(ml_items_next(&rest), &scalars->items[i]);
    value->flat = true;
    value->scalars = scalars;
    return MAPLOC_OK;
}

/* ---- Dicts ---- */

/* Gives NULL for a key that is neither a string nor an integer. A string keeps its number in
 * `integer`, so that a long one is hashed only once. */
static maploc_status find_use(ml_rebuild *rebuild, maploc_value *key, ml_key_use **use) {
    *use = NULL;
    bool is_string = key->type == MAPLOC_VALUE_STRING;
    if (!is_string && key->type != MAPLOC_VALUE_INT) return MAPLOC_OK;
    size_t fresh = rebuild->key_uses.count, number = (size_t)key->integer - 1;
    if (!is_string)
        number = ml_table_add(&rebuild->int_keys, &key->integer, sizeof key->integer, fresh);
    else if (key->integer == 0)
        number = ml_table_add(&rebuild->string_keys, key->text, key->length, fresh);
    if (number == ML_NOT_FOUND ||
        (number == fresh && !ML_PUSH(&rebuild->key_uses, (ml_key_use){0})))
        return ml_fail_memory(rebuild->error);
    if (is_string) key->integer = (int64_t)number + 1;
    *use = &rebuild->key_uses.items[number];
    return MAPLOC_OK;
}

/* As in Python, a key that comes again keeps its place and gets the later value. */
static maploc_status add_pair(ml_rebuild *rebuild, ml_node *key_node, ml_node *value_node) {
    maploc_value *key, *value;
    ml_key_use *use;
    ML_TRY(ml_rebuild_value(rebuild, key_node, &key));
    ML_TRY(ml_rebuild_value(rebuild, value_node, &value));
    ML_TRY(find_use(rebuild, key, &use));
    if (use && use->dict == rebuild->dict_count) {
        rebuild->children.items[use->position].value = value;
        return MAPLOC_OK;
    }
    if (use) *use = (ml_key_use){rebuild->dict_count, rebuild->children.count};
    return add(rebuild, key, value);
}

/* A dict as a pickle has it. Any part may be NULL. */
typedef struct pairs {
    const ml_node *first; /* the pairs that it was made with */
    const ml_node *then;  /* those that were set later */
    ml_node *attributes;  /* its own, such as a state dict's _metadata */
} pairs;

static size_t count_in(const ml_node *part) {
    return !part ? 0 : part->kind == ML_NODE_DICT ? part->count / 2 : part->count;
}

static size_t count_pairs(pairs dict) {
    return count_in(dict.first) + count_in(dict.then);
}

/* The key and the value; NULL where a list holds something else than a pair. */
static ml_node *const *pair_at(pairs dict, size_t position) {
    size_t before = count_in(dict.first);
    if (position >= before) return dict.then ? dict.then->items + 2 * (position - before) : NULL;
    const ml_node *part = dict.first;
    if (part->kind == ML_NODE_DICT) return part->items + 2 * position;
    const ml_node *pair = part->items[position];
    return ml_node_is_sequence(pair) && pair->count == 2 ? pair->items : NULL;
}

/* Takes a dict and its subclasses. Python 2 makes an OrderedDict from a list of pairs. */
static bool as_pairs(const ml_node *node, pairs *dict) {
    *dict = (pairs){.first = node};
    if (!ml_node_is(node, ML_NODE_CALL)) return ml_node_is(node, ML_NODE_DICT);
    ml_call_more more = node->more ? *node->more : (ml_call_more){0};
    *dict = (pairs){ml_node_item(node->arguments, 0), more.entries, more.state};
    if (more.elements || more.keywords) return false;
    if (!ml_node_calls(node, "collections.OrderedDict")) return more.entries && !dict->first;
    return !dict->first || ml_node_is_sequence(dict->first);
}

static bool is_module_level(const ml_node *key) {
    for (size_t i = 0; i < ML_COUNT_OF(module_levels); i++)
        if (ml_node_spells(key, module_levels[i])) return true;
    return false;
}

enum {
    PAIRS_AHEAD = 8
};

/* The nodes of a large dict have long left the cache. */
static void prefetch(ml_node *const *pair) {
    for (size_t i = 0; pair && i < 2; i++) __builtin_prefetch(pair[i]);
}

static maploc_status add_pairs(ml_rebuild *rebuild, pairs dict, bool of_module) {
    rebuild->dict_count++;
    size_t count = count_pairs(dict);
    ML_TRY(ml_rebuild_spend(rebuild, ML_LIMIT_VALUES, count));
    if (!ml_table_reserve(&rebuild->string_keys, count)) return ml_fail_memory(rebuild->error);
    for (size_t i = 0; i < count; i++) {
        ml_node *const *pair = pair_at(dict, i);
        pairs level;
        if (i + PAIRS_AHEAD < count) prefetch(pair_at(dict, i + PAIRS_AHEAD));
        if (!pair) return ml_fail_malformed(rebuild, "an item of a dict");
        if (of_module && is_module_level(pair[0]) && as_pairs(pair[1], &level)) continue;
        ML_TRY(add_pair(rebuild, pair[0], pair[1]));
    }
    return dict.attributes ? add_named(rebuild, "__dict__", dict.attributes) : MAPLOC_OK;
}

static ml_node *look_up(pairs dict, const char *key) {
    for (size_t i = count_pairs(dict); i-- > 0;) {
        ml_node *const *pair = pair_at(dict, i);
        if (pair && ml_node_spells(pair[0], key)) return pair[1];
    }
    return NULL;
}

/* ---- Objects ---- */

static maploc_status add_attributes(ml_rebuild *rebuild, maploc_value *object, pairs attributes) {
    bool is_module = object->type == MAPLOC_VALUE_OBJECT && look_up(attributes, "_modules");
    object->layer |= is_module;
    for (size_t i = 0; is_module && i < ML_COUNT_OF(module_levels); i++) {
        pairs level;
        if (as_pairs(look_up(attributes, module_levels[i]), &level))
            ML_TRY(add_pairs(rebuild, level, false));
    }
    return add_pairs(rebuild, attributes, is_module);
}

/* An object with slots has the state (attributes or None, slots). TorchScript has no slots. */
static bool has_slots(const maploc_value *object, const ml_node *state, pairs *attributes,
                      pairs *slots) {
    if (object->layer || state->kind != ML_NODE_TUPLE || state->count != 2) return false;
    *attributes = (pairs){0};
    return as_pairs(state->items[1], slots) &&
           (state->items[0]->kind == ML_NODE_NONE || as_pairs(state->items[0], attributes));
}

static maploc_status add_state(ml_rebuild *rebuild, const ml_recipe *recipe, int64_t *position) {
    ml_node *state = ml_node_untagged(recipe->state);
    pairs attributes, slots;
    if (!state || state->kind == ML_NODE_NONE) return MAPLOC_OK;
    if (as_pairs(state, &attributes)) return add_attributes(rebuild, recipe->value, attributes);
    if (has_slots(recipe->value, state, &attributes, &slots)) {
        ML_TRY(add_attributes(rebuild, recipe->value, attributes));
        return add_pairs(rebuild, slots, false);
    }
    if (ml_node_is_sequence(state) && *position == 0)
        return add_items(rebuild, state->items, state->count, true, position);
    return add_named(rebuild, "state", state);
}

static maploc_status add_arguments(ml_rebuild *rebuild, const ml_recipe *recipe, int64_t position) {
    const ml_call_more *more = recipe->call ? recipe->call->more : NULL;
    if (position == 0)
        ML_TRY(add_items(rebuild, recipe->arguments, recipe->argument_count, true, &position));
    else if (recipe->call && recipe->argument_count > 0)
        ML_TRY(add_named(rebuild, "args", recipe->call->arguments));
    if (more && more->keywords) ML_TRY(add_pairs(rebuild, (pairs){.first = more->keywords}, false));
    return recipe->callable ? add_named(rebuild, "callable", recipe->callable) : MAPLOC_OK;
}

/* ---- All together ---- */

static maploc_status gather(ml_rebuild *rebuild, const ml_recipe *recipe, size_t *visible) {
    maploc_value_type type = recipe->value->type;
    bool is_object = type == MAPLOC_VALUE_OBJECT || type == MAPLOC_VALUE_TENSOR;
    bool keyed = is_object || type == MAPLOC_VALUE_DICT;
    ml_call_more more =
        recipe->call && recipe->call->more ? *recipe->call->more : (ml_call_more){0};
    const ml_node *content = recipe->content;
    bool paired = type == MAPLOC_VALUE_DICT || ml_node_is(content, ML_NODE_DICT);
    pairs entries = {paired ? content : NULL, more.entries, NULL};
    int64_t position = 0;

    for (size_t i = 0; recipe->base && i < recipe->base->count; i++)
        ML_TRY(add(rebuild, recipe->base->children[i].key, recipe->base->children[i].value));
    if (keyed) ML_TRY(add_pairs(rebuild, entries, false));
    if (content && !paired)
        ML_TRY(add_items(rebuild, content->items, content->count, keyed, &position));
    if (more.elements)
        ML_TRY(add_items(rebuild, more.elements->items, more.elements->count, keyed, &position));
    *visible = rebuild->children.count;
    if (!keyed) ML_TRY(add_pairs(rebuild, entries, false));
    ML_TRY(add_state(rebuild, recipe, &position));
    ML_TRY(add_arguments(rebuild, recipe, position));
    if (is_object) *visible = rebuild->children.count;
    return MAPLOC_OK;
}

static maploc_status fill_children(ml_rebuild *rebuild, const ml_recipe *recipe) {
    size_t visible;
    rebuild->children.count = 0;
    ML_TRY(gather(rebuild, recipe, &visible));
    bool set = ml_value_set_children(rebuild->reading->arena, recipe->value,
                                     rebuild->children.items, rebuild->children.count, visible);
    return set ? MAPLOC_OK : ml_fail_memory(rebuild->error);
}

maploc_status ml_rebuild_fill(ml_rebuild *rebuild) {
    for (size_t i = 0; i < rebuild->recipes.count; i++) {
        ml_recipe recipe = rebuild->recipes.items[i]; /* a copy, since the queue grows */
        const ml_node *scalars = scalars_of(&recipe);
        ML_TRY(scalars ? fill_flat(rebuild, scalars, recipe.value)
                       : fill_children(rebuild, &recipe));
    }
    return MAPLOC_OK;
}
