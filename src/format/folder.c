#include "format/folder.h"

#include "base/checked.h"
#include "base/text.h"
#include "format/distributed/rank_metadata.h"
#include "format/file_names.h"
#include "format/refusal.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    NAMED = 6,           /* in a message */
    FOLDERS_SEARCHED = 8 /* for a checkpoint that was unpacked */
};

/* How well a file stands for the folder. */
enum {
    MERIT_NONE,
    MERIT_LAST_RESORT,
    MERIT_FILE, /* and one more for the name "model" */
    MERIT_INDEX = MERIT_FILE + 2
};

/* Weights, or an index of them. */
typedef struct file {
    const char *name;
    ml_file_name is;
    bool lacks_shards;
    int merit; /* the highest wins */
} file;

typedef struct folder {
    ml_store *store;
    const char *path; /* ends in "/", or is empty */
    ml_folder_names listing;
    ML_VECTOR(file) files;
    size_t weights[2]; /* files that are no index: in other formats, and as safetensors */
} folder;

/* ---- Listing ---- */

static maploc_status list(folder *in, ml_store *store, const char *parent, const char *name,
                          maploc_error *error) {
    const char *slash = !name[0] || ml_ends_with(name, "/") ? "" : "/";
    in->store = store;
    in->path = ml_arena_format(&in->listing.arena, "%s%s%s", parent, name, slash);
    return in->path ? ml_store_list(store, in->path, &in->listing, error) : ml_fail_memory(error);
}

static void free_folder(folder *in) {
    free(in->files.items);
    ml_folder_names_free(&in->listing);
}

static bool has(const folder *in, const char *name) {
    return ml_folder_names_find(&in->listing, name) != NULL;
}

static bool is_trainer_state(const char *name) {
    static const char *const starts[] = {"training_args.", "optimizer.", "scheduler.", "scaler.",
                                         "rng_state"};
    for (size_t i = 0; i < ML_COUNT_OF(starts); i++)
        if (ml_starts_with(name, starts[i])) return true;
    return false;
}

/* A family's files stand together, the plain model first, and its safetensors before the rest. */
static int by_model(const void *left, const void *right) {
    const file *a = left, *b = right;
    int order = strcmp(a->is.family, b->is.family);
    if (order == 0) order = strcmp(a->is.model, b->is.model);
    if (order == 0) order = b->is.safetensors - a->is.safetensors;
    return order ? order : strcmp(a->name, b->name);
}

static maploc_status add_files(folder *in, bool exported, maploc_error *error) {
    for (size_t i = 0; i < in->listing.names.count; i++) {
        file one = {.name = in->listing.names.items[i].name};
        if (in->listing.names.items[i].is_folder || one.name[0] == '.' ||
            is_trainer_state(one.name) || ml_ends_with(one.name, ".pt2") != exported)
            continue;
        if (!ml_file_name_parse(one.name, &in->listing.arena, &one.is) ||
            (one.is.model && !ML_PUSH(&in->files, one)))
            return ml_fail_memory(error);
        if (one.is.model && !one.is.is_index) in->weights[one.is.safetensors]++;
    }
    return MAPLOC_OK;
}

/* An exported program often lies beside the weights that it was made from, and gives way to them.
 */
static maploc_status find_files(folder *in, maploc_error *error) {
    ML_TRY(add_files(in, false, error));
    if (in->files.count == 0) ML_TRY(add_files(in, true, error));
    if (in->files.count > 0) qsort(in->files.items, in->files.count, sizeof(file), by_model);
    return MAPLOC_OK;
}

/* ---- Rating ---- */

static bool same_model(const file *a, const file *b) {
    return strcmp(a->is.model, b->is.model) == 0;
}

static bool is_other_variant(const file *a, const file *b) {
    return strcmp(a->is.family, b->is.family) == 0 && !same_model(a, b);
}

/* A download of "*.json" and some weights brings every index, also those whose shards it leaves.
 * Shards may have any name, so an index lacks them only if all weights in its format are of the
 * other models of its family. */
