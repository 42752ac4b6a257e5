/* The table of formats. They are told apart by their contents, never by the file's name. */
#include "format/readers.h"

#include "base/checked.h"
#include "format/distributed/checkpoint.h"
#include "format/early_pickle.h"
#include "format/exported/package.h"
#include "format/refusal.h"

#include <string.h>

#define JSON_SPACE " \t\r\n"
#define SAVE_AGAIN "load it in PyTorch and save it again in today's format"

enum {
    TAR_MAGIC_AT = 257
};

static bool is_script(const ml_input *input) {
    return ml_zip_find(input->zip, "constants.pkl") != ML_NOT_FOUND;
}

/* A length of 8 bytes, which is below 4 GiB, and then JSON, whose white space may fill the head. */
static bool is_safetensors(const ml_input *input) {
    size_t first = 8 + strspn(input->head + 8, JSON_SPACE);
    return memcmp(input->head + 4, "\0\0\0\0", 4) == 0 &&
           (first == ML_HEAD_BYTES || input->head[first] == '{');
}

static bool is_zip(const ml_input *input) {
    return !is_safetensors(input) &&
           (memcmp(input->head, "PK\3\4", 4) == 0 || memcmp(input->head, "PK\5\6", 4) == 0);
}

static bool is_marked_pickle(const char *head) {
    return head[0] == '\x80' && head[1] >= 2 && head[1] <= 9;
}

static bool is_tar(const ml_input *input) {
    return !is_marked_pickle(input->head) && memcmp(input->head + TAR_MAGIC_AT, "ustar", 5) == 0;
}

static bool is_json(const ml_input *input) {
    const char *text = input->head + (memcmp(input->head, "\xef\xbb\xbf", 3) == 0 ? 3 : 0);
    return text[strspn(text, JSON_SPACE)] == '{';
}

/* Protocols 0 and 1 have no mark. These opcodes start a container, an object or a magic number. */
static bool is_pickle(const ml_input *input) {
    return is_marked_pickle(input->head) || (input->head[0] && strchr("(]}cL", input->head[0]));
}

/* The first row that fits counts. */
static const ml_format formats[] = {
    {.name = "pt2",
     .landmark = ML_PT2_LANDMARK,
     .probe = ml_is_package,
     .read = ml_read_exported,
     .devices = ML_DEVICES_IN_PICKLES | ML_DEVICES_IN_GRAPHS,
     .rewrite = ML_REWRITE_ARCHIVE},
    {.name = "torchscript",
     .landmark = "data.pkl",
     .probe = is_script,
     .read = ml_read_archive,
     .devices = ML_DEVICES_IN_PICKLES | ML_DEVICES_IN_CODE,
     .rewrite = ML_REWRITE_ARCHIVE},
    {.name = "zip",
     .landmark = "data.pkl",
     .read = ml_read_archive,
     .one_object = true,
     .devices = ML_DEVICES_IN_PICKLES,
     .rewrite = ML_REWRITE_ARCHIVE},
    {.name = "pt2",
     .landmark = ML_PT2_EARLY_LANDMARK,
     .read = ml_read_exported,
     .devices = ML_DEVICES_IN_PICKLES | ML_DEVICES_IN_GRAPHS,
     .rewrite = ML_REWRITE_ARCHIVE},
    {.name = "model.json",
     .landmark = "model.json",
     .read = ml_read_model_json,
     .devices = ML_DEVICES_IN_PICKLES | ML_DEVICES_IN_CODE,
     .instead_of_remap = SAVE_AGAIN},
    {.name = "safetensors",
     .probe = is_safetensors,
     .read = ml_read_safetensors,
     .instead_of_remap = "it records no devices, so name the device when you load it"},
    {.name = "tar",
     .probe = is_tar,
     .read = ml_read_tar,
     .one_object = true,
     .devices = ML_DEVICES_IN_PICKLES,
     .instead_of_remap = SAVE_AGAIN},
    {.name = "shards",
     .probe = is_json,
     .read = ml_read_shards,
     .devices = ML_DEVICES_IN_PICKLES,
     .instead_of_remap = "remap each shard that torch.save wrote; the index names no device"},
    {.name = "distributed",
     .probe = ml_is_distributed,
     .read = ml_read_distributed,
     .devices = ML_DEVICES_IN_PICKLES,
     .instead_of_remap = "its tensors record no devices, so name the device when you load it"},
    {.name = "legacy",
     .probe = is_pickle,
     .read = ml_read_pickles,
     .one_object = true,
     .devices = ML_DEVICES_IN_PICKLES,
     .rewrite = ML_REWRITE_LEGACY},
};

