#include "plan/policy/map.h"

#include "base/checked.h"
#include "base/device_name.h"

#include <string.h>

maploc_map maploc_map_none(void) {
    return (maploc_map){.kind = MAPLOC_MAP_NONE};
}

maploc_map maploc_map_string(const char *text) {
    return (maploc_map){.kind = MAPLOC_MAP_STRING, .string = text};
}

maploc_map maploc_map_device(maploc_device device) {
    return (maploc_map){.kind = MAPLOC_MAP_DEVICE, .device = device};
}

maploc_map maploc_map_dict(const maploc_map_entry *entries, size_t count) {
    return (maploc_map){.kind = MAPLOC_MAP_DICT, .entries = entries, .count = count};
}

maploc_map maploc_map_callback(maploc_map_fn callback, void *user) {
    return (maploc_map){.kind = MAPLOC_MAP_CALLBACK, .callback = callback, .user = user};
}

static bool takes_any_index(const char *key) {
    return strcmp(key + strcspn(key, ":"), ":*") == 0;
}

static bool is_tag(const char *text) {
    size_t type_length;
    int32_t index;
    return ml_tag_split(text, &type_length, &index);
}

static bool read_target(const ml_map *map, const char *text, maploc_device *device) {
    return ml_device_from_tag(text, device) || (map->any_target && is_tag(text));
}

static maploc_status add_pair(ml_map *map, const char *from, const char *to, maploc_error *error) {
    ml_map_pair *pair = &map->pairs[map->pair_count];
    pair->folds = strcmp(to, "cuda:*") == 0;
    if (!read_target(map, pair->folds ? "cuda" : to, &pair->to))
        return ml_fail(error, MAPLOC_ERROR_ARGUMENT,
                       "map_location sends \"%.100s\" to \"%.100s\", which is no device to load "
                       "to; write cpu, cuda, cuda:N, cuda:* or meta",
                       from, to);
    pair->from = from;
    pair->text = ml_arena_format(&map->arena, "%s=%s", from, to);
    size_t held = takes_any_index(from)
                      ? ml_table_add(&map->by_type, from, strcspn(from, ":"), map->pair_count)
                      : ml_table_add(&map->exact, from, strlen(from), map->pair_count);
    if (!pair->text || held == ML_NOT_FOUND) return ml_fail_memory(error);
    if (held != map->pair_count++)
        return ml_fail(error, MAPLOC_ERROR_ARGUMENT,
                       "map_location lists \"%.100s\" twice; keep one of them", from);
    return MAPLOC_OK;
}

static maploc_status begin_dict(ml_map *map, size_t count, maploc_error *error) {
    map->form = ML_MAP_DICT;
    map->pairs = ML_NEW(&map->arena, ml_map_pair, count);
    return map->pairs ? MAPLOC_OK : ml_fail_memory(error);
}

static maploc_status read_entries(ml_map *map, const maploc_map_entry *entries, size_t count,
                                  maploc_error *error) {
    ML_TRY(begin_dict(map, count, error));
    for (size_t i = 0; i < count; i++) {
        if (!entries || !entries[i].from || !entries[i].to)
            return ml_fail(error, MAPLOC_ERROR_ARGUMENT, "entry %zu of map_location holds NULL", i);
        ML_TRY(add_pair(map, entries[i].from, entries[i].to, error));
    }
    return MAPLOC_OK;
}

static char *trim(char *text) {
    text += strspn(text, " ");
    for (size_t length = strlen(text); length > 0 && text[length - 1] == ' ';) text[--length] = 0;
    return text;
}

