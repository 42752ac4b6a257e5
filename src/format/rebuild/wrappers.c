/* Rules for what is made of other tensors: parameters, subclasses, sparse and nested tensors, and
 * the modules that are not pickled with their attributes as their state. */
#include "base/checked.h"
#include "format/rank_shard.h"
#include "format/rebuild/rules.h"

/* The tensor with the attributes in `state`, which may be tensors themselves. */
static maploc_status with_state(ml_rebuild *rebuild, maploc_value *base, ml_node *state,
                                maploc_value **value) {
    *value = base;
    if (base->type != MAPLOC_VALUE_TENSOR && base->type != MAPLOC_VALUE_OBJECT)
        return ml_fail_malformed(rebuild, "a parameter's data");
    if (!state || state->kind == ML_NODE_NONE || (state->kind == ML_NODE_DICT && state->count == 0))
        return MAPLOC_OK;
    ML_TRY(ml_rebuild_defer(rebuild, base->type, (ml_recipe){.base = base, .state = state}, value));
    (*value)->text = base->text;
    (*value)->length = base->length;
    if (base->type != MAPLOC_VALUE_TENSOR) return MAPLOC_OK;
    /* A copy, since each tensor value is known by its own. */
    (*value)->tensor = ml_arena_copy(rebuild->reading->arena, base->tensor, sizeof *base->tensor);
    return (*value)->tensor ? MAPLOC_OK : ml_fail_memory(rebuild->error);
}

/* (data, requires_grad, hooks[, state]) */
static maploc_status parameter(ml_rebuild *rebuild, const ml_call *call, maploc_value **value) {
    if (call->count == 0) return ml_fail_malformed(rebuild, "a parameter's data");
    maploc_value *data;
    ML_TRY(ml_rebuild_value(rebuild, call->arguments[0], &data));
    return with_state(rebuild, data, ml_argument(call, 3), value);
}

/* Before 0.4: Variable(data), or Variable() with the state (data, grad, hooks, two flags). */
static maploc_status variable(ml_rebuild *rebuild, const ml_call *call, maploc_value **value) {
    const ml_node *state = ml_node_state(call->node);
    ml_node *data = ml_node_item(state, 4) ? ml_node_item(state, 0) : ml_argument(call, 0);
    return data ? ml_rebuild_value(rebuild, data, value) : MAPLOC_OK;
}

static maploc_status give_class(ml_rebuild *rebuild, ml_node *class, maploc_value *object) {
    maploc_value *name;
    ML_TRY(ml_global_value(rebuild, class, &name));
    object->text = name->text;
    object->length = name->length;
    return MAPLOC_OK;
}

/* A subclass with a rebuild function of its own, such as a jagged tensor, is an object. */
static maploc_status foreign_subclass(ml_rebuild *rebuild, const ml_call *call,
                                      maploc_value **value) {
    ml_node *class = ml_node_class(call->arguments[1]), *state = ml_argument(call, 3);
    const ml_node *arguments = call->arguments[2];
    if (!class || !ml_node_is(state, ML_NODE_DICT)) return MAPLOC_OK;
    ml_recipe recipe = {
        .arguments = arguments->items, .argument_count = arguments->count, .state = state};
    ML_TRY(ml_rebuild_defer(rebuild, MAPLOC_VALUE_OBJECT, recipe, value));
    return give_class(rebuild, class, *value);
}

/* (rebuild function, subclass, its arguments, state) */
static maploc_status subclass(ml_rebuild *rebuild, const ml_call *call, maploc_value **value) {
    ml_meaning *meaning;
    ML_TRY(ml_meaning_of(rebuild, ml_argument(call, 0), &meaning));
    const ml_node *arguments = ml_argument(call, 2);
    const ml_rebuild_rule *rule = meaning ? meaning->rule : NULL;
    if (!ml_node_is_sequence(arguments)) return MAPLOC_OK;
    if (!rule || !strstr(rule->name, "._utils.")) return foreign_subclass(rebuild, call, value);
    ml_call inner = {.node = call->node,
                     .callable = call->arguments[0],
                     .meaning = meaning,
                     .arguments = arguments->items,
                     .count = arguments->count};
    maploc_value *base = NULL;
    ML_TRY(rule->apply(rebuild, &inner, &base));
    return base ? with_state(rebuild, base, ml_argument(call, 3), value) : MAPLOC_OK;
}

/* (subclass, the arguments of _rebuild_tensor_v2) */
static maploc_status class_first(ml_rebuild *rebuild, const ml_call *call, maploc_value **value) {
    if (call->count == 0) return MAPLOC_OK;
    ml_call inner = {.arguments = call->arguments + 1, .count = call->count - 1};
    return ml_dense_tensor(rebuild, &inner, value);
}

/* (class, dtype, shape, strides, offset, layout, device, requires_grad). It has no data itself. */
static maploc_status wrapper(ml_rebuild *rebuild, const ml_call *call, maploc_value **value) {
    static const char *const names[] = {"dtype", "shape"};
    ml_node *class = ml_node_class(ml_argument(call, 0));
    if (!class || call->count < 3) return MAPLOC_OK;
    ML_TRY(ml_rebuild_parts(rebuild, "", names, call->arguments + 1, ML_COUNT_OF(names), value));
    ML_TRY(give_class(rebuild, class, *value));
    rebuild->reading->has_rank_shards |= ml_is_rank_shard(*value);
    return MAPLOC_OK;
}

