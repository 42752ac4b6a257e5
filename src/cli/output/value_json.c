/* One walk, without recursion, serves to weigh an output and to print it. */
#include "output/value_json.h"

#include "arithmetic.h"
#include "fail.h"
#include "output/json.h"
#include "output/leaf_json.h"

#include <stdlib.h>

/* An output's weight is a guess at the time that it takes to print: the bytes of its text, and a
 * fixed amount for each item. It is printable if it weighs at most TIMES_DISTINCT times as much as
 * it would with each shared value counted once, plus ALLOWANCE. */
enum {
    ITEM_WEIGHT = 16,
    FLOAT_WEIGHT = 128,
    TIMES_DISTINCT = 16,
    ALLOWANCE = 16 << 20
};

typedef enum form {
    ELEMENTS, /* [value, ...] */
    MEMBERS,  /* {"key": value, ...} */
    PAIRS     /* {"$items": [[key, value], ...]} */
} form;

typedef struct frame {
    const maploc_value *container;
    form form;
    size_t next, count; /* in steps: for PAIRS, keys and values count apart */
    bool after_class;
} frame;

typedef struct visit {
    const void *address;
    size_t depth; /* of a container that is being written, from 1; else 0 */
} visit;

typedef struct walk {
    FILE *out; /* NULL while weighing */
    frame *frames;
    size_t depth, frame_capacity;
    visit *visits; /* open addressing, at most half full */
    size_t visit_count, visit_capacity;
    uint64_t weight, distinct_weight;
} walk;

/* ---- What has been met ---- */

static visit *find_visit(const walk *state, const void *address) {
    size_t mask = state->visit_capacity - 1;
    size_t at = (size_t)((uintptr_t)address * UINT64_C(0x9e3779b97f4a7c15) >> 32) & mask;
    while (state->visits[at].address && state->visits[at].address != address) at = (at + 1) & mask;
    return &state->visits[at];
}

static void grow_visits(walk *state) {
    visit *old = state->visits;
    size_t old_capacity = state->visit_capacity;
    state->visit_capacity = old_capacity ? 2 * old_capacity : 64;
    state->visits = allocate(state->visit_capacity, sizeof *state->visits);
    for (size_t i = 0; i < old_capacity; i++)
        if (old[i].address) *find_visit(state, old[i].address) = old[i];
    free(old);
}

/* True the first time. */
static bool meet(walk *state, const void *address) {
    if (2 * state->visit_count >= state->visit_capacity) grow_visits(state);
    visit *found = find_visit(state, address);
    if (found->address) return false;
    found->address = address;
    state->visit_count++;
    return true;
}

/* ---- Weight ---- */

static void weigh(walk *state, const void *address, uint64_t weight) {
    state->weight = add_capped(state->weight, weight);
    if (address && meet(state, address)) state->distinct_weight += weight;
}

/* By the address of the text or the data, which values that differ may share. */
static void weigh_contents(walk *state, const maploc_value *value) {
    size_t length = 0;
    const char *text = maploc_value_text(value, &length);
    if (length) weigh(state, text, length);
    const maploc_tensor *array = maploc_value_array(value);
    if (!array) return;
    uint64_t items = array_item_count(array), each = FLOAT_WEIGHT + 2 * (uint64_t)array->ndim;
    weigh(state, array->numel ? array->data : NULL, multiply_capped(items, each));
}

static uint64_t item_weight(const maploc_value *item) {
    switch (maploc_value_type_of(item)) {
    case MAPLOC_VALUE_ABSENT: return 0;
    case MAPLOC_VALUE_FLOAT: return FLOAT_WEIGHT;
    case MAPLOC_VALUE_COMPLEX: return 2 * FLOAT_WEIGHT;
    default: return ITEM_WEIGHT;
    }
}

static void weigh_items(walk *state, const maploc_value *container) {
    uint64_t weight = 0;
    for (size_t i = 0; i < maploc_value_count(container); i++)
        weight += item_weight(maploc_value_key(container, i)) +
                  item_weight(maploc_value_at(container, i));
    weigh(state, container, weight);
}

static bool is_too_heavy(const walk *state) {
    return state->weight > ALLOWANCE + TIMES_DISTINCT * state->distinct_weight;
}

