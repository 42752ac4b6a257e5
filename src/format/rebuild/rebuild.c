/* Nothing here recurses. Rules that need other results run in the order of the pickle, in which
 * arguments come before their call; containers are made empty, and filled from a queue. */
#include "base/checked.h"
#include "format/rebuild/rules.h"

#include <assert.h>
#include <stdlib.h>

/* What a node's `user` points at. For a global it is always its meaning. */
enum node_mark {
    UNSEEN,
    VALUE,
    STORED
};

void ml_rebuild_free(ml_rebuild *rebuild) {
    ml_graph_free(&rebuild->graph);
    free(rebuild->dims.items);
    free(rebuild->recipes.items);
    free(rebuild->children.items);
    free(rebuild->key_uses.items);
    ml_table_free(&rebuild->string_keys);
    ml_table_free(&rebuild->int_keys);
}

void ml_rebuild_refuse(ml_rebuild *rebuild, const char *what) {
    ml_error_set(
        rebuild->error, MAPLOC_ERROR_CORRUPT,
        "%s is not as PyTorch writes it; the file is damaged, so download or save it again", what);
}

static maploc_status read_source(const void *source, void *buffer, size_t nbytes, uint64_t position,
                                 maploc_error *error) {
    return ml_source_read(source, buffer, nbytes, position, error);
}

ml_pickle_input ml_source_stream(const ml_source *source, uint64_t start, uint64_t end) {
    return ml_pickle_stream(read_source, source, start, end);
}

maploc_status ml_graph_load(ml_graph *graph, ml_limits *limits, ml_pickle_input *input,
                            ml_node **root, maploc_error *error) {
    uint64_t most = limits->most[ML_LIMIT_VALUES];
    graph->pack = true;
    graph->values_left = most - limits->spent[ML_LIMIT_VALUES];
    input->limit = ml_add_saturating(input->position, limits->most[ML_LIMIT_PICKLE_BYTES]);
    maploc_status status = ml_pickle_load(graph, input, root, error);
    limits->spent[ML_LIMIT_VALUES] = most - graph->values_left;
    if (status == MAPLOC_ERROR_LIMIT)
        ml_limit_refuse(limits, graph->values_left ? ML_LIMIT_PICKLE_BYTES : ML_LIMIT_VALUES,
                        error);
    return status;
}

maploc_status ml_rebuild_load(ml_rebuild *rebuild, ml_pickle_input *input, ml_node **root) {
    return ml_graph_load(&rebuild->graph, &rebuild->reading->limits, input, root, rebuild->error);
}

void ml_rebuild_set_value(ml_node *node, maploc_value *value) {
    node->mark = VALUE;
    node->user = value;
}

const maploc_value *ml_rebuild_known(const ml_node *node) {
    return node->mark == VALUE ? node->user : NULL;
}

ml_stored *ml_rebuild_stored(const ml_node *node) {
    return node && node->mark == STORED ? node->user : NULL;
}

maploc_status ml_rebuild_set_stored(ml_rebuild *rebuild, ml_node *node, const ml_stored *stored) {
    node->user = ml_arena_copy(&rebuild->graph.arena, stored, sizeof *stored);
    if (node->user) node->mark = STORED;
    return ml_rebuild_made(rebuild, node->user);
}

/* Before protocol 2, an instance is made by a helper that takes the class first. */
static maploc_status view_call(ml_rebuild *rebuild, ml_node *node, ml_call *call) {
    *call = (ml_call){.node = node,
                      .callable = node->callable,
                      .arguments = node->arguments->items,
                      .count = node->arguments->count};
    if (call->count == 3 && ml_node_calls(node, "copyreg._reconstructor")) {
        call->callable = call->arguments[0];
        ml_node *filling = call->arguments[2];
        if (ml_node_is_sequence(filling) || filling->kind == ML_NODE_DICT) call->content = filling;
        call->arguments += 2;
        call->count = !call->content && filling->kind != ML_NODE_NONE;
    } else if (call->count > 0 && ml_node_calls(node, "copyreg.__newobj__")) {
        call->callable = *call->arguments++;
        call->count--;
    }
    ml_meaning *meaning;
    ML_TRY(ml_meaning_of(rebuild, ml_node_class(call->callable), &meaning));
    call->meaning = meaning;
    return MAPLOC_OK;
}

