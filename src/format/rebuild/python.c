/* Rules for plain data: Python's containers and numbers, and PyTorch's devices and sizes. */
#include "format/rebuild/rules.h"

#include <inttypes.h>
#include <stdio.h>

/* A container whose items are in `content`, if that is not NULL, and were added to it later. */
static maploc_status container(ml_rebuild *rebuild, const ml_call *call, maploc_value_type type,
                               ml_node *content, maploc_value **value) {
    bool fits = !content || ml_node_is_sequence(content) ||
                content->kind == (type == MAPLOC_VALUE_DICT ? ML_NODE_DICT : ML_NODE_SET);
    if (!fits || call->content) return MAPLOC_OK;
    ml_recipe recipe = {.content = content, .call = call->node, .state = ml_node_state(call->node)};
    return ml_rebuild_defer(rebuild, type, recipe, value);
}

static maploc_status dict(ml_rebuild *rebuild, const ml_call *call, maploc_value **value) {
    return container(rebuild, call, MAPLOC_VALUE_DICT, ml_argument(call, 0), value);
}

/* Its argument is the factory. */
static maploc_status default_dict(ml_rebuild *rebuild, const ml_call *call, maploc_value **value) {
    return container(rebuild, call, MAPLOC_VALUE_DICT, ml_argument(call, 1), value);
}

static maploc_status list(ml_rebuild *rebuild, const ml_call *call, maploc_value **value) {
    return container(rebuild, call, MAPLOC_VALUE_LIST, ml_argument(call, 0), value);
}

static maploc_status tuple(ml_rebuild *rebuild, const ml_call *call, maploc_value **value) {
    return container(rebuild, call, MAPLOC_VALUE_TUPLE, ml_argument(call, 0), value);
}

static maploc_status set(ml_rebuild *rebuild, const ml_call *call, maploc_value **value) {
    return container(rebuild, call, MAPLOC_VALUE_SET, ml_argument(call, 0), value);
}

static maploc_status bytes(ml_rebuild *rebuild, const ml_call *call, maploc_value **value) {
    return ml_payload_value(rebuild, call->node, value);
}

static maploc_status complex(ml_rebuild *rebuild, const ml_call *call, maploc_value **value) {
    if (call->count != 2 || call->arguments[0]->kind != ML_NODE_FLOAT ||
        call->arguments[1]->kind != ML_NODE_FLOAT)
        return MAPLOC_OK;
    return ml_rebuild_defer(rebuild, MAPLOC_VALUE_COMPLEX,
                            (ml_recipe){.content = call->node->arguments}, value);
}

/* torch.device("cuda:1") or torch.device("cuda", 1). */
static maploc_status device(ml_rebuild *rebuild, const ml_call *call, maploc_value **value) {
    const ml_node *type = ml_argument(call, 0), *index = ml_argument(call, 1);
    char text[96];
    if (!ml_node_is_string(type) || type->length > 64 || (index && !ml_node_is_size(index)))
        return MAPLOC_OK;
    size_t length = type->length;
    memcpy(text, type->text, length);
    if (index)
        length +=
            (size_t)snprintf(text + length, sizeof text - length, ":%" PRId64, index->integer);
    return ml_rebuild_text(rebuild, MAPLOC_VALUE_DEVICE, text, length, value);
}

static maploc_status layout(ml_rebuild *rebuild, const ml_call *call, maploc_value **value) {
    const ml_node *name = ml_argument(call, 0);
    if (!ml_node_is_string(name) || name->length > 64) return MAPLOC_OK;
    return ml_rebuild_text(rebuild, MAPLOC_VALUE_CLASS, name->text, name->length, value);
}

/* TorchScript wraps containers in calls that only note their type. */
static maploc_status first(ml_rebuild *rebuild, const ml_call *call, maploc_value **value) {
    return call->count ? ml_rebuild_value(rebuild, call->arguments[0], value) : MAPLOC_OK;
}

ml_node *ml_node_untagged(ml_node *node) {
    if (!ml_node_is(node, ML_NODE_CALL) || node->callable->kind != ML_NODE_GLOBAL) return node;
    const ml_meaning *meaning = node->callable->user;
    bool tagged =
        meaning && meaning->rule && meaning->rule->apply == first && node->arguments->count > 0;
    return tagged ? node->arguments->items[0] : node;
}

/* PyTorch 1.1 has such wrappers as classes with a state, and 1.2 as functions. */
static maploc_status old_wrapper(ml_rebuild *rebuild, const ml_call *call, maploc_value **value) {
    ml_node *state = ml_node_state(call->node);
    return rebuild->tensor_table && state ? ml_rebuild_value(rebuild, state, value) : MAPLOC_OK;
}

static maploc_status tensor_by_id(ml_rebuild *rebuild, const ml_call *call, maploc_value **value) {
    const maploc_value *table = rebuild->tensor_table;
    const ml_node *id = call->count ? call->arguments[0] : ml_node_state(call->node);
    if (!table) return MAPLOC_OK;
    if (!ml_node_is_size(id) || id->integer >= table->count)
        return ml_fail_malformed(rebuild, "a tensor's number");
    *value = table->children[id->integer].value;
    return MAPLOC_OK;
}

const ml_rebuild_rule ml_python_rules[] = {
    {"collections.OrderedDict", dict, .time = ML_ON_DEMAND},
    {"collections.Counter", dict, .time = ML_ON_DEMAND},
    {"collections.defaultdict", default_dict, .time = ML_ON_DEMAND},
    {"collections.deque", list, .time = ML_ON_DEMAND},
    {"builtins.dict", dict, .time = ML_ON_DEMAND},
    {"builtins.list", list, .time = ML_ON_DEMAND},
    {"builtins.tuple", tuple, .time = ML_ON_DEMAND},
    {"builtins.set", set, .time = ML_ON_DEMAND},
    {"builtins.frozenset", set, .time = ML_ON_DEMAND},
    {"builtins.bytes", bytes, .time = ML_ON_DEMAND},
    {"builtins.bytearray", bytes, .time = ML_ON_DEMAND},
    {"builtins.complex", complex, .time = ML_ON_DEMAND},
    {"_codecs.encode", bytes, .time = ML_ON_DEMAND},
    {"torch.Size", tuple, .time = ML_ON_DEMAND},
    {"torch.device", device, ML_ON_DEMAND, .device = ML_IS_DEVICE},
    {"torch.serialization._get_layout", layout, .time = ML_ON_DEMAND},
    {"torch.jit._pickle.build_intlist", first, .time = ML_IN_ORDER},
    {"torch.jit._pickle.build_doublelist", first, .time = ML_IN_ORDER},
    {"torch.jit._pickle.build_boollist", first, .time = ML_IN_ORDER},
    {"torch.jit._pickle.build_complexlist", first, .time = ML_IN_ORDER},
    {"torch.jit._pickle.build_tensorlist", first, .time = ML_IN_ORDER},
    {"torch.jit._pickle.restore_type_tag", first, .time = ML_IN_ORDER},
    {"torch.jit._pickle.build_tensor_from_id", tensor_by_id, .time = ML_IN_ORDER},
    {"__main__.TensorID", tensor_by_id, .time = ML_IN_ORDER},
    {"__main__.IntList", old_wrapper, .time = ML_IN_ORDER},
    {0},
};
