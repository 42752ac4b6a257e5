#include "check/flow.h"

#include "base/checked.h"

#include <stdlib.h>
#include <string.h>

enum {
    /* What goes forwards from a tensor or a device to a tensor that is on the same device. */
    PLACEMENT = ML_FLOW_PLACED | ML_FLOW_FROM_INPUT,
    MEETINGS = ML_FLOW_MEETS | ML_FLOW_MEETS_AS_SCALAR | ML_FLOW_MEETS_NEARBY | ML_FLOW_ROW_MEETS,
    /* What goes backwards between them: where the later one is needed. */
    DEMANDS = MEETINGS | ML_FLOW_NEEDS_HOST | ML_FLOW_HOST_WEIGHT,
    /* Edges across which a scalar becomes a tensor with dimensions, and the other way round. */
    SHAPES = 1 << 24,
    REDUCES = 1 << 25,
    SELECTS = 1 << 26,

    MOST_NAME_BYTES = 500 /* longer names that start alike are one name */
};

typedef struct ml_flow_edge {
    ml_flow_id from, to;
    uint32_t next_out, next_in;
    unsigned passes;
} edge;

void ml_flow_free(ml_flow *flow) {
    free(flow->nodes.items);
    free(flow->edges.items);
    free(flow->calls.items);
    free(flow->arguments.items);
    free(flow->strings.items);
    ml_table_free(&flow->names);
    ml_arena_free(&flow->keys);
}

/* ---- The graph ---- */

bool ml_flow_allows(ml_flow *flow, size_t count) {
    if (count >= ml_min(flow->most_nodes, UINT32_MAX)) flow->failed = flow->too_large = true;
    return !flow->failed;
}

ml_flow_id ml_flow_add(ml_flow *flow, unsigned facts) {
    flow->failed = !ml_flow_allows(flow, flow->nodes.count) ||
                   !ML_PUSH(&flow->nodes, (ml_flow_node){.facts = facts});
    return flow->failed ? 0 : (ml_flow_id)(flow->nodes.count - 1);
}

typedef struct key {
    ml_flow_id owner;
    char name[MOST_NAME_BYTES];
} key;

/* Gives its length. */
static size_t make_key(ml_flow_id owner, ml_span name, key *made) {
    size_t length = ml_min(name.length, sizeof made->name);
    made->owner = owner;
    memcpy(made->name, name.start, length);
    return sizeof owner + length;
}

ml_flow_id ml_flow_find(const ml_flow *flow, ml_flow_id owner, ml_span name) {
    key wanted;
    size_t length = make_key(owner, name, &wanted);
    size_t found = ml_table_find(&flow->names, &wanted, length);
    return found == ML_NOT_FOUND ? 0 : (ml_flow_id)found;
}

ml_flow_id ml_flow_named(ml_flow *flow, ml_flow_id owner, ml_span name) {
    ml_flow_id id = ml_flow_find(flow, owner, name);
    if (id) return id;
    id = ml_flow_add(flow, 0);
    if (!id) return 0;
    key made;
    size_t length = make_key(owner, name, &made);
    const void *kept = ml_arena_copy(&flow->keys, &made, length);
    flow->failed = !kept || ml_table_add(&flow->names, kept, length, id) == ML_NOT_FOUND;
    flow->nodes.items[id].owner = owner;
    return id;
}

ml_flow_node *ml_flow_at(ml_flow *flow, ml_flow_id id) {
    if (id == 0) flow->nodes.items[0] = (ml_flow_node){0};
    return &flow->nodes.items[id];
}

unsigned ml_flow_facts(const ml_flow *flow, ml_flow_id id) {
    return id ? flow->nodes.items[id].facts : 0;
}

static void tell(ml_flow *flow, ml_flow_id id, unsigned facts) {
    ml_flow_at(flow, id)->facts |= facts;
}