static maploc_status inert_object(ml_rebuild *rebuild, const ml_call *call, maploc_value **value) {
    ml_node *class = ml_node_class(call->callable);
    ml_recipe recipe = {.content = call->content,
                        .call = call->node,
                        .arguments = call->arguments,
                        .argument_count = call->count,
                        .callable = class ? NULL : call->callable,
                        .state = ml_node_state(call->node)};
    maploc_value *name = &(maploc_value){.text = "object", .length = strlen("object")};
    if (class) ML_TRY(ml_global_value(rebuild, class, &name));
    ML_TRY(ml_rebuild_defer(rebuild, MAPLOC_VALUE_OBJECT, recipe, value));
    (*value)->text = name->text;
    (*value)->length = name->length;
    (*value)->aside = ml_node_calls(call->node, "builtins.getattr") ||
                      ml_node_calls(call->node, "functools.partial");
    /* Packed parameters, which are no modules, are the classes that C++ defines. */
    (*value)->layer = call->meaning && call->meaning->script &&
                      strncmp(name->text, "torch.classes.", strlen("torch.classes.")) != 0;
    return MAPLOC_OK;
}

static maploc_status apply(ml_rebuild *rebuild, const ml_call *call) {
    const ml_rebuild_rule *rule = call->meaning ? call->meaning->rule : NULL;
    maploc_value *value = NULL;
    if (rule) ML_TRY(rule->apply(rebuild, call, &value));
    if (call->node->mark == STORED) return MAPLOC_OK;
    if (!value) ML_TRY(inert_object(rebuild, call, &value));
    ml_rebuild_set_value(call->node, value);
    return MAPLOC_OK;
}

static bool runs_in_order(const ml_call *call) {
    return call->meaning && call->meaning->rule && call->meaning->rule->time == ML_IN_ORDER;
}

void ml_scalar_value(const ml_node *node, maploc_value *value) {
    static const uint8_t types[] = {[ML_NODE_NONE] = MAPLOC_VALUE_NONE,
                                    [ML_NODE_BOOL] = MAPLOC_VALUE_BOOL,
                                    [ML_NODE_INT] = MAPLOC_VALUE_INT,
                                    [ML_NODE_FLOAT] = MAPLOC_VALUE_FLOAT};
    assert(ml_node_is_scalar(node));
    value->type = types[node->kind];
    value->integer = node->integer; /* a float's bits too */
}

static maploc_status plain_value(ml_rebuild *rebuild, ml_node *node, maploc_value **value) {
    ml_recipe recipe = {.content = node};
    switch (node->kind) {
    case ML_NODE_NONE:
    case ML_NODE_BOOL:
    case ML_NODE_INT:
    case ML_NODE_FLOAT:
        *value = ML_NEW(rebuild->reading->arena, maploc_value, 1);
        if (*value) ml_scalar_value(node, *value);
        return ml_rebuild_made(rebuild, *value);
    case ML_NODE_PACKED: return ml_fail_malformed(rebuild, "a long list in place of a short one");
    case ML_NODE_BIG_BINARY:
    case ML_NODE_BIG_DIGITS: return ml_rebuild_big_int(rebuild, node, value);
    case ML_NODE_STRING:
    case ML_NODE_OLD_STRING:
        return ml_rebuild_text(rebuild, MAPLOC_VALUE_STRING, node->text, node->length, value);
    case ML_NODE_BYTES: return ml_payload_value(rebuild, node, value);
    case ML_NODE_TUPLE: return ml_rebuild_defer(rebuild, MAPLOC_VALUE_TUPLE, recipe, value);
    case ML_NODE_LIST: return ml_rebuild_defer(rebuild, MAPLOC_VALUE_LIST, recipe, value);
    case ML_NODE_SET: return ml_rebuild_defer(rebuild, MAPLOC_VALUE_SET, recipe, value);
    default: return ml_rebuild_defer(rebuild, MAPLOC_VALUE_DICT, recipe, value);
    }
}

