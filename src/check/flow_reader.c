/* Turns TorchScript code into the graph of flow.h. A statement is read token by token, with a stack
 * of open brackets in place of recursion: in torch.add(x, [1]), "(" opens a call, each value joins
 * the arguments of the innermost bracket, and a closing bracket turns them into one value. What
 * such a value means is up to flow_values.h. */
#include "base/checked.h"
#include "check/flow_values.h"

#include <stdio.h>
#include <stdlib.h>

#define FUNCTIONAL ML_SCRIPT_ROOT "torch.nn.functional"

typedef enum bracket_kind {
    GROUP, /* a tuple, or plain parentheses */
    DICT,
    LIST,
    SUBSCRIPT,
    CALL,
    PARAMETERS
} bracket_kind;

typedef struct bracket {
    bracket_kind kind;
    ml_flow_value before; /* what is called or subscripted */
    size_t first;         /* of its values */
    size_t line;
    ml_span keyword; /* for its next value */
} bracket;

/* A function within a method, as torch.jit.fork makes. It shares the method's variables, and the
 * variable of its name stands for its result. */
typedef struct closure {
    ml_flow_id result;
    size_t indent;
} closure;

typedef struct reader {
    ml_flow *flow;
    size_t file;
    const char *module;
    bool bodies;
    ml_code_scanner scanner;
    ml_flow_id class, function;
    bool in_interface;           /* whose methods are declared only */
    ML_VECTOR(closure) closures; /* the open ones */

    /* Of the statement. */
    ML_VECTOR(bracket) brackets;
    ML_VECTOR(ml_flow_value) values;
    ml_flow_value latest;
    bool has_latest;
    size_t targets; /* the values before "=" */
    uint32_t parameters;
} reader;

static ml_flow_node *at(const reader *in, ml_flow_id id) {
    return ml_flow_at(in->flow, id);
}

static bool ends_statement(reader *in) {
    return ml_code_ends_statement(&in->scanner);
}

static bool next_is(reader *in, const char *text) {
    return !ends_statement(in) && ml_span_is(ml_code_peek(&in->scanner), text);
}

/* A class or a function of this module. */
static ml_flow_id global(const reader *in, ml_span name) {
    char whole[600];
    snprintf(whole, sizeof whole, "%s.%.*s", in->module, (int)ml_min(name.length, 200), name.start);
    return ml_flow_named(in->flow, 0, ml_span_of(whole));
}

static ml_flow_value value_of_string(reader *in, ml_span token) {
    ml_flow_string string = {.file = in->file, .site = ml_code_site_here(&in->scanner)};
    ml_span text = ml_code_unquoted(token);
    string.site.text = token;
    if (ml_tag_of_string(text.start, text.length, &string.site.device)) {
        string.node = ml_flow_add(in->flow, ML_FLOW_SPELT);
        if (!ML_PUSH(&in->flow->strings, string)) in->flow->failed = true;
    }
    return (ml_flow_value){string.node, .text = token};
}

/* Reads an annotation such as Optional[Tensor], gives the node its class, and tells its facts. */
static unsigned read_type(reader *in, ml_flow_id node) {
    unsigned facts = 0;
    size_t depth = in->scanner.depth;
    bool in_container = false;
    while (!ends_statement(in)) {
        if (in->scanner.depth == depth &&
            (next_is(in, "=") || next_is(in, ",") || next_is(in, ")")))
            break;
        ml_span token = ml_code_token(&in->scanner);
        facts |= ml_flow_facts_of_type(token);
        bool is_list = ml_span_is(token, "List");
        if (is_list && in_container) facts |= ML_FLOW_HOLDS_LISTS;
        in_container |= is_list || ml_span_is(token, "Dict") || ml_span_is(token, "Tuple");
        if (!ml_span_starts_with(token, ML_SCRIPT_ROOT)) continue;
        ml_flow_id class = ml_flow_named(in->flow, 0, token);
        at(in, node)->type = class;
    }
    return facts;
}

