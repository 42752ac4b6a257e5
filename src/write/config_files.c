#include "write/config_files.h"

#include "base/checked.h"
#include "base/text.h"
#include "format/file_names.h"
#include "source/store.h"
#include "write/left_out.h"

#include <errno.h>
#include <stdlib.h>

#define PORTION_BYTES (4 * ML_MIB)

static const char *const usual_names[] = {"added_tokens.json",
                                          "chat_template.jinja",
                                          "chat_template.json",
                                          "config.json",
                                          "generation_config.json",
                                          "merges.txt",
                                          "normalizer.json",
                                          "params.json",
                                          "preprocessor_config.json",
                                          "processor_config.json",
                                          "sentencepiece.bpe.model",
                                          "special_tokens_map.json",
                                          "spiece.model",
                                          "spm.model",
                                          "tekken.json",
                                          "tokenizer.json",
                                          "tokenizer.model",
                                          "tokenizer_config.json",
                                          "vocab.json",
                                          "vocab.txt"};

static bool is_config_file(const char *name) {
    static const char *const starts[] = {"tokenizer", "vocab", "merges", "sentencepiece", "bpe."};
    static const char *const ends[] = {"config.json", "vocab.json", ".tiktoken", "tiktoken.model",
                                       ".spm"};
    if (*name == '.' || strchr(name, '/') || ml_ends_with(name, ".py") || strstr(name, ".index.") ||
        ml_checkpoint_stem(name, strlen(name)))
        return false;
    bool found = false;
    for (size_t i = 0; i < ML_COUNT_OF(usual_names); i++)
        found |= strcmp(name, usual_names[i]) == 0;
    for (size_t i = 0; i < ML_COUNT_OF(starts); i++) found |= ml_starts_with(name, starts[i]);
    for (size_t i = 0; i < ML_COUNT_OF(ends); i++) found |= ml_ends_with(name, ends[i]);
    return found;
}

/* Further chat templates, and sentence-transformers' modules, such as "1_Pooling". */
static bool is_further_part(const char *name) {
    size_t digits = strspn(name, "0123456789");
    return (digits > 0 && name[digits] == '_' && !strchr(name, '.')) ||
           strcmp(name, "additional_chat_templates") == 0 || strcmp(name, "modules.json") == 0 ||
           strcmp(name, "config_sentence_transformers.json") == 0;
}

typedef struct copier {
    const ml_source *opened;
    ml_output_folder *folder;
    unsigned char *portion;
    ml_left_out missing, code, parts;
} copier;

static maploc_status copy_source(copier *copy, const ml_source *source, const char *name,
                                 maploc_error *error) {
    ml_output *output;
    if (!copy->portion && !(copy->portion = malloc(PORTION_BYTES))) return ml_fail_memory(error);
    ML_TRY(ml_output_folder_add(copy->folder, name, &output, error));
    for (uint64_t offset = 0; offset < source->size; offset += PORTION_BYTES) {
        size_t nbytes = ml_min(PORTION_BYTES, source->size - offset);
        ML_TRY(ml_source_read(source, copy->portion, nbytes, offset, error));
        ML_TRY(ml_output_write(output, copy->portion, nbytes, error));
    }
    return ml_source_confirm(source, error);
}

/* A listed file that is not there is a broken link, as in a cache that lacks a part of a model. A
 * server that lists nothing may answer "forbidden" for a file that it does not have. */
static maploc_status copy_file(copier *copy, const char *name, bool is_listed,
                               maploc_error *error) {
    ml_source *source;
    maploc_status status = ml_source_open_beside(copy->opened, name, &source, error);
    if (status == MAPLOC_OK) {
        status = copy_source(copy, source, name, error);
        ml_source_close(source);
        return status;
    }
    int number = error->system_error;
    if (number != ENOENT && (is_listed || number != EACCES)) return status;
    if (is_listed || number == EACCES) ml_left_out_add(&copy->missing, name);
    ml_error_clear(error);
    return MAPLOC_OK;
}

static maploc_status copy_listed(copier *copy, const ml_folder_names *listing,
                                 maploc_error *error) {
    bool has_config = ml_folder_names_find(listing, "config.json") != NULL;
    for (size_t i = 0; i < listing->names.count; i++) {
        const char *name = listing->names.items[i].name;
        if (has_config && is_further_part(name)) ml_left_out_add(&copy->parts, name);
        if (listing->names.items[i].is_folder) continue;
        if (is_config_file(name)) ML_TRY(copy_file(copy, name, true, error));
        if (has_config && ml_ends_with(name, ".py")) ml_left_out_add(&copy->code, name);
    }
    return MAPLOC_OK;
}

static maploc_status copy_all(copier *copy, ml_folder_names *listing, maploc_error *error) {
    const char *path = copy->opened->name, *slash = strrchr(path, '/');
    const char *beside =
        ml_arena_text(&listing->arena, path, slash ? (size_t)(slash + 1 - path) : 0);
    if (!beside) return ml_fail_memory(error);
    maploc_status status = ml_store_list(ml_source_store(copy->opened), beside, listing, error);
    if (status == MAPLOC_OK) return copy_listed(copy, listing, error);
    if (status != MAPLOC_ERROR_UNSUPPORTED && error->system_error != EACCES) return status;
    ml_error_clear(error);
    for (size_t i = 0; i < ML_COUNT_OF(usual_names); i++)
        ML_TRY(copy_file(copy, usual_names[i], false, error));
    return MAPLOC_OK;
}

maploc_status ml_copy_config_files(const ml_source *opened, ml_output_folder *folder,
                                   maploc_report *report, maploc_error *error) {
    if (!ml_source_store(opened)) return MAPLOC_OK;
    copier copy = {.opened = opened, .folder = folder};
    ml_folder_names listing = {0};
    maploc_status status = copy_all(&copy, &listing, error);
    ml_folder_names_free(&listing);
    free(copy.portion);
    ML_TRY(status);
    ML_TRY(ml_left_out_report(&copy.missing, "files that cannot be opened are left out",
                              "copy them yourself if the model has them", report, error));
    ML_TRY(ml_left_out_report(&copy.parts, "further parts of the model are left out",
                              "copy them yourself", report, error));
    return ml_left_out_report(&copy.code, "the code beside the input is left out",
                              "copy it yourself if the model needs it and you trust it", report,
                              error);
}