void ml_flow_link(ml_flow *flow, ml_flow_id from, ml_flow_id to, unsigned passes) {
    if (!from || !to || flow->failed) return;
    ml_flow_node *source = ml_flow_at(flow, from), *target = ml_flow_at(flow, to);
    flow->failed = !ml_flow_allows(flow, flow->edges.count) ||
                   !ML_PUSH(&flow->edges, (edge){from, to, source->out, target->in, passes});
    if (!flow->failed) source->out = target->in = (uint32_t)flow->edges.count;
}

/* ---- Operators ---- */

static bool has_bit(unsigned bits, size_t position) {
    return position < 32 && (bits >> position & 1);
}

bool ml_flow_is_factory(const ml_flow_call *call) {
    return call->rule->kind >= ML_OPERATOR_MAKE;
}

/* Whether the argument has to be where the result is. */
static bool takes_part(const ml_flow_call *call, size_t position) {
    return !has_bit(call->rule->anywhere | call->rule->on_host, position);
}

static bool names_device(const ml_flow_value *argument) {
    return ml_span_is(argument->keyword, "device");
}

static void link_device(ml_flow *flow, const ml_flow_call *call, const ml_flow_value *arguments) {
    bool whole = call->count == 1;
    for (size_t i = 0; i < call->count; i++) {
        tell(flow, arguments[i].node, whole ? ML_FLOW_AS_DEVICE : ML_FLOW_OTHER_USE);
        ml_flow_link(flow, arguments[i].node, call->result,
                     DEMANDS | ML_FLOW_UNKNOWN | ML_FLOW_SPELT);
    }
    bool on_host = call->count > 0 && ml_span_is(arguments[0].text, "\"cpu\"");
    ml_flow_at(flow, call->result)->facts =
        ML_FLOW_IS_DEVICE | (on_host ? 0 : ML_FLOW_PLACED) | (whole ? 0 : ML_FLOW_UNKNOWN);
}

/* What the edge from argument `i` to the result lets through; 0 for no edge. */
static unsigned passes_of(const ml_flow_call *call, const ml_flow_value *arguments, size_t i) {
    if (!takes_part(call, i)) return 0;
    switch (call->rule->kind) {
    case ML_OPERATOR_QUERY:
    case ML_OPERATOR_SIZE:
    case ML_OPERATOR_TO_HOST:
    case ML_OPERATOR_TO_GPU: return 0;
    case ML_OPERATOR_LISTWISE: return PLACEMENT | DEMANDS | ML_FLOW_IS_LIST | ML_FLOW_HOLDS_LISTS;
    case ML_OPERATOR_SHAPE:
    case ML_OPERATOR_JOIN: return PLACEMENT | DEMANDS | SHAPES;
    case ML_OPERATOR_REDUCE: return PLACEMENT | DEMANDS | (call->count == 1 ? REDUCES : 0);
    case ML_OPERATOR_SELECT: return PLACEMENT | DEMANDS | SELECTS;
    case ML_OPERATOR_DEVICE_OF: return PLACEMENT | MEETINGS | SHAPES | ML_FLOW_NEEDS_HOST;
    case ML_OPERATOR_MOVE:
        /* Whether the first stays where it is shows only later: see link_unmoved. */
        if (i > 0) return PLACEMENT | DEMANDS;
        for (size_t j = 1; j < call->count; j++)
            if (arguments[j].is_host_device) return 0;
        return PLACEMENT;
    default:
        if (!ml_flow_is_factory(call) || names_device(&arguments[i])) return PLACEMENT | DEMANDS;
        return has_bit(call->rule->followed, i) ? PLACEMENT : 0;
    }
}

static void link_arguments(ml_flow *flow, const ml_flow_call *call,
                           const ml_flow_value *arguments) {
    ml_operator_kind kind = call->rule->kind;
    for (size_t i = 0; i < call->count; i++) {
        ml_flow_id node = arguments[i].node;
        if (kind == ML_OPERATOR_STORE && i + 1 == call->count) {
            ml_flow_link(flow, node, arguments[0].node, ML_FLOW_PASSED | ML_FLOW_INWARDS);
        } else if (kind == ML_OPERATOR_FETCH && i != 1) {
            ml_flow_link(flow, node, call->result, ML_FLOW_ITEM);
        } else {
            tell(flow, node,
                 ML_FLOW_OTHER_USE | (has_bit(call->rule->anywhere, i) ? ML_FLOW_ANYWHERE : 0));
            unsigned passes = passes_of(call, arguments, i);
            if (passes) ml_flow_link(flow, node, call->result, passes);
        }
    }
}