static void mark_indexes_without_shards(const folder *in, file *first, const file *end) {
    size_t in_family[2] = {0};
    for (const file *one = first; one < end; one++)
        in_family[one->is.safetensors] += !one->is.is_index;
    for (file *run = first, *next = first; run < end; run = next) {
        size_t own = 0;
        bool format = run->is.safetensors;
        for (; next < end && same_model(run, next) && next->is.safetensors == format; next++)
            own += !next->is.is_index;
        for (file *one = run; one < next; one++)
            one->lacks_shards = own == 0 && in_family[format] == in->weights[format];
    }
}

static void rate_family(const folder *in, file *first, const file *end) {
    mark_indexes_without_shards(in, first, end);
    bool has_plain = false, has_variant = false;
    for (const file *one = first; one < end; one++)
        if (!one->is.is_shard && !one->lacks_shards)
            *(one->is.is_variant ? &has_variant : &has_plain) = true;
    const file *in_safetensors = NULL;
    for (file *one = first; one < end; one++) {
        if (one->is.is_shard || (one->is.is_variant && has_plain) ||
            (!one->is.safetensors && in_safetensors && same_model(one, in_safetensors)))
            continue;
        if (one->lacks_shards && (one->is.safetensors || (has_variant && !has_plain))) {
            one->merit = MERIT_LAST_RESORT;
            continue;
        }
        one->merit =
            (one->is.is_index ? MERIT_INDEX : MERIT_FILE) + (strcmp(one->is.model, "model") == 0);
        if (one->is.safetensors) in_safetensors = one;
    }
}

/* Gives a file of the highest merit, or NULL. */
static const file *rate_files(folder *in) {
    const file *best = NULL;
    for (size_t first = 0, end = 0; first < in->files.count; first = end) {
        file *files = in->files.items;
        while (end < in->files.count && strcmp(files[end].is.family, files[first].is.family) == 0)
            end++;
        rate_family(in, files + first, files + end);
        for (size_t i = first; i < end; i++)
            if (files[i].merit > (best ? best->merit : MERIT_NONE)) best = &files[i];
    }
    return best;
}

/* Two variants of one model always tie, also where only one has an index and so more merit. */
static bool ties_with(const file *one, const file *best) {
    return one->merit == best->merit || (one->merit >= MERIT_FILE && one->is.is_variant &&
                                         best->is.is_variant && is_other_variant(one, best));
}

/* The name of a numbered shard, or NULL. Shards of another variant of `chosen`, which may be NULL,
 * do not count. */
static const char *find_shard(const folder *in, const file *chosen) {
    for (size_t i = 0; i < in->files.count; i++) {
        const file *one = &in->files.items[i];
        if (one->is.is_shard && !(chosen && one->is.is_variant && is_other_variant(one, chosen)))
            return one->name;
    }
    return NULL;
}

/* ---- Refusing ---- */

static void append_name(const char *name, size_t *count, maploc_error *error) {
    if (*count < NAMED) ml_error_append(error, "%s%.200s", *count ? ", " : "", name);
    if ((*count)++ == NAMED) ml_error_append(error, ", ...");
}

/* Gives the count of names that are not hidden. */
static size_t append_listing(const folder *in, maploc_error *error) {
    size_t count = 0;
    for (size_t i = 0; i < in->listing.names.count; i++)
        if (in->listing.names.items[i].name[0] != '.')
            append_name(in->listing.names.items[i].name, &count, error);
    return count;
}

static bool is_unpacked(const folder *in) {
    return (has(in, "data.pkl") && has(in, "data")) ||
           (has(in, "model.json") && has(in, "tensors"));
}

/* This only chooses the advice, so a folder that cannot be listed is passed over. */
static bool holds_unpacked(const folder *in) {
    bool found = is_unpacked(in);
    for (size_t i = 0, searched = 0; !found && i < in->listing.names.count; i++) {
        const struct ml_folder_name *one = &in->listing.names.items[i];
        if (!one->is_folder || one->name[0] == '.' || searched++ >= FOLDERS_SEARCHED) continue;
        folder inner = {0};
        maploc_error ignored;
        found = list(&inner, in->store, in->path, one->name, &ignored) == MAPLOC_OK &&
                is_unpacked(&inner);
        free_folder(&inner);
    }
    return found;
}

