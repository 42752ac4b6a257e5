/* A pickle is a program for a stack machine with a memo. MARK opens a group on the stack, which a
 * later opcode takes whole; nothing reaches below the newest mark until then. */
#include "base/checked.h"
#include "base/table.h"
#include "pickle/literal.h"
#include "pickle/packed.h"

#include <stdlib.h>

typedef struct machine {
    ml_graph *graph;
    maploc_error *error;
    ml_pickle_input *input;
    ml_opcode opcode;
    bool lasting; /* the input's bytes outlive the graph */

    ML_VECTOR(ml_node *) stack;
    ML_VECTOR(ml_opcode_span) origins; /* of the stack's items, when tracing */
    ML_VECTOR(size_t) marks;
    size_t floor; /* the newest mark */

    /* Python numbers its memo from 0 on. An index far beyond the rest goes through a table, so that
     * a file cannot make the array huge. */
    ML_VECTOR(ml_node *) memo;
    ML_VECTOR(ml_node *) far_memo;
    ml_table far_indices;
    size_t memo_count;
} machine;

static maploc_status damaged(machine *m, const char *why) {
    return ml_fail_opcode(m->error, &m->opcode, why);
}

static inline maploc_status spend(machine *m, uint64_t values) {
    bool enough = values <= m->graph->values_left;
    m->graph->values_left = enough ? m->graph->values_left - values : 0;
    return enough ? MAPLOC_OK
                  : ml_fail(m->error, MAPLOC_ERROR_LIMIT, "the pickle has too many values");
}

/* Takes NULL for a node that could not be allocated. */
static inline maploc_status push(machine *m, ml_node *node) {
    ML_TRY(spend(m, 1));
    if (m->graph->trace) {
        m->origins.count = m->stack.count;
        if (!ML_PUSH(&m->origins, (ml_opcode_span){m->opcode.start, m->opcode.end}))
            return ml_fail_memory(m->error);
    }
    return node && ML_PUSH(&m->stack, node) ? MAPLOC_OK : ml_fail_memory(m->error);
}

static inline maploc_status require(machine *m, size_t count) {
    return m->stack.count - m->floor >= count ? MAPLOC_OK : damaged(m, "the stack is empty");
}

static ml_node *top(const machine *m) {
    return m->stack.items[m->stack.count - 1];
}

/* The items stay readable until the next push. */
static ml_node **drop(machine *m, size_t count) {
    m->stack.count -= count;
    return m->stack.items + m->stack.count;
}

static maploc_status open_mark(machine *m) {
    ML_TRY(spend(m, 1));
    if (!ML_PUSH(&m->marks, m->floor)) return ml_fail_memory(m->error);
    const ml_node *below = m->stack.count > m->floor ? top(m) : NULL;
    m->floor = m->stack.count;
    if (!m->graph->pack || !below || (below->kind != ML_NODE_LIST && below->kind != ML_NODE_CALL))
        return MAPLOC_OK;
    ml_node *packed;
    ML_TRY(ml_pack_batch(m->graph, m->input, &packed, m->error));
    if (!packed) return MAPLOC_OK;
    ML_TRY(spend(m, packed->count - 1));
    return push(m, packed);
}

/* Leaves the group's `count` items on the stack. */
static maploc_status close_mark(machine *m, size_t *count) {
    if (m->marks.count == 0) return damaged(m, "there is no mark");
    *count = m->stack.count - m->floor;
    m->floor = m->marks.items[--m->marks.count];
    return *count <= UINT32_MAX ? MAPLOC_OK : damaged(m, "too many items");
}

static maploc_status pop(machine *m, bool group) {
    size_t count = 1;
    if (group || m->stack.count == m->floor) ML_TRY(close_mark(m, &count));
    drop(m, count);
    return MAPLOC_OK;
}

/* ---- The memo ---- */

static maploc_status memo_index(machine *m, int64_t *index) {
    *index = m->opcode.number;
    return m->opcode.data ? ml_literal_index(&m->opcode, index, m->error) : MAPLOC_OK;
}

static maploc_status put_far(machine *m, int64_t index) {
    int64_t *key = ml_arena_copy(&m->graph->arena, &index, sizeof index);
    if (!key || !ML_RESERVE(&m->far_memo, 1)) return ml_fail_memory(m->error);
    size_t slot = ml_table_add(&m->far_indices, key, sizeof *key, m->far_memo.count);
    if (slot == ML_NOT_FOUND) return ml_fail_memory(m->error);
    m->far_memo.count += slot == m->far_memo.count;
    m->far_memo.items[slot] = top(m);
    return MAPLOC_OK;
}

