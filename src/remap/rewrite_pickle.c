/* Devices stand in a checkpoint's pickles as
 *
 *   ("storage", type, key, TAG, size, ...)                       a persistent id
 *   torch.device(TAG), torch.device(TYPE, INDEX)                 a value
 *   _rebuild_device_tensor_from_*(data, dtype, TAG, grad)        a tensor from xla and the like
 *   _rebuild_wrapper_subclass(class, ..., DEVICE, grad)          a tensor made of other tensors
 *   {"where": TAG}                                               a TorchScript object's string
 *
 * For a subclass, the last two come as _rebuild_from_type(function, class, arguments, state). The
 * loader's table of rules says which function is which. */
#include "format/rebuild/rules.h"
#include "remap/job.h"
#include "remap/splice.h"

#include <stdlib.h>

#define ID_TAG 3 /* its position in a persistent id */
/* No class that opens has a longer name, and it is read again for each attribute. */
#define MOST_CLASS_NAME_BYTES 1024

typedef struct finder {
    ml_remap_job *job;
    ML_VECTOR(ml_splice) splices;
} finder;

static maploc_status refuse(const char *what, maploc_error *error) {
    return ml_fail(error, MAPLOC_ERROR_UNSUPPORTED,
                   "cannot rewrite %s. Load the file in PyTorch with a map_location and save it "
                   "again with torch.save's defaults",
                   what);
}

/* `index` is the tuple's last item, or NULL. */
static maploc_status add_splice(finder *find, const ml_node *tuple, size_t item,
                                const ml_node *index, ml_role role, maploc_error *error) {
    const ml_node *string = ml_node_item(tuple, item);
    ml_tag saved;
    bool numbered = index && index->kind == ML_NODE_INT;
    if (!tuple || tuple->kind != ML_NODE_TUPLE || !ml_node_is_string(string) ||
        (index && !numbered && index->kind != ML_NODE_NONE) ||
        !ml_tag_make(string->text, string->length, numbered ? index->integer : -1, &saved))
        return refuse("a device that is not a name such as \"cuda:0\"", error);
    ml_splice splice = {.string = ml_node_origin(tuple, item).start,
                        .last = ml_node_origin(tuple, tuple->count - 1).start,
                        .drop_last = index != NULL};
    ML_TRY(ml_target_of(&find->job->targets, &saved, role, &splice.text, error));
    if (splice.text.text[0] && !ML_PUSH(&find->splices, splice)) return ml_fail_memory(error);
    return MAPLOC_OK;
}

static maploc_status find_in_id(finder *find, const ml_node *id, maploc_error *error) {
    if (!ml_node_is_sequence(id)) return refuse("the storages of pickle protocol 0", error);
    if (!ml_node_spells(ml_node_item(id, 0), "storage")) return MAPLOC_OK;
    return add_splice(find, id, ID_TAG, NULL, ML_ROLE_STORAGE, error);
}

/* The rule of the function that makes a value, also where a subclass wraps it. Behind copyreg's
 * helpers, where PyTorch puts no device, its arguments are not given. Never NULL. */
static const ml_rebuild_rule *unwrap(const ml_node *call, const ml_node **arguments) {
    static const ml_rebuild_rule unknown = {.device = ML_NAMES_NO_DEVICE};
    bool helped =
        ml_node_calls(call, "copyreg.__newobj__") || ml_node_calls(call, "copyreg._reconstructor");
    *arguments = helped ? NULL : call->arguments;
    const ml_rebuild_rule *rule =
        ml_rule_of(ml_node_class(helped ? ml_node_item(call->arguments, 0) : call->callable));
    if (rule && rule->device == ML_TAKES_CALL) {
        const ml_node *function = ml_node_class(ml_node_item(call->arguments, helped));
        if (!helped) *arguments = ml_node_item(call->arguments, rule->position);
        rule = ml_rule_of(function);
    }
    return rule ? rule : &unknown;
}

static maploc_status find_in_call(finder *find, const ml_node *call, maploc_error *error) {
    const ml_node *arguments;
    const ml_rebuild_rule *rule = unwrap(call, &arguments);
    switch (rule->device) {
    case ML_IS_DEVICE:
        if (ml_node_item(arguments, 2)) return refuse("a torch.device of three arguments", error);
        return add_splice(find, arguments, 0, ml_node_item(arguments, 1),
                          call->mark ? ML_ROLE_STORAGE : ML_ROLE_VALUE, error);
    case ML_TAKES_TAG:
        return add_splice(find, arguments, rule->position, NULL, ML_ROLE_STORAGE, error);
    case ML_TAG_IN_BYTES:
        return refuse("a storage that is pickled inside the pickle (_load_from_bytes)", error);
    case ML_TAG_IN_CLASS:
        if (arguments && !ml_node_is(ml_node_item(arguments, 0), ML_NODE_LIST)) return MAPLOC_OK;
        return refuse("a storage that is written out as a list", error);
    default: return MAPLOC_OK;
    }
}

/* ---- Strings that TorchScript code uses only as devices ---- */

