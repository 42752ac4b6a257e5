#include "check/exported/programs.h"

#include "base/checked.h"
#include "base/device_name.h"
#include "base/text.h"
#include "format/exported/schema.h"
#include "format/nested.h"

#include <stdlib.h>

#define MOST_NAME_BYTES 300

_Static_assert(sizeof(ml_tag) >= ML_SCHEMA_TAG_BYTES, "a tag holds any device of the schema");

bool ml_device_of_json(const ml_json *json, ml_tag *tag) {
    if (ml_schema_device(json, tag->text)) return true;
    tag->text[0] = '\0';
    return false;
}

/* ---- Sites ---- */

typedef struct group {
    size_t entry;
    ml_tag device;
} group;

static group group_of(size_t entry, const char *tag) {
    group key = {.entry = entry};
    memcpy(key.device.text, tag, ml_min(strlen(tag), sizeof key.device.text - 1));
    return key;
}

static maploc_status join_group(ml_programs *programs, ml_program_site *site, maploc_error *error) {
    group key = group_of(site->entry, site->device.text);
    size_t first = ml_table_find(&programs->groups, &key, sizeof key);
    if (first != ML_NOT_FOUND) {
        programs->sites.items[first].count++;
        site->count = 0;
        return MAPLOC_OK;
    }
    const group *kept = ml_arena_copy(&programs->arena, &key, sizeof key);
    if (kept &&
        ml_table_add(&programs->groups, kept, sizeof key, programs->sites.count) != ML_NOT_FOUND)
        return MAPLOC_OK;
    return ml_fail_memory(error);
}

maploc_status ml_programs_add(ml_programs *programs, ml_program_site site, maploc_error *error) {
    bool grouped =
        site.kind == ML_SITE_VALUE || site.kind == ML_SITE_WEIGHT || site.kind == ML_SITE_SAVED;
    site.model = programs->package.entries[site.entry].model;
    site.count = 1;
    if (grouped) ML_TRY(join_group(programs, &site, error));
    if (site.count == 0) site.name = NULL;
    if (site.name) {
        site.name = ml_arena_text(&programs->arena, site.name, strnlen(site.name, MOST_NAME_BYTES));
        if (!site.name) return ml_fail_memory(error);
    }
    ml_tag *off_host = &programs->models[site.model].off_host;
    bool places = grouped || site.kind == ML_SITE_ARGUMENT || site.kind == ML_SITE_COMPILED;
    if (places && !off_host->text[0] && !ml_tag_has_type(site.device.text, "cpu") &&
        !ml_tag_has_type(site.device.text, "meta"))
        *off_host = site.device;
    return ML_PUSH(&programs->sites, site) ? MAPLOC_OK : ml_fail_memory(error);
}

bool ml_programs_expect(const ml_programs *programs, const char *tag, maploc_device input) {
    maploc_device_text given = maploc_device_name(input);
    for (size_t i = 0; i < programs->package.models.count; i++) {
        const char *home = programs->models[i].home.text;
        group key = group_of(programs->package.models.items[i].entries[ML_PT2_GRAPH], tag);
        if (!*home || strcmp(home, tag) == 0 ||
            ml_table_find(&programs->groups, &key, sizeof key) == ML_NOT_FOUND)
            continue;
        if (strcmp(tag, "cpu") == 0 ? ml_is_gpu(input) : strcmp(home, given.text) == 0) return true;
    }
    return false;
}

/* ---- Entries ---- */

typedef struct reader {
    ml_programs *programs;
    const maploc_options *options;
    ml_limits *limits;
    ml_zip *zip;
    ml_arena scratch;
    maploc_error *error;
} reader;

static maploc_status parse(reader *in, size_t entry, const ml_json **json) {
    ml_arena_clear(&in->scratch);
    return ml_package_parse(in->zip, entry, in->limits, &in->scratch, json, in->error);
}

static maploc_status read_config(reader *in, size_t entry) {
    ml_pt2_entry *entries = in->programs->package.entries, config = entries[entry];
    const ml_json *json, *members;
    ML_TRY(parse(in, entry, &json));
    ML_TRY(ml_config_members(in->zip, entry, config.role, json, &members, in->error));
    for (size_t i = 0; i < members->count; i++) {
        const ml_json *member = &members->items[i];
        ml_pt2_role role;
        size_t payload = ml_config_payload(in->zip, config.role, member, &role);
        if (payload != ML_NOT_FOUND && entries[payload].role == ML_PT2_OTHER)
            entries[payload] = (ml_pt2_entry){role, config.model};

        const ml_json *device = ml_json_get(ml_json_get(member, "tensor_meta"), "device");
        ml_program_site site = {.kind = ML_SITE_WEIGHT, .entry = entry, .name = member->key};
        if (!ml_device_of_json(device, &site.device)) continue;
        site.start = device->start;
        site.end = device->end;
        ML_TRY(ml_programs_add(in->programs, site, in->error));
    }
    return MAPLOC_OK;
}

static maploc_status add_tags(reader *in, size_t entry, const ml_catalog *catalog) {
    for (size_t i = 0; i < catalog->storages.count; i++) {
        const char *tag = catalog->storages.items[i].saved;
        ml_program_site site = {.kind = ML_SITE_SAVED, .entry = entry};
        if (ml_tag_make(tag, strlen(tag), -1, &site.device))
            ML_TRY(ml_programs_add(in->programs, site, in->error));
    }
    return MAPLOC_OK;
}

