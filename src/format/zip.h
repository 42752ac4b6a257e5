/* A zip archive's entries by name, and as records. It knows nothing of checkpoints. One thread at a
 * time may use an archive. */
#ifndef ML_FORMAT_ZIP_H
#define ML_FORMAT_ZIP_H

#include "format/reading.h"

typedef struct ml_zip ml_zip;

/* `source` and `limits` must outlast the archive. */
maploc_status ml_zip_open(const ml_source *source, ml_limits *limits, maploc_verify verify,
                          ml_zip **zip, maploc_error *error);
void ml_zip_close(ml_zip *zip);

/* Closes the archive and hands over its directory, whose reading is most of the cost of opening. */
void ml_zip_close_to_directory(ml_zip *zip, ml_zip_directory *kept);

/* ml_zip_open with the directory that was kept of the same source, or NULL to read it. `kept` must
 * outlast the archive. */
maploc_status ml_zip_open_with(const ml_zip_directory *kept, const ml_source *source,
                               ml_limits *limits, maploc_verify verify, ml_zip **zip,
                               maploc_error *error);

/* Opens an index's archive once more, and enters the folder of the entry that its format is told
 * by, such as "data.pkl". */
maploc_status ml_index_open_zip(const maploc_index *index, ml_limits *limits, maploc_verify verify,
                                ml_zip **zip, maploc_error *error);

/* Entries in the directory's order, with their whole names, in which "\" has become "/". */
size_t ml_zip_count(const ml_zip *zip);
const char *ml_zip_name(const ml_zip *zip, size_t entry);

/* Whether an entry in any folder has this name, such as "data.pkl". */
bool ml_zip_holds(const ml_zip *zip, const char *leaf);

/* Makes the outermost folder that holds `leaf` the one in which names are found, unless another
 * entry of that name lies outside it. Refuses two entries of one name in that folder. */
maploc_status ml_zip_enter(ml_zip *zip, const char *leaf, maploc_error *error);

/* The folder that was entered: "archive/", "a/b/" or "". NULL where there is none. */
const char *ml_zip_folder(const ml_zip *zip);

/* The name of an entry within that folder; NULL for one outside it. */
const char *ml_zip_name_in_folder(const ml_zip *zip, size_t entry);

/* The entry of that name within the folder, such as "data/0", or ML_NOT_FOUND. */
size_t ml_zip_find(const ml_zip *zip, const char *name);

/* Where an entry's contents lie, proved to be inside the file. Refuses encryption and methods other
 * than deflate. Each call for a deflated entry counts towards max_inflated_bytes. */
maploc_status ml_zip_record(ml_zip *zip, size_t entry, ml_record *record, maploc_error *error);

/* The same for a storage. Where an entry that was loaded has shown the archive to be laid out as
 * PyTorch does it, nothing is read, and the record is a prediction: see ml_record. */
maploc_status ml_zip_predict_record(ml_zip *zip, size_t entry, ml_record *record,
                                    maploc_error *error);

/* Compares each entry's name in the directory with the one in its own header, unless verification
 * is off. Entries that were predicted are left to whoever reads them. */
maploc_status ml_zip_check_names(ml_zip *zip, maploc_error *error);

/* Reads an entry of at most max_pickle_bytes, and verifies its CRC unless verification is off. The
 * caller frees `*data`, which is followed by a NUL, and is NULL after a failure. */
maploc_status ml_zip_load(ml_zip *zip, size_t entry, char **data, size_t *nbytes,
                          maploc_error *error);

#endif
