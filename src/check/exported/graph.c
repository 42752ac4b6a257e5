/* Finds the sites in the JSON of an exported program:
 *
 *   GRAPH  {"nodes": [NODE, ...], "tensor_values": {NAME: {"device": DEVICE, ...}, ...}, ...}
 *   NODE   {"target": "torch.ops.aten.ones.default", "metadata": {"stack_trace": TEXT},
 *           "inputs": [{"name": "device", "arg": ARGUMENT}, ...], "outputs": [ARGUMENT, ...]}
 *   ARGUMENT  {"as_device": DEVICE}, {"as_tensor": {"name": NAME}},
 *             {"as_graph": {"graph": GRAPH}}, and others
 *
 * Versions differ in where they put these, so every object is looked at, wherever it stands. */
#include "base/checked.h"
#include "base/text.h"
#include "check/exported/programs.h"
#include "check/operators.h"

#include <stdio.h>
#include <stdlib.h>

#define MOST_TEXT_BYTES 200

/* The schema has 7. A value is searched at each of its uses, so it must be small. */
#define MOST_VALUE_MEMBERS 32

typedef struct graph {
    const ml_json *values;
    ml_table names; /* to `values` */
} graph;

/* What surrounds a place in the JSON. */
typedef struct frame {
    const ml_json *json;
    size_t next;
    size_t graph;         /* 0, or one more than its number */
    const ml_json *node;  /* may be NULL */
    size_t described;     /* 0, or one more than the number of a site that describes the node */
    size_t node_frame;    /* where `described` is kept */
    const char *subgraph; /* its name, or NULL */
    ml_tag result;        /* where the graph records the node's result; or empty */
} frame;

/* The first node with a result on a device, or the first of those that has a source. */
typedef struct maker {
    const ml_json *node;
    const char *subgraph;
    bool has_source;
} maker;

typedef struct walk {
    ml_programs *programs;
    size_t entry;
    maploc_error *error;
    ML_VECTOR(graph) graphs;
    ML_VECTOR(frame) path;
    ML_VECTOR(maker) makers;
    ml_table maker_positions; /* by the device */
} walk;

static bool has_key(const ml_json *json, const char *key) {
    return json->key && strcmp(json->key, key) == 0;
}

static const char *text_of(const ml_json *object, const char *key) {
    const char *text = ml_json_string(ml_json_get(object, key));
    return text ? text : "";
}

/* ---- Values ---- */

static const char *tensor_name(const ml_json *argument) {
    const ml_json *tensor = ml_json_get(argument, "as_tensor");
    if (!ml_json_is(tensor, ML_JSON_OBJECT))
        tensor = ml_json_at(ml_json_get(argument, "as_tensors"), 0);
    return text_of(tensor, "name");
}

static const ml_json *value_named(const walk *w, size_t number, const char *name) {
    if (number == 0 || !*name) return NULL;
    const graph *in = &w->graphs.items[number - 1];
    size_t place = ml_table_find(&in->names, name, strlen(name));
    const ml_json *value = place == ML_NOT_FOUND ? NULL : &in->values->items[place];
    return ml_json_member_count(value) <= MOST_VALUE_MEMBERS ? value : NULL;
}

/* Empty for NULL. */
static ml_tag device_of(const ml_json *value) {
    ml_tag tag;
    ml_device_of_json(ml_json_get(value, "device"), &tag);
    return tag;
}

static const ml_json *argument_at(const ml_json *node, size_t position) {
    return ml_json_get(ml_json_at(ml_json_get(node, "inputs"), position), "arg");
}

static const char *result_name(const ml_json *node) {
    return tensor_name(ml_json_at(ml_json_get(node, "outputs"), 0));
}

static maploc_status enter_graph(walk *w, frame *at, const ml_json *values) {
    if (!ML_PUSH(&w->graphs, (graph){.values = values})) return ml_fail_memory(w->error);
    at->graph = w->graphs.count;
    at->node = NULL;
    ml_table *names = &w->graphs.items[at->graph - 1].names;
    for (size_t i = 0; i < values->count; i++) {
        const ml_json *value = &values->items[i];
        if (ml_table_add(names, value->key, value->key_length, i) == ML_NOT_FOUND)
            return ml_fail_memory(w->error);
    }
    return MAPLOC_OK;
}

