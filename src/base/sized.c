#include "base/sized.h"

#include "base/checked.h"
#include "base/error.h"

#include <string.h>

enum {
    LARGEST_PLAUSIBLE_SIZE = 4096
};

static maploc_status size_of(const void *given, size_t first_size, const char *type_name,
                             size_t *size, maploc_error *error) {
    memcpy(size, given, sizeof *size);
    if (*size == 0) *size = first_size;
    if (*size >= first_size && *size <= LARGEST_PLAUSIBLE_SIZE) return MAPLOC_OK;
    return ml_fail(error, MAPLOC_ERROR_ARGUMENT, "%s.size is %zu; set it to sizeof(%s)", type_name,
                   *size, type_name);
}

maploc_status ml_sized_write(void *given, const void *ours, size_t our_size, size_t first_size,
                             const char *type_name, maploc_error *error) {
    size_t size;
    ML_TRY(size_of(given, first_size, type_name, &size, error));
    memset(given, 0, size);
    memcpy(given, ours, ml_min(size, our_size));
    memcpy(given, &size, sizeof size);
    return MAPLOC_OK;
}

maploc_status ml_sized_read(const void *given, void *ours, size_t our_size, size_t first_size,
                            const char *type_name, maploc_error *error) {
    size_t size;
    ML_TRY(size_of(given, first_size, type_name, &size, error));
    for (size_t at = our_size; at < size; at++)
        if (((const unsigned char *)given)[at])
            return ml_fail(error, MAPLOC_ERROR_UNSUPPORTED,
                           "%s sets a field that this libmaploc lacks; link a newer one",
                           type_name);
    memset(ours, 0, our_size);
    memcpy(ours, given, ml_min(size, our_size));
    memcpy(ours, &our_size, sizeof our_size);
    return MAPLOC_OK;
}

maploc_status ml_options_read(const maploc_options *given, maploc_options *ours,
                              maploc_error *error) {
    *ours = (maploc_options)MAPLOC_OPTIONS_INIT;
    if (!given) return MAPLOC_OK;
    ML_TRY(ml_sized_read(given, ours, sizeof *ours,
                         ML_SIZE_THROUGH(maploc_options, max_expanded_bytes), "maploc_options",
                         error));
    if ((unsigned)ours->verify > MAPLOC_VERIFY_ALWAYS)
        return ml_fail(error, MAPLOC_ERROR_ARGUMENT, "options.verify is no maploc_verify");
    if ((unsigned)ours->read_mode > MAPLOC_READ_DIRECT)
        return ml_fail(error, MAPLOC_ERROR_ARGUMENT, "options.read_mode is no maploc_read_mode");
    if (ours->release && !ours->allocate)
        return ml_fail(error, MAPLOC_ERROR_ARGUMENT, "options.release needs options.allocate");
    if (ours->pinned && (ours->mmap || ours->allocate))
        return ml_fail(error, MAPLOC_ERROR_ARGUMENT,
                       "options.pinned cannot be combined with mmap or an allocator");
    return MAPLOC_OK;
}