static maploc_status refuse_folder(const folder *in, const char *shard, maploc_error *error) {
    for (size_t i = 0; i < in->listing.names.count; i++)
        if (ml_ends_with(in->listing.names.items[i].name, ".distcp"))
            return ml_refuse(
                error, "a distributed checkpoint without its .metadata: the save did not finish, "
                       "or a copy left that hidden file out; copy it too, or take an earlier save");
    if (holds_unpacked(in))
        return ml_refuse(error,
                         "a checkpoint that was unpacked into a folder; open the file that it "
                         "came from, or pack it again with `zip -0 -r model.pt FOLDER`");
    if (shard)
        return ml_refuse(error,
                         "the folder has shards such as %.200s, but their *.index.json is missing; "
                         "download it too, or open one shard by its path",
                         shard);
    ml_error_set(error, MAPLOC_ERROR_NOT_CHECKPOINT, "%s. This one has ",
                 has(in, "model_index.json")
                     ? "a diffusers pipeline, which is several models; give the folder of one part"
                     : "a folder with nothing to load: it has no checkpoint and no *.index.json; "
                       "give the path of a checkpoint or of the folder that holds it");
    if (append_listing(in, error) == 0) ml_error_append(error, "no file: it is empty");
    return MAPLOC_ERROR_NOT_CHECKPOINT;
}

/* ---- Choosing ---- */

static maploc_status give_path(const folder *in, const char *name, char **path,
                               maploc_error *error) {
    if (asprintf(path, "%s%s", in->path, name) >= 0) return MAPLOC_OK;
    *path = NULL;
    return ml_fail_memory(error);
}

/* The name of a distributed checkpoint's metadata file, or NULL. */
static const char *find_metadata(const folder *in) {
    const char *of_rank = NULL;
    bool has_chunks = false;
    for (size_t i = 0; i < in->listing.names.count; i++) {
        const char *name = in->listing.names.items[i].name;
        uint64_t rank;
        if (!of_rank && ml_is_rank_file(name, ".metadata", &rank)) of_rank = name;
        has_chunks |= ml_ends_with(name, ".distcp");
    }
    const struct ml_folder_name *shared = ml_folder_names_find(&in->listing, ".metadata");
    bool counts = has_chunks || in->files.count == 0 || has(in, "common.pt");
    return shared && !shared->is_folder && counts ? shared->name : of_rank;
}

/* Called with the folder's refusal in `error`. The files that tie with `best`, or without one the
 * shards, may be the ranks of one save. If their names allow that, this gives the first, and keeps
 * the refusal for the case that its contents say otherwise. */
static maploc_status choose_ranks(folder *in, const file *best, char **path, ml_rank_files *ranks,
                                  maploc_error *error) {
    for (size_t i = 0; i < in->files.count; i++) {
        const file *one = &in->files.items[i];
        if ((best ? ties_with(one, best) && !one->is.is_index
                  : ml_is_hugging_face_rank(one->name) ||
                        (one->is.is_shard && !one->is.safetensors)) &&
            !ml_rank_files_add(ranks, one->name))
            return ml_fail_memory(error);
    }
    if (!ml_rank_files_narrow(ranks)) return error->code;
    ranks->otherwise = *error;
    ml_error_clear(error);
    return give_path(in, ranks->names.items[0], path, error);
}

