/* The graph is walked depth first, as Python's pickler walked the object, with a stack of tasks in
 * place of recursion. A task either visits a node, which leaves the position of the node's step on
 * the stack of results, or gathers the results above its `base` as the inputs of a step.
 *
 * A list, a set or a dict is made empty and filled later, so cycles end there. A tuple or a call
 * can be met again while its inputs are made, as in t = ([],); t[0].append(t). The inner visit then
 * makes it, and the outer one takes that. */
#include "format/rebuild/steps.h"

#include "base/checked.h"
#include "format/rebuild/rules.h"

#include <stdlib.h>

#define VISIT ((maploc_step_kind)0) /* a task that makes no step itself */

enum {

    MADE = UINT8_MAX, /* a node's mark, once its `user` is the position of its step */
};

typedef struct task {
    maploc_step_kind kind;
    ml_node *node;
    size_t base;
} task;

typedef struct walk {
    ml_rebuild *rebuild;
    ml_steps *steps;
    ML_VECTOR(task) tasks;
    ML_VECTOR(size_t) results;
} walk;

/* ---- Adding steps ---- */

static maploc_status give(walk *w, size_t position) {
    return ML_PUSH(&w->results, position) ? MAPLOC_OK : ml_fail_memory(w->rebuild->error);
}

static maploc_status add(walk *w, maploc_step step) {
    if (!ML_PUSH(&w->steps->list, step)) return ml_fail_memory(w->rebuild->error);
    return give(w, w->steps->list.count - 1);
}

static maploc_status add_number(walk *w, maploc_step_kind kind, int64_t number) {
    return add(w, (maploc_step){kind, .as.integer = number});
}

static maploc_status add_scalar(walk *w, const ml_node *node) {
    static const maploc_step_kind kinds[] = {[ML_NODE_NONE] = MAPLOC_STEP_NONE,
                                             [ML_NODE_BOOL] = MAPLOC_STEP_BOOL,
                                             [ML_NODE_INT] = MAPLOC_STEP_INT,
                                             [ML_NODE_FLOAT] = MAPLOC_STEP_FLOAT};
    return add_number(w, kinds[node->kind], node->integer); /* a float's bits too */
}

static maploc_status add_text(walk *w, maploc_step_kind kind, const char *text, size_t length) {
    const char *copy = ml_arena_text(w->rebuild->reading->arena, text, length);
    ML_TRY(ml_rebuild_made(w->rebuild, copy));
    return add(w, (maploc_step){kind, length, .as.text = copy});
}

static maploc_status add_global(walk *w, const char *name) {
    return add(w, (maploc_step){MAPLOC_STEP_GLOBAL, strlen(name), .as.text = name});
}

static maploc_status add_bytes(walk *w, ml_node *node) {
    maploc_value *value;
    ML_TRY(ml_rebuild_value(w->rebuild, node, &value));
    maploc_step_kind kind = node->variant ? MAPLOC_STEP_BYTEARRAY : MAPLOC_STEP_BYTES;
    return add(w, (maploc_step){kind, value->length, .as.text = value->text});
}

static maploc_status add_storage(walk *w, maploc_stored stored) {
    const maploc_stored *copy = ml_arena_copy(w->rebuild->reading->arena, &stored, sizeof stored);
    ML_TRY(ml_rebuild_made(w->rebuild, copy));
    return add(w, (maploc_step){MAPLOC_STEP_STORAGE, .as.stored = copy});
}

/* Replaces the results from `base` on by a step that has them as its inputs. */
static maploc_status gather(walk *w, maploc_step_kind kind, size_t base) {
    size_t count = w->results.count - base;
    size_t *inputs = ML_NEW(w->rebuild->reading->arena, size_t, count);
    ML_TRY(ml_rebuild_made(w->rebuild, inputs));
    if (count) memcpy(inputs, w->results.items + base, count * sizeof *inputs);
    w->results.count = base;
    return add(w, (maploc_step){kind, count, .as.inputs = inputs});
}

/* Of the callable at `base`, with the results above it as arguments. */
static maploc_status gather_call(walk *w, size_t base) {
    ML_TRY(gather(w, MAPLOC_STEP_TUPLE, base + 1));
    return gather(w, MAPLOC_STEP_CALL, base);
}

/* ---- Tensors that were pickled in an old way ---- */

static const char parameter_class[] = "torch.nn.parameter.Parameter";

static bool is_current_form(const ml_node *node) {
    static const char *const functions[] = {"torch._utils._rebuild_tensor_v2",
                                            "torch._utils._rebuild_tensor_v3",
                                            "torch._utils._rebuild_parameter",
                                            "torch._utils._rebuild_parameter_v2",
                                            "torch._utils._rebuild_parameter_with_state",
                                            "torch._utils._rebuild_meta_tensor_no_storage",
                                            "torch._utils._rebuild_device_tensor_from_cpu_tensor",
                                            "torch._tensor._rebuild_from_type",
                                            "torch._tensor._rebuild_from_type_v2"};
    for (size_t i = 0; i < ML_COUNT_OF(functions); i++)
        if (ml_node_calls(node, functions[i])) return true;
    /* With this function, a shape without dimensions could mean an empty tensor. */
    if (ml_node_calls(node, "torch._utils._rebuild_tensor"))
        return ml_node_item(ml_node_item(node->arguments, 2), 0);
    return ml_node_calls(node, parameter_class) && !ml_node_state(node);
}

