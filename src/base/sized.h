/* The caller's structs that start with their own size. A field that a release adds must start at
 * or past the earlier sizeof, since older callers need not zero the padding at the end. */
#ifndef ML_BASE_SIZED_H
#define ML_BASE_SIZED_H

#include <maploc/maploc.h>

/* The size of a struct whose last field is this one. */
#define ML_SIZE_THROUGH(type, field) (offsetof(type, field) + sizeof(((type *)0)->field))

/* Copies `given` into `ours`, zeroing what an older caller lacks. A size of 0 means `first_size`,
 * that of the first release. A newer caller's further fields must be zero. */
maploc_status ml_sized_read(const void *given, void *ours, size_t our_size, size_t first_size,
                            const char *type_name, maploc_error *error);

/* The other way, for a struct that the library fills. A newer caller's further fields become zero.
 */
maploc_status ml_sized_write(void *given, const void *ours, size_t our_size, size_t first_size,
                             const char *type_name, maploc_error *error);

/* ml_sized_read for options, which may be NULL, with their values checked. */
maploc_status ml_options_read(const maploc_options *given, maploc_options *ours,
                              maploc_error *error);

#endif