static maploc_status put(machine *m) {
    int64_t given = (int64_t)m->memo_count;
    if (m->opcode.code != ML_OP_MEMOIZE) ML_TRY(memo_index(m, &given));
    ML_TRY(require(m, 1));
    ML_TRY(spend(m, 1));
    size_t index = (size_t)given;
    if (index >= 2 * m->memo_count + 256) {
        size_t before = m->far_memo.count;
        ML_TRY(put_far(m, given));
        m->memo_count += m->far_memo.count - before;
        return MAPLOC_OK;
    }
    while (m->memo.count <= index)
        if (!ML_PUSH(&m->memo, NULL)) return ml_fail_memory(m->error);
    m->memo_count += !m->memo.items[index];
    m->memo.items[index] = top(m);
    return MAPLOC_OK;
}

static maploc_status get(machine *m) {
    int64_t index;
    ML_TRY(memo_index(m, &index));
    if ((size_t)index < m->memo.count && m->memo.items[index]) return push(m, m->memo.items[index]);
    size_t slot = ml_table_find(&m->far_indices, &index, sizeof index);
    if (slot >= m->far_memo.count) return damaged(m, "the memo has no such item");
    return push(m, m->far_memo.items[slot]);
}

/* ---- Containers ---- */

/* Takes its items from the stack. They lie right behind the node, and their origins behind them. */
static ml_node *take_container(machine *m, ml_node_kind kind, size_t count) {
    size_t origin_bytes = m->graph->trace ? count * sizeof(ml_opcode_span) : 0;
    size_t item_bytes = count * sizeof(ml_node *);
    ml_node *node = ml_node_new(m->graph, kind, item_bytes + origin_bytes);
    if (!node || count == 0) return node;
    node->items = (ml_node **)(node + 1);
    node->count = (uint32_t)count;
    node->capacity = count;
    memcpy(node->items, drop(m, count), item_bytes);
    if (origin_bytes) memcpy(node->items + count, m->origins.items + m->stack.count, origin_bytes);
    return node;
}

static maploc_status container(machine *m, ml_node_kind kind, size_t count) {
    ML_TRY(require(m, count));
    if (kind == ML_NODE_DICT && count % 2) return damaged(m, "a key has no value");
    if (kind != ML_NODE_TUPLE || count > 0) return push(m, take_container(m, kind, count));
    ml_node **empty = &m->graph->empty_tuple;
    if (!*empty) *empty = take_container(m, kind, 0);
    return push(m, *empty);
}

static maploc_status marked_container(machine *m, ml_node_kind kind) {
    size_t count;
    ML_TRY(close_mark(m, &count));
    return container(m, kind, count);
}

static maploc_status more_of(machine *m, ml_node *call, ml_call_more **more) {
    if (!call->more) call->more = ML_NEW(&m->graph->arena, ml_call_more, 1);
    *more = call->more;
    return *more ? MAPLOC_OK : ml_fail_memory(m->error);
}

/* The container that items go to: the node itself, or a call's elements or entries. */
static maploc_status receiver(machine *m, ml_node *node, ml_node_kind kind, ml_node **found) {
    *found = node;
    if (node->kind == kind) return MAPLOC_OK;
    if (node->kind != ML_NODE_CALL) return damaged(m, "items are added to what cannot take them");
    ml_call_more *more;
    ML_TRY(more_of(m, node, &more));
    ml_node **slot = kind == ML_NODE_DICT ? &more->entries : &more->elements;
    if (!*slot) *slot = take_container(m, kind == ML_NODE_DICT ? kind : ML_NODE_LIST, 0);
    *found = *slot;
    return *found ? MAPLOC_OK : ml_fail_memory(m->error);
}

/* For items that were just dropped from the stack. */
static maploc_status trace_added(machine *m, ml_node *node, size_t count) {
    ml_node *const *items = m->stack.items + m->stack.count;
    size_t keyed = node->kind == ML_NODE_DICT;
    for (size_t i = keyed; i < count; i += 1 + keyed) {
        ml_added_string added = {node, keyed ? items[i - 1] : NULL, items[i],
                                 m->origins.items[m->stack.count + i].start};
        if (ml_node_is_string(items[i]) && !ML_PUSH(&m->graph->added_strings, added))
            return ml_fail_memory(m->error);
    }
    return MAPLOC_OK;
}

static maploc_status add_items(machine *m, ml_node_kind kind, size_t count) {
    ML_TRY(require(m, count + 1));
    if (kind == ML_NODE_DICT && count % 2) return damaged(m, "a key has no value");
    ml_node *node, **items = drop(m, count);
    ML_TRY(receiver(m, top(m), kind, &node));
    if (m->graph->trace) ML_TRY(trace_added(m, node, count));
    size_t total = node->count + count;
    if (total > UINT32_MAX) return damaged(m, "too many items");
    if (total > node->capacity) {
        node->capacity = ml_max(total, 2 * node->capacity);
        ml_node **grown = ML_NEW(&m->graph->arena, ml_node *, node->capacity);
        if (!grown) return ml_fail_memory(m->error);
        if (node->count) memcpy(grown, node->items, node->count * sizeof *grown);
        node->items = grown;
    }
    if (count) memcpy(node->items + node->count, items, count * sizeof *items);
    node->count = (uint32_t)total;
    return MAPLOC_OK;
}

