/* A file of a site, as a maploc_store's functions. Opening asks for its first bytes, which tells
 * its length and version; each read is a range of that version. */
#ifndef ML_REMOTE_FILE_H
#define ML_REMOTE_FILE_H

#include "site.h"

/* `name` is a path without the site's root. */
maploc_status ml_remote_file_open(ml_site *site, const char *name, maploc_store_file *opened,
                                  bool *is_missing, maploc_store_call *call);
maploc_status ml_remote_file_read(const maploc_store_file *opened, void *buffer, size_t nbytes,
                                  uint64_t offset, maploc_store_call *call, void *site);
void ml_remote_file_close(const maploc_store_file *opened, void *site);

#endif
