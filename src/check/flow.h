/* Where the values of a TorchScript program come from and go to, without running it.
 *
 * Each variable, attribute, parameter and result is a node, and an edge says that one value becomes
 * another or part of it. Facts spread along the edges: what a value is goes forwards, and what is
 * done with it goes backwards. In
 *
 *   where = self.where
 *   y = torch.add(x, torch.ones([3]))
 *   z = torch.to(y, torch.device(where))
 *
 * the fact ML_FLOW_PLACED goes from the input x to the addition, which sends ML_FLOW_MEETS back to
 * torch.ones; ML_FLOW_AS_DEVICE goes back from torch.device to the attribute "where".
 *
 * A tensor is "placed" if it is wherever the model's inputs or weights are, and two tensors "meet"
 * if one operator takes both, so that they must be on one device.
 *
 * Every branch counts, all calls of a function share its nodes, and a container is one node with
 * all that it holds. So a fact says what may happen. Time and memory are in line with the code. */
#ifndef ML_CHECK_FLOW_H
#define ML_CHECK_FLOW_H

#include "base/arena.h"
#include "base/table.h"
#include "base/vector.h"
#include "check/operators.h"

enum {
    /* Forwards. */
    ML_FLOW_PLACED = 1 << 0, /* a tensor or device that follows the inputs or the weights */
    ML_FLOW_FROM_INPUT = 1 << 1,
    ML_FLOW_IS_DEVICE = 1 << 2,
    ML_FLOW_IS_LIST = 1 << 3,
    ML_FLOW_UNKNOWN = 1 << 4, /* computed or given at run time, and not spelt out in the file */
    ML_FLOW_SPELT = 1 << 5,   /* a string in the code, or a saved attribute */
    ML_FLOW_HOLDS_LISTS = 1 << 6,
    ML_FLOW_IS_NONE = 1 << 7,
    ML_FLOW_IS_LENGTHS = 1 << 8, /* of a packed sequence, which PyTorch gives on the host */
    ML_FLOW_FORWARDS = (1 << 9) - 1,

    /* Backwards. */
    ML_FLOW_AS_DEVICE = 1 << 9,  /* a string that is given to torch.device */
    ML_FLOW_OTHER_USE = 1 << 10, /* it is given to anything else */
    ML_FLOW_MEETS = 1 << 11,     /* it must be where a placed tensor is, unless it is a scalar */
    ML_FLOW_MEETS_AS_SCALAR = 1 << 12, /* it must be there even if it is a scalar */
    ML_FLOW_MEETS_NEARBY = 1 << 13,    /* it meets with no call, attribute or container between */
    ML_FLOW_NEEDS_HOST = 1 << 14,
    ML_FLOW_HOST_WEIGHT = 1 << 15, /* needs the host, and no input has a part in that value */
    ML_FLOW_ANYWHERE = 1 << 16,    /* it serves where any device will do, as an index does */
    ML_FLOW_ROW_MEETS = 1 << 17,   /* one of its rows meets, and a row may be a scalar */
    ML_FLOW_BACKWARDS = (1 << 18) - 1 - ML_FLOW_FORWARDS,

    /* What an edge lets through: for an assignment, for a value that is passed to or from a
     * function or an attribute, and for one that enters or leaves a container. */
    ML_FLOW_SAME = ML_FLOW_FORWARDS | ML_FLOW_BACKWARDS,
    ML_FLOW_PASSED = ML_FLOW_SAME & ~ML_FLOW_MEETS_NEARBY,
    ML_FLOW_INWARDS = 1 << 20,  /* into a container, which then holds lists if this is one */
    ML_FLOW_OUTWARDS = 1 << 21, /* out of a container: a list only if that holds lists */
    ML_FLOW_ITEM = ML_FLOW_PASSED | ML_FLOW_OUTWARDS
};

/* Node 0 stands for every value that does not matter, such as a number. It has no facts. */
typedef uint32_t ml_flow_id;

