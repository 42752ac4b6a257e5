/* Keeps fork() out of libzip. libzip calls mktime for each entry, which cannot be turned off: older
 * versions while they open an archive, newer ones when they are asked for an entry's size. mktime
 * holds a lock of the C library, and a child that is forked just then hangs at its own first use of
 * the time zone. So fork waits until no thread is between these two calls. */
#ifndef ML_FORMAT_ZIP_FORK_GUARD_H
#define ML_FORMAT_ZIP_FORK_GUARD_H

/* Any number of threads may be between them. They do not nest, and no callback of the user's may
 * run between them, since it could fork, or wait for long. */
void ml_hold_forks(void);
void ml_allow_forks(void);

#endif