static maploc_status add_marked_items(machine *m, ml_node_kind kind) {
    size_t count;
    ML_TRY(close_mark(m, &count));
    return add_items(m, kind, count);
}

/* ---- Calls ---- */

static maploc_status note_event(machine *m, ml_node *node) {
    if (!node || !ML_PUSH(&m->graph->events, node)) return ml_fail_memory(m->error);
    node->count++;
    return MAPLOC_OK;
}

static maploc_status push_call(machine *m, ml_node *callable, ml_node *arguments) {
    if (!arguments) return ml_fail_memory(m->error);
    if (arguments->kind != ML_NODE_TUPLE) return damaged(m, "a call's arguments are no tuple");
    ml_node *node = ml_node_new(m->graph, ML_NODE_CALL, 0);
    ML_TRY(note_event(m, node));
    node->callable = callable;
    node->arguments = arguments;
    node->variant = m->opcode.code == ML_OP_NEWOBJ || m->opcode.code == ML_OP_NEWOBJ_EX;
    return push(m, node);
}

static maploc_status reduce(machine *m) {
    ML_TRY(require(m, 2));
    ml_node **items = drop(m, 2);
    return push_call(m, items[0], items[1]);
}

static maploc_status reduce_with_keywords(machine *m) {
    ML_TRY(require(m, 3));
    ml_node *keywords = *drop(m, 1);
    if (keywords->kind != ML_NODE_DICT) return damaged(m, "a call's keywords are no dict");
    ML_TRY(reduce(m));
    ml_call_more *more;
    ML_TRY(more_of(m, top(m), &more));
    more->keywords = keywords;
    return MAPLOC_OK;
}

/* TorchScript writes a member of an enum as a call of its class on a bare number or string. */
static maploc_status reduce_or_enum(machine *m) {
    ML_TRY(require(m, 2));
    const ml_node *value = top(m);
    if (value->kind == ML_NODE_INT || value->kind == ML_NODE_FLOAT || value->kind == ML_NODE_STRING)
        ML_TRY(container(m, ML_NODE_TUPLE, 1));
    return reduce(m);
}

/* Python 2's classic instances. INST names the class, and OBJ has it first in the group. */
static maploc_status instance(machine *m) {
    size_t count;
    ML_TRY(close_mark(m, &count));
    if (m->opcode.code == ML_OP_OBJ) {
        if (count == 0) return damaged(m, "an instance has no class");
        ml_node *arguments = take_container(m, ML_NODE_TUPLE, count - 1);
        return push_call(m, *drop(m, 1), arguments);
    }
    ml_node *callable;
    ML_TRY(ml_literal(m->graph, &m->opcode, m->lasting, &callable, m->error));
    return push_call(m, callable, take_container(m, ML_NODE_TUPLE, count));
}

static maploc_status build(machine *m) {
    ML_TRY(require(m, 2));
    ml_node *state = *drop(m, 1), *node = top(m);
    if (node->kind != ML_NODE_CALL) return damaged(m, "a state is given to what is no object");
    ml_call_more *more;
    ML_TRY(more_of(m, node, &more));
    more->state = state;
    return note_event(m, node);
}

static maploc_status stack_global(machine *m) {
    ML_TRY(require(m, 2));
    ml_node **items = drop(m, 2), *module = items[0], *name = items[1];
    if (!ml_node_is_string(module) || !ml_node_is_string(name))
        return damaged(m, "a global's name is no string");
    ML_TRY(spend(m, (module->length + name->length) / 32)); /* the memo can repeat long names */
    return push(
        m, ml_literal_global(m->graph, module->text, module->length, name->text, name->length));
}

static maploc_status literal(machine *m) {
    ml_node *node;
    ML_TRY(ml_literal(m->graph, &m->opcode, m->lasting, &node, m->error));
    return push(m, node);
}

/* Takes the status of the opcode that pushed the node. */
static maploc_status as_variant(machine *m, maploc_status status) {
    if (status == MAPLOC_OK) top(m)->variant = true;
    return status;
}

static maploc_status persistent(machine *m) {
    if (m->opcode.code == ML_OP_PERSID) ML_TRY(literal(m));
    ML_TRY(require(m, 1));
    ml_node *node = ml_node_new(m->graph, ML_NODE_PERSISTENT, 0);
    ML_TRY(note_event(m, node));
    node->id = *drop(m, 1);
    return push(m, node);
}

