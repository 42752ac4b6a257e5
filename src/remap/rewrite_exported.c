/* Writes the entries of a .pt2 archive again: JSON with other devices spliced in, and the
 * torch.save files in it through a remap of their own. */
#include "base/checked.h"
#include "base/device_name.h"
#include "base/report.h"
#include "check/exported/uses.h"
#include "format/exported/schema.h"
#include "format/json.h"
#include "format/nested.h"
#include "remap/job.h"

#include <stdio.h>
#include <stdlib.h>

/* A graph asserts where its values are, so "cpu" must move in all of a model's entries or in none.
 * It moves for a model that has no other device. */
static void enter_model(ml_remap_job *job, size_t model) {
    bool is_mixed = job->script.programs.models[model].off_host.text[0];
    job->targets.host = is_mixed ? ML_HOST_STAYS : ML_HOST_MOVES;
}

static bool append_device(ml_bytes *out, const ml_tag *device, bool as_string, bool type_alone) {
    size_t type_length;
    int32_t index;
    ml_tag_split(device->text, &type_length, &index);
    char text[sizeof *device + 48], number[16] = "null";
    if (index >= 0) snprintf(number, sizeof number, "%d", (int)index);
    int shown = (int)(as_string && !type_alone ? strlen(device->text) : type_length);
    if (as_string)
        snprintf(text, sizeof text, "\"%.*s\"", shown, device->text);
    else
        snprintf(text, sizeof text, "{\"type\": \"%.*s\", \"index\": %s}", shown, device->text,
                 number);
    return ml_bytes_append(out, text, strlen(text));
}

/* ---- Before anything is written ---- */

static maploc_status refuse_other_type(const ml_use *use, const char *target, maploc_error *error) {
    if (!*target || ml_tag_has_type(target, use->device.text)) return MAPLOC_OK;
    return ml_fail(error, MAPLOC_ERROR_UNSUPPORTED,
                   "%.400s, and compiled code cannot be remapped to %s; compile it again on that "
                   "device, or remap the program from torch.export.save and compile that",
                   use->statement, target);
}

static maploc_status review_compiled(ml_remap_job *job, const ml_use *use, maploc_error *error) {
    const ml_retag *retag = &job->targets.retag;
    if (!use->device.text[0])
        return ml_fail(error, MAPLOC_ERROR_UNSUPPORTED,
                       "%.400s, and compiled code cannot be remapped; compile it again on the new "
                       "device",
                       use->statement);
    ml_tag target = ml_retag_look_up(retag, &use->device);
    ML_TRY(refuse_other_type(use, target.text, error));
    for (size_t i = 0; i < retag->map.pair_count; i++) {
        const char *from = retag->map.pairs[i].from;
        ml_tag saved;
        if (!ml_tag_has_type(from, use->device.text) ||
            !ml_tag_make(from, strlen(from), -1, &saved))
            continue;
        target = ml_retag_look_up(retag, &saved);
        ML_TRY(refuse_other_type(use, target.text, error));
    }
    job->targets.matched |= target.text[0] != '\0';
    if (!strchr(target.text, ':')) return MAPLOC_OK;
    maploc_finding finding = use->finding;
    finding.severity = MAPLOC_WARNING;
    return ml_report_add(job->report, &finding, error,
                         "%s, and it runs on the device that it is loaded to: give "
                         "aoti_load_package the device_index of %s",
                         use->statement, target.text);
}

/* Whether the map sends the model away from the device that a call needs. */
static bool is_left(const ml_remap_job *job, const ml_program_site *site) {
    const ml_program *model = &job->script.programs.models[site->model];
    bool on_host = ml_tag_has_type(site->device.text, "cpu");
    const ml_tag *from = on_host || !model->off_host.text[0] ? &site->device : &model->off_host;
    ml_tag target = ml_targets_look_up(&job->targets, from);
    return target.text[0] && !ml_tag_has_type(target.text, site->device.text);
}

static maploc_status review_site(ml_remap_job *job, const ml_program_site *site,
                                 maploc_error *error) {
    ml_use use;
    ml_tag target;
    ml_use_in_program(&job->script.programs, site, &use);
    switch (site->kind) {
    case ML_SITE_COMPILED: return review_compiled(job, &use, error);
    case ML_SITE_TEXT: return ml_settle_use(job, &use, &target, error);
    case ML_SITE_CALL: return is_left(job, site) ? ml_warn_of_call(job, &use, error) : MAPLOC_OK;
    case ML_SITE_WEIGHT:
    case ML_SITE_SAVED:
        target = ml_retag_look_up(&job->targets.retag, &site->device);
        if (job->targets.host != ML_HOST_STAYS || !job->targets.retag.device ||
            !ml_tag_has_type(site->device.text, "cpu") || ml_tag_has_type(target.text, "cpu"))
            return MAPLOC_OK;
        use.finding.severity = MAPLOC_WARNING;
        return ml_report_add(job->report, &use.finding, error,
                             "%s, where they stay, as the graph expects. To move all that is on "
                             "cpu, remap the output with the dict cpu=%s",
                             use.statement, target.text);
    default: return MAPLOC_OK;
    }
}

maploc_status ml_review_programs(ml_remap_job *job, maploc_error *error) {
    const ml_programs *programs = &job->script.programs;
    for (size_t i = 0; i < programs->sites.count; i++) {
        const ml_program_site *site = &programs->sites.items[i];
        enter_model(job, site->model);
        if (site->count > 0) ML_TRY(review_site(job, site, error));
    }
    return MAPLOC_OK;
}

/* ---- JSON ---- */

