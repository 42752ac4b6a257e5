/* A checkpoint that lies inside another file: in an entry of a zip archive, at an offset in a file
 * of several, or in a bytes value. */
#ifndef ML_FORMAT_NESTED_H
#define ML_FORMAT_NESTED_H

#include "format/reading.h"

/* Adds the checkpoint in `record` to a reading, as ml_read_file does with a file. The records of
 * its storages point into the outer source, so they are loaded and mapped like any other, and
 * nothing stays open. Only a compressed `record` is kept, inflated, in memory. `name` says in
 * errors which part it was. */
maploc_status ml_read_nested(ml_reading *reading, const ml_record *record, const char *name,
                             ml_contents *contents, maploc_error *error);

/* Opens the checkpoint in `record` as an index of its own, which the record's source must outlast.
 * For a bytes value, give ml_index_open a source from ml_source_open_memory. */
maploc_status ml_index_open_nested(const ml_record *record, const char *name,
                                   const maploc_options *options, maploc_index **index,
                                   maploc_error *error);

#endif