/* ---- The walk ---- */

static void emit(const walk *state, const char *text) {
    if (state->out) fputs(text, state->out);
}

/* Keys that are all strings or all integers stay distinct as the names of members. */
static form form_of(const maploc_value *container) {
    maploc_value_type type = maploc_value_type_of(container);
    if (type != MAPLOC_VALUE_DICT && type != MAPLOC_VALUE_OBJECT) return ELEMENTS;
    size_t count = maploc_value_count(container), strings = 0, integers = 0;
    for (size_t i = 0; i < count; i++) {
        maploc_value_type key = maploc_value_type_of(maploc_value_key(container, i));
        strings += key == MAPLOC_VALUE_STRING;
        integers += key == MAPLOC_VALUE_INT || key == MAPLOC_VALUE_BIG_INT;
    }
    return strings == count || integers == count ? MEMBERS : PAIRS;
}

static void open_container(walk *state, const maploc_value *container) {
    if (state->depth == state->frame_capacity) {
        state->frame_capacity = 2 * state->frame_capacity + 16;
        state->frames = require(realloc(state->frames, state->frame_capacity * sizeof(frame)));
    }
    frame *top = &state->frames[state->depth++];
    *top = (frame){.container = container, .form = form_of(container)};
    top->count = maploc_value_count(container) * (top->form == PAIRS ? 2 : 1);
    weigh_items(state, container);
    find_visit(state, container)->depth = state->depth;

    emit(state, top->form == ELEMENTS ? "[" : "{");
    size_t length = 0;
    const char *class_name = maploc_value_text(container, &length);
    top->after_class = class_name != NULL;
    if (class_name && state->out) {
        emit(state, "\"$class\": ");
        print_json_text(state->out, class_name, length);
    }
    if (top->form == PAIRS) emit(state, class_name ? ", \"$items\": [" : "\"$items\": [");
}

static void close_container(walk *state) {
    const frame *top = &state->frames[--state->depth];
    emit(state, top->form == ELEMENTS ? "]" : top->form == MEMBERS ? "}" : "]]}");
    find_visit(state, top->container)->depth = 0;
}

static void enter(walk *state, const maploc_value *value) {
    if (!state->out) weigh_contents(state, value);
    if (is_leaf(value)) {
        if (state->out) print_leaf(state->out, value);
        return;
    }
    size_t depth = find_visit(state, value)->depth;
    if (depth == 0)
        open_container(state, value);
    else if (state->out)
        fprintf(state->out, "{\"$cycle\": %zu}", state->depth - depth + 1);
}

/* Writes what precedes the next child of the innermost container, and gives that child. */
static const maploc_value *next_child(walk *state) {
    frame *top = &state->frames[state->depth - 1];
    size_t step = top->next++;
    if (top->form == PAIRS) {
        emit(state, step % 2 ? ", " : step ? "], [" : "[");
        return (step % 2 ? maploc_value_at : maploc_value_key)(top->container, step / 2);
    }
    if (step || top->after_class) emit(state, ", ");
    const maploc_value *child = maploc_value_at(top->container, step);
    if (top->form == MEMBERS) {
        const maploc_value *key = maploc_value_key(top->container, step);
        bool quoted = maploc_value_type_of(key) == MAPLOC_VALUE_STRING;
        if (!quoted) emit(state, "\"");
        enter(state, key);
        emit(state, quoted ? ": " : "\": ");
    }
    return child;
}

/* False if it stopped early, which only weighing does. */
static bool walk_value(FILE *out, const maploc_value *value) {
    walk state = {.out = out};
    grow_visits(&state);
    enter(&state, value);
    while (state.depth && (out || !is_too_heavy(&state))) {
        const frame *top = &state.frames[state.depth - 1];
        if (top->next < top->count)
            enter(&state, next_child(&state));
        else
            close_container(&state);
    }
    free(state.frames);
    free(state.visits);
    return out || !is_too_heavy(&state);
}

bool is_printable(const maploc_value *value) {
    return walk_value(NULL, value);
}

void print_value(const maploc_value *value) {
    walk_value(stdout, value);
}