static maploc_status read_dict_text(ml_map *map, const char *text, maploc_error *error) {
    size_t count = 1;
    for (const char *at = text; *at; at++) count += *at == ',';
    ML_TRY(begin_dict(map, count, error));
    char *rest = ml_arena_text(&map->arena, text, strlen(text));
    if (!rest) return ml_fail_memory(error);
    while (rest) {
        char *to = strsep(&rest, ",");
        const char *from = trim(strsep(&to, "="));
        if (!to || !(takes_any_index(from) || is_tag(from)))
            return ml_fail(error, MAPLOC_ERROR_ARGUMENT,
                           "map_location \"%.200s\" is malformed at \"%.100s\"; write pairs of a "
                           "saved tag and a device, as in cuda:0=cuda:1,cuda:*=cpu",
                           text, from);
        ML_TRY(add_pair(map, from, trim(to), error));
    }
    return MAPLOC_OK;
}

static maploc_status read_text(ml_map *map, const char *text, maploc_error *error) {
    static const struct {
        const char *word;
        ml_map_form form;
    } words[] = {
        {"auto", ML_MAP_AUTO}, {"balanced", ML_MAP_BALANCED}, {"round-robin", ML_MAP_ROUND_ROBIN}};
    if (strchr(text, '=')) return read_dict_text(map, text, error);
    map->form = ML_MAP_DEVICE;
    for (size_t i = 0; i < ML_COUNT_OF(words); i++)
        if (strcmp(text, words[i].word) == 0) map->form = words[i].form;
    if (map->form != ML_MAP_DEVICE || read_target(map, text, &map->device)) return MAPLOC_OK;
    return ml_fail(error, MAPLOC_ERROR_ARGUMENT,
                   "map_location \"%.100s\" is no device to load to; write cpu, cuda, cuda:N, "
                   "meta, a dict such as cuda:1=cuda:0, or auto, balanced or round-robin",
                   text);
}

static maploc_status read_map(maploc_map given, bool any_target, ml_map *map, maploc_error *error) {
    *map = (ml_map){.any_target = any_target,
                    .device = given.device,
                    .callback = given.callback,
                    .user = given.user};
    switch (given.kind) {
    case MAPLOC_MAP_NONE: return MAPLOC_OK;
    case MAPLOC_MAP_DICT: return read_entries(map, given.entries, given.count, error);
    case MAPLOC_MAP_DEVICE:
        map->form = ML_MAP_DEVICE;
        return ml_device_normalize(&map->device, error);
    case MAPLOC_MAP_STRING:
        if (given.string) return read_text(map, given.string, error);
        break;
    case MAPLOC_MAP_CALLBACK:
        map->form = ML_MAP_CALLBACK;
        if (given.callback) return MAPLOC_OK;
        break;
    }
    return ml_fail(error, MAPLOC_ERROR_ARGUMENT,
                   "map_location holds NULL or is of no known kind; make it with a maploc_map_* "
                   "function, and use maploc_map_none() for none");
}

maploc_status ml_map_read(maploc_map given, ml_map *map, maploc_error *error) {
    return read_map(given, false, map, error);
}

maploc_status ml_map_read_any(maploc_map given, ml_map *map, maploc_error *error) {
    return read_map(given, true, map, error);
}

void ml_map_free(ml_map *map) {
    ml_table_free(&map->exact);
    ml_table_free(&map->by_type);
    ml_arena_free(&map->arena);
}

ml_loose_tag ml_tag_loosely(const char *tag) {
    ml_loose_tag loose = {""};
    for (size_t length = 0; *tag && length + 1 < sizeof loose.text; tag++) {
        if (strchr(" \t\r\n", *tag)) continue;
        loose.text[length++] = (char)(*tag >= 'A' && *tag <= 'Z' ? *tag - 'A' + 'a' : *tag);
    }
    return loose;
}

const ml_map_pair *ml_map_find(const ml_map *map, const char *tag) {
    size_t found = ml_table_find(&map->exact, tag, strlen(tag));
    if (found == ML_NOT_FOUND) found = ml_table_find(&map->by_type, tag, strcspn(tag, ":"));
    return found == ML_NOT_FOUND ? NULL : &map->pairs[found];
}
