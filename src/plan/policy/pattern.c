#include "plan/policy/pattern.h"

#include <string.h>

static bool skip_prefix(const char **text, const char *prefix) {
    size_t length = strlen(prefix);
    if (strncmp(*text, prefix, length) != 0) return false;
    *text += length;
    return true;
}

ml_pattern ml_pattern_read(const char *text) {
    ml_pattern pattern = {.text = text};
    pattern.of_class = skip_prefix(&pattern.text, "class:");
    for (; pattern.text[pattern.length]; pattern.length++)
        pattern.weight += pattern.text[pattern.length] != '*';
    return pattern;
}

/* Whether a match may end here: at the end of the text or, for a prefix, beside a dot. */
static bool may_end(const char *at, const char *end, bool prefix, bool after_dot) {
    return at == end || (prefix && (after_dot || *at == '.'));
}

/* The text between two stars is taken where it first occurs, so there is no backtracking. */
static bool glob(const char *pattern, const char *text, size_t text_length, bool prefix) {
    const char *end = text + text_length;
    size_t length = strcspn(pattern, "*");
    if (length > text_length || memcmp(text, pattern, length) != 0) return false;
    text += length;
    if (!pattern[length])
        return may_end(text, end, prefix, length == 0 || pattern[length - 1] == '.');
    for (;;) {
        pattern += length + 1;
        length = strcspn(pattern, "*");
        if (!pattern[length]) break;
        text = memmem(text, (size_t)(end - text), pattern, length);
        if (!text) return false;
        text += length;
    }
    if (length == 0) return true;
    for (; (text = memmem(text, (size_t)(end - text), pattern, length)) != NULL; text++)
        if (may_end(text + length, end, prefix, pattern[length - 1] == '.')) return true;
    return false;
}

/* People write nn.Linear for the class that pickles as torch.nn.modules.linear.Linear. */
static bool takes_class(const char *pattern, const char *name) {
    if (glob(pattern, name, strlen(name), false)) return true;
    const char *dot = strrchr(name, '.');
    if (!dot) return false;
    if (skip_prefix(&name, "torch.nn.") && !skip_prefix(&pattern, "torch.nn."))
        skip_prefix(&pattern, "nn.");
    return glob(pattern, dot + 1, strlen(dot + 1), false);
}

bool ml_pattern_takes(const ml_pattern *pattern, const maploc_tensor *tensor,
                      const ml_layer *layer) {
    if (!pattern->of_class) return glob(pattern->text, tensor->name, tensor->name_length, true);
    for (; layer; layer = layer->outer)
        if (takes_class(pattern->text, layer->class_name)) return true;
    return false;
}

maploc_status ml_plan_component(const ml_plan *plan, const char *text, bool *chosen,
                                maploc_error *error) {
    ml_pattern pattern = ml_pattern_read(text ? text : "");
    bool any = !text || !*text;
    for (size_t i = 0; i < plan->named_count; i++) {
        const maploc_tensor *tensor = &plan->tensors[i];
        chosen[i] = ml_pattern_takes(&pattern, tensor, plan->layers ? plan->layers[i] : NULL);
        any |= chosen[i];
        if (!tensor->quantization || !tensor->quantization->scales) continue;
        chosen[tensor->quantization->scales - plan->tensors] = chosen[i];
        chosen[tensor->quantization->zero_points - plan->tensors] = chosen[i];
    }
    if (any) return MAPLOC_OK;
    return ml_pattern_fail(&pattern, "the component", plan->tensors, plan->layers,
                           plan->named_count, error);
}
