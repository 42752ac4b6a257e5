#include "catalog/value.h"

#include "catalog/lookup.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

maploc_value *ml_value_new(ml_arena *arena, maploc_value_type type) {
    maploc_value *value = ML_NEW(arena, maploc_value, 1);
    if (value) value->type = (uint8_t)type;
    return value;
}

maploc_value *ml_value_new_int(ml_arena *arena, int64_t integer) {
    maploc_value *value = ml_value_new(arena, MAPLOC_VALUE_INT);
    if (value) value->integer = integer;
    return value;
}

maploc_value *ml_value_new_float(ml_arena *arena, double real) {
    maploc_value *value = ml_value_new(arena, MAPLOC_VALUE_FLOAT);
    if (value) value->real = real;
    return value;
}

maploc_value *ml_value_new_text(ml_arena *arena, maploc_value_type type, const char *text,
                                size_t length) {
    maploc_value *value = ml_value_new(arena, type);
    if (!value) return NULL;
    value->text = ml_arena_text(arena, text, length);
    value->length = length;
    return value->text ? value : NULL;
}

maploc_value *ml_value_new_parent(ml_arena *arena, maploc_value_type type, size_t count) {
    maploc_value *value = count <= UINT32_MAX ? ml_value_new(arena, type) : NULL;
    if (!value) return NULL;
    value->children = ML_NEW(arena, ml_child, count);
    value->count = (uint32_t)count;
    return value->children && ml_lookup_allow(arena, value) ? value : NULL;
}

bool ml_value_set_children(ml_arena *arena, maploc_value *parent, const ml_child *children,
                           size_t count, size_t visible) {
    assert(visible <= count && !parent->flat);
    if (count == 0) return true;
    if (count > UINT32_MAX) return false;
    parent->children = ml_arena_copy(arena, children, count * sizeof *children);
    if (!parent->children) return false;
    parent->count = (uint32_t)visible;
    parent->hidden = (uint32_t)(count - visible);
    return ml_lookup_allow(arena, parent);
}

/* The shortest spelling that reads back, with a point whatever the locale. */
static void spell_float(double real, ml_step *step) {
    char local[sizeof step->spare - 2], *out = step->spare;
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(local, sizeof local, "%.*g", digits, real);
        if (strtod(local, NULL) == real) break;
    }
    for (const char *at = local; *at; at++) {
        if (strchr("0123456789+-einfa", *at))
            *out++ = *at;
        else if (out == step->spare || out[-1] != '.')
            *out++ = '.';
    }
    *out = '\0';
    if (!strpbrk(step->spare, ".en")) memcpy(out, ".0", 3);
}

static bool has_spelling(const maploc_value *key) {
    return key->type == MAPLOC_VALUE_STRING || key->type == MAPLOC_VALUE_BIG_INT ||
           key->type == MAPLOC_VALUE_CLASS || key->type == MAPLOC_VALUE_DEVICE ||
           key->type == MAPLOC_VALUE_DTYPE;
}

/* Names are UTF-8, which bytes need not be. Only short keys are looked through. */
static bool is_ascii_bytes(const maploc_value *key) {
    if (key->type != MAPLOC_VALUE_BYTES || key->length > 256) return false;
    for (size_t i = 0; i < key->length; i++)
        if ((unsigned char)key->text[i] >= 0x80) return false;
    return true;
}

void ml_value_step(const maploc_value *parent, size_t position, ml_step *step) {
    const maploc_value *key = parent->children[position].key;
    if (key && (has_spelling(key) || is_ascii_bytes(key))) {
        step->text = key->text;
        step->length = key->length;
        return;
    }
    step->text = step->spare;
    if (!key || key->type == MAPLOC_VALUE_INT)
        snprintf(step->spare, sizeof step->spare, "%" PRId64,
                 key ? key->integer : (int64_t)position);
    else if (key->type == MAPLOC_VALUE_FLOAT)
        spell_float(key->real, step);
    else if (key->type == MAPLOC_VALUE_BOOL)
        step->text = key->integer ? "True" : "False";
    else if (key->type == MAPLOC_VALUE_NONE)
        step->text = "None";
    else
        snprintf(step->spare, sizeof step->spare, "#%zu", position);
    step->length = strlen(step->text);
}

void ml_value_key_step(size_t position, ml_step *step) {
    step->text = step->spare;
    step->length = (size_t)snprintf(step->spare, sizeof step->spare, "#%zu:key", position);
}