static bool is_old_tensor(const ml_node *node, const maploc_value *value) {
    if (value->type != MAPLOC_VALUE_TENSOR || is_current_form(node)) return false;
    return !value->tensor->quantization && !value->tensor->conjugate && !value->tensor->negate;
}

static maploc_status add_dims(walk *w, const int64_t *dims, size_t count) {
    size_t base = w->results.count;
    for (size_t i = 0; i < count; i++) ML_TRY(add_number(w, MAPLOC_STEP_INT, dims[i]));
    return gather(w, MAPLOC_STEP_TUPLE, base);
}

/* Both functions end in (requires_grad, hooks). */
static maploc_status end_rebuild_call(walk *w, bool requires_grad, size_t base) {
    ML_TRY(add_number(w, MAPLOC_STEP_BOOL, requires_grad));
    ML_TRY(add_number(w, MAPLOC_STEP_NONE, 0));
    return gather_call(w, base);
}

static maploc_status add_old_tensor(walk *w, const ml_node *node, const ml_saved_tensor *tensor) {
    /* The state of a Variable or a Parameter is (data, grad, hooks, requires_grad, volatile), and
     * later (requires_grad, volatile, hooks). */
    const ml_node *state = ml_node_state(node);
    const ml_node *flag = ml_node_item(state, ml_node_item(state, 4) ? 3 : 0);
    bool requires_grad = ml_node_is(flag, ML_NODE_BOOL) && flag->integer;
    bool is_parameter = ml_node_calls(node, parameter_class);
    size_t base = w->results.count;
    ML_TRY(ml_rebuild_spend(w->rebuild, ML_LIMIT_VALUES, 2 * tensor->ndim));
    if (is_parameter) ML_TRY(add_global(w, "torch._utils._rebuild_parameter"));
    ML_TRY(add_global(w, "torch._utils._rebuild_tensor_v2"));
    uint64_t nbytes = w->rebuild->reading->catalog->storages.items[tensor->storage].record.size;
    ML_TRY(add_storage(w, (maploc_stored){tensor->storage, 0, nbytes, tensor->dtype}));
    ML_TRY(add_number(w, MAPLOC_STEP_INT, tensor->offset));
    ML_TRY(add_dims(w, tensor->shape, tensor->ndim));
    ML_TRY(add_dims(w, tensor->stride, tensor->ndim));
    ML_TRY(end_rebuild_call(w, requires_grad && !is_parameter, base + is_parameter));
    return is_parameter ? end_rebuild_call(w, requires_grad, base) : MAPLOC_OK;
}

/* ---- The walk ---- */

/* Tasks run last first. */
static maploc_status plan(walk *w, maploc_step_kind kind, ml_node *node, size_t base) {
    ML_TRY(ml_rebuild_spend(w->rebuild, ML_LIMIT_VALUES, 1));
    return ML_PUSH(&w->tasks, (task){kind, node, base}) ? MAPLOC_OK
                                                        : ml_fail_memory(w->rebuild->error);
}

static maploc_status plan_gather(walk *w, task last, ml_node *const *inputs, size_t count) {
    ML_TRY(plan(w, last.kind, last.node, last.base));
    while (count > 0) ML_TRY(plan(w, VISIT, inputs[--count], 0));
    return MAPLOC_OK;
}

/* Adds the items of `content`, which may be NULL, to the last result. */
static maploc_status plan_filling(walk *w, const ml_node *content) {
    if (!content || content->count == 0) return MAPLOC_OK;
    task fill = {content->kind == ML_NODE_DICT ? MAPLOC_STEP_SET_ITEMS : MAPLOC_STEP_ADD_ITEMS,
                 NULL, w->results.count - 1};
    return plan_gather(w, fill, content->items, content->count);
}

/* The last result is the node's step from now on. */
static void remember(walk *w, ml_node *node) {
    node->mark = MADE;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): it is never followed */
    node->user = (void *)(uintptr_t)w->results.items[w->results.count - 1];
}

static maploc_status start_container(walk *w, maploc_step_kind kind, ml_node *node) {
    ML_TRY(add_number(w, kind, 0));
    remember(w, node);
    return plan_filling(w, node);
}

static maploc_status start_call(walk *w, ml_node *node) {
    ml_node *inputs[] = {node->callable, node->arguments, node->more ? node->more->keywords : NULL};
    task call = {node->variant ? MAPLOC_STEP_NEW : MAPLOC_STEP_CALL, node, w->results.count};
    return plan_gather(w, call, inputs, inputs[2] ? 3 : 2);
}