/* A plain "cuda" goes where the GPU that it stood for goes, unless the map names it itself. */
static ml_tag device_to_look_up(const ml_remap_job *job, const ml_program_site *site) {
    const ml_program *model = &job->script.programs.models[site->model];
    const ml_tag *meant[] = {&site->traced, &model->home, &model->off_host};
    if (site->kind != ML_SITE_AUTOCAST && ml_targets_look_up(&job->targets, &site->device).text[0])
        return site->device;
    for (size_t i = 0; i < ML_COUNT_OF(meant); i++)
        if (ml_tag_has_type(meant[i]->text, site->device.text)) return *meant[i];
    /* Autocast for a device that the model does not use has no effect, and must not get one. */
    return site->kind == ML_SITE_AUTOCAST ? (ml_tag){""} : site->device;
}

static size_t first_site_in(const ml_programs *programs, size_t entry) {
    size_t low = 0, high = programs->sites.count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (programs->sites.items[middle].entry < entry)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static maploc_status rewrite_json(ml_remap_job *job, size_t entry, ml_span old, ml_bytes *out,
                                  maploc_error *error) {
    const ml_programs *programs = &job->script.programs;
    size_t copied = 0;
    for (size_t i = first_site_in(programs, entry); i < programs->sites.count; i++) {
        const ml_program_site *site = &programs->sites.items[i];
        if (site->entry != entry) break;
        ml_tag saved = device_to_look_up(job, site), target;
        if (site->kind > ML_SITE_WEIGHT || !saved.text[0]) continue;
        if (site->start < copied || site->end > old.length) return ml_fail_changed(error);
        ml_role role = site->kind == ML_SITE_WEIGHT ? ML_ROLE_STORAGE : ML_ROLE_VALUE;
        ML_TRY(ml_target_of(&job->targets, &saved, role, &target, error));
        if (!target.text[0]) continue;
        if (!ml_bytes_append(out, old.start + copied, site->start - copied) ||
            !append_device(out, &target, site->is_string, site->kind == ML_SITE_AUTOCAST))
            return ml_fail_memory(error);
        copied = site->end;
    }
    bool kept = out->count == 0 || ml_bytes_append(out, old.start + copied, old.length - copied);
    return kept ? MAPLOC_OK : ml_fail_memory(error);
}

maploc_status ml_remap_fake_tensor(ml_remap_job *job, const maploc_value *value,
                                   maploc_error *error) {
    const maploc_value *old = ml_fake_tensor_description(value);
    if (!old) return MAPLOC_OK;
    ML_TRY(ml_limit_spend(&job->limits, ML_LIMIT_PICKLE_BYTES, old->length, error));
    ml_arena arena = {0};
    ml_bytes fresh = {0};
    ml_json_input input = {old->text, old->length, .most_depth = 16, .most_values = 10000};
    const ml_json *meta = NULL;
    ml_tag saved, target = {""};
    maploc_status status = ml_json_parse(&input, &arena, &meta, error);
    if (status != MAPLOC_OK) ml_error_prepend(error, "in a fake tensor: ");
    const ml_json *device = status == MAPLOC_OK ? ml_json_get(meta, "device") : NULL;
    if (device && ml_device_of_json(device, &saved))
        status = ml_target_of(&job->targets, &saved, ML_ROLE_STORAGE, &target, error);
    if (status == MAPLOC_OK && target.text[0])
        status = ml_bytes_append(&fresh, old->text, device->start) &&
                         append_device(&fresh, &target, false, false) &&
                         ml_bytes_append(&fresh, old->text + device->end, old->length - device->end)
                     ? ml_held_replace(&job->held, old, &fresh, error)
                     : ml_fail_memory(error);
    free(fresh.items);
    ml_arena_free(&arena);
    return status;
}

/* ---- Entries ---- */

static ml_pt2_role enter_entry(ml_remap_job *job, size_t entry) {
    ml_pt2_entry facts = job->script.programs.package.entries[entry];
    if (facts.role != ML_PT2_OTHER) enter_model(job, facts.model);
    return facts.role;
}

bool ml_exported_is_text(const ml_remap_job *job, size_t entry) {
    ml_pt2_role role = job->script.programs.package.entries[entry].role;
    return role == ML_PT2_GRAPH || role == ML_PT2_WEIGHTS_CONFIG ||
           role == ML_PT2_CONSTANTS_CONFIG || role == ML_PT2_PICKLE;
}

maploc_status ml_rewrite_exported(ml_remap_job *job, size_t entry, ml_span old, ml_bytes *out,
                                  maploc_error *error) {
    if (enter_entry(job, entry) != ML_PT2_PICKLE) return rewrite_json(job, entry, old, out, error);
    return ml_rewrite_pickle(job, old.start, old.length, out, error);
}

maploc_status ml_rewrite_saved(ml_remap_job *job, size_t entry, const ml_record *record,
                               ml_bytes *out, maploc_error *error) {
    if (!ml_pt2_is_saved(enter_entry(job, entry)) || record->size == 0) return MAPLOC_OK;
    const char *name = job->script.programs.records[entry];
    maploc_index *saved;
    ML_TRY(ml_index_open_nested(record, name, job->options, &saved, error));
    size_t findings = maploc_report_count(job->report);
    uint64_t changes = job->targets.changes;
    maploc_status status =
        saved->format->devices & ML_DEVICES_IN_GRAPHS
            ? ml_fail(error, MAPLOC_ERROR_CORRUPT, "it is a .pt2 archive itself; " ML_PT2_AGAIN)
            : ml_remap_nested(job, saved, out, error);
    ml_index_release(saved);
    if (job->targets.changes == changes) out->count = 0;
    char holder[320];
    snprintf(holder, sizeof holder, "in %.300s: ", name);
    if (status == MAPLOC_OK) return ml_report_prepend(job->report, findings, holder, error);
    ml_error_prepend(error, "%s", holder);
    return status;
}
