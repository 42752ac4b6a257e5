#include "base/os/output_folder.h"

#include "base/arena.h"
#include "base/os/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct member {
    const char *name;
    ml_output *output; /* NULL once it is in the hidden folder */
} member;

struct ml_output_folder {
    ml_output_path to;
    ml_temporary_name hidden_name;
    int hidden;
    ml_arena names;
    ML_VECTOR(member) members;
    size_t moved; /* so many of the members are in the hidden folder */
};

static maploc_status refuse(const ml_output_folder *folder, int number, const char *why,
                            maploc_error *error) {
    ml_error_set(error, MAPLOC_ERROR_IO, "cannot write the folder \"%.500s\": %s", folder->to.path,
                 why);
    error->system_error = number;
    return MAPLOC_ERROR_IO;
}

static maploc_status refuse_full(const ml_output_folder *folder, maploc_error *error) {
    return refuse(folder, ENOTEMPTY,
                  "it is not empty, and nothing in it is replaced; give the name of a new folder",
                  error);
}

static bool note_name(const char *name, bool is_folder, void *is_empty) {
    (void)name;
    (void)is_folder;
    return *(bool *)is_empty = false;
}

/* The rename would tell as much, but only after all the work. */
static maploc_status require_replaceable(const ml_output_folder *folder, maploc_error *error) {
    const ml_output_path *to = &folder->to;
    if (!S_ISDIR(to->replaced.st_mode))
        return refuse(folder, ENOTDIR, "a file has that name; give the name of a new folder",
                      error);
    bool is_empty = true;
    int number = ml_os_list(to->path, note_name, &is_empty);
    if (number) return ml_output_path_fail(to, number, error);
    if (!is_empty) return refuse_full(folder, error);
    ml_file_facts parent;
    number = ml_os_facts(to->folder, &parent);
    if (number) return ml_output_path_fail(to, number, error);
    if (parent.device == to->replaced.st_dev && strcmp(to->name, ".") != 0) return MAPLOC_OK;
    return refuse(folder, EBUSY,
                  "a mount point or \".\" cannot be replaced in one step; give the name of a new "
                  "folder inside it",
                  error);
}

maploc_status ml_output_folder_open(const char *path, ml_output_folder **folder,
                                    maploc_error *error) {
    ml_output_folder *made = *folder = calloc(1, sizeof *made);
    if (!made) return ml_fail_memory(error);
    made->hidden = -1;
    ml_output_path_begin(&made->to, path);
    ML_TRY(ml_output_path_locate(&made->to, true, error));
    return made->to.replaced.st_mode ? require_replaceable(made, error) : MAPLOC_OK;
}

static int make_folder(const char *name, void *user) {
    const ml_output_path *to = user;
    return mkdirat(to->folder, name, to->replaced.st_mode ? 0700 : 0777) == 0 ? 0 : errno;
}

static maploc_status open_hidden(ml_output_folder *folder, maploc_error *error) {
    if (folder->hidden >= 0) return MAPLOC_OK;
    int number = ml_take_temporary_name(&folder->hidden_name, make_folder, &folder->to);
    if (number) return ml_output_path_fail(&folder->to, number, error);
    folder->hidden = openat(folder->to.folder, folder->hidden_name.text,
                            O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    return folder->hidden >= 0 ? MAPLOC_OK : ml_output_path_fail(&folder->to, errno, error);
}

static maploc_status move_members(ml_output_folder *folder, maploc_error *error) {
    ML_TRY(open_hidden(folder, error));
    for (; folder->moved < folder->members.count; folder->moved++) {
        member *next = &folder->members.items[folder->moved];
        ML_TRY(ml_output_move_into(next->output, folder->hidden, next->name, error));
        ml_output_close(next->output);
        next->output = NULL;
    }
    return MAPLOC_OK;
}

maploc_status ml_output_folder_add(ml_output_folder *folder, const char *name, ml_output **output,
                                   maploc_error *error) {
    if (folder->members.count > folder->moved) {
        ml_output *last = folder->members.items[folder->members.count - 1].output;
        ML_TRY(ml_output_complete(last, error));
        if (!ml_output_can_wait(last)) ML_TRY(move_members(folder, error));
    }
    const char *kept = ml_arena_text(&folder->names, name, strlen(name));
    if (!kept || !ML_RESERVE(&folder->members, 1)) return ml_fail_memory(error);
    ML_TRY(ml_output_open_beside(&folder->to, output, error));
    folder->members.items[folder->members.count++] = (member){kept, *output};
    return MAPLOC_OK;
}

maploc_status ml_output_folder_commit(ml_output_folder *folder, maploc_error *error) {
    /* Syncing takes long, so it comes before anything has a name. */
    for (size_t i = folder->moved; i < folder->members.count; i++)
        ML_TRY(ml_output_sync(folder->members.items[i].output, error));
    ML_TRY(move_members(folder, error));
    ml_output_path_hand_down(&folder->to, folder->hidden);
    /* Some file systems cannot sync a folder. */
    int number = fsync(folder->hidden) == 0 || errno == EINVAL ? 0 : errno;
    if (!number) number = ml_output_path_replace(&folder->to, &folder->hidden_name);
    if (number == ENOTEMPTY || number == EEXIST) return refuse_full(folder, error);
    return number ? ml_output_path_fail(&folder->to, number, error) : MAPLOC_OK;
}

void ml_output_folder_close(ml_output_folder *folder) {
    if (!folder) return;
    bool discards = folder->hidden_name.text[0] != '\0';
    for (size_t i = 0; i < folder->members.count; i++) {
        ml_output_close(folder->members.items[i].output);
        if (discards && i < folder->moved)
            unlinkat(folder->hidden, folder->members.items[i].name, 0);
    }
    if (folder->hidden >= 0) close(folder->hidden);
    if (discards) unlinkat(folder->to.folder, folder->hidden_name.text, AT_REMOVEDIR);
    ml_output_path_end(&folder->to);
    ml_arena_free(&folder->names);
    free(folder->members.items);
    free(folder);
}