static maploc_status check_protocol(machine *m) {
    if (m->opcode.number <= 5) return MAPLOC_OK;
    return ml_fail(m->error, MAPLOC_ERROR_UNSUPPORTED,
                   "pickle protocol %d is unknown; save with pickle_protocol=5 or less",
                   (int)m->opcode.number);
}

static maploc_status step(machine *m) {
    switch (m->opcode.code) {
    case ML_OP_PROTO: return check_protocol(m);
    case ML_OP_FRAME: return MAPLOC_OK;
    case ML_OP_STOP:
    case ML_OP_READONLY_BUFFER: return require(m, 1);
    case ML_OP_MARK: return open_mark(m);
    case ML_OP_POP: return pop(m, false);
    case ML_OP_POP_MARK: return pop(m, true);
    case ML_OP_DUP: ML_TRY(require(m, 1)); return push(m, top(m));
    case ML_OP_PUT:
    case ML_OP_BINPUT:
    case ML_OP_LONG_BINPUT:
    case ML_OP_MEMOIZE: return put(m);
    case ML_OP_GET:
    case ML_OP_BINGET:
    case ML_OP_LONG_BINGET: return get(m);
    case ML_OP_EMPTY_TUPLE: return container(m, ML_NODE_TUPLE, 0);
    case ML_OP_TUPLE1: return container(m, ML_NODE_TUPLE, 1);
    case ML_OP_TUPLE2: return container(m, ML_NODE_TUPLE, 2);
    case ML_OP_TUPLE3: return container(m, ML_NODE_TUPLE, 3);
    case ML_OP_EMPTY_LIST: return container(m, ML_NODE_LIST, 0);
    case ML_OP_EMPTY_DICT: return container(m, ML_NODE_DICT, 0);
    case ML_OP_EMPTY_SET: return container(m, ML_NODE_SET, 0);
    case ML_OP_TUPLE: return marked_container(m, ML_NODE_TUPLE);
    case ML_OP_LIST: return marked_container(m, ML_NODE_LIST);
    case ML_OP_DICT: return marked_container(m, ML_NODE_DICT);
    case ML_OP_FROZENSET: return as_variant(m, marked_container(m, ML_NODE_SET));
    case ML_OP_BYTEARRAY8: return as_variant(m, literal(m));
    case ML_OP_APPEND: return add_items(m, ML_NODE_LIST, 1);
    case ML_OP_SETITEM: return add_items(m, ML_NODE_DICT, 2);
    case ML_OP_APPENDS: return add_marked_items(m, ML_NODE_LIST);
    case ML_OP_SETITEMS: return add_marked_items(m, ML_NODE_DICT);
    case ML_OP_ADDITEMS: return add_marked_items(m, ML_NODE_SET);
    case ML_OP_REDUCE: return reduce_or_enum(m);
    case ML_OP_NEWOBJ: return reduce(m);
    case ML_OP_NEWOBJ_EX: return reduce_with_keywords(m);
    case ML_OP_INST:
    case ML_OP_OBJ: return instance(m);
    case ML_OP_BUILD: return build(m);
    case ML_OP_STACK_GLOBAL: return stack_global(m);
    case ML_OP_PERSID:
    case ML_OP_BINPERSID: return persistent(m);
    case ML_OP_NEXT_BUFFER:
        return ml_fail(m->error, MAPLOC_ERROR_UNSUPPORTED,
                       "the pickle's buffers were kept out of band, so they are not in the file; "
                       "save it without a buffer_callback");
    default: return literal(m);
    }
}

static maploc_status run(machine *m) {
    if (!ML_RESERVE(&m->stack, 32)) return ml_fail_memory(m->error);
    do {
        ML_TRY(ml_opcode_next(m->input, &m->opcode, m->error));
        ML_TRY(step(m));
    } while (m->opcode.code != ML_OP_STOP);
    return MAPLOC_OK;
}

maploc_status ml_pickle_load(ml_graph *graph, ml_pickle_input *input, ml_node **root,
                             maploc_error *error) {
    machine m = {.graph = graph, .error = error, .input = input, .lasting = !input->read};
    maploc_status status = run(&m);
    *root = status == MAPLOC_OK ? top(&m) : NULL;
    if (status != MAPLOC_OK && error->position < 0) error->position = (int64_t)m.opcode.start;
    free(m.stack.items);
    free(m.origins.items);
    free(m.marks.items);
    free(m.memo.items);
    free(m.far_memo.items);
    ml_table_free(&m.far_indices);
    return status;
}

void ml_graph_free(ml_graph *graph) {
    free(graph->events.items);
    free(graph->added_strings.items);
    ml_arena_free(&graph->arena);
}
