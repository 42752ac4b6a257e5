/* Reading through a maploc_read_fn, which may give fewer bytes than it was asked for. */
#ifndef ML_SOURCE_READER_H
#define ML_SOURCE_READER_H

#include <maploc/maploc.h>

/* Calls `read_some` until all bytes are there. Serves a store's `read`. */
maploc_status ml_read_all(maploc_read_fn read_some, void *user, void *buffer, size_t nbytes,
                          uint64_t offset, maploc_store_call *call);

#endif