ml_flow_id ml_flow_apply(ml_flow *flow, ml_flow_call call, const ml_flow_value *arguments) {
    ml_operator_kind kind = call.rule->kind;
    call.result = ml_flow_add(flow, kind == ML_OPERATOR_FETCH ? 0 : ML_FLOW_UNKNOWN);
    call.first = flow->arguments.count;
    flow->failed = !ml_flow_allows(flow, call.first + call.count) ||
                   !ML_RESERVE(&flow->arguments, call.count) || !ML_PUSH(&flow->calls, call);
    if (flow->failed) return 0;
    for (size_t i = 0; i < call.count; i++)
        flow->arguments.items[flow->arguments.count++] = arguments[i];

    (kind == ML_OPERATOR_DEVICE ? link_device : link_arguments)(flow, &call, arguments);
    if (kind == ML_OPERATOR_SIZE && (call.count == 1 || !ml_span_is(call.site.text, "torch.size")))
        tell(flow, call.result, ML_FLOW_IS_LIST);
    if (kind == ML_OPERATOR_DEVICE_OF) tell(flow, call.result, ML_FLOW_IS_DEVICE);
    if (kind == ML_OPERATOR_TO_GPU) tell(flow, call.result, ML_FLOW_PLACED);
    return call.result;
}

static const ml_flow_value *argument_of(const ml_flow *flow, const ml_flow_call *call, size_t i) {
    return &flow->arguments.items[call->first + i];
}

static bool argument_has(const ml_flow *flow, const ml_flow_call *call, size_t i, unsigned facts) {
    return ml_flow_facts(flow, argument_of(flow, call, i)->node) & facts;
}

/* torch.to(x, 6) changes only the dtype, so what is asked of its result is asked of x. */
static void link_unmoved(ml_flow *flow, const ml_flow_call *call) {
    for (size_t i = 1; i < call->count; i++)
        if (argument_has(flow, call, i, ML_FLOW_PLACED | ML_FLOW_IS_DEVICE)) return;
    bool shapes = ml_span_starts_with(call->site.text, "torch.new_");
    ml_flow_link(flow, argument_of(flow, call, 0)->node, call->result,
                 DEMANDS | (shapes ? SHAPES : 0));
}

/* The facts of a factory's argument "device", or none. */
static unsigned given_device(const ml_flow *flow, const ml_flow_call *call) {
    for (size_t i = 0; i < call->count; i++)
        if (names_device(argument_of(flow, call, i)))
            return ml_flow_facts(flow, argument_of(flow, call, i)->node);
    return 0;
}

/* Without a device, torch.as_tensor(x) leaves x where it is. */
static void link_followed(ml_flow *flow, const ml_flow_call *call) {
    if (given_device(flow, call) & ML_FLOW_IS_DEVICE) return;
    for (size_t i = 0; i < call->count; i++)
        if (has_bit(call->rule->followed, i))
            ml_flow_link(flow, argument_of(flow, call, i)->node, call->result, DEMANDS);
}

static bool works_in_place(ml_span name) {
    return name.length > 2 && name.start[name.length - 1] == '_' &&
           name.start[name.length - 2] != '_';
}

