/* Where an output is to appear: a name in an open folder. What is written first stands beside it,
 * without a name or under a temporary one, and a rename puts it in place. */
#ifndef ML_BASE_OS_OUTPUT_PATH_H
#define ML_BASE_OS_OUTPUT_PATH_H

#include <maploc/maploc.h>

#include <limits.h>
#include <sys/stat.h>

typedef struct ml_output_path {
    const char *path;     /* as the caller gave it, for messages */
    int folder;           /* negative until it is located */
    char name[PATH_MAX];  /* in `folder` */
    struct stat replaced; /* st_mode is 0 if there is nothing to replace */
} ml_output_path;

/* Borrows `path`, and looks at what is there. */
void ml_output_path_begin(ml_output_path *to, const char *path);

/* Follows symbolic links, so that they stay. Only a folder's path may end in "/". */
maploc_status ml_output_path_locate(ml_output_path *to, bool is_folder, maploc_error *error);

typedef struct ml_temporary_name {
    char text[48]; /* empty for none */
} ml_temporary_name;

/* Calls `take` with one hidden name after another, until it gives another errno than EEXIST, or 0.
 * Gives that. */
int ml_take_temporary_name(ml_temporary_name *name, int (*take)(const char *name, void *user),
                           void *user);

/* Renames the temporary to the destination's name, and syncs the folder. Gives an errno or 0. */
int ml_output_path_replace(const ml_output_path *to, ml_temporary_name *temporary);

/* Gives a new file or folder the owner and the permissions of the one that it replaces. */
void ml_output_path_hand_down(const ml_output_path *to, int descriptor);

/* The error for an errno. */
maploc_status ml_output_path_fail(const ml_output_path *to, int number, maploc_error *error);

void ml_output_path_end(ml_output_path *to);

#endif
