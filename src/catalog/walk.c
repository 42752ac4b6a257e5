#include "catalog/walk.h"

#include "base/checked.h"
#include "base/table.h"
#include "base/vector.h"

#include <stdlib.h>
#include <string.h>

typedef struct level {
    const maploc_value *value;
    const char *class_name;
    const maploc_value *attribute;
    size_t depth;
    size_t next; /* counts keys and values in turn */
    size_t name_length;
} level;

typedef struct walker {
    ML_VECTOR(level) levels;
    ml_table entered; /* by the bytes of a value's `children` pointer */
    char name[400];
    ml_visit_fn visit;
    void *user;
} walker;

static maploc_status meet(walker *walk, const ml_visit *visit, size_t name_length,
                          maploc_error *error) {
    const maploc_value *value = visit->value;
    walk->name[name_length] = '\0';
    ML_TRY(walk->visit(visit, walk->user, error));
    if (value->count == 0 && value->hidden == 0) return MAPLOC_OK;

    size_t fresh = walk->entered.count;
    size_t number = ml_table_add(&walk->entered, &value->children, sizeof value->children, fresh);
    if (number == ML_NOT_FOUND) return ml_fail_memory(error);
    if (number != fresh) return MAPLOC_OK;
    const char *class_name = value->type == MAPLOC_VALUE_OBJECT ? value->text : visit->class_name;
    if (!ML_PUSH(&walk->levels,
                 (level){value, class_name, visit->attribute, visit->depth, 0, name_length}))
        return ml_fail_memory(error);
    return MAPLOC_OK;
}

static size_t extend_name(walker *walk, size_t length, const char *text, size_t more) {
    more = ml_min(more, sizeof walk->name - 1 - length);
    memcpy(walk->name + length, text, more);
    return length + more;
}

static maploc_status step(walker *walk, maploc_error *error) {
    level *top = &walk->levels.items[walk->levels.count - 1];
    size_t position = top->next / 2;
    bool is_key = top->next++ % 2 == 0;
    if (position == (size_t)top->value->count + top->value->hidden) {
        walk->levels.count--;
        return MAPLOC_OK;
    }
    const ml_child *child = &top->value->children[position];
    bool in_object = top->value->type == MAPLOC_VALUE_OBJECT;
    ml_visit visit = {.value = is_key ? child->key : child->value,
                      .parent = top->value,
                      .is_key = is_key,
                      .name = walk->name,
                      .class_name = top->class_name,
                      .attribute = in_object ? child->key : top->attribute,
                      .depth = in_object ? 0 : top->depth + 1};
    if (!visit.value) return MAPLOC_OK;

    ml_step to;
    if (is_key)
        ml_value_key_step(position, &to);
    else
        ml_value_step(top->value, position, &to);
    size_t length = extend_name(walk, top->name_length, ".", walk->levels.count > 1);
    return meet(walk, &visit, extend_name(walk, length, to.text, to.length), error);
}

maploc_status ml_walk_values(const maploc_value *root, ml_visit_fn visit, void *user,
                             maploc_error *error) {
    walker walk = {.visit = visit, .user = user};
    maploc_status status = meet(&walk, &(ml_visit){.value = root, .name = walk.name}, 0, error);
    while (status == MAPLOC_OK && walk.levels.count > 0) status = step(&walk, error);
    free(walk.levels.items);
    ml_table_free(&walk.entered);
    return status;
}
