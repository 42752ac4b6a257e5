#include "check/script.h"

#include "base/checked.h"
#include "base/text.h"
#include "format/zip.h"

#include <stdlib.h>
#include <string.h>

#define CODE_FOLDER "code/"
#define CODE_SUFFIX ".py"
/* A longer name is cut: it is read again for each class, function and site in the module. */
#define MOST_MODULE_BYTES 500

bool ml_is_code(const char *name) {
    return ml_starts_with(name, CODE_FOLDER) && ml_ends_with(name, CODE_SUFFIX);
}

/* ---- Loading ---- */

/* "code/__torch__/nets.py" is "__torch__.nets". */
static const char *module_of(ml_arena *arena, const char *name) {
    size_t length = strlen(name) - strlen(CODE_FOLDER) - strlen(CODE_SUFFIX);
    char *module =
        ml_arena_text(arena, name + strlen(CODE_FOLDER), ml_min(length, MOST_MODULE_BYTES));
    for (char *slash = module; slash && (slash = strchr(slash, '/'));) *slash = '.';
    return module;
}

static maploc_status load_entry(ml_script *script, ml_zip *zip, size_t entry, ml_limits *limits,
                                maploc_error *error) {
    const char *name = ml_zip_name_in_folder(zip, entry), *whole = ml_zip_name(zip, entry);
    if (!name) return MAPLOC_OK;
    script->has_bytecode |= strcmp(name, "bytecode.pkl") == 0;
    bool is_data = strcmp(name, "data.pkl") == 0, is_constants = strcmp(name, "constants.pkl") == 0;
    if (!is_data && !is_constants && !ml_is_code(name)) return MAPLOC_OK;
    const char *record = ml_arena_text(&script->names, whole, strlen(whole));
    if (!record) return ml_fail_memory(error);
    if (is_data || is_constants) {
        *(is_data ? &script->data_record : &script->constants_record) = record;
        return MAPLOC_OK;
    }
    ml_script_file file = {entry, record, .module = module_of(&script->names, name)};
    if (!file.module || !ML_RESERVE(&script->files, 1)) return ml_fail_memory(error);
    ML_TRY(ml_zip_load(zip, entry, &file.code, &file.length, error));
    script->files.items[script->files.count++] = file;
    return ml_limit_spend(limits, ML_LIMIT_PICKLE_BYTES, file.length, error);
}

static maploc_status follow_values(ml_script *script, const ml_limits *limits,
                                   maploc_error *error) {
    ml_flow *flow = &script->flow;
    flow->most_nodes = limits->most[ML_LIMIT_VALUES];
    for (int pass = 0; pass < 2; pass++)
        for (size_t i = 0; i < script->files.count; i++) {
            const ml_script_file *file = &script->files.items[i];
            ml_flow_read(flow, i, file->module, (ml_span){file->code, file->length}, pass == 1);
        }
    if (!flow->failed) ml_flow_solve(flow);
    if (!flow->failed) return MAPLOC_OK;
    if (!flow->too_large) return ml_fail_memory(error);
    ml_limit_refuse(limits, ML_LIMIT_VALUES, error);
    return MAPLOC_ERROR_LIMIT;
}

/* ---- Sites ---- */

static maploc_status add_site(ml_script_file *file, ml_code_site site, const ml_limits *limits,
                              maploc_error *error) {
    if (!ML_PUSH(&file->sites, site)) return ml_fail_memory(error);
    return ml_limit_check(limits, ML_LIMIT_VALUES, file->sites.count, error);
}

static int by_position(const void *left, const void *right) {
    const ml_code_site *a = left, *b = right;
    return ml_order((uintptr_t)a->text.start, (uintptr_t)b->text.start);
}

/* The site that the scanner found there, or NULL. */
static ml_code_site *site_at(const ml_script_file *file, const char *start) {
    size_t count = file->scanned;
    ml_code_site wanted = {.text = {start, 0}};
    return count ? bsearch(&wanted, file->sites.items, count, sizeof wanted, by_position) : NULL;
}

/* A string that reaches torch.device is a device as much as one that is spelt out in its call. */
static maploc_status add_string(ml_script *script, const ml_flow_string *string,
                                const ml_limits *limits, maploc_error *error) {
    ml_script_file *file = &script->files.items[string->file];
    unsigned facts = ml_flow_facts(&script->flow, string->node);
    ml_code_site *known = site_at(file, string->site.text.start), site = string->site;
    site.facts = facts | (script->has_bytecode ? ML_FLOW_OTHER_USE : 0);
    if (known) known->facts = facts & ~(unsigned)ML_FLOW_AS_DEVICE;
    if (known || !(facts & ML_FLOW_AS_DEVICE)) return MAPLOC_OK;
    return add_site(file, site, limits, error);
}

/* Tracing writes torch.ones(3) with the device "cpu", and torch.tensor(2.) as a constant that is
 * moved there. Both are as harmless as if they were scripted, unless they clash. */
static void excuse_traced_host(const ml_script *script, const ml_flow_call *call) {
    const ml_flow *flow = &script->flow;
    const ml_flow_value *arguments = flow->arguments.items + call->first;
    bool is_scalar;
    if (ml_flow_is_factory(call)) {
        is_scalar = ml_flow_makes_scalar(flow, call);
    } else {
        ml_span name = arguments[0].text;
        if (!ml_span_starts_with(name, "CONSTANTS.")) return;
        size_t entry = ml_table_find(&script->catalog->names, name.start, name.length);
        is_scalar = entry != ML_NOT_FOUND && script->catalog->entries.items[entry].tensor.ndim == 0;
    }
    for (size_t i = 0; i < call->count && !ml_flow_clashes(flow, call, is_scalar); i++) {
        if (!arguments[i].is_host_device) continue;
        ml_span callee = arguments[i].text; /* the tag follows its bracket */
        ml_code_site *tag =
            site_at(&script->files.items[call->file], callee.start + callee.length + 1);
        if (tag) tag->is_harmless = true;
    }
}