static maploc_status choose(folder *in, char **path, ml_rank_files *ranks, maploc_error *error) {
    const char *metadata = find_metadata(in);
    if (metadata) return give_path(in, metadata, path, error);
    if (has(in, "common.pt") && has(in, "metadata.json"))
        return ml_refuse(error, "a distributed checkpoint of Megatron's without a .metadata: copy "
                                "that hidden file too, or, if it is in the zarr format, convert it "
                                "to torch_dist with Megatron");
    const file *best = rate_files(in);
    const char *shard = find_shard(in, best);
    /* Beside shards without an index, a stray file is not the model. */
    if (!best || (best->merit == MERIT_FILE && shard)) {
        refuse_folder(in, shard, error);
        return choose_ranks(in, NULL, path, ranks, error);
    }
    size_t count = 0;
    ml_error_set(error, MAPLOC_ERROR_NOT_CHECKPOINT,
                 "the folder holds several checkpoints; give the path of one: ");
    for (size_t i = 0; i < in->files.count; i++)
        if (ties_with(&in->files.items[i], best))
            append_name(in->files.items[i].name, &count, error);
    if (count > 1) return choose_ranks(in, best, path, ranks, error);
    ml_error_clear(error);
    if (!best->is.is_index && !ml_rank_files_add(ranks, best->name)) return ml_fail_memory(error);
    return give_path(in, best->name, path, error);
}

/* The commit in refs/main, without the white space that an editor adds. `found` is false if there
 * is no such file. */
static maploc_status read_main_ref(folder *cache, char *commit, size_t capacity, bool *found,
                                   maploc_error *error) {
    const char *path = ml_arena_format(&cache->listing.arena, "%srefs/main", cache->path);
    if (!path) return ml_fail_memory(error);
    ml_source *source;
    maploc_status status = ml_source_open(cache->store, path, &source, error);
    *found = status == MAPLOC_OK;
    if (!*found) return error->system_error == ENOENT ? MAPLOC_OK : status;
    status = ml_source_read(source, commit, ml_min(source->size, capacity - 1), 0, error);
    commit[strcspn(commit, " \t\r\n")] = '\0';
    ml_source_close(source);
    return status;
}

/* The commit is looked up in a listing, so it cannot lead out of the folder. */
static maploc_status enter_snapshot(folder *cache, folder *snapshots, folder *snapshot,
                                    maploc_error *error) {
    char commit[128] = {0};
    bool has_ref;
    ML_TRY(read_main_ref(cache, commit, sizeof commit, &has_ref, error));
    ML_TRY(list(snapshots, cache->store, cache->path, "snapshots", error));
    if (has(snapshots, commit)) return list(snapshot, cache->store, snapshots->path, commit, error);
    ml_error_set(error, MAPLOC_ERROR_NOT_CHECKPOINT,
                 "a model in Hugging Face's cache %s; give the path of a folder in snapshots/: ",
                 has_ref ? "whose refs/main names no snapshot" : "with no refs/main");
    if (append_listing(snapshots, error) == 0)
        ml_error_append(error, "there is none, so download the model first");
    return MAPLOC_ERROR_NOT_CHECKPOINT;
}

static maploc_status choose_in_cache(folder *cache, char **path, ml_rank_files *ranks,
                                     maploc_error *error) {
    folder snapshots = {0}, snapshot = {0};
    maploc_status status = enter_snapshot(cache, &snapshots, &snapshot, error);
    if (status == MAPLOC_OK) status = find_files(&snapshot, error);
    if (status == MAPLOC_OK) status = choose(&snapshot, path, ranks, error);
    if (status != MAPLOC_OK && snapshot.path)
        ml_error_in_file(error, snapshot.path + strlen(cache->path));
    free_folder(&snapshot);
    free_folder(&snapshots);
    return status;
}

maploc_status ml_choose_in_folder(ml_store *store, const char *name, char **path,
                                  ml_rank_files *ranks, maploc_error *error) {
    *path = NULL;
    folder in = {0};
    maploc_status status = list(&in, store, "", name, error);
    if (status == MAPLOC_OK) status = find_files(&in, error);
    bool is_cache = status == MAPLOC_OK && in.files.count == 0 && has(&in, "snapshots") &&
                    (has(&in, "refs") || has(&in, "blobs"));
    if (status == MAPLOC_OK)
        status = (is_cache ? choose_in_cache : choose)(&in, path, ranks, error);
    free_folder(&in);
    if (status != MAPLOC_OK) ml_error_in_file(error, name[0] ? name : ".");
    return status;
}