/* For a node that has no inputs, or that the library has rebuilt. Leaves the others alone. */
static maploc_status add_leaf(walk *w, ml_node *node) {
    static const maploc_step_kind texts[ML_NODE_PACKED] = {
        [ML_NODE_BIG_BINARY] = MAPLOC_STEP_BIG_BINARY,
        [ML_NODE_BIG_DIGITS] = MAPLOC_STEP_BIG_DIGITS,
        [ML_NODE_STRING] = MAPLOC_STEP_STRING,
        [ML_NODE_OLD_STRING] = MAPLOC_STEP_OLD_STRING,
        [ML_NODE_GLOBAL] = MAPLOC_STEP_GLOBAL};
    const ml_stored *stored = ml_rebuild_stored(node);
    const ml_node *spelt = ml_node_class(node) ? ml_node_class(node) : node;
    if (ml_node_is_scalar(node)) return add_scalar(w, node);
    if (texts[spelt->kind]) return add_text(w, texts[spelt->kind], spelt->text, spelt->length);
    if (node->kind == ML_NODE_BYTES) return add_bytes(w, node);
    if (stored)
        return add_storage(
            w, (maploc_stored){stored->id, stored->first, stored->nbytes, stored->dtype});
    const maploc_value *value = ml_rebuild_known(node);
    if (value && value->type == MAPLOC_VALUE_ARRAY)
        return add(w, (maploc_step){MAPLOC_STEP_ARRAY, .as.array = value->array});
    return value && is_old_tensor(node, value) ? add_old_tensor(w, node, value->tensor) : MAPLOC_OK;
}

static maploc_status visit(walk *w, ml_node *node) {
    if (node->mark == MADE) return give(w, (uintptr_t)node->user);
    if (node->kind == ML_NODE_PACKED) {
        ml_items rest = {.nodes = &node, .count = 1};
        for (const ml_node *item; (item = ml_items_next(&rest));) ML_TRY(add_scalar(w, item));
        return ml_rebuild_spend(w->rebuild, ML_LIMIT_VALUES, node->count);
    }
    size_t base = w->results.count;
    ML_TRY(add_leaf(w, node));
    if (w->results.count > base) {
        remember(w, node);
        return MAPLOC_OK;
    }
    switch (node->kind) {
    case ML_NODE_LIST: return start_container(w, MAPLOC_STEP_LIST, node);
    case ML_NODE_DICT: return start_container(w, MAPLOC_STEP_DICT, node);
    case ML_NODE_SET:
        if (!node->variant) return start_container(w, MAPLOC_STEP_SET, node);
        return plan_gather(w, (task){MAPLOC_STEP_FROZENSET, node, base}, node->items, node->count);
    case ML_NODE_TUPLE:
        return plan_gather(w, (task){MAPLOC_STEP_TUPLE, node, base}, node->items, node->count);
    case ML_NODE_CALL: return start_call(w, node);
    default: return ml_fail_malformed(w->rebuild, "a persistent id");
    }
}

/* What was done to a call's result, which is the last one. */
static maploc_status plan_more(walk *w, const ml_call_more *more) {
    if (more->state)
        ML_TRY(plan_gather(w, (task){MAPLOC_STEP_SET_STATE, NULL, w->results.count - 1},
                           &more->state, 1));
    ML_TRY(plan_filling(w, more->entries));
    return plan_filling(w, more->elements);
}

static maploc_status finish(walk *w, task done) {
    if (!done.node) {
        size_t changed = w->results.items[done.base];
        ML_TRY(gather(w, done.kind, done.base));
        w->results.items[done.base] = changed;
        return MAPLOC_OK;
    }
    if (done.node->mark == MADE) {
        w->results.count = done.base;
        return visit(w, done.node);
    }
    ML_TRY(gather(w, done.kind, done.base));
    remember(w, done.node);
    bool has_more = done.node->kind == ML_NODE_CALL && done.node->more;
    return has_more ? plan_more(w, done.node->more) : MAPLOC_OK;
}

maploc_status ml_steps_from_graph(ml_rebuild *rebuild, ml_node *root, ml_steps *steps) {
    /* The walk has an allowance of its own, so that a file that opens is not refused here. */
    uint64_t *spent = &rebuild->reading->limits.spent[ML_LIMIT_VALUES], before = *spent;
    *spent = 0;
    walk w = {.rebuild = rebuild, .steps = steps};
    maploc_status status = visit(&w, root);
    while (status == MAPLOC_OK && w.tasks.count > 0) {
        task next = w.tasks.items[--w.tasks.count];
        status = next.kind == VISIT ? visit(&w, next.node) : finish(&w, next);
    }
    if (status == MAPLOC_OK) steps->root = (uintptr_t)root->user;
    *spent = before;
    free(w.tasks.items);
    free(w.results.items);
    return status;
}
