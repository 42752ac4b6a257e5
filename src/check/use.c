#include "check/use.h"

#include "base/checked.h"
#include "base/text.h"
#include "check/exported/uses.h"
#include "check/held.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define SHARED_STRING                                                                              \
    "That string may have other uses, so remap leaves it: change it in the source and export the " \
    "model again"
#define SET_AFTER_LOADING "No map_location or remap changes that string: set it after loading"

maploc_status ml_spend_on_finding(ml_limits *limits, const maploc_finding *finding,
                                  maploc_error *error) {
    const char *const texts[] = {finding->name, finding->class_name, finding->record};
    uint64_t values = 10;
    for (size_t i = 0; i < ML_COUNT_OF(texts); i++) values += texts[i] ? strlen(texts[i]) / 32 : 0;
    maploc_status status = ml_limit_spend(limits, ML_LIMIT_VALUES, values, error);
    if (status != MAPLOC_OK) ml_error_prepend(error, "too many devices to report: ");
    return status;
}

maploc_status ml_search_pass_on(const ml_search *in, ml_use *use, const ml_visit *visit,
                                maploc_error *error) {
    if (in->way_out) use->way_out = in->way_out;
    if (in->holder) {
        char own[sizeof use->statement];
        memcpy(own, use->statement, sizeof own);
        snprintf(use->statement, sizeof use->statement, "%.500s%.690s", in->holder, own);
    }
    return in->found(use, visit, in->user, error);
}

/* ---- In code ---- */

/* Gives NULL for an empty span. */
static const char *copy_span(char *out, size_t capacity, ml_span span) {
    snprintf(out, capacity, "%.*s", (int)ml_min(span.length, capacity), span.start);
    return span.length ? out : NULL;
}

maploc_finding_kind ml_finding_kind_of(ml_code_use use) {
    switch (use) {
    case ML_CODE_LITERAL: return MAPLOC_FINDING_CODE_DEVICE;
    case ML_CODE_LOST: return MAPLOC_FINDING_LOST_CONSTANT;
    case ML_CODE_FACTORY: return MAPLOC_FINDING_DEFAULT_DEVICE;
    case ML_CODE_HOST_INPUT: return MAPLOC_FINDING_HOST_ONLY;
    default: return MAPLOC_FINDING_DEVICE_CALL;
    }
}

void ml_use_in_code(const ml_script_file *file, const ml_code_site *site, ml_use *use) {
    bool literal = site->use == ML_CODE_LITERAL;
    bool shared = (site->facts & ML_FLOW_AS_DEVICE) && (site->facts & ML_FLOW_OTHER_USE);
    *use = (ml_use){.how = site->use,
                    .facts = site->facts,
                    .is_harmless = site->is_harmless,
                    .way_out = literal && shared ? SHARED_STRING : NULL,
                    .device = site->device};
    ml_code_class_name(use->class_name, sizeof use->class_name, ml_span_of(file->module),
                       site->class_name);
    use->finding =
        (maploc_finding){.kind = ml_finding_kind_of(site->use),
                         .name = copy_span(use->name, sizeof use->name, site->constant),
                         .device = use->device.text[0] ? use->device.text : NULL,
                         .class_name = site->class_name.length ? use->class_name : NULL,
                         .method = copy_span(use->method, sizeof use->method, site->method),
                         .record = file->record,
                         .line = site->line};

    char function[100], action[128] = "builds a device at run time";
    if (literal)
        snprintf(action, sizeof action, "names %s", use->device.text);
    else if (site->use != ML_CODE_COMPUTED)
        snprintf(action, sizeof action, "calls %s%s%s",
                 copy_span(function, sizeof function, site->text) ? function : "a function",
                 site->text.length ? "()" : "",
                 site->use == ML_CODE_FACTORY ? " with no device" : "");
    const char *member = use->finding.method ? use->method : use->name;
    snprintf(use->statement, sizeof use->statement, "%s%s%s (%.300s, line %zu) %s", use->class_name,
             use->finding.class_name && *member ? "." : "",
             use->finding.class_name || *member ? member : "code", use->finding.record, site->line,
             action);
}