static const struct sparse_layout {
    const char *name;
    int64_t number; /* in C++ */
    size_t count;
    const char *parts[4];
} sparse_layouts[] = {
    {"torch.sparse_coo", 1, 3, {"indices", "values", "shape"}},
    {"torch.sparse_csr", 2, 4, {"crow_indices", "col_indices", "values", "shape"}},
    {"torch.sparse_csc", 4, 4, {"ccol_indices", "row_indices", "values", "shape"}},
    {"torch.sparse_bsr", 5, 4, {"crow_indices", "col_indices", "values", "shape"}},
    {"torch.sparse_bsc", 6, 4, {"ccol_indices", "row_indices", "values", "shape"}},
};

static const struct sparse_layout *find_layout(const ml_node *node) {
    if (ml_node_calls(node, "torch.serialization._get_layout"))
        node = ml_node_item(node->arguments, 0);
    for (size_t i = 0; i < ML_COUNT_OF(sparse_layouts); i++)
        if (ml_node_spells(node, sparse_layouts[i].name) ||
            (ml_node_is_size(node) && node->integer == sparse_layouts[i].number))
            return &sparse_layouts[i];
    return NULL;
}

/* (layout, (parts..., shape)). TorchScript writes (layout, shape, requires_grad, parts...). */
static maploc_status sparse(ml_rebuild *rebuild, const ml_call *call, maploc_value **value) {
    const struct sparse_layout *layout = find_layout(ml_argument(call, 0));
    if (!layout) return MAPLOC_OK;
    ml_node *parts[4];
    for (size_t i = 0; i < layout->count; i++) {
        parts[i] = call->count == 2 ? ml_node_item(call->arguments[1], i)
                                    : ml_argument(call, i + 1 < layout->count ? 3 + i : 1);
        if (!parts[i]) return ml_fail_malformed(rebuild, "a sparse tensor");
    }
    return ml_rebuild_parts(rebuild, layout->name, layout->parts, parts, layout->count, value);
}

static maploc_status nested(ml_rebuild *rebuild, const ml_call *call, maploc_value **value) {
    static const char *const names[] = {"buffer", "sizes", "strides", "storage_offsets"};
    if (call->count != ML_COUNT_OF(names)) return MAPLOC_OK;
    return ml_rebuild_parts(rebuild, "torch.nested", names, call->arguments, call->count, value);
}

/* (the module's attributes[, imports]) */
static maploc_status graph_module(ml_rebuild *rebuild, const ml_call *call, maploc_value **value) {
    if (!ml_node_is(ml_argument(call, 0), ML_NODE_DICT)) return MAPLOC_OK;
    ml_recipe recipe = {.state = call->arguments[0]};
    ML_TRY(ml_rebuild_defer(rebuild, MAPLOC_VALUE_OBJECT, recipe, value));
    (*value)->text = "torch.fx.graph_module.GraphModule";
    (*value)->length = strlen((*value)->text);
    return MAPLOC_OK;
}

/* What torch.compile returns. */
static maploc_status compiled(ml_rebuild *rebuild, const ml_call *call, maploc_value **value) {
    static const char *const names[] = {"_orig_mod", "dynamo_ctx"};
    if (call->count != ML_COUNT_OF(names) || ml_node_state(call->node)) return MAPLOC_OK;
    return ml_rebuild_parts(rebuild, call->meaning->rule->name, names, call->arguments, call->count,
                            value);
}

const ml_rebuild_rule ml_wrapper_rules[] = {
    {"torch._utils._rebuild_parameter", parameter, .time = ML_IN_ORDER},
    {"torch._utils._rebuild_parameter_v2", parameter, .time = ML_IN_ORDER},
    {"torch._utils._rebuild_parameter_with_state", parameter, .time = ML_IN_ORDER},
    {"torch.nn.parameter.Parameter", variable, .time = ML_IN_ORDER},
    {"torch.autograd.variable.Variable", variable, .time = ML_IN_ORDER},
    {"torch._tensor._rebuild_from_type", subclass, ML_IN_ORDER, ML_TAKES_CALL, 2},
    {"torch._tensor._rebuild_from_type_v2", subclass, ML_IN_ORDER, ML_TAKES_CALL, 2},
    {"torch._utils._rebuild_wrapper_subclass", wrapper, ML_IN_ORDER, ML_TAKES_DEVICE, 6},
    {"torch._utils._rebuild_sparse_tensor", sparse, .time = ML_IN_ORDER},
    {"torch._utils._rebuild_sparse_csr_tensor", sparse, .time = ML_IN_ORDER},
    {"torch._utils._rebuild_nested_tensor", nested, .time = ML_IN_ORDER},
    {"torch.fx.graph_module.reduce_graph_module", graph_module, .time = ML_ON_DEMAND},
    {"torch.fx.graph_module.deserialize_graphmodule", graph_module, .time = ML_ON_DEMAND},
    {"torch._dynamo.eval_frame.OptimizedModule", compiled, .time = ML_IN_ORDER},
    {"fastai.torch_core._rebuild_from_type", subclass, ML_IN_ORDER, ML_TAKES_CALL, 2},
    {"fastai.torch_core._fa_rebuild_tensor", class_first, .time = ML_IN_ORDER},
    {0},
};
