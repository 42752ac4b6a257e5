/* What the expressions of TorchScript mean in the graph of flow.h: the nodes that a name, a
 * container or a call stands for, and the edges between them. flow_reader.c knows the syntax. */
#ifndef ML_CHECK_FLOW_VALUES_H
#define ML_CHECK_FLOW_VALUES_H

#include "check/flow.h"

/* The name of every class and function in an archive starts with this. */
#define ML_SCRIPT_ROOT "__torch__."

/* What an edge lets through between a call whose method is not known and those of that name. */
#define ML_FLOW_ANY_METHOD (ML_FLOW_MEETS | ML_FLOW_MEETS_AS_SCALAR | ML_FLOW_ROW_MEETS)

/* Each of these four gives a node, which it adds if it is new. A method's `self` is parameter 0. */
ml_flow_id ml_flow_parameter(ml_flow *flow, ml_flow_id function, size_t position);
ml_flow_id ml_flow_result_of(ml_flow *flow, ml_flow_id function);

/* Stands for the results of all methods of that name, since a call through an interface may reach
 * any of them. */
ml_flow_id ml_flow_any_result_of(ml_flow *flow, ml_span method);

/* An attribute or a method. An attribute starts as the value that was saved for it. */
ml_flow_id ml_flow_member(ml_flow *flow, ml_flow_id class, ml_span name);

/* Turns the value x into x.name. */
void ml_flow_take_attribute(ml_flow *flow, ml_flow_value *value, ml_span name);

/* A word in the body of `function`, such as self.fc.weight, CONSTANTS.c0 or None. */
ml_flow_value ml_flow_value_of_word(ml_flow *flow, ml_flow_id function, ml_span word);

/* For one word of an annotation, such as Tensor. */
unsigned ml_flow_facts_of_type(ml_span word);

/* A new container that has these facts and holds the items. */
ml_flow_id ml_flow_gather(ml_flow *flow, const ml_flow_value *items, size_t count, unsigned facts);

/* container[indices] */
ml_flow_value ml_flow_value_of_item(ml_flow *flow, ml_flow_value container,
                                    const ml_flow_value *indices, size_t count);

/* called(arguments), for a function, a class or an operator. `made` has its count, file and site.
 */
ml_flow_value ml_flow_value_of_call(ml_flow *flow, const ml_flow_value *called, ml_flow_call made,
                                    const ml_flow_value *arguments);

#endif