maploc_status ml_search_code(const ml_search *in, maploc_error *error) {
    for (size_t i = 0; i < in->script->files.count; i++) {
        const ml_script_file *file = &in->script->files.items[i];
        for (size_t j = 0; j < file->sites.count; j++) {
            if (file->sites.items[j].use == ML_CODE_SETTLED) continue;
            ml_use use;
            ml_use_in_code(file, &file->sites.items[j], &use);
            ML_TRY(ml_search_pass_on(in, &use, NULL, error));
        }
    }
    return ml_search_programs(in, error);
}

/* ---- In values ---- */

void ml_use_in_value(const ml_visit *visit, maploc_finding_kind kind, ml_use *use,
                     const char *format, ...) {
    use->finding = (maploc_finding){.kind = kind,
                                    .name = visit->name,
                                    .device = use->device.text[0] ? use->device.text : NULL,
                                    .class_name = visit->class_name};
    int used =
        snprintf(use->statement, sizeof use->statement, "\"%.400s\"%s%.300s ", visit->name,
                 visit->class_name ? " in " : "", visit->class_name ? visit->class_name : "");
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(use->statement + used, sizeof use->statement - (size_t)used, format, arguments);
    va_end(arguments);
}

typedef struct value_search {
    const ml_search *in;
    ml_table seen;
} value_search;

/* A pickled module's code is not in the file, so only the attribute itself can give it away. */
static bool looks_like_device_of_module(const ml_visit *visit) {
    const maploc_value *name = visit->attribute;
    if (visit->is_key || !visit->parent || !visit->parent->layer || !name ||
        name->type != MAPLOC_VALUE_STRING)
        return false;
    return visit->value->type == MAPLOC_VALUE_DEVICE ||
           (visit->value->type == MAPLOC_VALUE_STRING && name->length < 100 &&
            strcasestr(name->text, "device"));
}

/* `guessed`: nothing but the look of the value says that it is used as a device. */
static maploc_status search_attribute(const ml_search *in, const ml_visit *visit, bool guessed,
                                      maploc_error *error) {
    const maploc_value *value = visit->value, *attribute = visit->attribute;
    bool is_string = value->type == MAPLOC_VALUE_STRING;
    ml_tag device;
    if (is_string ? visit->is_key || !ml_tag_of_string(value->text, value->length, &device)
                  : !ml_tag_make(value->text, value->length, -1, &device))
        return MAPLOC_OK;
    ml_use use = {.how = ML_CODE_LITERAL, .device = device, .may_be_idle = guessed};
    if (attribute && attribute->type == MAPLOC_VALUE_STRING)
        use.facts = ml_script_facts(in->script, visit->class_name,
                                    (ml_span){attribute->text, attribute->length});
    if (is_string && guessed)
        use.way_out = SET_AFTER_LOADING;
    else if (is_string && !(use.facts & ML_FLOW_AS_DEVICE))
        return MAPLOC_OK;
    if (is_string && ((use.facts & ML_FLOW_OTHER_USE) || visit->depth > 1))
        use.way_out = SHARED_STRING;
    ml_use_in_value(visit, MAPLOC_FINDING_ATTRIBUTE_DEVICE, &use, "holds the device %s%s",
                    device.text, is_string ? " as a string" : "");
    use.finding.record = ml_starts_with(visit->name, "CONSTANTS.") ? in->script->constants_record
                                                                   : in->script->data_record;
    return ml_search_pass_on(in, &use, visit, error);
}

static maploc_status search_value(const ml_visit *visit, void *user, maploc_error *error) {
    value_search *search = user;
    const ml_search *in = search->in;
    bool has_code = in->index->format->devices & ML_DEVICES_IN_CODE;
    uint8_t type = visit->value->type;
    if (type == MAPLOC_VALUE_DEVICE ? has_code || in->all_devices
                                    : has_code && type == MAPLOC_VALUE_STRING)
        ML_TRY(search_attribute(in, visit, false, error));
    else if (!has_code && !in->all_devices && looks_like_device_of_module(visit))
        ML_TRY(search_attribute(in, visit, true, error));
    return ml_search_held(in, &search->seen, visit, error);
}

maploc_status ml_search_values(const ml_search *in, maploc_error *error) {
    if (!(in->index->format->devices & ML_DEVICES_IN_PICKLES)) return MAPLOC_OK;
    value_search search = {.in = in};
    maploc_status status = ml_walk_values(in->index->catalog->root, search_value, &search, error);
    ml_table_free(&search.seen);
    return status;
}
