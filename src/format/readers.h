/* One reader per container, and the choice between them. Each source has been added to the reading
 * already. The caller puts the file's name before a reader's error. */
#ifndef ML_FORMAT_READERS_H
#define ML_FORMAT_READERS_H

#include "format/zip.h"

/* Tells the format by content and calls its reader. `path` is where the file was opened. It is NULL
 * for a descriptor, memory, a callback and a shard, none of which can be an index of shards.
 * Errors name the file. */
maploc_status ml_read_file(ml_reading *reading, const ml_source *source, const char *path,
                           ml_contents *contents, maploc_error *error);

/* The same for a source that is a part of a file, which its errors do not name. */
maploc_status ml_read_within(ml_reading *reading, const ml_source *source, ml_contents *contents,
                             maploc_error *error);

/* For a zip with a data.pkl: what torch.save and torch.jit.save write. */
maploc_status ml_read_archive(ml_reading *reading, const ml_input *input, ml_contents *contents,
                              maploc_error *error);

/* Whether the byte order that an archive of PyTorch's records is another than the host's. */
maploc_status ml_archive_is_swapped(ml_zip *zip, bool *swapped, maploc_error *error);

/* For a .pt2 archive of torch.export or AOTInductor. */
maploc_status ml_read_exported(ml_reading *reading, const ml_input *input, ml_contents *contents,
                               maploc_error *error);

/* For a zip with a model.json and no data.pkl. */
maploc_status ml_read_model_json(ml_reading *reading, const ml_input *input, ml_contents *contents,
                                 maploc_error *error);

/* For a file that starts like a pickle: the legacy format, or what pickle.dump wrote. */
maploc_status ml_read_pickles(ml_reading *reading, const ml_input *input, ml_contents *contents,
                              maploc_error *error);

extern const ml_format ml_plain_pickle_format;

/* For a tar file. */
maploc_status ml_read_tar(ml_reading *reading, const ml_input *input, ml_contents *contents,
                          maploc_error *error);

/* For a file with "{" after a plausible 8-byte length. */
maploc_status ml_read_safetensors(ml_reading *reading, const ml_input *input, ml_contents *contents,
                                  maploc_error *error);

/* For a file that starts with "{", after any white space. */
maploc_status ml_read_shards(ml_reading *reading, const ml_input *input, ml_contents *contents,
                             maploc_error *error);

/* Both always fail, and say what the file is: one that no reader takes (an empty one and a tar that
 * is no checkpoint too), and a zip that is no checkpoint. */
maploc_status ml_refuse_file(const ml_source *source, maploc_error *error);
maploc_status ml_refuse_zip(const ml_zip *zip, maploc_error *error);

#endif