maploc_status ml_rebuild_value(ml_rebuild *rebuild, ml_node *node, maploc_value **value) {
    if (ml_node_class(node)) return ml_global_value(rebuild, ml_node_class(node), value);
    if (node->mark == UNSEEN && node->kind == ML_NODE_CALL) {
        ml_call call;
        ML_TRY(view_call(rebuild, node, &call));
        if (runs_in_order(&call))
            return ml_fail_malformed(rebuild, "the order of a tensor's parts");
        ML_TRY(apply(rebuild, &call));
    } else if (node->mark == UNSEEN) {
        if (node->kind == ML_NODE_PERSISTENT) return ml_fail_malformed(rebuild, "a persistent id");
        ML_TRY(plain_value(rebuild, node, value));
        ml_rebuild_set_value(node, *value);
    }
    ml_stored *stored = ml_rebuild_stored(node);
    if (stored && !stored->value) {
        ML_TRY(ml_bare_storage(rebuild, stored, &stored->value));
        ((ml_saved_tensor *)stored->value->tensor)->bare = true;
    }
    *value = stored ? stored->value : node->user;
    return MAPLOC_OK;
}

static maploc_status run_event(ml_rebuild *rebuild, ml_node *node) {
    if (--node->count > 0) return MAPLOC_OK; /* a state is yet to come */
    if (node->kind == ML_NODE_CALL) {
        ml_call call;
        ML_TRY(view_call(rebuild, node, &call));
        return runs_in_order(&call) ? apply(rebuild, &call) : MAPLOC_OK;
    }
    if (ml_node_class(node)) return MAPLOC_OK;
    if (rebuild->persistent) return rebuild->persistent(rebuild, node, rebuild->user);
    return ml_fail(rebuild->error, MAPLOC_ERROR_UNSUPPORTED,
                   "this pickle refers to data outside itself, as the data.pkl of an unpacked "
                   "checkpoint does; open the whole checkpoint");
}

maploc_status ml_rebuild_run(ml_rebuild *rebuild, ml_node *root, maploc_value **value) {
    size_t count = rebuild->graph.events.count; /* a nested file adds events that are not ours */
    for (size_t i = 0; i < count; i++) ML_TRY(run_event(rebuild, rebuild->graph.events.items[i]));
    ML_TRY(ml_rebuild_value(rebuild, root, value));
    ML_TRY(ml_rebuild_fill(rebuild));
    const ml_reading *reading = rebuild->reading;
    return reading->after_run ? reading->after_run(rebuild, root, reading->after_run_user)
                              : MAPLOC_OK;
}

maploc_status ml_rebuild_pickle(ml_rebuild *rebuild, const void *data, size_t nbytes,
                                maploc_value **value) {
    ml_pickle_input input = ml_pickle_in_memory(data, nbytes);
    ml_node *root;
    ML_TRY(ml_rebuild_load(rebuild, &input, &root));
    return ml_rebuild_run(rebuild, root, value);
}

maploc_status ml_unpickle_memory(ml_reading *reading, const void *data, size_t nbytes,
                                 maploc_value *tensor_table, maploc_value **root,
                                 maploc_error *error) {
    ml_rebuild rebuild = {.reading = reading, .error = error, .tensor_table = tensor_table};
    maploc_status status = ml_rebuild_pickle(&rebuild, data, nbytes, root);
    ml_rebuild_free(&rebuild);
    return status;
}
