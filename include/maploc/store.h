/* Stores: checkpoints of one file or many, in an object store, an archive or anywhere else.
 *
 * A store is a table of functions on paths. The library opens the path that it is given, lists it
 * if it is a folder, and opens the shards beside it. The file system is one such table.
 *
 *     maploc_store store = {sizeof store, .open = my_open, .read = my_read, .user = bucket};
 *     maploc_index *index = maploc_open_store(&store, "llama/model.index.json", NULL, &error);
 */
#ifndef MAPLOC_STORE_H
#define MAPLOC_STORE_H

#include <maploc/maploc.h>

#ifdef __cplusplus
extern "C" {
#endif

/* One call of a store's function, through which it talks back to the library. It is valid until
 * that function returns, and only on its thread. */
typedef struct maploc_store_call maploc_store_call;

/* Says why the call fails, and gives `code` for the function to return. `system_error` is an errno
 * or 0. The message is plain text; the library escapes it and puts the path before it. */
MAPLOC_API maploc_status maploc_store_fail(maploc_store_call *call, maploc_status code,
                                           int system_error, const char *message);

/* Adds to maploc_store_warnings. A message that repeats is kept once, and the first 32 are kept. */
MAPLOC_API void maploc_store_warn(maploc_store_call *call, const char *message);

/* Sleeps, as before a retry. Gives false as soon as the work was cancelled or has failed
 * elsewhere: return MAPLOC_ERROR_CANCELLED then. With 0 it only asks. So that the caller can
 * cancel a load, its progress callback is repeated meanwhile, perhaps from within this call. */
MAPLOC_API bool maploc_store_wait(maploc_store_call *call, uint32_t milliseconds);

/* In `list`: one name in the folder, without a "/". If it fails, return its status. */
MAPLOC_API maploc_status maploc_store_add_name(maploc_store_call *call, const char *name,
                                               bool is_folder);

/* An open file. Library-owned; it arrives zeroed, but for a descriptor of -1. */
typedef struct maploc_store_file {
    void *handle; /* the store's own */
    uint64_t nbytes;

    /* Both are text, and may stay empty. Paths with one identity are one file, which is read once.
     * A file whose identity, version or length differs from when it was first opened is an error.
     */
    char identity[128];
    char version[128]; /* such as a modification time or an ETag */

    /* Of a regular file with the same bytes, for mmap and direct reads. It stays the store's. */
    int descriptor;

    /* Handles are running out: close this one before another is opened, and open it again later. */
    bool scarce;
} maploc_store_file;

/* Paths are the one given to maploc_open_store and others in or below its folder, with "/" between
 * their steps. They appear in messages, so keep secrets out of them. All functions are called from
 * several threads at once, unless the threads option is 1, and as long as the index or a plan of it
 * lives. Only `open` and `read` are required. */
typedef struct maploc_store {
    size_t size; /* sizeof(maploc_store) */
    void *user;

    /* These system errors have a meaning. ENOENT: no such file. EISDIR: a folder, which is then
     * listed. EMFILE: the library closes another file and tries again. */
    maploc_status (*open)(const char *path, maploc_store_file *file, maploc_store_call *call,
                          void *user);

    /* Reads all of `nbytes`, which is not 0 and lies within the file, or fails. */
    maploc_status (*read)(const maploc_store_file *file, void *buffer, size_t nbytes,
                          uint64_t offset, maploc_store_call *call, void *user);

    /* Sets `nbytes` and `version` to what they are now. Called for each open file before and after
     * a load, and by a started load after every few MiB. A store whose reads insist on the first
     * version has no need of it. */
    maploc_status (*refresh)(maploc_store_file *file, maploc_store_call *call, void *user);

    /* Once for each open that succeeded. */
    void (*close)(const maploc_store_file *file, void *user);

    /* Calls maploc_store_add_name for each name in a folder, whose path ends in "/" or is empty.
     * NULL, or MAPLOC_ERROR_UNSUPPORTED, says that the store cannot list. */
    maploc_status (*list)(const char *folder, maploc_store_call *call, void *user);

    /* Once, after the last close, also if maploc_open_store fails. */
    void (*release)(void *user);

    /* What serves the store best; 0 leaves it to the library. The threads option comes first. */
    uint64_t read_bytes;  /* the size of a read */
    uint32_t concurrency; /* reads at once */
    uint32_t reserved;    /* 0 */
} maploc_store;

/* Opens a file, an index of shards or a folder, as maploc_open does. A path that ends in "/" or is
 * empty is a folder. Copies the struct; where its `size` is refused, nothing of it is called. */
MAPLOC_API maploc_index *maploc_open_store(const maploc_store *store, const char *path,
                                           const maploc_options *options, maploc_error *error);

/* The file system, for a store of your own to pass calls on to. Its `user` is NULL, or the folder
 * that relative paths start from, as text. Pass on the library's own `file` and `call`, and set
 * `size` in a copy of the table: that and `file` may be larger in a later library. */
MAPLOC_API const maploc_store *maploc_local_store(void);

/* What the index's store has warned of so far, while opening and loading. The caller frees it. */
MAPLOC_API maploc_report *maploc_store_warnings(const maploc_index *index, maploc_error *error);

#ifdef __cplusplus
}
#endif

#endif