/* For an attribute of an object whose class is the global `class`. */
static bool is_device_attribute(const finder *find, const ml_node *class, const ml_node *key) {
    if (class->length > MOST_CLASS_NAME_BYTES) return false;
    const char *dot = memrchr(class->text, '.', class->length);
    if (!dot || !ml_node_is_string(key)) return false;
    ml_span whole = {class->text, class->length},
            module = {whole.start, (size_t)(dot - whole.start)};
    char name[300];
    ml_code_class_name(name, sizeof name, module, ml_span_after(whole, module.length + 1));
    return ml_is_only_a_device(
        ml_script_facts(&find->job->script, name, (ml_span){key->text, key->length}));
}

static maploc_status add_string(finder *find, const ml_node *string, uint64_t start,
                                maploc_error *error) {
    ml_splice splice = {.string = start, .alone = true};
    ml_tag saved;
    if (!ml_node_is_string(string) || !ml_tag_of_string(string->text, string->length, &saved))
        return MAPLOC_OK;
    ML_TRY(ml_target_of(&find->job->targets, &saved, ML_ROLE_VALUE, &splice.text, error));
    if (splice.text.text[0] && !ML_PUSH(&find->splices, splice)) return ml_fail_memory(error);
    return MAPLOC_OK;
}

/* Gives an object's state its class as `user`, and marks the lists and dicts of devices in it. */
static maploc_status find_in_object(finder *find, const ml_node *call, maploc_error *error) {
    ml_node *state = ml_node_state(call), *class = ml_node_class(call->callable);
    if (!class || !ml_node_is(state, ML_NODE_DICT) || state->user) return MAPLOC_OK;
    state->user = class;
    for (size_t i = 0; i < state->count; i += 2) {
        ml_node *held = state->items[i + 1];
        if (ml_node_calls(held, "torch.jit._pickle.restore_type_tag"))
            held = ml_node_item(held->arguments, 0);
        if (!held || (!ml_node_is_sequence(held) && !ml_node_is(held, ML_NODE_DICT)) ||
            held->mark || !is_device_attribute(find, class, state->items[i]))
            continue;
        held->mark = true;
        for (size_t j = 0; held->kind == ML_NODE_TUPLE && j < held->count; j++)
            ML_TRY(add_string(find, held->items[j], ml_node_origin(held, j).start, error));
    }
    return MAPLOC_OK;
}

static maploc_status find_strings(finder *find, const ml_graph *graph, maploc_error *error) {
    for (size_t i = 0; i < graph->events.count; i++)
        if (graph->events.items[i]->kind == ML_NODE_CALL)
            ML_TRY(find_in_object(find, graph->events.items[i], error));
    for (size_t i = 0; i < graph->added_strings.count; i++) {
        const ml_added_string *added = &graph->added_strings.items[i];
        const ml_node *class = added->container->user;
        if (class ? is_device_attribute(find, class, added->key) : added->container->mark)
            ML_TRY(add_string(find, added->string, added->start, error));
    }
    return MAPLOC_OK;
}

/* ---- The whole pickle ---- */

static maploc_status find_splices(finder *find, const ml_graph *graph, maploc_error *error) {
    for (size_t i = 0; i < graph->events.count; i++) {
        const ml_node *event = graph->events.items[i], *arguments;
        const ml_rebuild_rule *rule =
            event->kind == ML_NODE_CALL ? unwrap(event, &arguments) : NULL;
        if (!rule || rule->device != ML_TAKES_DEVICE) continue;
        ml_node *device = ml_node_item(arguments, rule->position);
        if (device) device->mark = true; /* it places a tensor, as a storage's tag does */
    }
    for (size_t i = 0; i < graph->events.count; i++) {
        const ml_node *event = graph->events.items[i];
        ML_TRY(event->kind == ML_NODE_CALL ? find_in_call(find, event, error)
                                           : find_in_id(find, event->id, error));
    }
    return find->job->script.files.count ? find_strings(find, graph, error) : MAPLOC_OK;
}

static maploc_status splice_devices(ml_remap_job *job, const char *pickle, size_t nbytes,
                                    ml_bytes *out, maploc_error *error) {
    ml_graph graph = {.values_left = job->limits.most[ML_LIMIT_VALUES], .trace = true};
    ml_pickle_input input = ml_pickle_in_memory(pickle, nbytes);
    ml_node *root;
    finder find = {.job = job};
    maploc_status status = ml_pickle_load(&graph, &input, &root, error);
    if (status == MAPLOC_OK) status = find_splices(&find, &graph, error);
    ml_graph_free(&graph);
    if (status == MAPLOC_OK && find.splices.count > 0)
        status =
            ml_splice_pickle(pickle, nbytes, find.splices.items, find.splices.count, out, error);
    free(find.splices.items);
    return status;
}

maploc_status ml_rewrite_pickle(ml_remap_job *job, const char *pickle, size_t nbytes, ml_bytes *out,
                                maploc_error *error) {
    ML_TRY(splice_devices(job, pickle, nbytes, out, error));
    if (job->held.list.count == 0) return MAPLOC_OK;
    ml_bytes spliced = *out;
    *out = (ml_bytes){0};
    ml_span latest = {(const char *)spliced.items, spliced.count};
    maploc_status status =
        ml_write_held(&job->held, spliced.count ? latest : (ml_span){pickle, nbytes}, out, error);
    free(spliced.items);
    return status;
}
