/* A folder in memory: a run of FILE_MARK, a name, a newline and the contents. */
#include "fuzz/exercise.h"

#include <errno.h>
#include <string.h>

#define FILE_MARK "\n--file "

static struct file {
    char name[64];
    const char *bytes;
    size_t nbytes;
} files[8];
static size_t count;

static maploc_status open_file(const char *path, maploc_store_file *file, maploc_store_call *call,
                               void *user) {
    REQUIRE(path[0] != '/' && strncmp(path, "../", 3) != 0);
    for (size_t i = 0; i < count; i++)
        if (strcmp(files[i].name, path) == 0) {
            file->handle = &files[i];
            file->nbytes = files[i].nbytes;
            return MAPLOC_OK;
        }
    return maploc_store_fail(call, MAPLOC_ERROR_IO, ENOENT, "no such file");
}

static maploc_status read_file(const maploc_store_file *file, void *buffer, size_t nbytes,
                               uint64_t offset, maploc_store_call *call, void *user) {
    REQUIRE(offset <= file->nbytes && nbytes <= file->nbytes - offset);
    memcpy(buffer, ((const struct file *)file->handle)->bytes + offset, nbytes);
    return MAPLOC_OK;
}

static maploc_status list_files(const char *folder, maploc_store_call *call, void *user) {
    maploc_status status = MAPLOC_OK;
    for (size_t i = 0; i < count && status == MAPLOC_OK; i++)
        status = maploc_store_add_name(call, files[i].name, false);
    return status;
}

static void find_files(const char *at, const char *end) {
    const size_t mark = strlen(FILE_MARK);
    at = memmem(at, (size_t)(end - at), FILE_MARK, mark);
    for (count = 0; at && count < sizeof files / sizeof *files; count++) {
        const char *name = at + mark, *newline = memchr(name, '\n', (size_t)(end - name));
        if (!newline || newline - name >= (long)sizeof files->name) return;
        at = memmem(newline + 1, (size_t)(end - newline - 1), FILE_MARK, mark);
        files[count] =
            (struct file){.bytes = newline + 1, .nbytes = (size_t)((at ? at : end) - newline - 1)};
        memcpy(files[count].name, name, (size_t)(newline - name));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size == 0) return 0;
    find_files((const char *)data, (const char *)data + size);
    maploc_store store = {sizeof store, .open = open_file, .read = read_file, .list = list_files,
                          .read_bytes = size % 2 ? 1 << 20 : 0};
    maploc_error error;
    maploc_index *index = maploc_open_store(&store, "", &unverified, &error);
    require_outcome(index, &error);
    exercise(index);
    return 0;
}