/* ---- Brackets ---- */

static bracket *innermost(const reader *in) {
    return in->brackets.count ? &in->brackets.items[in->brackets.count - 1] : NULL;
}

static void keep_latest(reader *in) {
    bracket *open = innermost(in);
    if (!in->has_latest) return;
    in->has_latest = false;
    in->latest.keyword = open ? open->keyword : ml_span_of("");
    if (open) open->keyword = ml_span_of("");
    in->flow->failed =
        !ml_flow_allows(in->flow, in->values.count) || !ML_PUSH(&in->values, in->latest);
}

static void set_latest(reader *in, ml_flow_value value) {
    keep_latest(in);
    in->latest = value;
    in->has_latest = true;
}

static void open_bracket(reader *in, bracket_kind kind) {
    bracket open = {kind, in->latest, in->values.count, in->scanner.line, ml_span_of("")};
    in->has_latest = false;
    in->flow->failed =
        !ml_flow_allows(in->flow, in->brackets.count) || !ML_PUSH(&in->brackets, open);
}

static void close_bracket(reader *in) {
    keep_latest(in);
    if (in->brackets.count == 0 || in->flow->failed) return;
    bracket open = in->brackets.items[--in->brackets.count];
    size_t count = in->values.count - open.first;
    const ml_flow_value *inside = count ? in->values.items + open.first : NULL;
    ml_flow_value value = {.text = ml_span_of("")};
    if (open.kind == CALL) {
        ml_flow_call call = {
            .count = count, .file = in->file, .site = ml_code_site_here(&in->scanner)};
        call.site.line = open.line;
        value = ml_flow_value_of_call(in->flow, &open.before, call, inside);
    } else if (open.kind == SUBSCRIPT) {
        value = ml_flow_value_of_item(in->flow, open.before, inside, count);
    } else if (open.kind == PARAMETERS) {
        /* The defaults. A None counts only where a call spells it out, as saved code does. */
        for (size_t i = 0; i < count; i++)
            if (!ml_span_is(inside[i].text, "None"))
                ml_flow_link(in->flow, inside[i].node,
                             ml_flow_named(in->flow, in->function, inside[i].keyword),
                             ML_FLOW_PASSED);
    } else if (open.kind == GROUP && count == 1) {
        value = inside[0];
    } else {
        value.node =
            ml_flow_gather(in->flow, inside, count, open.kind == LIST ? ML_FLOW_IS_LIST : 0);
        value.is_list = open.kind == LIST;
        value.length = (uint32_t)count;
        value.is_nested =
            count > 0 &&
            (inside[0].is_list || (ml_flow_facts(in->flow, inside[0].node) & ML_FLOW_IS_LIST));
    }
    in->values.count = open.first;
    set_latest(in, value);
}

/* ---- Statements ---- */

static void read_parameter(reader *in, ml_span name) {
    ml_flow_id variable = ml_flow_named(in->flow, in->function, name);
    ml_flow_link(in->flow, ml_flow_parameter(in->flow, in->function, in->parameters++), variable,
                 ML_FLOW_SAME);
    unsigned facts = next_is(in, ":") ? read_type(in, variable) : ML_FLOW_PLACED;
    if (facts & ML_FLOW_PLACED) facts |= ML_FLOW_FROM_INPUT;
    at(in, variable)->facts_if_entry = facts | ML_FLOW_UNKNOWN;
    if (next_is(in, "=")) innermost(in)->keyword = name;
}

