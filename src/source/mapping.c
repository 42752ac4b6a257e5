#include "source/mapping.h"

#include "base/os/file.h"
#include "source/handle.h"

maploc_status ml_source_map(const ml_source *source, void **data, maploc_error *error) {
    /* Touching a mapping past the end is a signal, so first see that the file is still whole. */
    char last;
    maploc_status status = ml_source_read(source, &last, 1, source->size - 1, error);
    if (status == MAPLOC_OK) status = ml_handle_hold(source->handle, NULL, error);
    if (status == MAPLOC_OK) {
        int number = ml_os_map(source->handle->file.descriptor, source->size, data);
        ml_handle_let_go(source->handle);
        if (number)
            status = ml_fail_system(error, MAPLOC_ERROR_IO, number,
                                    "cannot map the file, so load it without mmap");
    }
    if (status != MAPLOC_OK) ml_error_in_file(error, source->name);
    return status;
}

void ml_source_unmap(void *data, size_t nbytes) {
    ml_os_unmap(data, nbytes);
}