static maploc_status read_saved(reader *in, size_t entry) {
    ml_record record;
    ML_TRY(ml_zip_record(in->zip, entry, &record, in->error));
    if (record.size == 0) return MAPLOC_OK;
    maploc_index *saved;
    maploc_error reason;
    ml_error_clear(&reason);
    maploc_status status =
        ml_index_open_nested(&record, ml_zip_name(in->zip, entry), in->options, &saved, &reason);
    if (status != MAPLOC_OK && status != MAPLOC_ERROR_UNSUPPORTED) {
        *in->error = reason;
        return status;
    }
    if (status == MAPLOC_OK) {
        status = add_tags(in, entry, saved->catalog);
        ml_index_release(saved);
        return status;
    }
    ml_program_site site = {.kind = ML_SITE_UNREAD, .entry = entry, .name = reason.message};
    return ml_programs_add(in->programs, site, in->error);
}

/* Before 2.6 there is no metadata, and only the kernels beside the library show a GPU. */
static maploc_status read_compiled(reader *in, size_t entry, bool *known) {
    ml_program_site site = {.kind = ML_SITE_COMPILED, .entry = entry};
    const char *name = ml_zip_name(in->zip, entry), *type = NULL;
    if (in->programs->package.entries[entry].role == ML_PT2_COMPILED_METADATA) {
        const ml_json *json;
        ML_TRY(parse(in, entry, &json));
        type = ml_json_string(ml_json_get(json, "AOTI_DEVICE_KEY"));
    } else if (ml_ends_with(name, ".cubin") || ml_ends_with(name, ".hsaco")) {
        type = "cuda";
    }
    *known = type && ml_tag_make(type, strcspn(type, ":"), -1, &site.device);
    return *known ? ml_programs_add(in->programs, site, in->error) : MAPLOC_OK;
}

/* `compiled` says for each model whether its library has a site. */
static maploc_status read_entry(reader *in, size_t entry, bool *compiled) {
    ml_pt2_entry facts = in->programs->package.entries[entry];
    const ml_json *json;
    switch (facts.role) {
    case ML_PT2_GRAPH:
        ML_TRY(parse(in, entry, &json));
        return ml_programs_add_graph(in->programs, entry, json, in->error);
    case ML_PT2_WEIGHTS_CONFIG:
    case ML_PT2_CONSTANTS_CONFIG:
    case ML_PT2_COMPILED_CONFIG: return read_config(in, entry);
    case ML_PT2_COMPILED_METADATA:
    case ML_PT2_COMPILED:
        return compiled[facts.model] ? MAPLOC_OK : read_compiled(in, entry, &compiled[facts.model]);
    default: return MAPLOC_OK;
    }
}

static int by_place(const void *left, const void *right) {
    const ml_program_site *a = left, *b = right;
    if (a->entry != b->entry) return ml_order(a->entry, b->entry);
    if (a->start != b->start) return ml_order(a->start, b->start);
    return a->count != b->count ? ml_order(b->count, a->count)
                                : strcmp(a->device.text, b->device.text);
}

static maploc_status read_all(reader *in) {
    ml_programs *programs = in->programs;
    const ml_package *package = &programs->package;
    ML_TRY(ml_package_survey(in->zip, &programs->package, in->error));
    size_t count = ml_zip_count(in->zip);
    programs->models = ML_NEW(&programs->arena, ml_program, package->models.count + 1);
    programs->records = ML_NEW(&programs->arena, const char *, count);
    bool *compiled = ML_NEW(&programs->arena, bool, package->models.count + 1);
    if (!programs->models || !programs->records || !compiled) return ml_fail_memory(in->error);

    for (size_t i = 0; i < count; i++) ML_TRY(read_entry(in, i, compiled));
    /* Only now do the payloads have their roles. */
    for (size_t i = 0; i < count; i++) {
        ml_pt2_entry facts = package->entries[i];
        if (facts.role == ML_PT2_OTHER || facts.role == ML_PT2_RAW) continue;
        const char *name = ml_zip_name(in->zip, i);
        programs->records[i] = ml_arena_text(&programs->arena, name, strlen(name));
        if (!programs->records[i]) return ml_fail_memory(in->error);
        if (ml_pt2_is_saved(facts.role)) ML_TRY(read_saved(in, i));
        if (facts.role != ML_PT2_COMPILED || compiled[facts.model]) continue;
        compiled[facts.model] = true;
        ML_TRY(ml_programs_add(programs, (ml_program_site){.kind = ML_SITE_COMPILED, .entry = i},
                               in->error));
    }
    /* This spoils the positions in `groups`, of which only the keys are used from here on. */
    if (programs->sites.count)
        qsort(programs->sites.items, programs->sites.count, sizeof(ml_program_site), by_place);
    return MAPLOC_OK;
}

maploc_status ml_programs_read(const maploc_index *index, const maploc_options *options,
                               ml_limits *limits, ml_programs *programs, maploc_error *error) {
    *programs = (ml_programs){0};
    reader in = {.programs = programs, .options = options, .limits = limits, .error = error};
    ML_TRY(ml_index_open_zip(index, limits, options->verify, &in.zip, error));
    maploc_status status = read_all(&in);
    ml_arena_free(&in.scratch);
    ml_zip_close(in.zip);
    return status;
}

void ml_programs_free(ml_programs *programs) {
    ml_package_free(&programs->package);
    free(programs->sites.items);
    ml_table_free(&programs->groups);
    ml_arena_free(&programs->arena);
}