static maploc_status add_call(ml_script *script, const ml_flow_call *call, const ml_limits *limits,
                              maploc_error *error) {
    ml_script_file *file = &script->files.items[call->file];
    ml_code_site *known = site_at(file, call->site.text.start), site = call->site;
    site.facts = ml_flow_facts(&script->flow, call->result);
    if (known) known->facts = site.facts;
    if (known && call->rule->kind == ML_OPERATOR_TO_HOST)
        known->is_harmless = (site.facts & (ML_FLOW_ANYWHERE | ML_FLOW_MEETS)) == ML_FLOW_ANYWHERE;
    if (call->count > 0) excuse_traced_host(script, call);
    /* All the strings that it can be given are sites or attributes themselves. */
    if (known && known->use == ML_CODE_COMPUTED &&
        (site.facts & (ML_FLOW_UNKNOWN | ML_FLOW_SPELT)) == ML_FLOW_SPELT)
        known->use = ML_CODE_SETTLED;

    bool lacks_device = ml_flow_lacks_device(&script->flow, call);
    if (!lacks_device && !ml_flow_wants_host_input(&script->flow, call)) return MAPLOC_OK;
    site.use = lacks_device ? ML_CODE_FACTORY : ML_CODE_HOST_INPUT;
    site.device = (ml_tag){"cpu"};
    return add_site(file, site, limits, error);
}

/* A quantized model calls one operator hundreds of times: only its first call is a site. */
static maploc_status scan_file(ml_script_file *file, ml_table *operators, const ml_limits *limits,
                               maploc_error *error) {
    ml_code_scanner scanner = ml_code_scan(file->code, file->length);
    for (ml_code_site site; ml_code_next(&scanner, &site);) {
        if (site.use == ML_CODE_OPERATOR || site.use == ML_CODE_LOST) {
            size_t fresh = operators->count;
            size_t number = ml_table_add(operators, site.text.start, site.text.length, fresh);
            if (number == ML_NOT_FOUND) return ml_fail_memory(error);
            if (number != fresh) continue;
        }
        ML_TRY(add_site(file, site, limits, error));
    }
    file->scanned = file->sites.count;
    return MAPLOC_OK;
}

static maploc_status list_sites(ml_script *script, ml_table *operators, const ml_limits *limits,
                                maploc_error *error) {
    const ml_flow *flow = &script->flow;
    ml_script_file *files = script->files.items;
    for (size_t i = 0; i < script->files.count; i++)
        ML_TRY(scan_file(&files[i], operators, limits, error));
    for (size_t i = 0; i < flow->strings.count; i++)
        ML_TRY(add_string(script, &flow->strings.items[i], limits, error));
    for (size_t i = 0; i < flow->calls.count; i++)
        ML_TRY(add_call(script, &flow->calls.items[i], limits, error));
    for (size_t i = 0; i < script->files.count; i++)
        if (files[i].sites.count)
            qsort(files[i].sites.items, files[i].sites.count, sizeof(ml_code_site), by_position);
    return MAPLOC_OK;
}

maploc_status ml_script_read(const maploc_index *index, const maploc_options *options,
                             ml_limits *limits, ml_script *script, maploc_error *error) {
    *script = (ml_script){.catalog = index->catalog};
    if (index->format->devices & ML_DEVICES_IN_GRAPHS)
        return ml_programs_read(index, options, limits, &script->programs, error);
    if (!(index->format->devices & ML_DEVICES_IN_CODE)) return MAPLOC_OK;
    ml_zip *zip;
    ML_TRY(ml_index_open_zip(index, limits, options->verify, &zip, error));
    maploc_status status = MAPLOC_OK;
    for (size_t entry = 0; status == MAPLOC_OK && entry < ml_zip_count(zip); entry++)
        status = load_entry(script, zip, entry, limits, error);
    ml_zip_close(zip);
    ML_TRY(status);
    ML_TRY(follow_values(script, limits, error));
    ml_table operators = {0};
    status = list_sites(script, &operators, limits, error);
    ml_table_free(&operators);
    return status;
}

void ml_script_free(ml_script *script) {
    for (size_t i = 0; i < script->files.count; i++) {
        free(script->files.items[i].code);
        free(script->files.items[i].sites.items);
    }
    free(script->files.items);
    ml_flow_free(&script->flow);
    ml_arena_free(&script->names);
    ml_programs_free(&script->programs);
}

static int by_entry(const void *entry, const void *file) {
    return ml_order(*(const size_t *)entry, ((const ml_script_file *)file)->entry);
}

const ml_script_file *ml_script_file_of(const ml_script *script, size_t entry) {
    if (script->files.count == 0) return NULL;
    return bsearch(&entry, script->files.items, script->files.count, sizeof(ml_script_file),
                   by_entry);
}

unsigned ml_script_facts(const ml_script *script, const char *class_name, ml_span name) {
    const ml_flow *flow = &script->flow;
    ml_flow_id class = 0;
    if (class_name) class = ml_flow_find(flow, 0, ml_span_of(class_name));
    return class || !class_name ? ml_flow_facts(flow, ml_flow_find(flow, class, name)) : 0;
}
