#include "check/flow_values.h"

#include <stdio.h>
#include <string.h>

/* ---- Names ---- */

ml_flow_id ml_flow_parameter(ml_flow *flow, ml_flow_id function, size_t position) {
    char name[24]; /* no variable has such a name */
    snprintf(name, sizeof name, "#%zu", position);
    return ml_flow_named(flow, function, ml_span_of(name));
}

ml_flow_id ml_flow_result_of(ml_flow *flow, ml_flow_id function) {
    return ml_flow_named(flow, function, ml_span_of("return"));
}

ml_flow_id ml_flow_any_result_of(ml_flow *flow, ml_span method) {
    return ml_flow_named(flow, ml_flow_result_of(flow, 0), method);
}

ml_flow_id ml_flow_member(ml_flow *flow, ml_flow_id class, ml_span name) {
    ml_flow_id id = ml_flow_find(flow, class, name), saved = ml_flow_at(flow, class)->saved;
    if (id) return id;
    id = ml_flow_named(flow, class, name);
    ml_flow_at(flow, id)->facts |= ML_FLOW_SPELT;
    if (saved) ml_flow_link(flow, ml_flow_named(flow, saved, name), id, ML_FLOW_PASSED);
    return id;
}

/* Where the code does not tell, a value may be anything. */
static ml_flow_id anything(ml_flow *flow) {
    return ml_flow_add(flow, ML_FLOW_PLACED | ML_FLOW_IS_DEVICE | ML_FLOW_UNKNOWN);
}

void ml_flow_take_attribute(ml_flow *flow, ml_flow_value *value, ml_span name) {
    ml_flow_id class = ml_flow_at(flow, value->node)->type;
    value->node = class ? ml_flow_member(flow, class, name) : anything(flow);
    value->is_method = true;
}

ml_flow_value ml_flow_value_of_word(ml_flow *flow, ml_flow_id function, ml_span word) {
    ml_flow_value value = {.text = word};
    if (ml_span_starts_with(word, ML_SCRIPT_ROOT)) {
        value.node = ml_flow_named(flow, 0, word);
        ml_flow_at(flow, value.node)->type = value.node;
        return value;
    }
    if (ml_span_starts_with(word, "CONSTANTS.")) {
        value.node = ml_flow_named(flow, 0, word);
        ml_flow_at(flow, value.node)->facts |= ML_FLOW_PLACED;
        return value;
    }
    ml_span rest = word, first = ml_span_take_step(&rest);
    bool is_operator = rest.length && (ml_span_is(first, "torch") || ml_span_is(first, "ops"));
    bool is_number = *word.start >= '0' && *word.start <= '9';
    if (is_operator || is_number) return value;
    if (ml_span_is(word, "None")) {
        value.node = ml_flow_named(flow, 0, word);
        ml_flow_at(flow, value.node)->facts |= ML_FLOW_IS_NONE;
        return value;
    }
    value.node = ml_flow_named(flow, function, first);
    while (rest.length) ml_flow_take_attribute(flow, &value, ml_span_take_step(&rest));
    return value;
}

unsigned ml_flow_facts_of_type(ml_span word) {
    if (ml_span_is(word, "Tensor")) return ML_FLOW_PLACED;
    if (ml_span_is(word, "Device")) return ML_FLOW_PLACED | ML_FLOW_IS_DEVICE;
    return ml_span_is(word, "List") ? ML_FLOW_IS_LIST : 0;
}

/* ---- Containers ---- */

ml_flow_id ml_flow_gather(ml_flow *flow, const ml_flow_value *items, size_t count, unsigned facts) {
    ml_flow_id whole = ml_flow_add(flow, facts);
    for (size_t i = 0; i < count; i++) {
        /* Facts about a tuple's items are not told apart, but those of a list's are the same. */
        ml_flow_link(flow, items[i].node, whole,
                     ML_FLOW_INWARDS | (facts & ML_FLOW_IS_LIST ? ML_FLOW_SAME : ML_FLOW_PASSED));
        if (ml_flow_at(flow, items[i].node)->type)
            ml_flow_at(flow, whole)->type = ml_flow_at(flow, items[i].node)->type;
    }
    return whole;
}

ml_flow_value ml_flow_value_of_item(ml_flow *flow, ml_flow_value container,
                                    const ml_flow_value *indices, size_t count) {
    ml_flow_value item = {ml_flow_add(flow, 0), .text = container.text};
    ml_flow_link(flow, container.node, item.node, ML_FLOW_ITEM);
    ml_flow_at(flow, item.node)->type = ml_flow_at(flow, container.node)->type;
    for (size_t i = 0; i < count; i++) {
        /* The index may be a type, as in Optional[__torch__.Net]. */
        ml_flow_node *index = ml_flow_at(flow, indices[i].node);
        index->facts |= ML_FLOW_OTHER_USE;
        if (indices[i].node && index->type) ml_flow_at(flow, item.node)->type = index->type;
    }
    return item;
}

