/* A depth-first walk that names a tensor once for each path to it.
 *
 * Shared values can make the paths vast in number, so the walk remembers where it found no tensor.
 * Such a value is never entered again, unless the search below it stopped at a value on the current
 * path, behind which there may be tensors. Then it is only blocked, until a value above it that did
 * lead to a tensor leaves the path, as in Johnson's search for circuits.
 *
 * A hook that is a bound method can lead from every module to every other. Such values are set
 * aside, and a second walk, which enters each value once, names what only they lead to. */
#include "format/names.h"

#include "format/rank_shard.h"

#include <stdlib.h>
#include <string.h>

enum walk_state {
    OPEN,
    BLOCKED, /* as above, and also while a value is on the path */
    TENSORLESS,
    SWEPT /* by the second walk */
};

typedef struct frame {
    maploc_value *value;
    size_t next; /* counts two for each child: its value, then its key */
    const ml_layer *layer;
    uint64_t on_all_ranks; /* the elements of the distributed tensor that it is in, or 0 */
    size_t name_length;    /* of this value's path, once it is spelt */
    size_t blocked_count;  /* when the value was entered */
    bool found_tensor;     /* at or below the value */
    bool met_path;         /* the search below it stopped at a blocked value */
} frame;

typedef struct walk {
    ml_reading *reading;
    maploc_error *error;
    ML_VECTOR(frame) path;
    ML_VECTOR(maploc_value *) blocked;
    ML_VECTOR(char) name;
    size_t spelt; /* frames whose path is in `name`; the rest waits until a tensor needs it */
    bool any_aside, sweeping;
} walk;

static maploc_status spell_next(walk *w) {
    frame *parent = &w->path.items[w->spelt - 1];
    size_t position = (parent->next - 1) / 2;
    ml_step step;
    if (parent->next % 2)
        ml_value_step(parent->value, position, &step);
    else
        ml_value_key_step(position, &step);
    w->name.count = parent->name_length;
    ML_TRY(ml_limit_check(&w->reading->limits, ML_LIMIT_NAME_BYTES, w->name.count + step.length,
                          w->error));
    if (!ML_RESERVE(&w->name, step.length + 1)) return ml_fail_memory(w->error);
    if (w->spelt > 1) w->name.items[w->name.count++] = '.';
    memcpy(w->name.items + w->name.count, step.text, step.length);
    w->path.items[w->spelt++].name_length = w->name.count + step.length;
    return MAPLOC_OK;
}

/* For the value at the end of the path. */
static maploc_status name_tensor(walk *w) {
    while (w->spelt < w->path.count) ML_TRY(spell_next(w));
    frame *last = &w->path.items[w->path.count - 1];
    ML_TRY(ml_limit_spend(&w->reading->limits, ML_LIMIT_NAME_BYTES, last->name_length, w->error));
    const char *name = ml_arena_text(w->reading->arena, w->name.items, last->name_length);
    if (!name) return ml_fail_memory(w->error);
    if (!last->value->named) {
        last->value->named = true;
        ((ml_saved_tensor *)last->value->tensor)->entry = w->reading->catalog->entries.count;
        last->value->text = name;
        last->value->length = last->name_length;
    }
    last->found_tensor = true;
    ML_TRY(ml_add_entry(w->reading, last->value->tensor, name, last->name_length, last->layer,
                        w->error));
    ml_entry *added = &w->reading->catalog->entries.items[w->reading->catalog->entries.count - 1];
    added->of_one_rank = added->tensor.numel < last->on_all_ranks &&
                         ml_is_shard_key(last[-1].value->children[(last[-1].next - 1) / 2].key);
    return MAPLOC_OK;
}

static maploc_status enter(walk *w, maploc_value *value, const ml_layer *layer) {
    ML_TRY(ml_limit_check(&w->reading->limits, ML_LIMIT_DEPTH, w->path.count, w->error));
    if (value->layer) {
        layer = ml_arena_copy(w->reading->arena, &(ml_layer){value->text, layer}, sizeof *layer);
        if (!layer) return ml_fail_memory(w->error);
    }
    frame entered = {.value = value, .layer = layer, .blocked_count = w->blocked.count};
    entered.on_all_ranks = ml_elements_on_all_ranks(value);
    if (!entered.on_all_ranks && w->path.count > 0)
        entered.on_all_ranks = w->path.items[w->path.count - 1].on_all_ranks;
    if (!ML_PUSH(&w->path, entered)) return ml_fail_memory(w->error);
    value->walk = w->sweeping ? SWEPT : BLOCKED;
    bool wants_name = value->type == MAPLOC_VALUE_TENSOR && !(w->sweeping && value->named);
    return wants_name ? name_tensor(w) : MAPLOC_OK;
}

static maploc_status leave(walk *w) {
    const frame *left = &w->path.items[--w->path.count];
    if (w->path.count == 0) return MAPLOC_OK;
    if (w->spelt > w->path.count) w->spelt = w->path.count;
    if (w->sweeping) return MAPLOC_OK;
    frame *parent = &w->path.items[w->path.count - 1];
    parent->found_tensor |= left->found_tensor;
    parent->met_path |= left->met_path;
    if (left->found_tensor) {
        left->value->walk = OPEN;
        while (w->blocked.count > left->blocked_count)
            w->blocked.items[--w->blocked.count]->walk = OPEN;
    } else if (!left->met_path) {
        left->value->walk = TENSORLESS;
    } else if (!ML_PUSH(&w->blocked, left->value)) {
        return ml_fail_memory(w->error);
    }
    return MAPLOC_OK;
}

static maploc_status advance(walk *w) {
    frame *last = &w->path.items[w->path.count - 1];
    if (last->next / 2 == (size_t)last->value->count + last->value->hidden) return leave(w);
    const ml_child *child = &last->value->children[last->next / 2];
    bool of_key = last->next++ % 2;
    if (!of_key) ML_TRY(ml_limit_spend(&w->reading->limits, ML_LIMIT_VALUES, 1, w->error));
    maploc_value *value = of_key ? child->key : child->value;
    if (!value || (value->type != MAPLOC_VALUE_TENSOR && value->count == 0 && value->hidden == 0))
        return MAPLOC_OK;
    last->met_path |= value->walk == BLOCKED;
    w->any_aside |= value->aside;
    bool wanted = w->sweeping ? value->walk != SWEPT : value->walk == OPEN && !value->aside;
    return wanted ? enter(w, value, last->layer) : MAPLOC_OK;
}

static maploc_status walk_from(walk *w, maploc_value *root) {
    w->spelt = 1;
    ML_TRY(enter(w, root, NULL));
    while (w->path.count > 0) ML_TRY(advance(w));
    return MAPLOC_OK;
}

maploc_status ml_name_tensors(ml_reading *reading, maploc_value *root, maploc_error *error) {
    ml_catalog *catalog = reading->catalog;
    size_t expected = 0; /* most tensors have a storage to themselves */
    for (size_t i = 0; i < catalog->storages.count; i++)
        expected += !catalog->storages.items[i].record.chunk;
    if (!ML_RESERVE(&catalog->entries, expected) || !ml_table_reserve(&catalog->names, expected))
        return ml_fail_memory(error);
    walk w = {.reading = reading, .error = error};
    maploc_status status = walk_from(&w, root);
    w.sweeping = true;
    if (status == MAPLOC_OK && w.any_aside) status = walk_from(&w, root);
    if (status == MAPLOC_OK) ml_mark_shards_by_metadata(catalog);
    free(w.path.items);
    free(w.blocked.items);
    free(w.name.items);
    return status;
}