/* ---- Nodes ---- */

static bool keep(walk *w, ml_span text, const char **kept) {
    *kept = text.length ? ml_arena_text(&w->programs->arena, text.start,
                                        ml_min(text.length, MOST_TEXT_BYTES))
                        : NULL;
    return *kept || !text.length;
}

static bool is_pytorchs(ml_span file) {
    return ml_span_starts_with(file, "<eval") || ml_span_contains(file, "/torch/");
}

/* Takes the innermost `File "net.py", line 9, in forward` that is not in PyTorch itself. */
static bool read_source(walk *w, const char *trace, ml_program_site *site) {
    static const char opening[] = "File \"", middle[] = "\", line ";
    ml_span file = {0}, function = {0};
    for (const char *at = trace; (at = strstr(at, opening));) {
        at += strlen(opening);
        ml_span found = {at, strcspn(at, "\"\n")};
        at += found.length;
        if (!ml_starts_with(at, middle) ||
            (file.length && is_pytorchs(found) && !is_pytorchs(file)))
            continue;
        char *end;
        file = found;
        site->node.line = strtoul(at + strlen(middle), &end, 10);
        at = ml_starts_with(end, ", in ") ? end + strlen(", in ") : end;
        function = (ml_span){at, at == end ? 0 : strcspn(at, "\n")};
        at += function.length;
    }
    if (file.length > MOST_TEXT_BYTES) file = ml_span_after(file, file.length - MOST_TEXT_BYTES);
    return keep(w, file, &site->node.file) && keep(w, function, &site->node.function);
}

static const char *trace_of(const ml_json *node) {
    return text_of(ml_json_get(node, "metadata"), "stack_trace");
}

static maploc_status describe(walk *w, const ml_json *node, const char *subgraph,
                              ml_program_site *site) {
    const char *target = text_of(node, "target"), *name = text_of(node, "name");
    if (ml_starts_with(target, "torch.ops.")) target += strlen("torch.ops.");
    if (!*name) name = result_name(node);
    ml_span inside = {subgraph, subgraph ? strnlen(subgraph, MOST_TEXT_BYTES) : 0};
    bool kept = keep(w, ml_span_of(*name ? name : target), &site->node.name) &&
                keep(w, ml_span_of(target), &site->node.target) &&
                keep(w, inside, &site->node.subgraph) && read_source(w, trace_of(node), site);
    return kept ? MAPLOC_OK : ml_fail_memory(w->error);
}

/* Its name and source are read once, since a node may have any number of sites. */
static maploc_status describe_node(walk *w, const frame *at, ml_program_site *site) {
    size_t *described = &w->path.items[at->node_frame].described;
    if (*described) {
        site->node = w->programs->sites.items[*described - 1].node;
    } else {
        *described = w->programs->sites.count + 1;
        ML_TRY(describe(w, at->node, at->subgraph, site));
    }
    site->name = site->node.name;
    return MAPLOC_OK;
}

static size_t find_maker(const walk *w, const ml_tag *device) {
    return ml_table_find(&w->maker_positions, device->text, strlen(device->text));
}

static maploc_status note_maker(walk *w, const frame *at) {
    maker own = {at->node, at->subgraph, *trace_of(at->node) != '\0'};
    size_t known = find_maker(w, &at->result);
    if (known < w->makers.count) {
        if (own.has_source && !w->makers.items[known].has_source) w->makers.items[known] = own;
        return MAPLOC_OK;
    }
    size_t length = strlen(at->result.text);
    const char *key = ml_arena_text(&w->programs->arena, at->result.text, length);
    bool noted = key &&
                 ml_table_add(&w->maker_positions, key, length, w->makers.count) != ML_NOT_FOUND &&
                 ML_PUSH(&w->makers, own);
    return noted ? MAPLOC_OK : ml_fail_memory(w->error);
}

static maploc_status describe_values(walk *w, size_t first_site) {
    for (size_t i = first_site; i < w->programs->sites.count; i++) {
        ml_program_site *site = &w->programs->sites.items[i];
        if (site->kind != ML_SITE_VALUE || site->count == 0) continue;
        size_t at = find_maker(w, &site->device);
        if (at < w->makers.count)
            ML_TRY(describe(w, w->makers.items[at].node, w->makers.items[at].subgraph, site));
    }
    return MAPLOC_OK;
}

