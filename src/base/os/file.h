/* Reading files and folders. All system calls on files stand in this folder, so that it alone must
 * change for another system. A function that gives an int gives 0 or an errno. */
#ifndef ML_BASE_OS_FILE_H
#define ML_BASE_OS_FILE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A call that is interrupted this often in a row is taken to have failed. */
#define ML_MOST_INTERRUPTIONS 1000

typedef enum ml_file_kind {
    ML_FILE_REGULAR,
    ML_FILE_FOLDER,
    ML_FILE_PIPE, /* or a socket */
    ML_FILE_OTHER
} ml_file_kind;

typedef struct ml_file_facts {
    ml_file_kind kind;
    uint64_t size, device, inode;
    int64_t modified_seconds, modified_nanoseconds;
} ml_file_facts;

/* For reading. Only with `may_wait` does it wait for the writer of a pipe. */
int ml_os_open(const char *path, bool may_wait, int *descriptor);
int ml_os_duplicate(int descriptor, int *copy);
void ml_os_close(int descriptor);

/* Whether the process has few descriptors left, judged by one that it has just got. */
bool ml_os_is_near_limit(int descriptor);

int ml_os_facts(int descriptor, ml_file_facts *facts);
int ml_os_facts_at(const char *path, ml_file_facts *facts); /* follows links */
bool ml_os_is_pipe(const char *path);

/* Up to `nbytes`, by position. Gives the count, 0 at the end, or minus an errno. */
int64_t ml_os_read_at(int descriptor, void *buffer, size_t nbytes, uint64_t offset);

/* The same from where a pipe stands; it waits for bytes. */
int64_t ml_os_read_next(int descriptor, void *buffer, size_t nbytes);

/* The start of a small file such as those in /proc, ended by NUL. Empty if it cannot be read. */
void ml_os_read_text(const char *path, char *text, size_t capacity);

/* Calls `visit` with each name but "." and "..", until that gives false. Links are followed. */
int ml_os_list(const char *folder, bool (*visit)(const char *name, bool is_folder, void *user),
               void *user);

/* False if it has no path, or a longer one. */
bool ml_os_working_folder(char *path, size_t capacity);

/* Writes to the mapping do not reach the file. It outlives the descriptor. */
int ml_os_map(int descriptor, size_t nbytes, void **data);
void ml_os_unmap(void *data, size_t nbytes);

#endif