typedef struct ml_flow_node {
    unsigned facts;
    unsigned facts_if_entry; /* those that it gets if no code calls the function `owner` */
    bool is_function, is_called;
    ml_flow_id owner;
    ml_flow_id type;         /* the class of an object, or the function that a value is */
    ml_flow_id saved;        /* of a class: the same under the name that its saved objects have */
    uint32_t out, in;        /* its latest edges, counted from 1 */
    const ml_operator *rule; /* of a function that counts as an operator */
} ml_flow_node;

typedef struct ml_flow_value {
    ml_flow_id node;
    ml_span text;            /* its first token */
    ml_span keyword;         /* of an argument that has one */
    bool is_list, is_nested; /* spelt out as [...], and with such a list in it */
    uint32_t length;         /* of that list */
    bool is_host_device;     /* torch.device("cpu") */
    bool is_method;          /* it was reached as x.name, so a call passes x as self */
    bool has_host_second;    /* the result of an ML_OPERATOR_PACKING */
} ml_flow_value;

typedef struct ml_flow_call {
    const ml_operator *rule;
    ml_flow_id result;
    size_t first, count; /* in `arguments` */
    size_t file;
    ml_code_site site; /* its `text` is the operator's name */
} ml_flow_call;

/* A string that spells a device. */
typedef struct ml_flow_string {
    ml_flow_id node;
    size_t file;
    ml_code_site site;
} ml_flow_string;

/* Zero it, then set `most_nodes`. Once `failed` is set, nothing has an effect. */
typedef struct ml_flow {
    uint64_t most_nodes;
    bool failed, too_large; /* out of memory, or else of nodes */
    ML_VECTOR(ml_flow_node) nodes;
    ML_VECTOR(struct ml_flow_edge) edges;
    ML_VECTOR(ml_flow_call) calls;
    ML_VECTOR(ml_flow_value) arguments;
    ML_VECTOR(ml_flow_string) strings;
    ml_table names;
    ml_arena keys;
} ml_flow;

void ml_flow_free(ml_flow *flow);

/* ---- flow_reader.c ---- */

/* Borrows the code of the module `module`, such as "__torch__.nets". Every file is read twice:
 * first each for its declarations, then each with `bodies`. Any bytes will do. */
void ml_flow_read(ml_flow *flow, size_t file, const char *module, ml_span code, bool bodies);

/* ---- flow.c ---- */

/* Fails the flow if `count` of anything is too many; false once it has failed. */
bool ml_flow_allows(ml_flow *flow, size_t count);

ml_flow_id ml_flow_add(ml_flow *flow, unsigned facts);

/* The node of that name within a class or function, or within 0; it is added if it is new. */
ml_flow_id ml_flow_named(ml_flow *flow, ml_flow_id owner, ml_span name);

/* The same, but 0 if there is none. */
ml_flow_id ml_flow_find(const ml_flow *flow, ml_flow_id owner, ml_span name);

/* Valid until a node is added. What is written to node 0 is forgotten. */
ml_flow_node *ml_flow_at(ml_flow *flow, ml_flow_id id);
unsigned ml_flow_facts(const ml_flow *flow, ml_flow_id id);

void ml_flow_link(ml_flow *flow, ml_flow_id from, ml_flow_id to, unsigned passes);

/* Notes a call of an operator, and gives its result. */
ml_flow_id ml_flow_apply(ml_flow *flow, ml_flow_call call, const ml_flow_value *arguments);

/* Spreads the facts, once all code is read. */
void ml_flow_solve(ml_flow *flow);

/* Whether a factory's tensor is on the host for want of a device, and meets one that is not. */
bool ml_flow_lacks_device(const ml_flow *flow, const ml_flow_call *call);

/* Whether the call makes a tensor from nothing, and if so, whether that has no dimensions. */
bool ml_flow_is_factory(const ml_flow_call *call);
bool ml_flow_makes_scalar(const ml_flow *flow, const ml_flow_call *call);

/* Whether the call's result, left on the host, would meet a placed tensor and fail. */
bool ml_flow_clashes(const ml_flow *flow, const ml_flow_call *call, bool is_scalar);

/* Whether an argument that must be on the host comes from an input. */
bool ml_flow_wants_host_input(const ml_flow *flow, const ml_flow_call *call);

#endif