/* Marks each argument that the call brings together with a placed tensor. */
static void note_meetings(ml_flow *flow, const ml_flow_call *call) {
    bool joins = call->rule->kind == ML_OPERATOR_JOIN;
    size_t placed = 0;
    for (size_t i = 0; i < call->count; i++) placed += argument_has(flow, call, i, ML_FLOW_PLACED);
    /* Indices may be anywhere, but not on a GPU for a tensor on the host. */
    bool any_device = ml_span_is(call->site.text, "torch.copy_") || call->rule->on_host;
    bool compares =
        ml_span_is(call->site.text, "torch.eq") || ml_span_is(call->site.text, "torch.ne");
    for (size_t i = 0; i < call->count && !any_device; i++) {
        if (compares && argument_has(flow, call, i, ML_FLOW_IS_DEVICE)) continue;
        bool is_placed = argument_has(flow, call, i, ML_FLOW_PLACED);
        if (!takes_part(call, i) || placed == (size_t)(is_placed && !joins)) continue;
        bool strict = joins || has_bit(call->rule->no_host_scalar, i) ||
                      (i == 0 && works_in_place(call->site.text));
        tell(flow, argument_of(flow, call, i)->node,
             ML_FLOW_MEETS | ML_FLOW_MEETS_NEARBY | (strict ? ML_FLOW_MEETS_AS_SCALAR : 0));
    }
}

/* As pad_packed_sequence does, to undo the sorting. */
static bool indexes_lengths(const ml_flow *flow, const ml_flow_call *call) {
    return call->count == 2 && ml_span_is(call->site.text, "torch.index") &&
           argument_has(flow, call, 0, ML_FLOW_IS_LENGTHS) &&
           !argument_has(flow, call, 0, ML_FLOW_PLACED);
}

/* What a call asks of its arguments, now that it is known what they are. */
static void note_demands(ml_flow *flow, const ml_flow_call *call) {
    for (size_t i = 0; i < call->count; i++)
        if (has_bit(call->rule->on_host, i))
            tell(flow, argument_of(flow, call, i)->node,
                 ML_FLOW_NEEDS_HOST |
                     (argument_has(flow, call, i, ML_FLOW_FROM_INPUT) ? 0 : ML_FLOW_HOST_WEIGHT));
    if (indexes_lengths(flow, call))
        tell(flow, argument_of(flow, call, 1)->node, ML_FLOW_NEEDS_HOST);
    if (call->rule->followed) {
        link_followed(flow, call);
        if (!(given_device(flow, call) & ML_FLOW_IS_DEVICE)) note_meetings(flow, call);
    }
    switch (call->rule->kind) {
    case ML_OPERATOR_MOVE:
        if (call->count > 0) link_unmoved(flow, call);
        break;
    case ML_OPERATOR_PLAIN:
    case ML_OPERATOR_LISTWISE:
    case ML_OPERATOR_REDUCE:
    case ML_OPERATOR_JOIN: note_meetings(flow, call); break;
    default: break;
    }
}

/* ---- Spreading ---- */

/* What a node's facts become on their way across an edge. */
static unsigned carried(const edge *along, unsigned facts) {
    if ((along->passes & SHAPES) && (facts & (ML_FLOW_MEETS | ML_FLOW_ROW_MEETS)))
        facts |= ML_FLOW_MEETS | ML_FLOW_MEETS_AS_SCALAR;
    if ((along->passes & SELECTS) && (facts & ML_FLOW_MEETS) && !(facts & ML_FLOW_MEETS_AS_SCALAR))
        facts = (facts & ~(unsigned)(ML_FLOW_MEETS | ML_FLOW_MEETS_NEARBY)) | ML_FLOW_ROW_MEETS;
    if ((along->passes & REDUCES) && !(facts & ML_FLOW_MEETS_AS_SCALAR))
        facts &= ~(unsigned)MEETINGS;
    if ((along->passes & ML_FLOW_INWARDS) && (facts & ML_FLOW_IS_LIST))
        facts |= ML_FLOW_HOLDS_LISTS;
    if (along->passes & ML_FLOW_OUTWARDS)
        facts = facts & ML_FLOW_HOLDS_LISTS ? facts | ML_FLOW_IS_LIST
                                            : facts & ~(unsigned)ML_FLOW_IS_LIST;
    return facts & along->passes;
}