/* ---- Calls ---- */

static ml_span last_step(ml_span name) {
    const char *dot = memrchr(name.start, '.', name.length);
    return dot ? ml_span_after(name, (size_t)(dot + 1 - name.start)) : name;
}

static ml_flow_id call_function(ml_flow *flow, ml_flow_id function, bool is_method,
                                const ml_flow_value *arguments, size_t count) {
    ml_flow_at(flow, function)->is_called = true;
    for (size_t i = 0; i < count; i++) {
        ml_flow_id to = arguments[i].keyword.length
                            ? ml_flow_named(flow, function, arguments[i].keyword)
                            : ml_flow_parameter(flow, function, i + is_method);
        ml_flow_link(flow, arguments[i].node, to, ML_FLOW_PASSED);
    }
    ml_flow_id given = ml_flow_result_of(flow, function), result = ml_flow_add(flow, 0);
    ml_flow_link(flow, given, result, ML_FLOW_PASSED);
    ml_flow_at(flow, result)->type = ml_flow_at(flow, given)->type;
    return result;
}

/* annotate(T, x) and unchecked_cast(T, x) give x, but a tensor may become a number. */
static ml_flow_value cast(ml_flow *flow, const ml_flow_value *type, ml_flow_value value) {
    bool to_number = ml_span_is(type->text, "int") || ml_span_is(type->text, "float") ||
                     ml_span_is(type->text, "number");
    ml_flow_id result = ml_flow_add(flow, ml_flow_facts_of_type(type->text) & ML_FLOW_IS_LIST);
    unsigned passes = ML_FLOW_SAME;
    if (ml_span_is(type->text, "Device")) passes &= ~(unsigned)ML_FLOW_IS_NONE;
    if (!to_number) ml_flow_link(flow, value.node, result, passes);
    ml_flow_id class = ml_flow_at(flow, type->node)->type;
    ml_flow_at(flow, result)->type = class ? class : ml_flow_at(flow, value.node)->type;
    value.node = result;
    return value;
}

ml_flow_value ml_flow_value_of_call(ml_flow *flow, const ml_flow_value *called, ml_flow_call made,
                                    const ml_flow_value *arguments) {
    size_t count = made.count;
    ml_span name = called->text;
    ml_flow_value result = {.text = name};
    ml_flow_id callee = called->node;
    if (!ml_flow_at(flow, callee)->is_function) callee = ml_flow_at(flow, callee)->type;
    if (ml_flow_at(flow, callee)->is_function) {
        result.node = call_function(flow, callee, called->is_method, arguments, count);
    } else if (count == 2 && (ml_span_is(name, "annotate") || ml_span_is(name, "unchecked_cast"))) {
        result = cast(flow, &arguments[0], arguments[1]);
    } else if (count == 2 && ml_span_is(name, "getattr")) {
        result.node = arguments[0].node;
        ml_flow_take_attribute(flow, &result, ml_code_unquoted(arguments[1].text));
    } else if (ml_span_starts_with(name, ML_SCRIPT_ROOT) && !ml_flow_at(flow, callee)->rule) {
        /* A named tuple, or Class.__new__(Class). */
        result.node = ml_flow_gather(flow, arguments, count, 0);
        if (ml_flow_at(flow, callee)->saved) ml_flow_at(flow, result.node)->type = callee;
    } else {
        const ml_operator *rule = ml_flow_at(flow, callee)->rule;
        bool lists = called->is_method && ml_span_is(last_step(name), "tolist");
        made.rule = rule ? rule : ml_operator_find(lists ? last_step(name) : name);
        made.site.text = name;
        result.node = ml_flow_apply(flow, made, arguments);
        if (called->is_method && !lists) {
            ml_flow_at(flow, result.node)->facts |= ML_FLOW_PLACED;
            ml_flow_link(flow, ml_flow_any_result_of(flow, last_step(name)), result.node,
                         ML_FLOW_ANY_METHOD);
        }
        result.is_host_device = made.rule->kind == ML_OPERATOR_DEVICE &&
                                !(ml_flow_facts(flow, result.node) & ML_FLOW_PLACED);
        result.has_host_second = made.rule->kind == ML_OPERATOR_PACKING;
    }
    return result;
}
