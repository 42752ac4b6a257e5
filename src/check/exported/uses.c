#include "check/exported/uses.h"

#include "base/checked.h"

#include <stdio.h>

#define CUSTOM_STRING                                                                              \
    "Only that operator knows what the string means, so remap leaves it: change it in the source " \
    "and export the model again"

/* Such as: node "ones" (aten.ones.default) in true_graph_0 of a/models/m.json (net.py, line 9)
 * `record` may be empty. */
static void name_place(const ml_program_node *node, const char *record, char *out,
                       size_t capacity) {
    char source[320] = "";
    if (node->file) snprintf(source, sizeof source, " (%s, line %zu)", node->file, node->line);
    const char *subgraph = node->subgraph ? node->subgraph : "";
    if (!node->name)
        snprintf(out, capacity, "the signature in %.200s", record);
    else
        snprintf(out, capacity, "node \"%.100s\" (%.100s)%s%.100s%s%.200s%s", node->name,
                 node->target ? node->target : "", *subgraph || *record ? " in " : "", subgraph,
                 *subgraph && *record ? " of " : "", record, source);
}

static const char *action_of(ml_code_use call) {
    switch (call) {
    case ML_CODE_FACTORY: return "makes a tensor with no device";
    case ML_CODE_HOST_INPUT: return "is given a tensor";
    case ML_CODE_SERVICE: return "pins memory or uses a stream";
    default: return "calls that operator";
    }
}

static void state(const ml_programs *programs, const ml_program_site *site, ml_use *use) {
    const char *record = use->finding.record, *device = use->device.text;
    char place[900], others[48] = "", *out = use->statement;
    size_t capacity = sizeof use->statement;
    name_place(&site->node, site->kind == ML_SITE_VALUE ? "" : record, place, sizeof place);
    if (site->count > 1) snprintf(others, sizeof others, " and %zu more", site->count - 1);
    switch (site->kind) {
    case ML_SITE_ARGUMENT:
    case ML_SITE_TEXT: snprintf(out, capacity, "%s names %s", place, device); break;
    case ML_SITE_AUTOCAST: snprintf(out, capacity, "%s sets autocast for %s", place, device); break;
    case ML_SITE_CALL: snprintf(out, capacity, "%s %s", place, action_of(site->call)); break;
    case ML_SITE_VALUE:
    case ML_SITE_WEIGHT:
        snprintf(out, capacity, "%.300s has the %s \"%s\"%s on %s%s%.600s", record,
                 site->kind == ML_SITE_VALUE ? "value" : "tensor", site->name ? site->name : "",
                 others, device, site->node.name ? ", such as the result of " : "",
                 site->node.name ? place : "");
        break;
    case ML_SITE_SAVED:
        snprintf(out, capacity, "%.300s holds tensors on %s", record, device);
        break;
    case ML_SITE_UNREAD:
        snprintf(out, capacity, "the devices in %.300s cannot be seen (%s)", record, site->name);
        break;
    case ML_SITE_COMPILED:
        snprintf(out, capacity, "AOTInductor compiled the model \"%.300s\" for %s",
                 programs->package.models.items[site->model].name,
                 *device ? device : "a device that the archive does not record");
        break;
    }
}

static maploc_finding_kind kind_of(const ml_program_site *site, ml_code_use how) {
    switch (site->kind) {
    case ML_SITE_VALUE:
    case ML_SITE_WEIGHT: return MAPLOC_FINDING_ATTRIBUTE_DEVICE;
    case ML_SITE_SAVED:
    case ML_SITE_UNREAD: return MAPLOC_FINDING_NESTED_DEVICE;
    case ML_SITE_COMPILED: return MAPLOC_FINDING_CODE_DEVICE;
    default: return ml_finding_kind_of(how);
    }
}

/* A device without an index agrees with any of its type. */
static bool agrees_with_trace(const ml_program_site *site) {
    return !site->traced.text[0] || ml_tag_has_type(site->traced.text, site->device.text);
}

void ml_use_in_program(const ml_programs *programs, const ml_program_site *site, ml_use *use) {
    const ml_program *model = &programs->models[site->model];
    *use = (ml_use){.how = ML_CODE_LITERAL, .device = site->device};
    bool on_host = ml_tag_has_type(site->device.text, "cpu");
    /* A model that was traced on a GPU has on the host only what it means to have there. */
    bool is_meant = on_host && agrees_with_trace(site) && model->home.text[0] &&
                    !ml_tag_has_type(model->home.text, "cpu");
    switch (site->kind) {
    case ML_SITE_ARGUMENT:
        use->is_harmless = is_meant;
        use->is_binding = true;
        use->needs_dict = on_host && model->off_host.text[0];
        if (agrees_with_trace(site)) use->home = model->home;
        break;
    case ML_SITE_AUTOCAST:
        use->may_be_idle = use->any_index = true;
        /* It has no effect, and had none when the model was traced. */
        use->is_harmless = !ml_tag_has_type(model->home.text, site->device.text) &&
                           !ml_tag_has_type(model->off_host.text, site->device.text);
        break;
    case ML_SITE_TEXT:
        use->may_be_idle = true;
        use->way_out = CUSTOM_STRING;
        break;
    case ML_SITE_CALL:
        use->how = site->call;
        use->is_harmless = is_meant && site->traced.text[0];
        if (!agrees_with_trace(site)) use->facts = ML_FLOW_MEETS_NEARBY;
        break;
    case ML_SITE_UNREAD: use->how = ML_CODE_UNREAD; break;
    case ML_SITE_COMPILED: use->how = ML_CODE_COMPILED; break;
    default:
        use->is_harmless = on_host || ml_tag_has_type(site->device.text, "meta");
        use->only_to_open = true;
        use->home = model->home;
    }
    use->finding = (maploc_finding){.kind = kind_of(site, use->how),
                                    .name = site->kind == ML_SITE_UNREAD ? NULL : site->name,
                                    .device = use->device.text[0] ? use->device.text : NULL,
                                    .method = site->node.function,
                                    .record = programs->records[site->entry],
                                    .line = site->node.line};
    state(programs, site, use);
}

maploc_status ml_search_programs(const ml_search *in, maploc_error *error) {
    const ml_programs *programs = &in->script->programs;
    for (size_t i = 0; i < programs->sites.count; i++) {
        const ml_program_site *site = &programs->sites.items[i];
        /* Of a held archive, the devices of the tensors have been passed on already. */
        if (site->count == 0 || (in->holder && site->kind == ML_SITE_WEIGHT)) continue;
        ml_use use;
        ml_use_in_program(programs, site, &use);
        ML_TRY(ml_search_pass_on(in, &use, NULL, error));
    }
    return MAPLOC_OK;
}