/* A node is queued again only when it gains a fact, so at most once for each fact. */
static void spread(ml_flow *flow, bool forwards) {
    unsigned kinds = forwards ? ML_FLOW_FORWARDS : ML_FLOW_BACKWARDS;
    ML_VECTOR(ml_flow_id) waiting = {0};
    for (ml_flow_id id = 1; id < flow->nodes.count && !flow->failed; id++)
        if (ml_flow_facts(flow, id) & kinds) flow->failed = !ML_PUSH(&waiting, id);
    while (waiting.count > 0 && !flow->failed) {
        const ml_flow_node *node = ml_flow_at(flow, waiting.items[--waiting.count]);
        for (uint32_t next = forwards ? node->out : node->in; next && !flow->failed;) {
            const edge *along = &flow->edges.items[next - 1];
            ml_flow_id other = forwards ? along->to : along->from;
            unsigned fresh = carried(along, node->facts) & kinds & ~ml_flow_facts(flow, other);
            tell(flow, other, fresh);
            if (fresh) flow->failed = !ML_PUSH(&waiting, other);
            next = forwards ? along->next_out : along->next_in;
        }
    }
    free(waiting.items);
}

void ml_flow_solve(ml_flow *flow) {
    for (ml_flow_id id = 1; id < flow->nodes.count; id++) {
        const ml_flow_node *node = ml_flow_at(flow, id);
        if (!ml_flow_at(flow, node->owner)->is_called) tell(flow, id, node->facts_if_entry);
    }
    spread(flow, true);
    for (size_t i = 0; i < flow->calls.count; i++) note_demands(flow, &flow->calls.items[i]);
    spread(flow, false);
}

/* ---- Answers ---- */

static bool is_list_of(const ml_flow_value *value, size_t length) {
    return value->is_list && value->length == length;
}

static bool makes_row(const ml_flow *flow, const ml_flow_call *call) {
    if (call->count == 0) return false;
    const ml_flow_value *first = argument_of(flow, call, 0);
    if (call->rule->kind == ML_OPERATOR_MAKE_OF_DATA) return first->is_list && !first->is_nested;
    if (call->rule->kind == ML_OPERATOR_MAKE_SHAPED) return is_list_of(first, 1);
    return call->rule->kind == ML_OPERATOR_MAKE_ROW;
}

bool ml_flow_makes_scalar(const ml_flow *flow, const ml_flow_call *call) {
    if (call->count == 0) return false;
    if (call->rule->kind == ML_OPERATOR_MAKE_OF_DATA)
        return !argument_has(flow, call, 0, ML_FLOW_IS_LIST);
    if (call->rule->kind == ML_OPERATOR_MAKE_SHAPED)
        return is_list_of(argument_of(flow, call, 0), 0);
    /* torch.randint(0, 9, []) */
    for (size_t i = 0; i < call->count; i++)
        if (is_list_of(argument_of(flow, call, i), 0)) return true;
    return false;
}

bool ml_flow_clashes(const ml_flow *flow, const ml_flow_call *call, bool is_scalar) {
    unsigned facts = ml_flow_facts(flow, call->result);
    if (is_scalar) return facts & ML_FLOW_MEETS_AS_SCALAR;
    return (facts & ML_FLOW_MEETS) || ((facts & ML_FLOW_ROW_MEETS) && !makes_row(flow, call));
}

bool ml_flow_lacks_device(const ml_flow *flow, const ml_flow_call *call) {
    if (!ml_flow_is_factory(call)) return false;
    unsigned device = given_device(flow, call);
    if ((device & (ML_FLOW_IS_DEVICE | ML_FLOW_PLACED)) && !(device & ML_FLOW_IS_NONE))
        return false;
    for (size_t i = 0; i < call->count; i++)
        if (has_bit(call->rule->followed, i) && argument_has(flow, call, i, ML_FLOW_PLACED))
            return false;
    return ml_flow_clashes(flow, call, ml_flow_makes_scalar(flow, call));
}

bool ml_flow_wants_host_input(const ml_flow *flow, const ml_flow_call *call) {
    for (size_t i = 0; i < call->count; i++)
        if (has_bit(call->rule->on_host, i) && argument_has(flow, call, i, ML_FLOW_FROM_INPUT))
            return true;
    return false;
}
