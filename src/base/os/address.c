#include "base/os/address.h"

#include <fcntl.h>
#include <unistd.h>

/* The kernel reads the byte into a pipe, so that a bad address gives an error and not a signal. */
bool ml_os_can_read(const void *address) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) return false;
    bool readable = write(ends[1], address, 1) == 1;
    close(ends[0]);
    close(ends[1]);
    return readable;
}