/* It has no row, since only running its first pickle tells it from a legacy file. The legacy
 * reader reads both, and sets this format where it applies. */
const ml_format ml_plain_pickle_format = {.name = "pickle",
                                          .one_object = true,
                                          .devices = ML_DEVICES_IN_PICKLES,
                                          .instead_of_remap = SAVE_AGAIN};

/* Leaves `*found` NULL if no row fits. */
static maploc_status find_format(const ml_input *input, const ml_format **found,
                                 maploc_error *error) {
    /* Its data.pkl looks like a checkpoint's, and means nothing without the package's code. */
    if (input->zip && ml_zip_holds(input->zip, ML_PACKAGE_LANDMARK)) return MAPLOC_OK;
    for (const ml_format *format = formats; format < formats + ML_COUNT_OF(formats); format++) {
        if (!format->landmark != !input->zip) continue;
        if (input->zip) {
            if (!ml_zip_holds(input->zip, format->landmark)) continue;
            ML_TRY(ml_zip_enter(input->zip, format->landmark, error));
            if (!ml_zip_folder(input->zip)) break;
        }
        if (format->probe && !format->probe(input)) continue;
        *found = format;
        break;
    }
    return MAPLOC_OK;
}

static maploc_status read_input(ml_reading *reading, const ml_input *input, ml_contents *contents,
                                maploc_error *error) {
    ML_TRY(find_format(input, &contents->format, error));
    if (contents->format) return contents->format->read(reading, input, contents, error);
    return input->zip ? ml_refuse_zip(input->zip, error) : ml_refuse_file(input->source, error);
}

static maploc_status read_zip(ml_reading *reading, ml_input *input, ml_contents *contents,
                              maploc_error *error) {
    maploc_index *index = reading->index;
    bool is_first = index && index->sources.count > 0 && index->sources.items[0] == input->source;
    const ml_zip_directory *kept = is_first && index->origin ? &index->origin->directory : NULL;
    if (!kept) ml_early_pickle_start(input->early, reading, input);
    ML_TRY(ml_zip_open_with(kept, input->source, &reading->limits, reading->options->verify,
                            &input->zip, error));
    maploc_status status = read_input(reading, input, contents, error);
    if (status == MAPLOC_OK && reading->damage.code == MAPLOC_OK)
        status = ml_zip_check_names(input->zip, error);
    if (status == MAPLOC_OK && is_first && contents->format->one_object &&
        !index->directory.entries)
        ml_zip_close_to_directory(input->zip, &index->directory);
    else
        ml_zip_close(input->zip);
    return status;
}

static maploc_status read_by_content(ml_reading *reading, const ml_source *source, const char *path,
                                     ml_contents *contents, maploc_error *error) {
    *contents = (ml_contents){0};
    char head[ML_HEAD_BYTES + 1] = {0};
    ML_TRY(ml_source_read(source, head, ml_min(source->size, ML_HEAD_BYTES), 0, error));
    ml_input input = {.source = source, .path = path, .head = head};
    if (!is_zip(&input)) return read_input(reading, &input, contents, error);

    input.early = &(ml_early_pickle){0};
    maploc_status status = read_zip(reading, &input, contents, error);
    ml_early_pickle_free(input.early);
    return status;
}

maploc_status ml_read_within(ml_reading *reading, const ml_source *source, ml_contents *contents,
                             maploc_error *error) {
    return read_by_content(reading, source, NULL, contents, error);
}

maploc_status ml_read_file(ml_reading *reading, const ml_source *source, const char *path,
                           ml_contents *contents, maploc_error *error) {
    maploc_status status = read_by_content(reading, source, path, contents, error);
    if (status != MAPLOC_OK) ml_error_in_file(error, source->name);
    return status;
}
