/* The files that make a folder of shards a model: its config and its tokenizer. Code and weights
 * are never among them. */
#ifndef ML_WRITE_CONFIG_FILES_H
#define ML_WRITE_CONFIG_FILES_H

#include "base/os/output_folder.h"
#include "source/source.h"

/* Copies those that lie beside `opened`. Where its folder cannot be listed, it tries the usual
 * names. */
maploc_status ml_copy_config_files(const ml_source *opened, ml_output_folder *folder,
                                   maploc_report *report, maploc_error *error);

#endif
