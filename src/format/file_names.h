/* What a file's name suggests. It serves to choose among files and to give advice; a file's format
 * is told by its contents alone. */
#ifndef ML_FORMAT_FILE_NAMES_H
#define ML_FORMAT_FILE_NAMES_H

#include "base/arena.h"

/* Whether a relative name leads to a file in or below its folder. Links are followed wherever they
 * lead, since Hugging Face's cache is made of them. */
bool ml_stays_in_folder(const char *name, size_t length);

/* The length of the name without an extension that checkpoints have, such as ".pth.tar"; or 0. */
size_t ml_checkpoint_stem(const char *name, size_t length);

/* A name as Hugging Face's libraries build it. All of these are of the model "model.fp16", which is
 * a variant in the family "model":
 *
 *     model.fp16.safetensors                   pytorch_model.fp16.bin
 *     model.fp16-00001-of-00002.safetensors    model-00001-of-00002.fp16.safetensors
 *     model.safetensors.index.fp16.json        model.safetensors.fp16.index.json */
typedef struct ml_file_name {
    const char *model, *family; /* NULL unless it names weights or an index of them */
    bool is_index, is_shard, is_variant;
    bool safetensors; /* an index is of the format that it names */
} ml_file_name;

/* False when out of memory. */
bool ml_file_name_parse(const char *name, ml_arena *arena, ml_file_name *parsed);

#endif