static void read_word(reader *in, ml_span word) {
    bracket *open = innermost(in);
    if (*word.start == '.' && in->has_latest) {
        for (ml_span rest = ml_span_after(word, 1); rest.length;)
            ml_flow_take_attribute(in->flow, &in->latest, ml_span_take_step(&rest));
        in->latest.text = word;
    } else if (open && open->kind == PARAMETERS && !open->keyword.length) {
        read_parameter(in, word);
    } else if (open && open->kind == CALL && next_is(in, "=")) {
        open->keyword = word;
    } else if (!open && ml_span_is(word, "in")) {
        keep_latest(in);
        in->targets = in->values.count;
    } else {
        set_latest(in, ml_flow_value_of_word(in->flow, in->function, word));
    }
}

static void read_mark(reader *in, char mark) {
    if (mark == '{') {
        open_bracket(in, DICT);
    } else if (mark == '(' || mark == '[') {
        bool follows = in->has_latest;
        open_bracket(in, mark == '[' ? (follows ? SUBSCRIPT : LIST) : (follows ? CALL : GROUP));
    } else if (mark == ')' || mark == ']' || mark == '}') {
        close_bracket(in);
    } else if (mark == ':' && in->has_latest && innermost(in)) {
        at(in, in->latest.node)->facts |= ML_FLOW_OTHER_USE; /* a dict's key */
        in->has_latest = false;
    } else if (mark == ':' && in->has_latest) {
        read_type(in, in->latest.node);
    } else {
        keep_latest(in);
        if (mark == '=' && !innermost(in)) in->targets = in->values.count;
    }
}

static void assign(const reader *in, ml_flow_id from, ml_flow_id to, unsigned passes) {
    bool is_local = at(in, to)->owner == in->function;
    ml_flow_link(in->flow, from, to, is_local ? passes : passes & ~(unsigned)ML_FLOW_MEETS_NEARBY);
    if (!at(in, to)->type) at(in, to)->type = at(in, from)->type;
}

static void end_statement(reader *in, bool returns, bool loops) {
    keep_latest(in);
    const ml_flow_value *values = in->values.items;
    size_t targets = in->targets, sources = in->values.count - targets;
    ml_flow_id result = in->closures.count ? in->closures.items[in->closures.count - 1].result
                                           : ml_flow_result_of(in->flow, in->function);
    for (size_t i = 0; returns && i < in->values.count; i++)
        ml_flow_link(in->flow, values[i].node, result, ML_FLOW_PASSED);
    for (size_t i = 0; i < targets && sources > 0; i++) {
        const ml_flow_value *source = &values[targets + (sources == targets ? i : 0)];
        if (source->has_host_second && sources < targets && i == 1)
            at(in, values[i].node)->facts |= ML_FLOW_IS_LENGTHS;
        else
            assign(in, source->node, values[i].node, loops ? ML_FLOW_ITEM : ML_FLOW_SAME);
    }
}

static void read_tokens(reader *in, bool one_bracket) {
    while (!ends_statement(in) && !in->flow->failed && !(one_bracket && !innermost(in))) {
        ml_span token = ml_code_token(&in->scanner);
        if (ml_code_is_string(token))
            set_latest(in, value_of_string(in, token));
        else if (ml_code_is_word(token))
            read_word(in, token);
        else
            read_mark(in, *token.start);
    }
}

static void read_definition(reader *in) {
    ml_span name = ml_code_token(&in->scanner);
    in->function = in->class ? ml_flow_named(in->flow, in->class, name) : global(in, name);
    /* Every layer shares torch.nn.functional, where their values would all mix: those functions
     * count as operators. */
    bool is_operator = ml_span_starts_with(ml_span_of(in->module), FUNCTIONAL);
    at(in, in->function)->is_function = !in->in_interface && !is_operator;
    if (is_operator) at(in, in->function)->rule = ml_operator_find(name);
    ml_flow_id result = ml_flow_result_of(in->flow, in->function);
    at(in, result)->facts_if_entry = ML_FLOW_OTHER_USE;
    if (in->class && in->bodies)
        ml_flow_link(in->flow, result, ml_flow_any_result_of(in->flow, name), ML_FLOW_ANY_METHOD);
    if (!next_is(in, "(")) return;
    ml_code_token(&in->scanner);
    if (in->bodies) {
        in->parameters = 0;
        open_bracket(in, PARAMETERS);
        read_tokens(in, true);
    }
    while (in->scanner.depth > 0 && !ends_statement(in)) ml_code_token(&in->scanner);
    read_type(in, result);
}