static maploc_status add(walk *w, const frame *at, const ml_json *json, ml_program_site site) {
    site.entry = w->entry;
    site.start = json->start;
    site.end = json->end;
    site.is_string = json->kind == ML_JSON_STRING;
    if (at->node) ML_TRY(describe_node(w, at, &site));
    return ml_programs_add(w->programs, site, w->error);
}

static maploc_status add_call(walk *w, const frame *at, ml_code_use use, ml_tag device,
                              const ml_json *value) {
    ml_program_site site = {ML_SITE_CALL, use, .device = device, .traced = device_of(value)};
    return add(w, at, at->node, site);
}

/* A device may be a string, as move_to_device_pass leaves it. */
static maploc_status read_string(walk *w, const frame *at, const char *target, const ml_json *input,
                                 bool is_first) {
    const ml_json *string = ml_json_get(ml_json_get(input, "arg"), "as_string");
    ml_program_site site = {.traced = at->result};
    if (!ml_json_string(string) || !ml_tag_of_string(string->text, string->length, &site.device))
        return MAPLOC_OK;
    bool is_own =
        ml_starts_with(target, "torch.ops.aten.") || ml_starts_with(target, "torch.ops.prims.");
    if (is_first &&
        (ml_ends_with(target, ".wrap_with_autocast") || ml_ends_with(target, "._enter_autocast")))
        site.kind = ML_SITE_AUTOCAST;
    else if (strcmp(text_of(input, "name"), "device") == 0)
        site.kind = is_own ? ML_SITE_ARGUMENT : ML_SITE_TEXT;
    else
        return MAPLOC_OK;
    return add(w, at, string, site);
}

/* "torch.ops.aten.ones.default" is the "ops.aten.ones" of TorchScript. */
static ml_span operator_name(const char *target) {
    if (!ml_starts_with(target, "torch.ops.")) return (ml_span){target, 0};
    const char *name = target + strlen("torch."), *dot = strchr(name + strlen("ops."), '.');
    return (ml_span){name, dot ? (size_t)(dot + 1 - name) + strcspn(dot + 1, ".") : 0};
}

static maploc_status read_node(walk *w, frame *at) {
    const char *target = text_of(at->node, "target");
    ml_span name = operator_name(target);
    const ml_operator *rule = ml_operator_find(name);
    const ml_json *inputs = ml_json_get(at->node, "inputs");
    const ml_json *result = value_named(w, at->graph, result_name(at->node));
    /* An assertion has no result, and bears on its first argument. */
    at->result = device_of(
        result ? result : value_named(w, at->graph, tensor_name(argument_at(at->node, 0))));
    if (result) ML_TRY(note_maker(w, at));

    ml_code_site call;
    if (ml_operator_site(name, &call)) ML_TRY(add_call(w, at, call.use, call.device, NULL));
    bool is_placed = false;
    for (size_t i = 0; i < ml_json_item_count(inputs); i++) {
        const ml_json *input = ml_json_at(inputs, i), *argument = ml_json_get(input, "arg");
        const ml_json *value = value_named(w, at->graph, tensor_name(argument));
        is_placed |= value || ml_json_is(ml_json_get(argument, "as_device"), ML_JSON_OBJECT) ||
                     ml_json_string(ml_json_get(argument, "as_string"));
        ML_TRY(read_string(w, at, target, input, i == 0));
        if (value && i < 8 && (rule->on_host >> i & 1))
            ML_TRY(add_call(w, at, ML_CODE_HOST_INPUT, (ml_tag){"cpu"}, value));
        if (strcmp(text_of(input, "name"), "pin_memory") == 0 &&
            ml_json_is_true(ml_json_get(argument, "as_bool")))
            ML_TRY(add_call(w, at, ML_CODE_SERVICE, (ml_tag){"cuda"}, NULL));
    }
    /* A scalar on the host may meet a tensor on any device. */
    bool lacks_device = rule->kind >= ML_OPERATOR_MAKE && !is_placed &&
                        ml_json_item_count(ml_json_get(result, "sizes")) > 0;
    return lacks_device ? add_call(w, at, ML_CODE_FACTORY, (ml_tag){"cpu"}, result) : MAPLOC_OK;
}

