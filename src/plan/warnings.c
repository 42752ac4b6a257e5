/* A plan's warnings: what it will do as it was told, and is probably not what was meant. Those
 * about single rules are raised where the rules are matched; this stage looks at the finished
 * draft. */
#include "plan/draft.h"

#include "base/dtype.h"
#include "base/report.h"
#include "plan/select/companion.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

maploc_status ml_warn(ml_draft *draft, maploc_finding_kind kind, const char *name,
                      const char *format, ...) {
    char message[sizeof draft->error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    maploc_finding finding = {kind, MAPLOC_WARNING, .name = name};
    return ml_report_add(draft->plan->warnings, &finding, draft->error, "%s", message);
}

void ml_tally_add(ml_tally *tally, const maploc_tensor *tensor) {
    if (tally->count++ == 0) tally->first = tensor;
}

ml_tally_text ml_tally_name(const ml_tally *tally) {
    ml_tally_text name;
    int length = snprintf(name.text, sizeof name.text, "\"%.200s\"", tally->first->name);
    if (tally->count > 1)
        snprintf(name.text + length, sizeof name.text - (size_t)length, " and %zu more",
                 tally->count - 1);
    return name;
}

/* The name of the listing's tensor that seems to hold a weight's scales, or NULL. */
static const char *scale_beside(const ml_draft *draft, const maploc_tensor *weight) {
    size_t found =
        ml_find_scale_of(ml_listing_table(&draft->listing), weight->name, weight->name_length);
    return found == ML_NOT_FOUND ? NULL : ml_listing_at(&draft->listing, found).name;
}

static maploc_status warn_of_tensors(ml_draft *draft) {
    ml_tally unscaled = {0}, shards = {0};
    for (size_t i = 0; i < draft->named_count; i++) {
        const maploc_tensor *tensor = &draft->tensors[i];
        const ml_entry *entry = draft->items[i].entry;
        if (draft->items[i].dropped) continue;
        if (entry->of_one_rank) ml_tally_add(&shards, tensor);
        if (tensor->dtype != entry->tensor.dtype &&
            ml_dtype_kind_of(entry->tensor.dtype) == ML_KIND_FLOAT8 && scale_beside(draft, tensor))
            ml_tally_add(&unscaled, tensor);
    }
    if (unscaled.count)
        ML_TRY(
            ml_warn(draft, MAPLOC_FINDING_UNSCALED, unscaled.first->name,
                    "the cast of the float8 weight %s does not apply the scale beside it, "
                    "\"%.200s\", so these are not yet the model's values; add a dequantize step, "
                    "or leave the float8 weights out of the cast",
                    ml_tally_name(&unscaled).text, scale_beside(draft, unscaled.first)));
    if (shards.count == 0) return MAPLOC_OK;
    return ml_warn(draft, MAPLOC_FINDING_RANK_SHARD, shards.first->name,
                   "this file holds one rank's shard of a larger tensor in %s; the rest is in the "
                   "other ranks' files, so open their folder instead",
                   ml_tally_name(&shards).text);
}

/* Enters a text, in its loose spelling, with the first storage whose tag gave that spelling. */
static bool add_loosely(ml_draft *draft, ml_table *table, const char *text, size_t storage) {
    ml_loose_tag loose = ml_tag_loosely(text);
    size_t length = strlen(loose.text);
    if (ml_table_find(table, loose.text, length) != ML_NOT_FOUND) return true;
    const char *kept = ml_arena_text(&draft->scratch, loose.text, length);
    return kept && ml_table_add(table, kept, length, storage) != ML_NOT_FOUND;
}

static const char *tag_at(const ml_draft *draft, size_t storage) {
    return draft->tensors[draft->first_items[storage]].saved;
}

static maploc_status warn_of_keys(ml_draft *draft, const ml_map *map, ml_table *tags) {
    for (size_t i = 0; i < draft->storage_count; i++) {
        const char *tag = tag_at(draft, i);
        if (i > 0 && strcmp(tag, tag_at(draft, i - 1)) == 0) continue;
        char any_index[sizeof(ml_loose_tag)];
        snprintf(any_index, sizeof any_index, "%.*s:*", (int)strcspn(tag, ":"), tag);
        if (!add_loosely(draft, tags, tag, i) || !add_loosely(draft, tags, any_index, i))
            return ml_fail_memory(draft->error);
    }
    for (const ml_map_pair *pair = map->pairs; pair < map->pairs + map->pair_count; pair++) {
        ml_loose_tag loose = ml_tag_loosely(pair->from);
        size_t found = ml_table_find(tags, loose.text, strlen(loose.text));
        if (found == ML_NOT_FOUND) continue;
        const char *tag = tag_at(draft, found);
        /* A key for every index may be spelt right, and leave this tag to an exact key. */
        if (ml_map_find(map, tag) == pair ||
            (strcmp(pair->from, loose.text) == 0 && strcmp(tag, ml_tag_loosely(tag).text) == 0))
            continue;
        ML_TRY(ml_warn(draft, MAPLOC_FINDING_NEAR_KEY, NULL,
                       "the map_location key \"%.60s\" does not take the saved tag \"%.60s\": keys "
                       "match exactly, so correct its case and spaces",
                       pair->from, tag));
    }
    return MAPLOC_OK;
}

maploc_status ml_warn_of_draft(ml_draft *draft, const ml_map *map) {
    size_t saved = draft->plan->catalog->entries.count;
    if (draft->named_count == 0 && saved > 0)
        ML_TRY(ml_warn(draft, MAPLOC_FINDING_NO_TENSOR, NULL,
                       "the rules leave no tensor of the %zu in the file, whose first is "
                       "\"%.200s\"; correct their patterns",
                       saved, draft->plan->catalog->entries.items->tensor.name));
    const char *left_out = draft->plan->catalog->left_out;
    if (left_out) ML_TRY(ml_warn(draft, MAPLOC_FINDING_LEFT_OUT, NULL, "%s", left_out));
    ML_TRY(warn_of_tensors(draft));
    if (map->form != ML_MAP_DICT) return MAPLOC_OK;
    ml_table tags = {0};
    maploc_status status = warn_of_keys(draft, map, &tags);
    ml_table_free(&tags);
    return status;
}