static void open_closure(reader *in, size_t indent) {
    closure open = {ml_flow_named(in->flow, in->function, ml_code_token(&in->scanner)), indent};
    in->flow->failed =
        !ml_flow_allows(in->flow, in->closures.count) || !ML_PUSH(&in->closures, open);
}

static void read_class(reader *in) {
    ml_span name = ml_code_token(&in->scanner);
    char saved_name[300];
    ml_code_class_name(saved_name, sizeof saved_name, ml_span_of(in->module), name);
    in->class = global(in, name);
    ml_flow_id saved = ml_flow_named(in->flow, 0, ml_span_of(saved_name));
    at(in, in->class)->saved = saved;
    while (!ends_statement(in)) {
        ml_span base = ml_code_token(&in->scanner);
        in->in_interface |= ml_span_is(base, "ModuleInterface") || ml_span_is(base, "Interface");
    }
}

/* `name : Type`, or `__annotations__["0"] = Type` for a name that Python could not spell. */
static void read_declaration(reader *in, ml_span name) {
    if (ml_span_is(name, "__annotations__") && next_is(in, "[")) {
        ml_code_token(&in->scanner);
        name = ml_code_unquoted(ml_code_token(&in->scanner));
        while (!ends_statement(in) && !ml_span_is(ml_code_token(&in->scanner), "=")) continue;
    } else if (!next_is(in, ":")) {
        return;
    }
    ml_flow_id attribute = ml_flow_member(in->flow, in->class, name);
    unsigned facts = read_type(in, attribute);
    at(in, attribute)->facts |= facts;
}

static bool is_keyword(ml_span word) {
    static const char *const words[] = {"return", "for", "if", "while", "with", "else", "del"};
    for (size_t i = 0; i < ML_COUNT_OF(words); i++)
        if (ml_span_is(word, words[i])) return true;
    return false;
}

static void read_statement(reader *in) {
    in->brackets.count = in->values.count = in->targets = 0;
    in->has_latest = false;
    ml_span first = ml_code_token(&in->scanner);
    if (!in->scanner.class_name.length || ml_span_is(first, "class")) {
        in->class = 0;
        in->in_interface = false;
    }
    size_t indent = (size_t)(first.start - in->scanner.line_start);
    while (in->closures.count && indent <= in->closures.items[in->closures.count - 1].indent)
        in->closures.count--;
    if (ml_span_is(first, "class")) {
        read_class(in);
    } else if (ml_span_is(first, "def") && indent > in->scanner.method_indent) {
        open_closure(in, indent);
    } else if (ml_span_is(first, "def")) {
        read_definition(in);
    } else if (!in->scanner.method.length) {
        if (in->class) read_declaration(in, first);
    } else if (in->bodies) {
        if (!ml_code_is_word(first))
            read_mark(in, *first.start);
        else if (!is_keyword(first))
            read_word(in, first);
        read_tokens(in, false);
        if (!in->flow->failed)
            end_statement(in, ml_span_is(first, "return"), ml_span_is(first, "for"));
    }
    while (!ends_statement(in)) ml_code_token(&in->scanner);
}

void ml_flow_read(ml_flow *flow, size_t file, const char *module, ml_span code, bool bodies) {
    if (flow->nodes.count == 0) ml_flow_add(flow, 0);
    reader in = {flow, file, module, bodies, .scanner = ml_code_scan(code.start, code.length)};
    while (!flow->failed && ml_code_peek(&in.scanner).length) read_statement(&in);
    free(in.closures.items);
    free(in.brackets.items);
    free(in.values.items);
}
