#include "check/use.h"

#include "base/checked.h"
#include "base/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CODE_FOLDER "code/"
#define CODE_SUFFIX ".py"

bool ml_is_code(const char *name) {
    return ml_starts_with(name, CODE_FOLDER) &&
           strcmp(name + strlen(name) - strlen(CODE_SUFFIX), CODE_SUFFIX) == 0;
}

const char *ml_name_in_folder(const ml_zip *zip, size_t entry) {
    const char *name = ml_zip_name(zip, entry), *folder = ml_zip_folder(zip);
    return ml_starts_with(name, folder) ? name + strlen(folder) : NULL;
}

/* Gives NULL for an empty span. */
static const char *copy_span(char *out, size_t capacity, ml_span span) {
    snprintf(out, capacity, "%.*s", (int)ml_min(span.length, capacity), span.start);
    return span.length ? out : NULL;
}

/* As tensors spell their layers: class Linear in "code/__torch__/torch/nn/___torch_mangle_0.py"
 * is "torch.nn.Linear". */
static void qualify(char *out, size_t capacity, const char *entry_name, ml_span class_name) {
    const char *end = entry_name + strlen(entry_name) - strlen(CODE_SUFFIX);
    size_t used = 0;
    for (const char *part = entry_name + strlen(CODE_FOLDER); part < end;) {
        size_t length = ml_min(strcspn(part, "/"), (size_t)(end - part));
        bool internal =
            ml_starts_with(part, "__torch__") || ml_starts_with(part, "___torch_mangle_");
        if (!internal && used + length < capacity / 2)
            used += (size_t)snprintf(out + used, capacity - used, "%.*s.", (int)length, part);
        part += length + 1;
    }
    copy_span(out + used, capacity - used, class_name);
}

void ml_use_in_code(const ml_zip *zip, size_t entry, const ml_code_site *site, ml_use *use) {
    bool literal = site->use == ML_CODE_LITERAL;
    use->how = site->use;
    use->device = site->device;
    qualify(use->class_name, sizeof use->class_name, ml_name_in_folder(zip, entry),
            site->class_name);
    use->finding =
        (maploc_finding){.kind = literal ? MAPLOC_FINDING_CODE_DEVICE : MAPLOC_FINDING_DEVICE_CALL,
                         .name = copy_span(use->name, sizeof use->name, site->constant),
                         .device = site->use == ML_CODE_COMPUTED ? NULL : use->device.text,
                         .class_name = site->class_name.length ? use->class_name : NULL,
                         .method = copy_span(use->method, sizeof use->method, site->method),
                         .record = ml_zip_name(zip, entry),
                         .line = site->line};

    char function[100], action[128] = "builds a device at run time";
    if (literal)
        snprintf(action, sizeof action, "names %s", use->device.text);
    else if (site->use != ML_CODE_COMPUTED)
        snprintf(action, sizeof action, "calls %s()",
                 copy_span(function, sizeof function, site->text));
    const char *member = use->finding.method ? use->method : use->name;
    snprintf(use->statement, sizeof use->statement, "%s%s%s (%.300s, line %zu) %s", use->class_name,
             use->finding.class_name && *member ? "." : "",
             use->finding.class_name || *member ? member : "code", use->finding.record, site->line,
             action);
}

bool ml_use_in_value(const ml_visit *visit, ml_use *use) {
    const maploc_value *value = visit->value;
    if (value->type != MAPLOC_VALUE_DEVICE ||
        !ml_tag_make(value->text, value->length, -1, &use->device))
        return false;
    use->how = ML_CODE_LITERAL;
    use->finding = (maploc_finding){.kind = MAPLOC_FINDING_ATTRIBUTE_DEVICE,
                                    .name = visit->name,
                                    .device = use->device.text,
                                    .class_name = visit->class_name};
    snprintf(use->statement, sizeof use->statement, "\"%.400s\"%s%.300s holds the device %s",
             visit->name, visit->class_name ? " in " : "",
             visit->class_name ? visit->class_name : "", use->device.text);
    return true;
}

maploc_status ml_spend_on_finding(ml_limits *limits, const maploc_finding *finding,
                                  maploc_error *error) {
    const char *const texts[] = {finding->name, finding->class_name, finding->record};
    uint64_t values = 10;
    for (size_t i = 0; i < ML_COUNT_OF(texts); i++) values += texts[i] ? strlen(texts[i]) / 32 : 0;
    maploc_status status = ml_limit_spend(limits, ML_LIMIT_VALUES, values, error);
    if (status != MAPLOC_OK) ml_error_prepend(error, "too many devices to report: ");
    return status;
}

typedef struct search {
    ml_zip *zip;
    ml_limits *limits;
    ml_use_fn found;
    void *user;
} search;

static maploc_status pass_on(const search *in, const ml_use *use, maploc_error *error) {
    ML_TRY(ml_spend_on_finding(in->limits, &use->finding, error));
    return in->found(use, in->user, error);
}

static maploc_status search_code(const search *in, size_t entry, maploc_error *error) {
    char *code;
    size_t length;
    ML_TRY(ml_zip_load(in->zip, entry, &code, &length, error));
    ml_code_scanner scanner = ml_code_scan(code, length);
    maploc_status status = ml_limit_spend(in->limits, ML_LIMIT_PICKLE_BYTES, length, error);
    for (ml_code_site site; status == MAPLOC_OK && ml_code_next(&scanner, &site);) {
        ml_use use;
        ml_use_in_code(in->zip, entry, &site, &use);
        status = pass_on(in, &use, error);
    }
    free(code);
    return status;
}

static maploc_status search_value(const ml_visit *visit, void *user, maploc_error *error) {
    const search *in = user;
    ml_use use;
    if (!ml_use_in_value(visit, &use)) return MAPLOC_OK;
    bool constant = ml_starts_with(visit->name, "CONSTANTS.");
    size_t entry = ml_zip_find(in->zip, constant ? "constants.pkl" : "data.pkl");
    if (entry != ML_NOT_FOUND) use.finding.record = ml_zip_name(in->zip, entry);
    return pass_on(in, &use, error);
}

maploc_status ml_find_uses(const maploc_index *index, const maploc_options *options,
                           ml_use_fn found, void *user, maploc_error *error) {
    if (!(index->format->devices & ML_DEVICES_IN_CODE)) return MAPLOC_OK;
    ml_limits limits = {0};
    ml_limits_set(&limits, options, index->catalog->file_bytes);
    search in = {.limits = &limits, .found = found, .user = user};
    ML_TRY(ml_index_open_zip(index, &limits, options->verify, &in.zip, error));
    maploc_status status = MAPLOC_OK;
    for (size_t entry = 0; status == MAPLOC_OK && entry < ml_zip_count(in.zip); entry++) {
        const char *name = ml_name_in_folder(in.zip, entry);
        if (name && ml_is_code(name)) status = search_code(&in, entry, error);
    }
    if (status == MAPLOC_OK)
        status = ml_walk_values(index->catalog->root, search_value, &in, error);
    ml_zip_close(in.zip);
    return status;
}
