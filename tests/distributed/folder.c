#include "distributed/folder.h"

#include <errno.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>

static held_folder folder;

held_file *file_named(const char *name) {
    for (size_t i = 0; i < folder.count; i++)
        if (strcmp(folder.files[i].name, name) == 0) return &folder.files[i];
    return NULL;
}

static maploc_status open_file(const char *path, maploc_store_file *file, maploc_store_call *call,
                               void *user) {
    held_file *held = file->handle = file_named(path);
    if (!held) return maploc_store_fail(call, MAPLOC_ERROR_IO, ENOENT, "no such file");
    held->opens++;
    file->nbytes = held->nbytes;
    return MAPLOC_OK;
}

static maploc_status read_file(const maploc_store_file *file, void *buffer, size_t nbytes,
                               uint64_t offset, maploc_store_call *call, void *user) {
    held_file *held = file->handle;
    held->reads++;
    held->bytes_read += nbytes;
    memcpy(buffer, held->bytes + offset, nbytes);
    return MAPLOC_OK;
}

static maploc_status list_files(const char *path, maploc_store_call *call, void *user) {
    maploc_status status = MAPLOC_OK;
    for (size_t i = 0; i < folder.count && status == MAPLOC_OK; i++)
        if (folder.files[i].name[0])
            status = maploc_store_add_name(call, folder.files[i].name, false);
    return status;
}

held_folder *hold(const char *fixture) {
    memset(&folder, 0, sizeof folder);
    folder.store = (maploc_store){sizeof folder.store, .open = open_file, .read = read_file,
                                  .list = list_files};
    char pattern[4096];
    snprintf(pattern, sizeof pattern, FIXTURES "/distributed/%s/*[a-z]", fixture);
    glob_t found;
    assert_int_equal(glob(pattern, GLOB_PERIOD, NULL, &found), 0);
    assert_true(found.gl_pathc < sizeof folder.files / sizeof *folder.files);
    for (; folder.count < found.gl_pathc; folder.count++) {
        held_file *file = &folder.files[folder.count];
        const char *path = found.gl_pathv[folder.count];
        snprintf(file->name, sizeof file->name, "%s", strrchr(path, '/') + 1);
        file->nbytes = get_bytes(path, file->bytes, sizeof file->bytes);
    }
    globfree(&found);
    return &folder;
}

void replace_bytes(held_file *file, const char *from, const char *to, size_t nbytes) {
    char *at = memmem(file->bytes, file->nbytes, from, nbytes);
    assert_non_null(at);
    while (at) {
        memcpy(at, to, nbytes);
        at += nbytes;
        at = memmem(at, file->nbytes - (size_t)(at - file->bytes), from, nbytes);
    }
}

maploc_checkpoint *load_held(const maploc_options *options, maploc_error *error) {
    maploc_index *index = maploc_open_store(&folder.store, "", options, error);
    maploc_checkpoint *model =
        index ? maploc_load_index(index, maploc_map_string("cpu"), options, error) : NULL;
    maploc_index_close(index);
    return model;
}