/* ---- The walk ---- */

static maploc_status enter(walk *w, const ml_json *json) {
    frame parent = w->path.count ? w->path.items[w->path.count - 1] : (frame){.json = json};
    if (!ML_PUSH(&w->path, parent)) return ml_fail_memory(w->error);
    frame *at = &w->path.items[w->path.count - 1];
    at->json = json;
    at->next = at->described = 0;

    ml_program_site site = {.kind = ML_SITE_ARGUMENT};
    if ((has_key(json, "as_device") || has_key(json, "device")) &&
        ml_device_of_json(json, &site.device)) {
        if (at->node) site.traced = at->result;
        if (has_key(json, "device") && !at->node) {
            site.kind = ML_SITE_VALUE;
            site.name = w->path.items[w->path.count - 2 - has_key(parent.json, "meta")].json->key;
        }
        at->next = json->count;
        return add(w, at, json, site);
    }
    if (has_key(json, "as_graph")) at->subgraph = text_of(json, "name");
    const ml_json *values = has_key(json, "graph") ? ml_json_get(json, "tensor_values") : NULL;
    if (ml_json_is(values, ML_JSON_OBJECT)) return enter_graph(w, at, values);
    if (!has_key(parent.json, "nodes") || parent.json->kind != ML_JSON_LIST) return MAPLOC_OK;
    at->node = json;
    at->node_frame = w->path.count - 1;
    return read_node(w, at);
}

static maploc_status walk_from(walk *w, const ml_json *root) {
    ML_TRY(enter(w, root));
    while (w->path.count > 0) {
        frame *last = &w->path.items[w->path.count - 1];
        if (last->next == last->json->count) {
            w->path.count--;
            continue;
        }
        const ml_json *item = &last->json->items[last->next++];
        if (item->kind == ML_JSON_LIST || item->kind == ML_JSON_OBJECT) ML_TRY(enter(w, item));
    }
    return MAPLOC_OK;
}

/* 2.1 lists the names of the inputs, and later versions a spec for each. */
static ml_tag find_home(const walk *w, const ml_json *signature) {
    const ml_json *specs = ml_json_get(signature, "input_specs");
    if (!specs) specs = ml_json_get(signature, "user_inputs");
    ml_tag home = {""};
    for (size_t i = 0; i < ml_json_item_count(specs); i++) {
        const ml_json *spec = ml_json_at(specs, i);
        const char *name = ml_json_string(spec);
        if (!name) name = tensor_name(ml_json_get(ml_json_get(spec, "user_input"), "arg"));
        ml_tag device = device_of(value_named(w, ml_min(w->graphs.count, 1), name));
        if (device.text[0] && (!home.text[0] || strcmp(home.text, "cpu") == 0)) home = device;
    }
    return home;
}

maploc_status ml_programs_add_graph(ml_programs *programs, size_t entry, const ml_json *root,
                                    maploc_error *error) {
    const ml_json *module = ml_json_get(root, "graph_module");
    if (!ml_json_is(ml_json_get(module, "graph"), ML_JSON_OBJECT))
        return ml_fail(error, MAPLOC_ERROR_CORRUPT,
                       "the model \"%.200s\" has no graph; " ML_PT2_AGAIN,
                       programs->package.models.items[programs->package.entries[entry].model].name);
    walk w = {.programs = programs, .entry = entry, .error = error};
    size_t first_site = programs->sites.count;
    maploc_status status = walk_from(&w, root);
    if (status == MAPLOC_OK) status = describe_values(&w, first_site);
    ml_program *model = &programs->models[programs->package.entries[entry].model];
    model->home = find_home(&w, ml_json_get(module, "signature"));
    if (!model->home.text[0])
        model->home = model->off_host.text[0] ? model->off_host : (ml_tag){"cpu"};
    for (size_t i = 0; i < w.graphs.count; i++) ml_table_free(&w.graphs.items[i].names);
    free(w.graphs.items);
    free(w.path.items);
    free(w.makers.items);
    ml_table_free(&w.maker_positions);
    return status;
}
