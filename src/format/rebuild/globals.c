/* What the names of classes and functions in a pickle stand for. */
#include "base/checked.h"
#include "format/rebuild/rules.h"

/* Every tensor and finding below an object repeats the name of its class. */
enum {
    MOST_CLASS_NAME_BYTES = 1024
};

static bool starts_with(const char *text, size_t length, const char *start) {
    return length >= strlen(start) && memcmp(text, start, strlen(start)) == 0;
}

/* Modules that have moved, from Python 2 and from other versions of NumPy and PyTorch. */
static const struct {
    const char *today, *other;
} moves[] = {{"builtins.", "__builtin__."},
             {"copyreg.", "copy_reg."},
             {"numpy._core.", "numpy.core."},
             {"torch._tensor.", "torch.tensor."}};

static bool is_named(const ml_node *global, const char *name) {
    if (global->text[0] != name[0] && global->text[0] != '_') return false;
    if (ml_node_spells(global, name)) return true;
    for (size_t i = 0; i < ML_COUNT_OF(moves); i++) {
        if (!starts_with(global->text, global->length, moves[i].other) ||
            !starts_with(name, strlen(name), moves[i].today))
            continue;
        const char *rest = name + strlen(moves[i].today);
        size_t skipped = strlen(moves[i].other);
        return global->length - skipped == strlen(rest) &&
               memcmp(global->text + skipped, rest, strlen(rest)) == 0;
    }
    return false;
}

bool ml_node_calls(const ml_node *node, const char *name) {
    return ml_node_is(node, ML_NODE_CALL) && node->callable->kind == ML_NODE_GLOBAL &&
           is_named(node->callable, name);
}

/* The id is ("module", class, file, source); in the tar format it lacks the first. */
ml_node *ml_node_class(ml_node *node) {
    if (ml_node_is(node, ML_NODE_PERSISTENT) && node->id->kind == ML_NODE_TUPLE)
        node = ml_node_item(node->id, ml_node_spells(ml_node_item(node->id, 0), "module"));
    return ml_node_is(node, ML_NODE_GLOBAL) ? node : NULL;
}

static const ml_rebuild_rule *find_rule(const ml_node *global) {
    static const ml_rebuild_rule *const tables[] = {ml_tensor_rules, ml_wrapper_rules,
                                                    ml_python_rules, ml_numpy_rules};
    for (size_t i = 0; i < ML_COUNT_OF(tables); i++)
        for (const ml_rebuild_rule *rule = tables[i]; rule->name; rule++)
            if (is_named(global, rule->name)) return rule;
    return is_named(global, ml_nested_file_rule.name) ? &ml_nested_file_rule : NULL;
}

/* For the "Half" of HalfStorage or HalfTensor. Most are a dtype's name with capitals. */
static maploc_dtype dtype_of_stem(char *stem) {
    static const struct {
        const char *stem;
        maploc_dtype dtype;
    } others[] = {{"byte", MAPLOC_UINT8},
                  {"char", MAPLOC_INT8},
                  {"complexhalf", MAPLOC_COMPLEX32},
                  {"complexfloat", MAPLOC_COMPLEX64},
                  {"complexdouble", MAPLOC_COMPLEX128}};
    for (char *at = stem; *at; at++)
        if (*at >= 'A' && *at <= 'Z') *at = (char)(*at - 'A' + 'a');
    for (size_t i = 0; i < ML_COUNT_OF(others); i++)
        if (strcmp(stem, others[i].stem) == 0) return others[i].dtype;
    return maploc_dtype_parse(stem);
}

static bool cut_ending(char *name, const char *ending) {
    size_t length = strlen(name), start = length - strlen(ending);
    if (length < strlen(ending) || strcmp(name + start, ending) != 0) return false;
    name[start] = '\0';
    return true;
}

/* Dtypes, and the classes of storages and of the earliest tensors. */
static void classify_torch(const ml_node *global, ml_meaning *meaning) {
    char name[64] = {0};
    if (global->length >= sizeof name || !starts_with(global->text, global->length, "torch."))
        return;
    memcpy(name, global->text, global->length);
    meaning->dtype = maploc_dtype_parse(name);
    char *last = strrchr(name, '.') + 1;
    if (cut_ending(last, "Storage")) {
        meaning->untyped = strcmp(last + (*last == '_'), "Untyped") == 0;
        meaning->storage_dtype = meaning->untyped ? MAPLOC_UINT8 : dtype_of_stem(last);
        if (meaning->storage_dtype) meaning->rule = &ml_storage_class_rule;
    } else if (!strstr(name, ".sparse.") && cut_ending(last, "Tensor")) {
        meaning->tensor_dtype = dtype_of_stem(last);
        if (meaning->tensor_dtype) meaning->rule = &ml_tensor_class_rule;
    }
}

const ml_rebuild_rule *ml_rule_of(const ml_node *global) {
    if (!ml_node_is(global, ML_NODE_GLOBAL)) return NULL;
    ml_meaning meaning = {.rule = find_rule(global)};
    classify_torch(global, &meaning);
    return meaning.rule;
}

/* NULL when out of memory. */
static ml_meaning *meaning_of(ml_rebuild *rebuild, ml_node *global) {
    if (global->user) return global->user;
    ml_meaning *made = global->user = ML_NEW(&rebuild->graph.arena, ml_meaning, 1);
    if (!made) return NULL;
    made->rule = find_rule(global);
    made->script = starts_with(global->text, global->length, "__torch__.");
    classify_torch(global, made);
    return made;
}

maploc_status ml_meaning_of(ml_rebuild *rebuild, ml_node *node, ml_meaning **meaning) {
    *meaning = NULL;
    if (!ml_node_is(node, ML_NODE_GLOBAL)) return MAPLOC_OK;
    *meaning = meaning_of(rebuild, node);
    return ml_rebuild_made(rebuild, *meaning);
}

/* "__torch__.torch.nn.___torch_mangle_7.Linear" becomes "torch.nn.Linear". */
static void strip_script_name(maploc_value *value) {
    char *out = (char *)value->text;
    const char *at = value->text + strlen("__torch__."), *end = value->text + value->length;
    while (at < end) {
        const char *dot = memchr(at, '.', (size_t)(end - at));
        size_t length = (size_t)((dot ? dot + 1 : end) - at);
        if (!dot || !starts_with(at, length, "___torch_mangle_")) {
            memmove(out, at, length);
            out += length;
        }
        at += length;
    }
    *out = '\0';
    value->length = (size_t)(out - value->text);
}

maploc_status ml_global_value(ml_rebuild *rebuild, ml_node *global, maploc_value **value) {
    ml_meaning *meaning = meaning_of(rebuild, global);
    if (!meaning) return ml_fail_memory(rebuild->error);
    if (global->length > MOST_CLASS_NAME_BYTES) return ml_fail_malformed(rebuild, "a class's name");
    if (!meaning->value && meaning->dtype) {
        const char *name = maploc_dtype_name(meaning->dtype);
        ML_TRY(ml_rebuild_text(rebuild, MAPLOC_VALUE_DTYPE, name, strlen(name), &meaning->value));
    } else if (!meaning->value) {
        ML_TRY(ml_rebuild_text(rebuild, MAPLOC_VALUE_CLASS, global->text, global->length,
                               &meaning->value));
        if (meaning->script) strip_script_name(meaning->value);
    }
    *value = meaning->value;
    return MAPLOC_OK;
}
